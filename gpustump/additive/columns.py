"""The terms of single columns: how each is divided, and which a sweep should consider."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

import numpy as np

from gpustump.additive.rows import TrainingRows
from gpustump.additive.stumps import (
    Axis,
    CategoryLearner,
    Grid,
    Learner,
    MonotoneLearner,
    RegionLearner,
    RegionPool,
)
from gpustump.backends.additive import FitStumps
from gpustump.backends.formulas import split_gain
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Flags, Floats, Integers
from gpustump.model.features import Features

_MOST_SCREENED = 1000  # columns of a sparse table in one sweep


@dataclass(frozen=True, eq=False)
class TermMaker:
    """Makes the grids of terms, and what learns them."""

    features: Features
    counts: Floats  # the training rows in each bin of all features, whatever their weight
    n_outputs: int
    n_bags: int
    min_leaf: int
    directions: Mapping[int, int]
    fit_stumps: FitStumps
    random: np.random.Generator

    @property
    def n_rows(self) -> float:
        """The training rows, whatever their weight."""
        return float(self.counts[self.features.edges.bins(0)].sum())

    def axis(self, feature: int, most: int = MAX_BINS, order: Integers | None = None) -> Axis:
        """A feature's bins in at most so many ordered groups."""
        counts = self.counts[self.features.edges.bins(feature)]
        return Axis.of(feature, counts, self.features.bins_outside_order(feature), most, order)

    def group_counts(self, axis: Axis) -> Floats:
        """The training rows in each of an axis's groups."""
        counts = self.counts[self.features.edges.bins(axis.feature)]
        return np.bincount(axis.group_of_bin, counts).astype(np.float64)

    def shares(self, axis: Axis) -> Floats:
        """The share of the training rows in each of an axis's groups."""
        counts = self.group_counts(axis)
        return counts / counts.sum()

    def may_have_scores(self, axis: Axis) -> Flags:
        """Not groups that stand alone with few rows, whose score would be their own outcome."""
        may = self.group_counts(axis) >= self.min_leaf
        may[: axis.n_ordered] |= not self.is_nominal(axis.feature)
        return may

    def undivided_ends(self, axis: Axis) -> list[slice]:
        """The ordered groups at either end that are too small for a branch of their own."""
        below = self.group_counts(axis)[: axis.n_ordered].cumsum()
        cuts = 1 + np.flatnonzero(np.minimum(below, below[-1:] - below) >= self.min_leaf)
        if len(cuts) == 0:
            return [slice(axis.n_ordered)] if axis.n_ordered else []
        return [slice(cuts[0]), slice(cuts[-1], axis.n_ordered)]

    def is_nominal(self, feature: int) -> bool:
        """Whether a column has categories with no order."""
        categories = self.features.schema.categories.get(feature)
        return categories is not None and not categories.ordered

    def constant(self, n_bags: int) -> Grid:
        """The term of one cell."""
        everything = np.zeros(len(self.features.edges[0]) + 2, np.int64)
        return Grid([Axis(0, everything, 1, 1)], self.n_outputs, n_bags)

    def single(self, feature: int) -> Learner | None:
        """What learns one column, or None if the column allows no stump."""
        axis = self.axis(feature)
        grid = Grid([axis], self.n_outputs, self.n_bags)
        counts = self.group_counts(axis)
        if self.is_nominal(feature):
            can_split = len(counts) > 1 and counts.max() >= self.min_leaf
            return CategoryLearner(grid, counts, self.min_leaf) if can_split else None
        regions = RegionPool(grid, counts, self.min_leaf, self.random)
        if len(regions) == 0:
            return None
        if feature in self.directions:
            return MonotoneLearner(grid, regions, self.fit_stumps, self.directions[feature])
        return RegionLearner(grid, regions, self.fit_stumps)


class Columns:
    """Every column of a dense table, but for those that are `left_out`."""

    def __init__(self, maker: TermMaker, left_out: Container[int]) -> None:
        features = range(maker.features.schema.n_features)
        made = {feature: maker.single(feature) for feature in features if feature not in left_out}
        self.learners = {f: learner for f, learner in made.items() if learner is not None}

    def schedule(self, bar: float) -> list[Learner]:
        """The columns for a sweep to consider."""
        return list(self.learners.values())


class ScreenedColumns(Columns):
    """The columns of a sparse table, too many to visit in turn. A sweep visits the best."""

    def __init__(self, maker: TermMaker, rows: TrainingRows, smoothing: float) -> None:
        self.learners = {}
        self._maker, self._screen, self._smoothing = maker, SparseScreen(maker, rows), smoothing

    def schedule(self, bar: float) -> list[Learner]:
        best, gains = self._screen.best(self._smoothing, self._maker.n_bags)
        chosen = []
        for feature in best[: max(1, np.count_nonzero(gains > bar))].tolist():
            learner = self.learners.get(feature) or self._maker.single(feature)
            if learner is not None:
                self.learners[feature] = learner
                learner.grid.gains[:] = np.inf
                chosen.append(learner)
        return chosen


class SparseScreen:
    """One pass over a sparse table's stored entries gives the gain of every column's best stump."""

    def __init__(self, maker: TermMaker, rows: TrainingRows) -> None:
        self._rows, self._offsets = rows, maker.features.edges.offsets
        below, total = self._below_and_total(maker.counts)
        self._is_allowed = np.minimum(below, total - below) >= maker.min_leaf

    def best(self, smoothing: float, n_bags: int) -> tuple[Integers, Floats]:
        """The columns that gain most, best first, and their gains."""
        sums = self._rows.sum_sparse_derivatives() / n_bags
        (gradient, hessian), (all_gradient, all_hessian) = self._below_and_total(sums)
        gains = split_gain(gradient, hessian, all_gradient, all_hessian, smoothing)
        gains = np.maximum.reduceat(gains.max(axis=0) * self._is_allowed, self._offsets[:-1])
        best = np.argsort(-gains, kind="stable")[:_MOST_SCREENED]
        return best, gains[best]

    def _below_and_total(self, sums: Floats) -> tuple[Floats, Floats]:
        """Along the last axis: the sum up to each bin within its feature, and over a feature."""
        total = sums[..., : self._offsets[1]].sum(axis=-1, keepdims=True)
        restarted = sums.copy()
        restarted[..., self._offsets[1:-1]] -= total
        return restarted.cumsum(axis=-1), total
