"""A term while it is being fitted: its cells, its possible stumps, and boosting on its sums.

A visit offers only some of them, and each bag sees a random part of those. The bags then step at
different thresholds, so their mean is smoother than any one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.optimize import isotonic_regression

from gpustump.backends.additive import Cells, FitStumps, Regions, StumpRule, Stumps
from gpustump.backends.formulas import newton_step
from gpustump.backends.numpy.additive import sum_regions
from gpustump.binning.cuts import quantile_cuts
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Flags, Floats, Integers


@dataclass(frozen=True, eq=False)
class Axis:
    """One feature's bins, in groups. The first `n_ordered` groups follow the feature's order.

    Each group after those stands alone, as missing values do. An empty bin joins any group.
    """

    feature: int
    group_of_bin: Integers
    n_ordered: int
    n_groups: int

    @classmethod
    def of(
        cls, feature: int, counts: Floats, alone: Flags, most: int, order: Integers | None = None
    ) -> "Axis":
        """Divide the bins that are not `alone` into at most `most` groups of about equal count.

        `order` lists all the bins in the order to follow, if that is not their own.
        """
        order = np.arange(len(counts)) if order is None else order
        in_order = order[~alone[order]]
        occupied = counts[in_order] > 0
        groups = np.maximum(np.cumsum(occupied) - 1, 0)
        if occupied.sum() > most:
            groups = quantile_cuts(counts[in_order[occupied]], most).searchsorted(groups)
        n_ordered = int(groups[-1]) + 1 if occupied.any() else 0

        group_of_bin = np.zeros(len(counts), np.int64)
        group_of_bin[in_order] = groups
        standing = np.flatnonzero(alone & (counts > 0))
        group_of_bin[standing] = n_ordered + np.arange(len(standing))
        return cls(feature, group_of_bin, n_ordered, n_ordered + len(standing))

    def with_joined_ends(self, shares: Floats, least: float) -> "Axis":
        """This axis with the ordered groups at each end joined, until they have the least share."""
        ordered = shares[: self.n_ordered]
        first = int(ordered.cumsum().searchsorted(least))
        last = self.n_ordered - 1 - int(ordered[::-1].cumsum().searchsorted(least))
        if first >= last:
            return self
        groups = np.arange(self.n_groups)
        starts = np.flatnonzero((groups > first) & (groups <= last) | (groups >= self.n_ordered))
        n_joined = self.n_groups - len(starts) - 1
        joined = starts.searchsorted(self.group_of_bin, side="right")
        return Axis(self.feature, joined, self.n_ordered - n_joined, self.n_groups - n_joined)


def cells_of(axes: Sequence[Axis]) -> Cells:
    """The cells of a term with these axes, row by row."""
    maps, n_cells = np.zeros((len(axes), MAX_BINS), np.uint16), 1
    for place, axis in reversed(list(enumerate(axes))):
        maps[place, : len(axis.group_of_bin)] = axis.group_of_bin * n_cells
        n_cells *= axis.n_groups
    return Cells(tuple(axis.feature for axis in axes), maps, n_cells)


class Grid:
    """The cells of one term, and what the loop remembers of it."""

    def __init__(self, axes: Sequence[Axis], n_outputs: int, n_bags: int) -> None:
        self.axes = axes
        self.cells = cells_of(axes)
        self.shape = axes[0].n_groups, self.cells.n_cells // axes[0].n_groups
        self.scores = np.zeros((n_outputs, self.cells.n_cells, n_bags))
        self.gains = np.full(n_outputs, np.inf)  # of its next stump, when it was last visited
        self.last_sweeps = np.zeros(n_outputs, np.int64)

    @property
    def is_pair(self) -> bool:
        """Whether the term has two features."""
        return len(self.axes) == 2


_OFFERED_FOR_ONE = 128
_OFFERED_FOR_PAIR = 256  # or more, for a pair with many cells
_VISITS_TO_OFFER_ALL = 12
_SHARE_SEEN = 0.2
_FEW_REGIONS = 16  # Every bag sees all of so few.

# A narrow peak takes thresholds hundreds of rounds to build, so a stump may also be an interval.
# Intervals are many, and would fit noise, so they count for only a part of their gain.
_INTERVAL_PRIORITY = 0.03


class RegionPool:
    """One term's regions in a random order, of which each visit takes the next few."""

    def __init__(
        self, grid: Grid, counts: Floats, min_leaf: int, random: np.random.Generator
    ) -> None:
        """`counts` has the training rows in each cell."""
        n_bags = grid.scores.shape[-1]
        if grid.is_pair:
            bounds = _quadrants(*grid.shape)
            priorities = np.ones(len(bounds))
            self._size = max(_OFFERED_FOR_PAIR, len(bounds) // _VISITS_TO_OFFER_ALL)
        else:
            thresholds = _thresholds(grid.axes[0].n_ordered, grid.axes[0].n_groups)
            intervals = _intervals(grid.axes[0].n_ordered, random)
            bounds = np.vstack([thresholds, intervals])
            priorities = np.repeat([1.0, _INTERVAL_PRIORITY], [len(thresholds), len(intervals)])
            self._size = _OFFERED_FOR_ONE
        inside, total = sum_regions(counts.reshape(grid.shape), bounds)
        allowed = np.flatnonzero(np.minimum(inside, total - inside) >= min_leaf)
        allowed = random.permutation(allowed)
        self._bounds, self._priorities = bounds[allowed], priorities[allowed, None]
        self._share_seen = _SHARE_SEEN if len(allowed) > _FEW_REGIONS else 1.0
        if n_bags == 1:  # There is no mean to smooth, and a pass over the rows is dear.
            self._size, self._share_seen = 4 * self._size, 1.0
        self._random, self._n_bags = random, n_bags
        self._next = 0

    def __len__(self) -> int:
        return len(self._bounds)

    def offer(self) -> Regions:
        """The regions for one visit."""
        first = max(0, min(self._next, len(self) - self._size))
        offered = slice(first, first + self._size)
        self._next = offered.stop if offered.stop < len(self) else 0
        priorities = self._priorities[offered]
        is_seen = self._random.random((len(priorities), self._n_bags)) < self._share_seen
        return Regions(self._bounds[offered], priorities * is_seen)


def _thresholds(n_ordered: int, n_groups: int) -> Integers:
    """The groups below each threshold. If some stand alone, also those above, and each."""
    cuts = np.arange(1, n_ordered)
    firsts, stops = [np.zeros_like(cuts)], [cuts]
    if n_groups > n_ordered:
        alone = np.arange(n_ordered, n_groups)
        firsts += [cuts, alone]
        stops += [np.full_like(cuts, n_ordered), alone + 1]
    return _of_one_column(np.concatenate(firsts), np.concatenate(stops))


def _intervals(n_ordered: int, random: np.random.Generator) -> Integers:
    """Random intervals, as many with a length from 1 to 2 as from 2 to 4, and so on."""
    n_intervals = 2 * n_ordered if n_ordered > 2 else 0
    lengths = (n_ordered ** random.random(n_intervals)).astype(np.int64)
    firsts = random.integers(n_ordered - lengths + 1)
    return _of_one_column(firsts, firsts + lengths)


def _of_one_column(firsts: Integers, stops: Integers) -> Integers:
    return np.column_stack([firsts, stops, np.zeros_like(firsts), np.ones_like(firsts)])


def _quadrants(n_rows: int, n_columns: int) -> Integers:
    """The four quadrants around each inner corner."""
    rows, columns = np.indices((n_rows - 1, n_columns - 1)).reshape(2, -1) + 1
    bounds = np.tile([0, n_rows, 0, n_columns], (4, len(rows), 1))
    bounds[:2, :, 0], bounds[2:, :, 1] = rows, rows
    bounds[::2, :, 2], bounds[1::2, :, 3] = columns, columns
    return bounds.reshape(-1, 4)


class Learner(Protocol):
    """Takes the stumps of one term."""

    grid: Grid

    def learn(self, sums: Floats, outputs: Integers, rule: StumpRule) -> list[Stumps]:
        """Each output's stumps, from (outputs, 2, cells, bags) sums, which may be overwritten."""

    def constrain(self, values: Floats, sums: Floats) -> Floats:
        """The nearest step to `values`, (outputs, cells, bags), that the term may take."""


class RegionLearner:
    """For a column with an order, or a pair: a stump parts one region from the other cells."""

    def __init__(self, grid: Grid, regions: RegionPool, fit_stumps: FitStumps) -> None:
        self.grid = grid
        self._regions, self._fit_stumps = regions, fit_stumps

    def learn(self, sums: Floats, outputs: Integers, rule: StumpRule) -> list[Stumps]:
        regions = self._regions.offer()
        return [self._fit_stumps(own, self.grid.shape, regions, rule) for own in sums]

    def constrain(self, values: Floats, sums: Floats) -> Floats:
        return values


class MonotoneLearner(RegionLearner):
    """For a constrained column. It is the sum of the stumps that must rise, not each stump."""

    def __init__(
        self, grid: Grid, regions: RegionPool, fit_stumps: FitStumps, direction: int
    ) -> None:
        super().__init__(grid, regions, fit_stumps)
        self._rises = direction > 0

    def learn(self, sums: Floats, outputs: Integers, rule: StumpRule) -> list[Stumps]:
        # The stumps aim for the best step that is allowed, so that none is spent on a barred one.
        gradients, hessians = sums[:, 0], sums[:, 1]
        gradients[...] = hessians * self.constrain(newton_step(gradients, hessians, 1.0), sums)
        return super().learn(sums, outputs, rule)

    def constrain(self, values: Floats, sums: Floats) -> Floats:
        ordered, values = slice(self.grid.axes[0].n_ordered), values.copy()
        for bag in range(values.shape[-1]):
            scores, weights = self.grid.scores[0, ordered, bag], sums[0, 1, ordered, bag] + 1
            wanted = scores + values[0, ordered, bag]
            allowed = isotonic_regression(wanted, weights=weights, increasing=self._rises).x
            values[0, ordered, bag] = allowed - scores
        return values


class CategoryLearner:
    """For a column with no order: a stump has a branch for each category."""

    def __init__(self, grid: Grid, counts: Floats, min_leaf: int) -> None:
        self.grid = grid
        self._is_large = (counts >= min_leaf)[:, None]

    def learn(self, sums: Floats, outputs: Integers, rule: StumpRule) -> list[Stumps]:
        return [self._learn_output(gradients, hessians, rule) for gradients, hessians in sums]

    def constrain(self, values: Floats, sums: Floats) -> Floats:
        return values

    def _learn_output(self, gradients: Floats, hessians: Floats, rule: StumpRule) -> Stumps:
        values, gradients = np.zeros(gradients.shape), gradients * self._is_large
        n_rounds, next_gain = 0, 0.0
        while n_rounds < rule.most_stumps:
            best = newton_step(gradients, hessians, rule.smoothing)
            gains = (gradients * best).sum(axis=0)
            next_gain = float(gains.max())
            if next_gain <= rule.least_gain:
                break
            stump = (rule.learning_rate * best).clip(-rule.largest_output, rule.largest_output)
            stump *= gains > rule.least_gain
            values += stump
            gradients -= stump * hessians
            n_rounds += 1
        return Stumps(values, n_rounds, next_gain)
