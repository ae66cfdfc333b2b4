"""A feature's distinct values with their weights, and where to cut them if they outnumber the bins.

Cut i parts value i from value i + 1. Wide gaps, often repeated values and the two tails each claim
at most an eighth of the bins. Quantiles get the rest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.inputs.arrays import Array, Floats, Integers
from gpustump.inputs.sample import spread
from gpustump.inputs.table import SparseTable

_SLACK = 1e-9  # of a bin, so that a value that fills its bin exactly does not depend on rounding

_GAP_NEIGHBOURS = 32  # A gap is wide if this many values beside it span less.
_FEWEST_REPEATS = 6

# Stumps on very few rows fit noise, which these three limit. Rows are counted by sample weight.
_FEWEST_ROWS_FOR_TAILS = 10_000
_LAST_BIN_SHARE = 0.0008
_LAST_BIN_ROWS = 16

_TAIL_STEP_AT_255_BINS = 0.25


_WEIGHT_BITS = 20  # which leaves a float64 room to add up 2^32 rows


@dataclass(frozen=True, eq=False)
class ValueCounts:
    """Distinct values, rising, and their running weight. NaN is not among them."""

    values: NDArray[Any]
    running: NDArray[Any]  # (values + 1,): value i weighs running[i + 1] - running[i]

    @classmethod
    def of(cls, values: NDArray[Any], weights: NDArray[Any] | None) -> "ValueCounts":
        """Count rows that have these weights (None for 1). It may sort `values` in place."""
        if weights is None:
            values.sort()
            return cls._of_sorted(values, None)
        order = values.argsort()
        return cls._of_sorted(values[order], weights[order])

    @classmethod
    def _of_sorted(cls, values: NDArray[Any], weights: NDArray[Any] | None) -> "ValueCounts":
        values = without_missing(values)
        starts = starts_run(values, closed=True)
        distinct, rows_before = values[starts[:-1]], starts.nonzero()[0]
        if weights is None:
            return cls(distinct, rows_before)
        return cls(distinct, np.concatenate(([0], weights.cumsum()))[rows_before])

    @classmethod
    def merge(cls, parts: Sequence["ValueCounts"]) -> "ValueCounts":
        """The counts of several parts together."""
        values = np.concatenate([part.values for part in parts])
        weights = np.concatenate([part.weights() for part in parts])
        order = values.argsort(kind="stable")  # This sort merges the runs that are already sorted.
        return cls._of_sorted(values[order], weights[order])

    def __len__(self) -> int:
        return len(self.values)

    def weights(self) -> NDArray[Any]:
        """The weight of each value."""
        return self.running[1:] - self.running[:-1]

    def as_float64(self) -> "ValueCounts":
        """The same counts, for arithmetic that must not depend on the table's type."""
        return ValueCounts(np.asarray(self.values, float), np.asarray(self.running, float))

    def section(self, first: int, stop: int) -> "ValueCounts":
        """The values from index `first` up to `stop`. Its running weight does not start at 0."""
        return ValueCounts(self.values[first:stop], self.running[first : stop + 1])


