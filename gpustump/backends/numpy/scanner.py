"""The cost of every candidate split, from histograms on the host."""

from collections.abc import Callable, Sequence

import numpy as np

from gpustump.backends.seam import Candidates, Profile, StumpCriterion, is_exponential
from gpustump.inputs.arrays import Floats, Integers


class HostScanner:
    """Scans the histograms that `read()` gives, (boosters, 2, bins)."""

    def __init__(
        self, read: Callable[[], Integers], candidates: Candidates, criterion: StumpCriterion
    ) -> None:
        self._read = read
        self._exponential = is_exponential(criterion)
        self._offsets = offsets = candidates.offsets
        n_bins = np.diff(offsets)
        features = np.arange(len(n_bins)).repeat(n_bins)  # of each bin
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

    def scan(self, scales: Sequence[Sequence[float]]) -> Floats:
        self._histograms = self._read()
        self._costs = np.full((len(self._histograms), 2 * self._offsets[-1]), np.inf)
        for histogram, own_scales, costs in zip(self._histograms, scales, self._costs, strict=True):
            self._cost_candidates(histogram, own_scales, costs)
        return np.minimum.reduceat(self._costs, 2 * self._offsets[:-1], axis=1)

    def profile(self, booster: int, feature: int) -> Profile:
        start, stop = self._offsets[feature : feature + 2].tolist()
        return Profile(
            self._histograms[booster, :, start:stop], self._costs[booster, 2 * start : 2 * stop]
        )

    def constrain(self, bin: int, direction: int) -> None:
        assert self._directions is not None
        self._directions[bin] = direction

    def close(self) -> None:
        """There are no threads to let go of."""

    def _cost_candidates(self, histogram: Integers, scales: Sequence[float], costs: Floats) -> None:
        """Write the cost of each allowed candidate in costs[2 * bin + side]."""
        # Every feature's bins add up to the same total. Taking that off each feature's first bin
        # restarts one running sum.
        total = histogram[:, : self._offsets[1]].sum(axis=1, keepdims=True)
        below = histogram.copy()
        below[:, self._offsets[1:-1]] -= total
        np.add.accumulate(below, axis=1, out=below)

        costs[::2] = self._threshold_costs(below, total, scales, slice(None)) + self._penalties
        if len(self._missing_left):
            bins = self._missing_left
            left = below.take(bins, axis=1) + histogram.take(self._missing_bins, axis=1)
            costs[2 * bins + 1] = self._threshold_costs(left, total, scales, bins)
        if len(self._alone):
            alone = histogram.take(self._alone, axis=1)
            rest = total - np.add.reduceat(alone, self._first_alone, axis=1)
            alone_costs = self._branch_costs(*_true_weights(alone, scales))
            rest_costs = self._branch_costs(*_true_weights(rest, scales))
            # Unlike `sum`, `bincount` adds in order, as the other backends do.
            sum_of_alone = np.bincount(self._owners, alone_costs)
            costs[2 * self._offsets[self._nominal]] = sum_of_alone + rest_costs

    def _threshold_costs(
        self, left: Integers, total: Integers, scales: Sequence[float], bins: slice | Integers
    ) -> Floats:
        """The costs of the thresholds above some bins, given what lies to their left."""
        left0, left1 = _true_weights(left, scales)
        right0, right1 = _true_weights(total - left, scales)
        costs = self._branch_costs(left0, left1) + self._branch_costs(right0, right1)
        if self._directions is not None:
            gained = (right1 + self._smoothing) * (left0 + self._smoothing)
            lost = (left1 + self._smoothing) * (right0 + self._smoothing)
            costs[(gained - lost) * self._directions[bins] < 0] = np.inf
        return costs

    def _branch_costs(self, negatives: Floats, positives: Floats) -> Floats:
        if self._exponential:
            return np.sqrt(negatives * positives)
        return np.minimum(negatives, positives)


def _true_weights(sums: Integers, scales: Sequence[float]) -> tuple[Floats, Floats]:
    return sums[0] * scales[0], sums[1] * scales[1]
