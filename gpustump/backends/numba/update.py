"""The kernel that reweights rows and adds each change to the row's bin of every feature."""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from gpustump.backends.interface import LIGHTEST_WEIGHT
from gpustump.backends.numba.compiler import called, inlined
from gpustump.backends.numba.intrinsics import prefetch
from gpustump.backends.plans import FILL, IDLE
from gpustump.backends.sparse import Entries
from gpustump.data.arrays import Bytes, Floats, Integers
from gpustump.data.edges import MAX_BINS

_BLOCK_ROWS = 2048
_TILE = 64  # features whose bins share a cache line


class Dense(NamedTuple):
    """The same bins twice. Both are empty if the table is sparse."""

    by_row: Bytes  # (rows, features), to add a row
    by_feature: Bytes  # (features, rows), to find the rows


@called
def update_shard(
    dense: Dense,
    sparse: Entries,
    offsets: Integers,
    span: Integers,
    feature: int,
    factors: Floats,
    weights: Floats,
    shard: int,
    n_shards: int,
    histogram: Integers,
) -> None:
    """Reweight one shard of a booster's rows: an equal part of each run of one label.

    Updates `weights` and the shard's histogram[label, bin], whose last cell is the label's total.
    """
    if feature == IDLE:
        return
    fill, is_sparse = feature == FILL, len(sparse.zero_bins) > 0
    feature = max(feature, 0)
    changed, expanded = np.empty(MAX_BINS, np.uint8), np.empty(_BLOCK_ROWS, np.uint8)
    chosen, changes = np.empty(_BLOCK_ROWS + 1, np.uint64), np.empty(_BLOCK_ROWS, np.int64)
    for run in range(3):
        label, length = run % 2, span[run + 1] - span[run]
        start = span[run] + length * shard // n_shards
        stop = span[run] + length * (shard + 1) // n_shards
        own_factors, sums = factors[label], histogram[label]
        for bin in range(offsets[feature + 1] - offsets[feature]):
            changed[bin] = fill | (own_factors[bin] != 1.0)
        entry = _first_entry(sparse, feature, start) if is_sparse else 0
        for first in range(start, stop, _BLOCK_ROWS):
            last = min(first + _BLOCK_ROWS, stop)
            if is_sparse:
                column = expanded[: last - first]
                entry = _expand(sparse, feature, entry, first, column)
            else:
                column = dense.by_feature[feature, first:last]
            count = _sift(column, changed, chosen)
            for k in range(count):
                factor = own_factors[column[chosen[k]]]
                chosen[k] += uint64(first)
                prefetch(dense.by_row, chosen[k] * uint64(dense.by_row.shape[1]))
                changes[k] = _multiply(weights, chosen[k] + uint64(span[4]), factor, fill)
            if is_sparse:
                _add_sparse(sparse, chosen, changes, count, sums)
            else:
                _add_dense(dense.by_row, offsets, chosen, changes, count, sums)


@inlined
def _sift(column: Bytes, changed: Bytes, chosen: NDArray[np.uint64]) -> int:
    """List the places whose bin changes, without a branch that could be mispredicted."""
    count = uint64(0)
    for place in range(uint64(len(column))):
        chosen[count] = place
        count += changed[column[place]]
    return count


@inlined
def _multiply(weights: Floats, place: int, factor: float, fill: bool) -> int:
    """Multiply one weight, and return the change in what the histogram counts for it."""
    before = weights[place]
    weights[place] = after = max(before * factor, LIGHTEST_WEIGHT)
    return math.ceil(after) - (0 if fill else math.ceil(before))


@inlined
def _add_dense(
    by_row: Bytes,
    offsets: Integers,
    rows: NDArray[np.uint64],
    changes: Integers,
    count: int,
    sums: Integers,
) -> None:
    n_features = by_row.shape[1]
    for tile in range(0, n_features, _TILE):
        for k in range(count):
            row, change = rows[k], changes[k]
            prefetch(by_row, row * uint64(n_features) + uint64(tile + _TILE))
            for f in range(uint64(tile), uint64(min(tile + _TILE, n_features))):
                sums[uint64(offsets[f]) + by_row[row, f]] += change


@inlined
def _add_sparse(
    sparse: Entries, rows: NDArray[np.uint64], changes: Integers, count: int, sums: Integers
) -> None:
    for k in range(count):
        row, change = int64(rows[k]), changes[k]
        sums[-1] += change
        for entry in range(uint64(sparse.row_starts[row]), uint64(sparse.row_starts[row + 1])):
            sums[sparse.cells[entry]] += change


@inlined
def _first_entry(sparse: Entries, feature: int, row: int) -> int:
    """The feature's first stored entry at or after a row."""
    low, high = sparse.feature_starts[feature], sparse.feature_starts[feature + 1]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if sparse.rows[middle] < row else (low, middle)
    return low


@inlined
def _expand(sparse: Entries, feature: int, entry: int, first: int, column: Bytes) -> int:
    """Write the feature's bins for the rows from `first` on, and return the next entry."""
    zero_bin = sparse.zero_bins[feature]
    for place in range(len(column)):
        column[place] = zero_bin
    while entry < sparse.feature_starts[feature + 1] and sparse.rows[entry] < first + len(column):
        column[sparse.rows[entry] - first] = sparse.bins[entry]
        entry += 1
    return entry
