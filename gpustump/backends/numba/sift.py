"""Listing the rows of a block whose weight a stump changes."""

from typing import NamedTuple

import numpy as np
from numba import uint8, uint64
from numpy.typing import NDArray

from gpustump.backends.numba.compiler import inlined
from gpustump.backends.numba.intrinsics import list_flagged
from gpustump.backends.sparse import Entries
from gpustump.inputs.arrays import Bytes, Floats

Places = NDArray[np.uint16]

_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: ~byte >> bit & 1) for byte in range(256)], np.uint16
)


class Changed(NamedTuple):
    """The bins whose factor is not 1.

    A threshold's are one run, if the bin for missing values is thought of as beside the first.
    """

    flags: Bytes
    n_runs: int
    first: int  # of the only run
    last: int


@inlined
def find_changed(factors: Floats, n_bins: int, fill: bool, flags: Bytes) -> Changed:
    """Which bins change: all of them, in a fill. `flags` is overwritten."""
    n_runs, first, last = 0, 0, n_bins - 1
    before = fill or factors[n_bins - 1] != 1.0
    for bin in range(n_bins):
        flags[bin] = changes = fill or factors[bin] != 1.0
        if changes and not before:
            n_runs, first = n_runs + 1, bin
        elif before and not changes:
            last = bin - 1
        before = changes
    return Changed(flags, 1 if before and n_runs == 0 else n_runs, first, last)


@inlined
def sift(column: Bytes, changed: Changed, flags: Bytes, chosen: Places) -> int:
    """List the places whose bin changes, and count them. Nothing here branches on a row."""
    n_rows = uint64(len(column))
    if changed.n_runs == 1:  # Bytes wrap around, as the run does.
        first, length = uint8(changed.first), uint8(changed.last - changed.first)
        for place in range(n_rows):
            flags[place] = uint8(column[place] - first) <= length
    else:
        for place in range(n_rows):
            flags[place] = changed.flags[column[place]]
    for place in range(n_rows, n_rows + uint64(8)):
        flags[place] = 0
    count = uint64(0)
    for group in range((len(column) + 7) // 8):
        count = list_flagged(flags, 8 * group, chosen, count, _SET_BITS)
    return count


@inlined
def entry_at(sparse: Entries, feature: int, row: int) -> int:
    """The feature's first stored entry at or after a row."""
    low, high = sparse.feature_starts[feature], sparse.feature_starts[feature + 1]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if sparse.rows[middle] < row else (low, middle)
    return low


@inlined
def sift_entries(
    sparse: Entries, feature: int, first: int, changed: Changed, column: Bytes, chosen: Places
) -> int:
    """As `sift`, among only the stored entries of the rows from `first` on. Writes their bins."""
    count = uint64(0)
    stop = entry_at(sparse, feature, first + len(column))
    for entry in range(entry_at(sparse, feature, first), stop):
        chosen[count] = place = sparse.rows[entry] - first
        column[place] = bin = sparse.bins[entry]
        count += changed.flags[bin]
    return count
