"""Which branch each bin goes to, under each candidate split."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpustump.backends.interface import Candidates
from gpustump.data.arrays import Bytes, Flags, Floats, Integers
from gpustump.model.history import NO_BRANCH

WHOLE = -1
"""In place of a candidate's number: no split, so that one branch has all of feature 0's bins."""


class Branching(NamedTuple):
    """A division of one feature's bins into branches."""

    branch_of_bin: Bytes
    order: Integers | None  # the bins, sorted by branch; None if they already are
    starts: Integers  # of each branch in that order

    @classmethod
    def of(cls, branch_of_bin: Bytes) -> "Branching":
        """Any division. Bins that hold no rows may have `NO_BRANCH`."""
        order = branch_of_bin.argsort(kind="stable")
        n_branches = int(branch_of_bin[branch_of_bin != NO_BRANCH].max()) + 1
        starts = branch_of_bin[order].searchsorted(np.arange(n_branches))
        return cls(branch_of_bin, order, starts)

    def sums(self, histogram: Integers) -> list[list[int]]:
        """The feature's histogram added up by [label][branch]."""
        ordered = histogram if self.order is None else histogram.take(self.order, axis=1)
        return np.add.reduceat(ordered, self.starts, 1).tolist()


class Branchings:
    """The branching of every candidate, for rows that fill the bins as `sizes` says.

    Candidates are numbered 2 * bin + side, counting the bins of all features. A nominal feature's
    only candidate is that of its first bin and side 0.
    """

    def __init__(self, candidates: Candidates, sizes: Floats) -> None:
        self.candidates = candidates
        self.offsets: list[int] = candidates.offsets.tolist()
        self.category_branches = np.zeros(len(sizes), np.uint8)  # 0 for an ordered feature's bins
        self.most_branches = 2
        self._by_category: dict[int, Branching] = {}
        for feature in np.flatnonzero(candidates.nominal).tolist():
            bins = slice(self.offsets[feature], self.offsets[feature + 1])
            branching = _categories(candidates.allowed[bins, 0], sizes[bins])
            self._by_category[feature] = branching
            self.category_branches[bins] = branching.branch_of_bin
            self.most_branches = max(self.most_branches, len(branching.starts))

    def of(self, feature: int, number: int) -> Branching:
        """The branching of one of a feature's candidates, or of `WHOLE`."""
        start, stop = self.offsets[feature], self.offsets[feature + 1]
        if number == WHOLE:
            return Branching(np.zeros(stop - start, np.uint8), None, np.array([0]))
        if feature in self._by_category:
            return self._by_category[feature]
        return _threshold(stop - start, number - 2 * start)


@lru_cache(maxsize=4096)
def _threshold(n_bins: int, place: int) -> Branching:
    """The branching at one feature's candidate 2 * bin + side. All stumps with it share it."""
    bin, missing_go_left = divmod(place, 2)
    branch_of_bin = (np.arange(n_bins) > bin).astype(np.uint8)
    order, n_left = None, bin + 1
    if missing_go_left:
        branch_of_bin[-1] = 0
        order, n_left = np.arange(-1, n_bins - 1), n_left + 1
    branch_of_bin.flags.writeable = False
    return Branching(branch_of_bin, order, np.array([0, n_left]))


def _categories(is_alone: Flags, sizes: Floats) -> Branching:
    """A branch for each category that is alone, and a last one for any others that have rows."""
    shared_branch = np.where(sizes > 0, is_alone.sum(), NO_BRANCH)
    return Branching.of(np.where(is_alone, is_alone.cumsum() - 1, shared_branch).astype(np.uint8))
