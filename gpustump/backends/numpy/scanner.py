"""The cost of every candidate split, from histograms on the host."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gpustump.backends.interface import Candidates, Criterion, Profile
from gpustump.data.arrays import Floats, Integers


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
    return np.divide(2 * pairs, total, out=np.zeros_like(total), where=total > 0)


class HostScanner:
    """Scans any number of labels, by any criterion. `read()` gives (boosters, labels, bins)."""

    def __init__(
        self, read: Callable[[], Integers], candidates: Candidates, criterion: Criterion
    ) -> None:
        self._read = read
        self._criterion = criterion
        self._offsets = offsets = candidates.offsets
        n_bins = np.diff(offsets)
        ordered = np.repeat(~candidates.nominal, n_bins)
        self._penalties = np.where(candidates.allowed[:, 0] & ordered, 0.0, np.inf)
        self._missing_left = np.flatnonzero(candidates.allowed[:, 1] & ordered)
        self._missing_bins = np.repeat(offsets[1:] - 1, n_bins)[self._missing_left]
        self._smoothing = candidates.smoothing
        self._directions: Floats | None = None
        if candidates.directions is not None:
            self._directions = np.repeat(candidates.directions, n_bins).astype(np.float64)
            self._directions[offsets[1:] - 2] = 0

        # The nominal features' branches, padded to a table with a row per feature.
        nominal = np.flatnonzero(candidates.nominal)
        places = np.arange(n_bins[nominal].max(initial=1))
        cells = np.minimum(offsets[nominal, None] + places, offsets[-1] - 1)
        alone = candidates.allowed[cells, 0] & (places < n_bins[nominal, None])
        splits = alone.any(axis=1)
        self._nominal_cells, self._alone = cells[splits], alone[splits]

    def scan(self, scales: Sequence[Sequence[float]]) -> Floats:
        self._histograms = self._read()
        self.costs = np.array(list(map(self._candidate_costs, self._histograms, scales)))
        return np.minimum.reduceat(self.costs, 2 * self._offsets[:-1], axis=1)

    def profile(self, booster: int, feature: int) -> Profile:
        start, stop = self._offsets[feature : feature + 2].tolist()
        return Profile(
            self._histograms[booster, :, start:stop], self.costs[booster, 2 * start : 2 * stop]
        )

    def close(self) -> None:
        """There are no threads to let go of."""

    def _candidate_costs(self, histogram: Integers, scales: Sequence[float]) -> Floats:
        def cost(sums: Integers) -> Floats:
            return branch_costs(self._criterion, map(np.multiply, sums, scales))

        def split_cost(left: Integers, bins: slice | Integers) -> Floats:
            low, high = (list(map(np.multiply, sums, scales)) for sums in (left, total - left))
            costs = branch_costs(self._criterion, low) + branch_costs(self._criterion, high)
            if self._directions is not None:
                if self._smoothing:
                    low, high = ([x + self._smoothing for x in side] for side in (low, high))
                costs[(high[1] * low[0] - low[1] * high[0]) * self._directions[bins] < 0] = np.inf
            return costs

        # Every feature's bins add up to the same total, so taking that off at each feature's
        # first bin restarts one running sum over all of them.
        total = histogram[:, : self._offsets[1]].sum(axis=1, keepdims=True)
        below = histogram.copy()
        below[:, self._offsets[1:-1]] -= total
        np.add.accumulate(below, axis=1, out=below)

        costs = np.full(2 * histogram.shape[1], np.inf)
        costs[::2] = split_cost(below, slice(None)) + self._penalties
        if len(self._missing_left):
            left = below.take(self._missing_left, axis=1)
            left += histogram.take(self._missing_bins, axis=1)
            costs[2 * self._missing_left + 1] = split_cost(left, self._missing_left)
        if len(self._alone):
            branches = histogram.take(self._nominal_cells, axis=1) * self._alone
            in_order = cost(branches).cumsum(axis=1)[:, -1]  # sum() would add them pairwise
            costs[2 * self._nominal_cells[:, 0]] = in_order + cost(total - branches.sum(axis=2))
        return costs
