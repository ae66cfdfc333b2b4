"""Where to cut a feature that has more distinct values than bins.

Cut i parts value i of a tally from value i + 1. Wide gaps, often repeated values and the two tails
each claim at most an eighth of the bins. Quantiles get the rest.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Floats, Integers
from gpustump.data.quantiles import bin_weight, running_cuts
from gpustump.data.sample import spread
from gpustump.data.value_counts import ValueCounts

_GAP_NEIGHBOURS = 32  # A gap is wide if this many values beside it span less.
_FEWEST_REPEATS = 6
_LEAST_REPEATED_SHARE = 1 / 4096

# Stumps on very few rows fit noise, which these three limit. Rows are counted by sample weight.
_FEWEST_ROWS_FOR_TAILS = 10_000
_LAST_BIN_SHARE = 0.0008
_LAST_BIN_ROWS = 16

_TAIL_STEP_AT_255_BINS = 0.25


def choose_cuts(tally: ValueCounts, max_bins: int, sampled_share: float) -> Integers:
    """Exactly `max_bins - 1` rising cuts. The tally holds `sampled_share` of the table's weight."""
    weights = tally.weights()
    total = tally.running[-1]
    allowance = max_bins // 8

    low, high = _tail_cuts(tally, _tail_weights(weights, total, max_bins, sampled_share))

    is_cut = np.zeros(len(tally) - 1, bool)
    is_cut[low] = True
    is_cut[high] = True
    is_cut[_wide_gaps(tally.values, allowance)] = True
    if weights.max() >= _FEWEST_REPEATS:
        is_cut[_beside_repeated_values(weights, total, allowance // 2)] = True

    first = low[0] + 1 if len(low) else 0
    stop = high[0] + 1 if len(high) else len(tally)
    n_bins = max_bins - np.count_nonzero(is_cut)
    if stop - first > n_bins:
        running = tally.running[first : stop + 1]
        is_cut[first + running_cuts(weights[first:stop], running, int(n_bins))] = True

    # Two rules may have chosen one cut. The kernels are quickest when no bin goes unused.
    if n_spare := max_bins - 1 - int(np.count_nonzero(is_cut)):
        unused = np.flatnonzero(~is_cut)
        is_cut[unused[spread(len(unused), n_spare)]] = True
    return is_cut.nonzero()[0]


def _tail_weights(weights: Floats, total: float, max_bins: int, sampled_share: float) -> Floats:
    """The weight beyond each of a tail's cuts, from the inside out."""
    if total < _FEWEST_ROWS_FOR_TAILS * sampled_share:
        return np.empty(0)
    beyond = _tail_steps(max_bins) * bin_weight(weights, total, max_bins)
    return beyond[beyond >= min(total * _LAST_BIN_SHARE, _LAST_BIN_ROWS * sampled_share)]


@cache
def _tail_steps(max_bins: int) -> Floats:
    """`_tail_weights` as multiples of an ordinary bin's weight.

    Each is a fixed ratio below the last, starting where such a step is narrower than an ordinary
    bin. With fewer bins the ratio is larger, up to 2, so that the cuts still reach far out.
    """
    step = min(1.0, _TAIL_STEP_AT_255_BINS * 255 / max_bins)
    return np.cumprod(np.full(max_bins // 8, 1 / (1 + step))) / step


def _tail_cuts(tally: ValueCounts, tail_weights: Floats) -> tuple[Integers, Integers]:
    """The outermost cuts that leave at least these weights below them, and above them."""
    below = tally.running[1:-1]  # the weight below each cut
    low = below.searchsorted(tail_weights)
    high = below.searchsorted(tally.running[-1] - tail_weights, "right") - 1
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


def _beside_repeated_values(weights: Floats, total: float, most: int) -> Integers:
    """The cuts on both sides of values that far outweigh a neighbour; the `most` heaviest."""
    last = len(weights) - 1
    heavy = np.flatnonzero(weights >= max(_FEWEST_REPEATS, total * _LEAST_REPEATED_SHARE))
    neighbours = np.minimum(weights[np.maximum(heavy - 1, 0)], weights[np.minimum(heavy + 1, last)])
    repeated = _largest(heavy[weights[heavy] / _FEWEST_REPEATS >= neighbours], weights, most)
    return np.concatenate((repeated[repeated > 0] - 1, repeated[repeated < last]))


def _largest(places: Integers, sizes: NDArray[Any], most: int) -> Integers:
    """At most `most` of the places: those with the largest sizes, and of equals the first."""
    if len(places) <= most:
        return places
    return places[np.argsort(-sizes[places], kind="stable")[:most]]
