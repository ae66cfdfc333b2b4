"""The cost of every candidate split, from histograms on the host."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpustump.backends.interface import Candidates, Criterion, Profile
from gpustump.data.arrays import Array, Floats, Integers


def branch_costs(criterion: Criterion, labels: Iterable[Floats]) -> Floats:
    """What each of many branches costs, given one array of weights per label."""
    first, second, *others = labels
    if criterion == Criterion.EXPONENTIAL:
        return np.sqrt(first * second)
    if criterion == Criterion.ERROR:
        wrong = np.minimum(first, second)
        for weights in others:
            first, second = np.maximum(first, second), weights
            wrong += np.minimum(first, second)
        return wrong
    pairs, total = first * second, first + second
    for weights in others:
        pairs += total * weights
        total += weights
    return np.divide(2 * pairs, total, out=np.zeros(total.shape), where=total > 0)


class HostScanner:
    """Scans any number of labels, by any criterion. `read()` gives (boosters, labels, bins).

    Features that hold different rows, as those of a tree's nodes do, need their `totals`,
    (labels, features). A booster's scales then have that shape too.
    """

    def __init__(
        self,
        read: Callable[[], Integers],
        candidates: Candidates,
        criterion: Criterion,
        totals: Integers | None = None,
    ) -> None:
        self._read = read
        self._criterion = criterion
        self._totals = totals
        self._offsets = offsets = candidates.offsets
        n_bins = np.diff(offsets)
        self._features = features = np.arange(len(n_bins)).repeat(n_bins)  # of each bin
        ordered = np.repeat(~candidates.nominal, n_bins)
        self._penalties = np.where(candidates.allowed[:, 0] & ordered, 0.0, np.inf)
        self._missing_left = np.flatnonzero(candidates.allowed[:, 1] & ordered)
        self._missing_bins = offsets[features[self._missing_left] + 1] - 1
        self._smoothing = candidates.smoothing
        self._directions: Floats | None = None
        if candidates.directions is not None:
            self._directions = candidates.directions.astype(np.float64)

        # The categories that have a branch to themselves, and the features that they belong to.
        self._alone = np.flatnonzero(candidates.allowed[:, 0] & ~ordered)
        self._nominal, self._first_alone, self._owners = np.unique(
            features[self._alone], return_index=True, return_inverse=True
        )

    def scan(self, scales: Sequence[Any]) -> Floats:
        self._histograms = self._read()
        self.costs = np.array(list(map(self._candidate_costs, self._histograms, scales)))
        return np.minimum.reduceat(self.costs, 2 * self._offsets[:-1], axis=1)

    def profile(self, booster: int, feature: int) -> Profile:
        start, stop = self._offsets[feature : feature + 2].tolist()
        return Profile(
            self._histograms[booster, :, start:stop], self.costs[booster, 2 * start : 2 * stop]
        )

    def constrain(self, bin: int, direction: int) -> None:
        assert self._directions is not None
        self._directions[bin] = direction

    def close(self) -> None:
        """There are no threads to let go of."""

    def _candidate_costs(self, histogram: Integers, scales: Any) -> Floats:
        totals = self._totals
        if totals is None:  # Every feature's bins add up to the same.
            totals = histogram[:, : self._offsets[1]].sum(axis=1, keepdims=True)

        def at(bins: slice | Integers, by_feature: Array) -> Array:
            shared = self._totals is None
            return by_feature if shared else by_feature.take(self._features[bins], axis=1)

        def cost(sums: Integers, bins: Integers) -> Floats:
            return branch_costs(self._criterion, map(np.multiply, sums, at(bins, scales)))

        def split_cost(left: Integers, bins: slice | Integers) -> Floats:
            total, factors = at(bins, totals), at(bins, scales)
            low, high = (list(map(np.multiply, sums, factors)) for sums in (left, total - left))
            costs = branch_costs(self._criterion, low) + branch_costs(self._criterion, high)
            if self._directions is not None:
                if self._smoothing:
                    low, high = ([x + self._smoothing for x in side] for side in (low, high))
                costs[(high[1] * low[0] - low[1] * high[0]) * self._directions[bins] < 0] = np.inf
            return costs

        # Taking each feature's total off the next one's first bin restarts one running sum.
        below = histogram.copy()
        below[:, self._offsets[1:-1]] -= at(self._offsets[:-2], totals)
        np.add.accumulate(below, axis=1, out=below)

        costs = np.full(2 * histogram.shape[1], np.inf)
        costs[::2] = split_cost(below, slice(None)) + self._penalties
        if len(self._missing_left):
            left = below.take(self._missing_left, axis=1)
            left += histogram.take(self._missing_bins, axis=1)
            costs[2 * self._missing_left + 1] = split_cost(left, self._missing_left)
        if len(self._alone):
            branches, firsts = histogram.take(self._alone, axis=1), self._offsets[self._nominal]
            in_order = np.bincount(self._owners, cost(branches, self._alone))  # not pairwise
            rest = at(firsts, totals) - np.add.reduceat(branches, self._first_alone, axis=1)
            costs[2 * firsts] = in_order + cost(rest, firsts)
        return costs
