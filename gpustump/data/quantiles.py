"""Dividing weighted, ordered values into bins of about equal weight."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Integers

_SLACK = 1e-9  # of a bin, so that a value that fills its bin exactly does not depend on rounding


def quantile_cuts(weights: NDArray[Any], n_bins: int) -> Integers:
    """The indices of the values that end each bin but the last. There are more values than bins.

    A value heavier than a bin counts as exactly one bin, so that it uses up no others.
    """
    return running_cuts(weights, np.concatenate(([0], np.cumsum(weights))), n_bins)


def running_cuts(weights: NDArray[Any], running: NDArray[Any], n_bins: int) -> Integers:
    """`quantile_cuts`, given the running weight before each value and after the last."""
    total = running[-1] - running[0]
    share = bin_weight(weights, total, n_bins)
    if share < total / n_bins:
        running = np.concatenate(([0], np.cumsum(np.minimum(weights, share))))
    ends = (np.arange(1, n_bins) - _SLACK) * share + running[0]
    return np.minimum(running[1:-1].searchsorted(ends), len(weights) - 2)


def bin_weight(weights: NDArray[Any], total: float, n_bins: int) -> float:
    """The weight of an ordinary bin, once each value that would overfill one has its own."""
    if weights.max() <= total / n_bins:
        return total / n_bins
    heaviest = np.sort(weights)[: -n_bins - 1 : -1]
    # The weight of each bin that is left once the 0, 1, 2... heaviest values have their own.
    shares = (total - np.cumsum(heaviest) + heaviest) / np.arange(n_bins, 0, -1)
    return float(shares[np.argmax(heaviest <= shares)])
