"""Dividing weighted, ordered values into bins of about equal weight."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Integers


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
    # The slack keeps a value that fills its bin exactly from depending on rounding.
    return running.searchsorted((np.arange(1, n_bins) - 1e-9) * share)
