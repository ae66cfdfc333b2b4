"""The stumps that a term may take. Each parts a rectangle of its cells from the rest.

A visit offers only some of them, and each bag sees a random part of those. The bags then step at
different thresholds, so their mean is smoother than any one.
"""

import numpy as np

from gpustump.backends.gradient import Regions
from gpustump.backends.numpy.stumps import sum_regions
from gpustump.boosting.gradient.grids import Grid
from gpustump.data.arrays import Floats, Integers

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
