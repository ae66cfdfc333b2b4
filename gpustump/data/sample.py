"""The bounded samples from which bin edges and probabilities are fitted."""

from functools import cache

import numpy as np

from gpustump.data.arrays import Floats, Integers

SAMPLE_ROWS = 2**15


def spread(n_rows: int, size: int) -> Integers:
    """Up to `size` distinct rising rows, one from each equal stretch. Always the same ones."""
    if n_rows <= size:
        return np.arange(n_rows)
    stretches = np.arange(size + 1) * n_rows // size
    return stretches[:-1] + (_jitter()[:size] * np.diff(stretches)).astype(np.int64)


@cache
def _jitter() -> Floats:
    """Evenly spaced rows would see only one phase of a periodic table."""
    return np.random.default_rng(0).random(SAMPLE_ROWS)
