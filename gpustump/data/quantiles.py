"""Dividing weighted, ordered values into bins of about equal weight."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Floats, Integers


def quantile_cuts(weights: NDArray[Any], n_bins: int) -> Integers:
    """The indices of the values that end each bin but the last. There are more values than bins.

    A value heavier than a bin counts as exactly one bin, so that it uses up no others.
    """
    running = np.cumsum(weights)
    share = running[-1] / n_bins
    if weights.max() > share:
        heaviest = np.sort(weights)[: -n_bins - 1 : -1]
        # The share of each bin that is left once the 0, 1, 2... heaviest values have their own.
        shares = (running[-1] - np.cumsum(heaviest) + heaviest) / np.arange(n_bins, 0, -1)
        share = shares[np.argmax(heaviest <= shares)]
        running = np.cumsum(np.minimum(weights, share))
    return running.searchsorted(_bin_ends(n_bins) * share)


def even_cuts(values: NDArray[Any], n_bins: int) -> Integers | None:
    """Where `quantile_cuts` would cut these sorted rows, unless one value may fill a bin.

    This needs no tally of the distinct values, so it is much quicker.
    """
    height = len(values) // n_bins
    if height == 0 or (values[height:] == values[:-height]).any():
        return None
    if len(values) % n_bins == 0 and values[0] == values[height - 1]:
        return None  # There may be only as many values as bins.
    return np.ceil(_bin_ends(n_bins) * (len(values) / n_bins)).astype(np.int64) - 1


@cache
def _bin_ends(n_bins: int) -> Floats:
    """The slack keeps a value that fills its bin exactly from depending on rounding."""
    return np.arange(1, n_bins, dtype=np.float64) - 1e-9
