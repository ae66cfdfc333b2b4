"""A term while it is being fitted: its cells, the stumps that it may take, and their sum so far."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpustump.backends.gradient import Cells
from gpustump.data.arrays import Flags, Floats, Integers
from gpustump.data.edges import MAX_BINS
from gpustump.data.quantiles import quantile_cuts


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