def choose_cuts(counts: ValueCounts, max_bins: int, sampled_share: float) -> Integers:
    """Exactly `max_bins - 1` rising cuts. The counts hold `sampled_share` of the table's weight."""
    weights = counts.weights()
    total = counts.running[-1]
    allowance = max_bins // 8

    low, high = _tail_cuts(counts, _tail_weights(weights, total, max_bins, sampled_share))

    is_cut = np.zeros(len(counts) - 1, bool)
    is_cut[low] = True
    is_cut[high] = True
    is_cut[_wide_gaps(counts.values, allowance)] = True
    if weights.max() >= _FEWEST_REPEATS:
        is_cut[_beside_repeated_values(weights, allowance // 2)] = True

    first = low[0] + 1 if len(low) else 0
    stop = high[0] + 1 if len(high) else len(counts)
    n_bins = max_bins - np.count_nonzero(is_cut)
    if stop - first > n_bins:
        running = counts.running[first : stop + 1]
        is_cut[first + _running_cuts(weights[first:stop], running, int(n_bins))] = True

    # Two rules may have chosen one cut. The kernels are quickest when no bin goes unused.
    if n_spare := max_bins - 1 - int(np.count_nonzero(is_cut)):
        unused = np.flatnonzero(~is_cut)
        is_cut[unused[spread(len(unused), n_spare)]] = True
    return is_cut.nonzero()[0]


def quantile_cuts(weights: NDArray[Any], n_bins: int) -> Integers:
    """The indices of the values that end each bin but the last. There are more values than bins.

    A value heavier than a bin counts as exactly one bin, so that it uses up no others.
    """
    return _running_cuts(weights, np.concatenate(([0], np.cumsum(weights))), n_bins)


def _running_cuts(weights: NDArray[Any], running: NDArray[Any], n_bins: int) -> Integers:
    """`quantile_cuts`, given the running weight before each value and after the last."""
    total = running[-1] - running[0]
    share = _bin_weight(weights, total, n_bins)
    if share < total / n_bins:
        running = np.concatenate(([0], np.cumsum(np.minimum(weights, share))))
    ends = (np.arange(1, n_bins) - _SLACK) * share + running[0]
    return np.minimum(running[1:-1].searchsorted(ends), len(weights) - 2)


def _bin_weight(weights: NDArray[Any], total: float, n_bins: int) -> float:
    """The weight of an ordinary bin, once each value that would overfill one has its own."""
    if weights.max() <= total / n_bins:
        return total / n_bins
    heaviest = np.sort(weights)[: -n_bins - 1 : -1]
    # The weight of each bin that is left once the 0, 1, 2... heaviest values have their own.
    shares = (total - np.cumsum(heaviest) + heaviest) / np.arange(n_bins, 0, -1)
    return float(shares[np.argmax(heaviest <= shares)])


def _tail_weights(weights: Floats, total: float, max_bins: int, sampled_share: float) -> Floats:
    """The weight beyond each of a tail's cuts, from the inside out."""
    if total < _FEWEST_ROWS_FOR_TAILS * sampled_share:
        return np.empty(0)
    beyond = _tail_steps(max_bins) * _bin_weight(weights, total, max_bins)
    return beyond[beyond >= min(total * _LAST_BIN_SHARE, _LAST_BIN_ROWS * sampled_share)]


@cache
def _tail_steps(max_bins: int) -> Floats:
    """`_tail_weights` as multiples of an ordinary bin's weight.

    Each is a fixed ratio below the last, starting where such a step is narrower than an ordinary
    bin. With fewer bins the ratio is larger, up to 2, so that the cuts still reach far out.
    """
    step = min(1.0, _TAIL_STEP_AT_255_BINS * 255 / max_bins)
    return np.cumprod(np.full(max_bins // 8, 1 / (1 + step))) / step


def _tail_cuts(counts: ValueCounts, tail_weights: Floats) -> tuple[Integers, Integers]:
    """The outermost cuts that leave at least these weights below them, and above them."""
    below = counts.running[1:-1]  # the weight below each cut
    low = below.searchsorted(tail_weights)
    high = below.searchsorted(counts.running[-1] - tail_weights, "right") - 1
    return low[low < len(below)], high[high >= 0]


def _wide_gaps(values: Floats, most: int) -> Integers:
    """The cuts in gaps wider than the span of the next values on either side; the `most` widest."""
    reach = min(_GAP_NEIGHBOURS, len(values) // 2)
    with np.errstate(over="ignore"):
        gaps = values[1:] - values[:-1]
        spans = values[reach:] - values[:-reach]
    is_wide = np.zeros(len(gaps), bool)
    is_wide[reach:] = gaps[reach:] > spans[:-1]
    is_wide[:-reach] |= gaps[:-reach] > spans[1:]
    return _largest(is_wide.nonzero()[0], gaps, most)


def _beside_repeated_values(weights: Floats, most: int) -> Integers:
    """The cuts on both sides of values that far outweigh a neighbour; the `most` heaviest."""
    last = len(weights) - 1
    heavy = np.flatnonzero(weights >= _FEWEST_REPEATS)
    neighbours = np.minimum(weights[np.maximum(heavy - 1, 0)], weights[np.minimum(heavy + 1, last)])
    repeated = _largest(heavy[weights[heavy] / _FEWEST_REPEATS >= neighbours], weights, most)
    return np.concatenate((repeated[repeated > 0] - 1, repeated[repeated < last]))


def _largest(places: Integers, sizes: NDArray[Any], most: int) -> Integers:
    """At most `most` of the places: those with the largest sizes, and of equals the first."""
    if len(places) <= most:
        return places
    return places[np.argsort(-sizes[places], kind="stable")[:most]]


def weight_step(sample_weights: Floats | None) -> float:
    """A power of two that is about a millionth of the heaviest weight in the sample."""
    heaviest = 1.0 if sample_weights is None else sample_weights.max()
    return float(np.ldexp(1.0, np.frexp(heaviest)[1] - _WEIGHT_BITS))


def round_weights(weights: Floats | None, step: float) -> Floats | None:
    """Round up to multiples of `step`, so that sums are exact, and the same in any order."""
    if weights is None:
        return None
    with np.errstate(under="ignore"):
        return np.maximum(np.ceil(weights / step), 1) * step


def count_sparse(
    table: SparseTable, features: Integers, rows: Integers | None, weights: Floats | None
) -> Iterator[ValueCounts]:
    """Count each feature's values in `rows` (None for all), which have these rounded weights."""
    matrix = table.matrix if rows is None else table.matrix[rows]
    columns = matrix[:, features].tocsc()
    if weights is None:
        weights = np.ones(columns.shape[0])
    total = weights.sum()
    for first, stop in pairwise(columns.indptr.tolist()):
        values = columns.data[first:stop].astype(table.dtype)
        stored_weights = weights[columns.indices[first:stop]]
        if len(values) < len(weights):  # One zero stands for all the rows that have no entry.
            values = np.append(values, table.dtype.type(0))
            stored_weights = np.append(stored_weights, total - stored_weights.sum())
        yield ValueCounts.of(values, stored_weights)


def starts_run(values: Array, closed: bool = False) -> Array:
    """Which sorted values differ from the one before. If `closed`, one more flag marks the end."""
    starts = np.ones_like(values, dtype=bool, shape=(len(values) + closed,))
    np.not_equal(values[1:], values[:-1], out=starts[1 : len(values)])
    return starts


def without_missing(values: NDArray[Any]) -> NDArray[Any]:
    """Sorted floats without their NaNs, which come last."""
    return values[: values.searchsorted(values.dtype.type(np.nan))]
