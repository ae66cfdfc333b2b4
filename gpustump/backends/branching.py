"""Which branch each bin goes to, under each candidate split."""

from typing import NamedTuple

import numpy as np

from gpustump.backends.interface import Candidates
from gpustump.data.arrays import Bytes, Floats, Integers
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
        self.category_branches = _category_branches(candidates, sizes)
        used = self.category_branches[self.category_branches != NO_BRANCH]
        self.most_branches = max(2, int(used.max()) + 1)
        self._known: dict[int, Branching] = {}

    def of(self, feature: int, number: int) -> Branching:
        """The branching of one of a feature's candidates, or of `WHOLE`."""
        if number not in self._known:
            self._known[number] = self._make(feature, number)
        return self._known[number]

    def _make(self, feature: int, number: int) -> Branching:
        start, stop = self.candidates.offsets[feature : feature + 2].tolist()
        branch_of_bin = np.zeros(stop - start, np.uint8)
        if number == WHOLE:
            return Branching(branch_of_bin, None, np.array([0]))
        if self.candidates.nominal[feature]:
            return Branching.of(self.category_branches[start:stop])
        bin, missing_go_left = divmod(number, 2)
        n_left = bin - start + 1
        if missing_go_left:
            branch_of_bin[n_left:-1] = 1
            return Branching(
                branch_of_bin, np.arange(-1, stop - start - 1), np.array([0, n_left + 1])
            )
        branch_of_bin[n_left:] = 1
        return Branching(branch_of_bin, None, np.array([0, n_left]))


def _category_branches(candidates: Candidates, sizes: Floats) -> Bytes:
    """The branch of each bin of the nominal features, and 0 for the bins of the others."""
    branches = np.zeros(len(sizes), np.uint8)
    for feature in np.flatnonzero(candidates.nominal).tolist():
        bins = slice(*candidates.offsets[feature : feature + 2])
        alone = candidates.allowed[bins, 0]
        shared_branch = np.where(sizes[bins] > 0, alone.sum(), NO_BRANCH)
        branches[bins] = np.where(alone, alone.cumsum() - 1, shared_branch)
    return branches
