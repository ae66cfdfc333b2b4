"""Special values: codes such as -999, which get a bin each and stand outside a column's order."""

from collections.abc import Sequence

import numpy as np

from gpustump.data.arrays import Array, Flags, Floats, Integers
from gpustump.data.vocabulary import to_float32

MAX_CODES = 100
"""Of one column. Each takes two edges."""

# A hair is wide enough to survive a database that reads a number a rounding or two off.
_RELATIVE_HAIR = 2.0**-40
_LEAST_HAIR = 2.0**-100


def bounds(code: float) -> tuple[float, float]:
    """Two edges a hair apart, such that `low < x <= high` holds the code as float64 and float32.

    >>> low, high = bounds(-999)
    >>> -999.000001 < low < -999 == high
    True
    """
    lowest, highest = sorted((float(code), to_float32(float(code))))
    return lowest - max(abs(lowest) * _RELATIVE_HAIR, _LEAST_HAIR), highest


def is_code(values: Array, code: float) -> Array:
    """Which of these floats fall into the code's bin."""
    low, high = bounds(code)
    values = values.astype(np.float64, copy=False)
    return (values > low) & (values <= high)


def with_bins_for(codes: Sequence[float], edges: Floats) -> Floats:
    """The edges, with a bin for each code. An edge that would divide such a bin is dropped."""
    for low, high in map(bounds, codes):
        edges = np.concatenate([edges[edges < low], [low, high], edges[edges > high]])
    return edges


def bins_of_codes(codes: Sequence[float], edges: Floats) -> Integers:
    """The bin that each code falls into."""
    return edges.searchsorted(np.array(codes, np.float64))


def outside_order(codes: Sequence[float], edges: Floats) -> Flags:
    """Which bins are those of the codes, or of missing values."""
    flags = np.zeros(len(edges) + 2, bool)
    flags[bins_of_codes(codes, edges)] = True
    flags[-1] = True
    return flags
