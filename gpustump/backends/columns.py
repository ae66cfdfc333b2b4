"""Binned columns, each in one piece of memory, as the backends' loops read them."""

from collections.abc import Callable
from functools import lru_cache

from gpustump.backends.backend import Bins
from gpustump.backends.bins import SparseBins
from gpustump.inputs.arrays import Array

_SPARSE_CACHE_BYTES = 2**28


def cached_columns(bins: Bins, read: Callable[[int], Array]) -> Callable[[int], Array]:
    """`read`, with a memory. Of a sparse table, which may be very wide, it keeps only a part."""
    if isinstance(bins, SparseBins):
        return lru_cache(max(4, _SPARSE_CACHE_BYTES // bins.by_row.shape[0]))(read)
    return lru_cache(None)(read)
