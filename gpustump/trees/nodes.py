"""The choice of a split at each of some nodes of a tree, from the class weights in each bin."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpustump.backends.interface import Bins, Criterion
from gpustump.backends.numpy.scanner import HostScanner
from gpustump.boosting.adaboost.start import Start
from gpustump.boosting.by_class import RowsByClass
from gpustump.boosting.candidates import admit
from gpustump.boosting.splits import TOLERANCE, Choice, Cut, SplitSearch
from gpustump.data.arrays import Bytes, Floats, Integers, starts_of
from gpustump.data.edges import MAX_BINS, Edges
from gpustump.data.schema import Schema
from gpustump.model.features import Features
from gpustump.model.history import NO_BRANCH
from gpustump.trees.histograms import Histograms, Strip

_MANY_CELLS = 1 << 13  # Above this, it pays to drop the beaten features before breaking ties.


class Division(NamedTuple):
    """A chosen split, in terms of all the table's bins and classes."""

    feature: int
    branch_of_bin: Bytes  # NO_BRANCH where the node's rows give no guidance
    counts: Floats  # (branches, classes)


class BinnedRows(NamedTuple):
    """A table's training rows in bins, in the order of `examples`."""

    schema: Schema
    edges: Edges
    examples: RowsByClass
    bins: Bins


class Ground:
    """What all the nodes of a tree share."""

    def __init__(self, binned: BinnedRows, criterion: str, min_leaf: int | None) -> None:
        offsets = binned.edges.offsets
        start = Start.by_class(binned.bins, offsets, binned.examples)
        self.features = Features(binned.schema, binned.edges, start.counts())
        self.criterion = Criterion[criterion.upper()]
        self.min_leaf = min_leaf or 1
        self.nominal = binned.schema.nominal()
        self.units: Floats = start.units[:, 1]  # per class, the stored weight of one row
        self.n_bins = np.diff(offsets)
        feature_of_bin = np.arange(len(self.n_bins)).repeat(self.n_bins)
        classes = np.arange(len(self.units))[:, None]
        self.root = Histograms(offsets, feature_of_bin, classes, start.histograms[:, 1:])
        # These bins follow a threshold even at a node that lacks them. An unseen category cannot.
        self.n_ordered = self.n_bins - 1
        self.n_ordered[list(binned.schema.categories)] -= 1
        self.n_ordered[self.nominal] = 0


