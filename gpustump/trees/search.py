"""Choosing the best split of the root, or of many nodes at once. This always runs on the host.

A candidate is numbered `2 * cell + side`: the threshold above that cell, with missing values sent
right (side 0) or left (side 1). A nominal feature's one candidate has its first cell's number.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.by_class import RowsByClass, unit_for
from gpustump.backends.splits import TOLERANCE, admit
from gpustump.backends.trees import Runs
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Bytes, Flags, Floats, Integers, starts_of
from gpustump.model.features import Features
from gpustump.model.history import NO_BRANCH


@dataclass(frozen=True, eq=False)
class Histograms:
    """A histogram for each node and each feature that varies in it, end to end.

    Deep nodes have few rows, so what they lack is left out. A histogram has a cell for each bin
    that its node occupies, and then one for missing values. A node lists only its own classes, and
    a class's place in that list is its rank. Shorter lists are filled out with no weight.
    """

    classes: Integers  # (ranks, nodes)
    totals: Integers  # (ranks, nodes), of stored weights
    nodes: Integers  # (histograms,), rising
    features: Integers  # (histograms,), rising within a node
    offsets: Integers  # where each histogram starts among the cells, then their number
    bins: Integers  # (cells,), within the feature
    sums: Integers  # (ranks, cells), of stored weights

    @classmethod
    def of(cls, classes: Integers, sums: Integers, table_offsets: Integers) -> "Histograms":
        """From the stored weights in all the table's bins, (ranks, nodes, bins)."""
        n_ranks, _, n_bins = sums.shape
        feature_of_bin = np.arange(len(table_offsets) - 1).repeat(np.diff(table_offsets))
        missing_bin_of_bin = table_offsets[feature_of_bin + 1] - 1
        totals = sums[:, :, : table_offsets[1]].sum(axis=2)

        # A bin that holds all of a node's rows belongs to a feature that does not vary.
        kept = sums.any(axis=0) & (sums != totals[:, :, None]).any(axis=0)
        nodes, bins = _where(kept)
        kept[nodes, missing_bin_of_bin.take(bins)] = True

        nodes, bins = _where(kept)
        kept_sums = sums.reshape(n_ranks, -1).take(nodes * n_bins + bins, axis=1)
        last_cells = np.flatnonzero(bins == missing_bin_of_bin.take(bins))
        features = feature_of_bin.take(bins)
        return cls(
            classes,
            totals,
            nodes[last_cells],
            features[last_cells],
            offsets=np.append(0, last_cells + 1),
            bins=bins - table_offsets.take(features),
            sums=kept_sums,
        )


def _where(flags: Flags) -> tuple[Integers, Integers]:
    """As `flags.nonzero()` in two dimensions, but several times as fast."""
    places = np.flatnonzero(flags)
    rows = places // flags.shape[1]
    return rows, places - rows * flags.shape[1]


@dataclass(frozen=True, eq=False)
class Root:
    """Weights are stored as integers, so that their sums are the same on every backend."""

    classes: NDArray[Any]
    features: Features
    units: Floats  # (classes,), the stored weight of a row whose sample weight is 1
    sums: Integers  # (classes, bins), of stored weights

    @classmethod
    def from_counts(cls, classes: NDArray[Any], features: Features) -> "Root":
        """The root whose rows `features` has counted."""
        units = class_units(features.class_sizes)
        sums = np.ceil(features.counts * units[:, None]).astype(np.int64)
        return cls(classes, features, units, sums)


class SplitRules:
    """What the search needs to know of the table and the parameters. Every node shares it."""

    def __init__(self, root: Root, criterion: str, min_leaf: int | None) -> None:
        schema = root.features.schema
        self.criterion = criterion
        self.min_leaf = min_leaf or 1
        self.units = root.units
        self.nominal = schema.nominal()
        # The bins that have a side of every threshold. The one for missing values has none, and
        # nor has the one for unseen categories.
        self.n_ordered_bins = np.diff(root.features.edges.offsets) - 1
        self.n_ordered_bins[list(schema.categories)] -= 1
        self.n_ordered_bins[self.nominal] = 0


@dataclass(frozen=True, eq=False)
class BestSplits:
    """Several splits, in terms of all the table's bins and classes."""

    nodes: Integers  # (splits,)
    features: Integers  # (splits,)
    branch_of_bin: Bytes  # (splits, MAX_BINS); NO_BRANCH where the node's rows give no guidance
    n_branches: Integers  # (splits,)
    counts: Floats  # (the branches of each split in turn, classes)

    @classmethod
    def join(cls, parts: Sequence["BestSplits"]) -> "BestSplits":
        """All the splits of each part in turn."""
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


