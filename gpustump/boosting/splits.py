"""Choosing a split from the costs that a backend has measured. Ties are settled only here."""

import math
from typing import NamedTuple

import numpy as np

from gpustump.backends.interface import Candidates, Scanner
from gpustump.data.arrays import Bytes, Floats, Integers
from gpustump.data.edges import MAX_BINS
from gpustump.model.history import NO_BRANCH

TOLERANCE = 1e-12
"""Costs this close are tied, the total weight being 1."""

_STEP = (np.arange(2 * MAX_BINS) >= MAX_BINS).astype(np.uint8)
_STEP.flags.writeable = False


class Cut(NamedTuple):
    """A division of one feature's bins into branches."""

    feature: int
    branch_of_bin: Bytes
    order: Integers | None  # the bins, sorted by branch; None if they already are
    starts: Integers | tuple[int, ...]  # of each branch in that order

    @classmethod
    def of(cls, feature: int, branch_of_bin: Bytes) -> "Cut":
        """Any division."""
        order = branch_of_bin.argsort(kind="stable")
        n_branches = int(branch_of_bin[branch_of_bin != NO_BRANCH].max()) + 1
        return cls(
            feature, branch_of_bin, order, branch_of_bin[order].searchsorted(range(n_branches))
        )

    def sums(self, histogram: Integers) -> list[list[int]]:
        """The feature's histogram added up by [label][branch]."""
        ordered = histogram if self.order is None else histogram.take(self.order, axis=1)
        return np.add.reduceat(ordered, self.starts, 1).tolist()


class Choice(NamedTuple):
    """A cut, and what was measured of it."""

    cut: Cut
    cost: float
    sums: list[list[int]]  # [label][branch]


class SplitSearch:
    """Among costs within `TOLERANCE` of the lowest, takes the lowest feature, then threshold."""

    def __init__(self, candidates: Candidates, sizes: Floats) -> None:
        self.candidates = candidates
        self._sizes = sizes
        self._cuts: dict[tuple[int, int], Cut] = {}

    def best(self, scanner: Scanner, booster: int, costs: Floats, first: int = 0) -> Choice | None:
        """The best split, or None, given the lowest cost of each feature from `first` on."""
        limit = costs.item(costs.argmin()) + TOLERANCE
        if limit == math.inf:
            return None
        feature = first + int((costs <= limit).argmax())
        histogram, candidate_costs = scanner.profile(booster, feature)
        return self.choose(feature, histogram, candidate_costs, limit)

    def choose(self, feature: int, histogram: Integers, costs: Floats, limit: float) -> Choice:
        """The feature's first candidate that costs no more than `limit`."""
        candidate = int((costs <= limit).argmax())
        cut = self._cuts.get((feature, candidate))
        if cut is None:
            cut = self._cuts[feature, candidate] = self._cut(feature, candidate, histogram.shape[1])
        return Choice(cut, costs.item(candidate), cut.sums(histogram))

    def _cut(self, feature: int, candidate: int, n_bins: int) -> Cut:
        if self.candidates.nominal[feature]:
            bins = slice(*self.candidates.offsets[feature : feature + 2])
            alone = self.candidates.allowed[bins, 0]
            rest = np.where(self._sizes[bins] > 0, alone.sum(), NO_BRANCH)
            return Cut.of(feature, np.where(alone, alone.cumsum() - 1, rest).astype(np.uint8))
        n_left, missing_left = candidate // 2 + 1, candidate % 2
        branch_of_bin = _STEP[MAX_BINS - n_left : MAX_BINS - n_left + n_bins]
        if not missing_left:
            return Cut(feature, branch_of_bin, None, (0, n_left))
        branch_of_bin = branch_of_bin.copy()
        branch_of_bin[-1] = 0
        return Cut(feature, branch_of_bin, np.arange(-1, n_bins - 1), (0, n_left + 1))
