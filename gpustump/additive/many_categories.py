"""Columns with more categories than bins, such as postcodes.

For the smooth half, a category's number is two more columns of one byte each, which the kernels
take for a pair. Afterwards categories of like score share a bin, so the column is like any other.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpustump.additive.columns import TermMaker
from gpustump.additive.finish import Part
from gpustump.additive.rows import Counted, TrainingRows
from gpustump.additive.stumps import Axis, Grid, cells_of
from gpustump.binning.dataset import Dataset
from gpustump.binning.edges import MAX_BINS, Edges
from gpustump.binning.special import Rewrite, rewritten
from gpustump.inputs.arrays import Array, Floats, Integers, namespace
from gpustump.inputs.categories import Categories
from gpustump.inputs.table import Table
from gpustump.model.term import Sums

_BASE = MAX_BINS - 1


class ManyCategories:
    """The columns whose categories were left ungrouped, each in a bin of its own."""

    def __init__(self, dataset: Dataset, max_bins: int) -> None:
        schema = dataset.schema
        self._categories, self._most_bins = schema.categories, min(max_bins, MAX_BINS - 2)
        self._n_features = schema.n_features
        self.features = {
            f
            for f in schema.categories
            if schema.categories[f].n_bins > self._most_bins and len(dataset.edges[f]) == 0
        }
        places = range(schema.n_features, schema.n_features + 2 * len(self.features), 2)
        self._first_digit = dict(zip(sorted(self.features), places, strict=True))
        self._bin_of_cell: dict[int, Integers] = {}

    def add_digits(self, table: Table) -> Table:
        """The table, with two more columns for each such one."""
        rewrites = {}
        for feature, place in self._first_digit.items():
            missing_bin = self._categories[feature].n_bins + 1
            for digit, unit in enumerate((_BASE, 1)):
                convert = partial(_digit, unit=unit, missing_bin=missing_bin)
                rewrites[place + digit] = Rewrite(feature, convert)
        return rewritten(table, rewrites)

    def add_edges(self, edges: Edges) -> Edges:
        """Those of the table that `add_digits` gives."""
        added = Edges.join([np.arange(0.5, _BASE - 1, dtype=np.float64)] * (2 * len(self.features)))
        starts = np.append(edges.starts, edges.starts[-1] + added.starts[1:])
        return Edges(np.append(edges.values, added.values), starts)

    def grid(self, feature: int, n_outputs: int) -> Grid:
        """One cell for each bin, and then a few that are empty."""
        height = -(-(self._categories[feature].n_bins + 2) // _BASE)
        axes = [
            Axis(self._first_digit[feature] + digit, np.arange(length), 0, length)
            for digit, length in enumerate((height, _BASE))
        ]
        return Grid(axes, n_outputs, n_bags=1)

    def _is_digit(self, feature: int) -> bool:
        """Whether this is one of the columns that `add_digits` added."""
        return feature >= self._n_features

    def in_bins(
        self, maker: TermMaker, parts: list[Part], counted: Counted, rows: TrainingRows
    ) -> tuple[TermMaker, list[Part]]:
        """The features and the parts, once each column's categories of like score share a bin."""
        schema, edges = maker.features.schema, maker.features.edges
        of_digits = {
            part.axes[0].feature: part for part in parts if self._is_digit(part.axes[0].feature)
        }
        parts = [part for part in parts if not self._is_digit(part.axes[0].feature)]
        sums: list[Any] = [counted.n_observations, *counted.sums]
        categories = dict(schema.categories)
        for feature in sorted(self.features, reverse=True):  # Earlier bins keep their places.
            fine = of_digits[self._first_digit[feature]]
            categories[feature], bin_of_cell = self._grouped(feature, fine)
            [by_cell] = rows.count([cells_of(fine.axes)])
            parts.append(_part_by_bin(feature, fine, bin_of_cell, by_cell.sums.sizes))
            for place, new in enumerate([by_cell.n_observations, *by_cell.sums]):
                if new is not None:
                    before, _, after = np.split(
                        sums[place], edges.offsets[feature : feature + 2], axis=-1
                    )
                    sums[place] = np.concatenate(
                        [before, _add_up(new, bin_of_cell), after], axis=-1
                    )
            self._bin_of_cell[feature] = bin_of_cell

        counted = Counted(sums[0], Sums(*sums[1:]))
        edges = edges.replacing({feature: categories[feature].edges() for feature in self.features})
        features = counted.features(replace(schema, categories=categories), edges)
        return replace(maker, features=features, counts=counted.n_observations), parts

    def put_in_bins(self, table: Table) -> Table:
        """The table, with the bins that `in_bins` chose in place of the categories."""
        rewrites = {
            feature: Rewrite(feature, partial(_look_up, bin_of_cell=bin_of_cell))
            for feature, bin_of_cell in self._bin_of_cell.items()
        }
        return rewritten(table, rewrites)

    def _grouped(self, feature: int, part: Part) -> tuple[Categories, Integers]:
        """The column's categories in bins of like score, and each cell's bin."""
        fine, scores = self._categories[feature], part.scores.reshape(-1, part.scores.shape[-1])
        n_pools = int(fine.pool is not None)
        groups = _groups(scores[: len(fine.labels)], self._most_bins - n_pools)
        # The pool, the empty bin and missing values follow, and then the cells that are no bin.
        others = groups.max() + 1 + np.minimum(np.arange(len(scores) - len(groups)), n_pools + 1)
        return replace(fine, bins=tuple(groups.tolist())), np.append(groups, others)


def _part_by_bin(feature: int, fine: Part, bin_of_cell: Integers, sizes: Floats) -> Part:
    """Each bin has its cells' mean score and variance. Both halves use it, so its share is 1."""
    assert fine.variances is not None
    totals = _add_up(sizes, bin_of_cell)
    shares = sizes / np.where(totals > 0, totals, 1)[bin_of_cell]
    scores, variances = (
        _add_up(table.reshape(len(sizes), -1).T * shares, bin_of_cell).T
        for table in (fine.scores, fine.variances)
    )
    return Part([Axis(feature, np.arange(len(totals)), 0, len(totals))], 1.0, scores, variances)


def _add_up(by_cell: Floats, bin_of_cell: Integers) -> Floats:
    """(..., bins) sums of (..., cells) values."""
    sums = np.zeros((*by_cell.shape[:-1], bin_of_cell.max() + 1))
    np.add.at(sums.T, bin_of_cell, by_cell.T)
    return sums


def _digit(bins: Array, unit: int, missing_bin: int) -> Array:
    return np.floor(np.where(np.isnan(bins), missing_bin, bins) / unit) % _BASE


def _look_up(cells: Array, bin_of_cell: Integers) -> Array:
    xp, is_missing = namespace(cells), np.isnan(cells)
    bins = xp.asarray(bin_of_cell)[xp.where(is_missing, 0, cells).astype(np.int64)]
    return xp.where(is_missing, np.nan, bins)


def _groups(scores: Floats, most: int) -> Integers:
    """Each row's group. From one, always halve the group whose scores lie furthest apart."""
    groups, ranges = np.zeros(len(scores), np.int64), [np.ptp(scores, axis=0)]
    while len(ranges) < most and np.max(ranges) > 0:
        widest, output = divmod(int(np.argmax(ranges)), scores.shape[1])
        members = np.flatnonzero(groups == widest)
        own = scores[members, output]
        is_high = own - own.min() > ranges[widest][output] / 2
        groups[members[is_high]] = len(ranges)
        ranges[widest] = np.ptp(scores[members[~is_high]], axis=0)
        ranges.append(np.ptp(scores[members[is_high]], axis=0))
    return groups
