"""The candidate splits: which leave enough rows, and which branch each bin goes to."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpustump.inputs.arrays import Bytes, Flags, Floats, Integers
from gpustump.model.history import NO_BRANCH

WHOLE = -1
"""In place of a candidate's number: no split, so that one branch has all of feature 0's bins."""

TOLERANCE = 1e-12
"""Costs this close are tied, the total weight being 1."""


@dataclass(frozen=True, eq=False)
class Candidates:
    """The splits that a scan may consider.

    For an ordered feature, `allowed[bin, side]` admits the threshold above that bin, with missing
    values sent right (side 0) or left (side 1). A nominal feature has a single candidate, in which
    each bin with `allowed[bin, 0]` is a branch and all its other bins share one more.

    A direction of +1 also bars the threshold above a bin if label 1's share of the weight falls
    across it, and -1 if it rises. `smoothing` is added to every weight in that test.
    """

    offsets: Integers  # (features + 1,), as in Edges
    nominal: Flags  # (features,)
    allowed: Flags  # (bins, 2)
    directions: Integers | None = None  # (bins,)
    smoothing: float = 0.0


def admit(sizes: Floats, offsets: Integers, nominal: Flags, min_leaf: float) -> Candidates:
    """The candidates for rows that fall into the bins as `sizes` says, counted by sample weight.

    A leaf size of 1 asks only that no branch be empty, however light its rows.
    """
    # Capping changes no comparison with the leaf size, and keeps the running sum accurate.
    capped = np.minimum(sizes, min_leaf) if min_leaf > 1 else (sizes > 0).astype(np.float64)
    enough = min_leaf * (1 - 1e-9)
    starts, missing_bins, n_bins = offsets[:-1], offsets[1:] - 1, np.diff(offsets)

    running = capped.cumsum()
    below = running - np.repeat(running[starts] - capped[starts], n_bins)
    above = np.repeat(running[missing_bins - 1], n_bins) - running
    missing = np.repeat(capped[missing_bins], n_bins)
    # A threshold has rows just below it and somewhere above it.
    is_threshold = (capped > 0) & (above > 0)
    allowed = np.empty((len(sizes), 2), bool)
    allowed[:, 0] = is_threshold & (below >= enough) & (above + missing >= enough)
    allowed[:, 1] = is_threshold & (missing > 0) & (below + missing >= enough) & (above >= enough)
    # Above the last value lies the split of present from missing.
    allowed[missing_bins - 1, 0] = np.minimum(below, missing)[missing_bins - 1] >= enough

    bins = np.flatnonzero(nominal.repeat(n_bins))
    allowed[bins, 0] = _own_branches(sizes[bins], capped[bins], n_bins[nominal], enough)
    allowed[bins, 1] = False
    return Candidates(offsets, nominal, allowed)


def _own_branches(sizes: Floats, capped: Floats, n_bins: Integers, enough: float) -> Flags:
    """Categories too small for a leaf share one. The smallest other joins them if they need it."""
    starts = n_bins.cumsum() - n_bins
    alone = capped >= enough
    shared = np.add.reduceat(np.where(alone, 0, capped), starts)
    wanting = (shared > 0) & (shared < enough)
    if wanting.any():
        smallest_first = np.lexsort((sizes, ~alone, starts.repeat(n_bins)))
        alone[smallest_first[starts[wanting]]] = False
    return alone & (np.add.reduceat(alone, starts) + (shared > 0) >= 2).repeat(n_bins)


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