class NodeSearch:
    """The allowed splits of some histograms, and their costs."""

    def __init__(self, rules: SplitRules, histograms: Histograms) -> None:
        self._rules, self._histograms = rules, histograms
        n_cells = np.diff(histograms.offsets)
        self._histogram_of_cell = np.arange(len(n_cells)).repeat(n_cells)
        self._nominal = rules.nominal[histograms.features]

        units = rules.units[histograms.classes]
        node_weights = (histograms.totals / units).sum(axis=0)
        # What turns stored weights into shares of the node's weight, (ranks, histograms).
        self._scales = (1 / (units * node_weights)).take(histograms.nodes, axis=1)
        cell_units = units.take(histograms.nodes.repeat(n_cells), axis=1)
        self._sizes = (histograms.sums / cell_units).sum(axis=0)

        # Taking each histogram's total off the next one's first cell restarts one running sum.
        self._totals = np.add.reduceat(histograms.sums, histograms.offsets[:-1], axis=1)
        self._below = histograms.sums.copy()
        self._below[:, histograms.offsets[1:-1]] -= self._totals[:, :-1]
        np.cumsum(self._below, axis=1, out=self._below)

        allowed = admit(self._sizes, histograms.offsets, self._nominal, rules.min_leaf).allowed
        self._has_own_branch = allowed[:, 0] & self._nominal.repeat(n_cells)
        categories = np.flatnonzero(self._has_own_branch)
        allowed[categories, 0] = False
        allowed[histograms.offsets[self._histogram_of_cell[categories]], 0] = True
        self._candidates = np.flatnonzero(allowed)

    def best_by_node(self) -> Integers:
        """The best candidate of each node that has one."""
        return self._best_by(self._histograms.nodes)

    def best_by_histogram(self) -> Integers:
        """The best candidate of each histogram that has one."""
        return self._best_by(np.arange(len(self._histograms.nodes)))

    def features(self, candidates: Integers) -> Integers:
        """The feature that each candidate splits."""
        return self._histograms.features[self._owners(candidates)]

    def costs(self, candidates: Integers, criterion: str) -> Floats:
        """What each candidate costs, its node's weight being 1."""
        is_nominal = self._nominal.take(self._owners(candidates))
        if not is_nominal.any():
            return self._threshold_costs(candidates, criterion)
        costs = np.empty(len(candidates))
        costs[~is_nominal] = self._threshold_costs(candidates[~is_nominal], criterion)
        costs[is_nominal] = self._category_costs(candidates[is_nominal], criterion)
        return costs

    def splits(self, candidates: Integers) -> BestSplits:
        """The splits that these candidates stand for."""
        histograms, owners = self._histograms, self._owners(candidates)
        nodes = histograms.nodes[owners]
        split_of_cell, cells, branches = self._branches_of_cells(candidates)

        branch_of_bin = self._branches_of_absent_bins(candidates)
        branch_of_bin[split_of_cell, histograms.bins[cells]] = branches

        n_branches = np.zeros(len(candidates), np.int64)
        np.maximum.at(n_branches, split_of_cell, branches + 1)
        first_branches = starts_of(n_branches)
        sums = np.zeros((first_branches[-1], len(self._rules.units)), np.int64)
        branch_numbers = first_branches[split_of_cell] + branches
        classes = histograms.classes.take(nodes[split_of_cell], axis=1)
        places = branch_numbers * sums.shape[1] + classes
        np.add.at(sums.ravel(), places.ravel(), histograms.sums.take(cells, axis=1).ravel())
        counts = sums / self._rules.units
        return BestSplits(nodes, histograms.features[owners], branch_of_bin, n_branches, counts)

    def _best_by(self, group_of_histogram: Integers) -> Integers:
        """Ties by error go to the lower impurity, then to the first feature and threshold.

        Impurity matters because many splits err exactly as much as no split does.
        """
        candidates = self._candidates
        groups = group_of_histogram.take(self._owners(candidates))
        for criterion in ("error", "gini") if self._rules.criterion == "error" else ("gini",):
            tied = _tie_for_lowest(self.costs(candidates, criterion), groups)
            candidates, groups = candidates[tied], groups[tied]
        return candidates[_group_starts(groups)]

    def _owners(self, candidates: Integers) -> Integers:
        """The histogram of each candidate."""
        return self._histogram_of_cell.take(candidates // 2)

    def _cells_of(self, owners: Integers) -> tuple[Integers, Integers]:
        """For every cell of these histograms in turn: its place in `owners`, and its number."""
        offsets = self._histograms.offsets
        return Runs(offsets[owners], offsets[owners + 1] - offsets[owners]).places()

    def _threshold_costs(self, candidates: Integers, criterion: str) -> Floats:
        owners = self._owners(candidates)
        left = self._below.take(candidates // 2, axis=1)
        missing_left = np.flatnonzero(candidates & 1)
        missing_cells = self._histograms.offsets[owners[missing_left] + 1] - 1
        left[:, missing_left] += self._histograms.sums.take(missing_cells, axis=1)
        right = self._totals.take(owners, axis=1) - left
        scales = self._scales.take(owners, axis=1)
        return _branch_costs(left * scales, criterion) + _branch_costs(right * scales, criterion)

    def _category_costs(self, candidates: Integers, criterion: str) -> Floats:
        owners = self._owners(candidates)
        split_of_cell, cells = self._cells_of(owners)
        own = self._histograms.sums.take(cells, axis=1) * self._has_own_branch[cells]
        shared = self._totals[:, owners] - np.add.reduceat(own, _group_starts(split_of_cell), 1)
        scales = self._scales.take(owners, axis=1)
        own_costs = _branch_costs(own * scales.take(split_of_cell, axis=1), criterion)
        return np.bincount(split_of_cell, own_costs) + _branch_costs(shared * scales, criterion)

    def _branches_of_cells(self, candidates: Integers) -> tuple[Integers, Integers, Integers]:
        """For each cell with rows that a candidate divides: which one, the cell, and its branch."""
        owners = self._owners(candidates)
        split_of_cell, cells = self._cells_of(owners)
        first_places = _group_starts(split_of_cell)
        last_places = np.append(first_places, len(cells))[1:] - 1

        by_threshold = (cells > candidates[split_of_cell] // 2).astype(np.int64)
        by_threshold[last_places] = 1 - candidates % 2

        # Categories with a branch of their own take them in order. The rest share the next.
        is_own = self._has_own_branch[cells]
        n_own_before = starts_of(is_own)
        own_branch = n_own_before[:-1] - n_own_before[first_places][split_of_cell]
        shared_branch = n_own_before[last_places + 1] - n_own_before[first_places]
        by_category = np.where(is_own, own_branch, shared_branch[split_of_cell])

        branches = np.where(self._nominal[owners][split_of_cell], by_category, by_threshold)
        has_rows = self._sizes[cells] > 0
        return split_of_cell[has_rows], cells[has_rows], branches[has_rows]

    def _branches_of_absent_bins(self, candidates: Integers) -> Bytes:
        """Values that a node lacks follow its threshold, which is just above its last low value."""
        histograms, owners, cells = self._histograms, self._owners(candidates), candidates // 2
        # The split of present from missing, which follows the last value, sends all values left.
        is_last_value = cells == histograms.offsets[owners + 1] - 2
        last_low_bins = np.where(is_last_value, MAX_BINS, histograms.bins[cells])
        n_ordered_bins = self._rules.n_ordered_bins[histograms.features[owners]]

        bins = np.arange(MAX_BINS)
        branches = (bins > last_low_bins[:, None]).astype(np.uint8)
        branches[bins >= n_ordered_bins[:, None]] = NO_BRANCH
        return branches


def _branch_costs(weights: Floats, criterion: str) -> Floats:
    """The error, or the weight times the Gini impurity, of branches given as (ranks, branches)."""
    totals = weights.sum(axis=0)
    if criterion == "error":
        return totals - weights.max(axis=0)
    squares = np.einsum("rb,rb->b", weights, weights)
    return totals - squares / np.maximum(totals, np.finfo(float).tiny)


def _group_starts(groups: Integers) -> Integers:
    """Where each number first occurs among numbers that never fall."""
    is_first = np.ones(len(groups), bool)
    is_first[1:] = groups[1:] != groups[:-1]
    return np.flatnonzero(is_first)


def _tie_for_lowest(costs: Floats, groups: Integers) -> Flags:
    """Which costs are within `TOLERANCE` of the lowest in their group."""
    starts = _group_starts(groups)
    lowest = np.minimum.reduceat(costs, starts)
    return costs <= (lowest + TOLERANCE).repeat(np.diff(np.append(starts, len(costs))))


def class_units(class_weights: Floats) -> Floats:
    """For each class, the unit that makes the most of an int64."""
    return np.array([unit_for(total) for total in class_weights])


def stored_weights(rows: RowsByClass, units: Floats) -> Integers:
    """Each row's weight in its class's unit. It is rounded up, so no row is too light to count."""
    if rows.weights is None:
        return rows.by_row(units.astype(np.int64))
    return np.maximum(1, np.ceil(rows.weights * rows.by_row(units)).astype(np.int64))