class NodeSearch:
    """The candidates in a strip that has at least one feature.

    Many splits err exactly as much as no split does, so those that tie by error are then
    compared by Gini impurity.
    """

    def __init__(self, ground: Ground, strip: Strip) -> None:
        self._ground = ground
        self._strip = strip
        units = ground.units[strip.classes]
        self._scales = 1 / (units * (strip.totals / units).sum(axis=0))
        self._totals: Integers | None = None
        if units.shape[1] > 1:  # Each feature needs its own node's. A lone node is spared this.
            self._scales = self._scales.take(strip.nodes, axis=1)
            self._totals = strip.totals.take(strip.nodes, axis=1)
            units = units.take(strip.nodes.repeat(np.diff(strip.offsets)), axis=1)
        self._sizes = (strip.sums / units).sum(axis=0)
        nominal = ground.nominal[strip.features]
        candidates = admit(self._sizes, strip.offsets, nominal, ground.min_leaf)
        self._search = SplitSearch(candidates, self._sizes)
        self._scanner, self.costs = self._scan(ground.criterion)

    def best(self) -> list[tuple[int, Division]]:
        """Each node that has a candidate, and its best split."""
        nodes = self._strip.nodes
        bounds = np.flatnonzero(np.diff(nodes, prepend=-1, append=-1))
        lowest = np.minimum.reduceat(self.costs, bounds[:-1]).repeat(np.diff(bounds))
        tied = self.costs <= lowest + TOLERANCE
        many = self._ground.criterion == Criterion.ERROR and len(self._sizes) > _MANY_CELLS
        if many and not tied.all():
            return NodeSearch(self._ground, self._strip.only(tied)).best()
        costs = self.break_ties(lowest)
        choices = [
            choice
            for first, stop in pairwise(bounds.tolist())
            if (choice := self._search.best(self._scanner, 0, costs[first:stop], first))
        ]
        split = [nodes.item(choice.cut.feature) for choice in choices]
        return list(zip(split, self._widen(choices), strict=True)) if choices else []

    def best_of(self, place: int) -> Division:
        """The best split of the strip's feature at this place, which has a candidate."""
        histogram, costs = self._scanner.profile(0, place)
        choice = self._search.choose(place, histogram, costs, costs.min() + TOLERANCE)
        return self._widen([choice])[0]

    def break_ties(self, lowest: Floats) -> Floats:
        """Keep the candidates that tie with each feature's `lowest`; return its least impurity.

        Call this once, before any choice.
        """
        if self._ground.criterion == Criterion.GINI:
            return self.costs
        offsets = 2 * self._strip.offsets
        beaten = self._scanner.costs[0] > (lowest + TOLERANCE).repeat(np.diff(offsets))
        self._scanner, _ = self._scan(Criterion.GINI)
        self._scanner.costs[0, beaten] = np.inf
        return np.minimum.reduceat(self._scanner.costs[0], offsets[:-1])

    def _scan(self, criterion: Criterion) -> tuple[HostScanner, Floats]:
        sums = self._strip.sums[None]
        scanner = HostScanner(sums.view, self._search.candidates, criterion, self._totals)
        return scanner, scanner.scan([self._scales])[0]

    def _widen(self, choices: list[Choice]) -> list[Division]:
        features = self._strip.features[[choice.cut.feature for choice in choices]]
        tables = self._tables([choice.cut for choice in choices], features)
        return list(map(Division, features.tolist(), tables, self._counts(choices)))

    def _counts(self, choices: list[Choice]) -> list[Floats]:
        """The weight of all the table's classes under each choice, (branches, classes)."""
        n_branches = [len(choice.sums[0]) for choice in choices]
        nodes = self._strip.nodes[[choice.cut.feature for choice in choices]].repeat(n_branches)
        sums = np.array([own for choice in choices for own in zip(*choice.sums, strict=True)])
        counts = np.zeros((len(nodes), len(self._ground.units)))
        np.add.at(counts, (np.arange(len(nodes))[:, None], self._strip.classes.T[nodes]), sums)
        counts /= self._ground.units
        return [counts[first:stop] for first, stop in pairwise(starts_of(n_branches).tolist())]

    def _tables(self, cuts: list[Cut], features: Integers) -> list[Bytes]:
        """The branch of every bin that its feature has in the table, under each cut."""
        narrow = np.concatenate([cut.branch_of_bin for cut in cuts])
        bounds = starts_of([len(cut.branch_of_bin) for cut in cuts])
        owners = np.arange(len(cuts)).repeat(np.diff(bounds))
        shifts = self._strip.offsets[[cut.feature for cut in cuts]] - bounds[:-1]
        cells = np.arange(len(narrow)) + shifts[owners]
        bins = self._strip.bins[cells]

        # Values that a node lacks follow its threshold, which is just above its last low value.
        low_bins = np.where(narrow == 0, bins, 0)
        low_bins[bounds[1:] - 1] = 0
        above = np.arange(MAX_BINS) > np.maximum.reduceat(low_bins, bounds[:-1])[:, None]
        tables = above * narrow[bounds[1:] - 2, None]
        tables[np.arange(MAX_BINS) >= self._ground.n_ordered[features, None]] = NO_BRANCH
        tables[owners, bins] = np.where(self._sizes[cells] > 0, narrow, NO_BRANCH)
        n_bins = self._ground.n_bins[features].tolist()
        return [table[:n].copy() for table, n in zip(tables, n_bins, strict=True)]
