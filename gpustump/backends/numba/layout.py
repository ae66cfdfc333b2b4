"""The extra copies of a dense table's bins that make many rounds quicker."""

from collections import deque

import numpy as np
from numba import int64, uint8, uint64

from gpustump.backends.bins import Entries
from gpustump.backends.numba.compiler import compiled
from gpustump.backends.numba.update import NOT_SPARSE, Dense, Packing
from gpustump.backends.threads import Threads
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Bytes, Integers, starts_of
from gpustump.inputs.sample import spread
from gpustump.inputs.table import row_slices

_BLOCK_CELLS = 1 << 20
_SAMPLE_ROWS = 256
_TRANSPOSED_ROWS = 256  # at a time, so that their cells stay in the first-level cache
_CELLS_PER_ENTRY = 3  # An entry is slower to add than a dense cell, and four times its size.
_ENTRIES_PER_ROW = 12  # what it costs to find a row's entries
_PACKED_SHARE = 0.85  # Packing is worth a copy of the rows if it leaves no more of their bytes.
_PACKED_BLOCK_ROWS = 1 << 15
_MOST_PACKED_BINS = MAX_BINS // 2 + 1
_MOST_TRANSPOSED_FEATURES = 512  # With more, reading one across the rows adds little to a round.


def laid_out(dense: Dense, may_pack: bool, threads: Threads) -> Dense:
    """The same bins, also transposed and packed where that pays."""
    n_bins = dense.packing.bases
    unpackable_share = np.mean(n_bins > _MOST_PACKED_BINS)
    if may_pack and unpackable_share <= _PACKED_SHARE:
        return _packed(transposed(dense, threads), threads)
    return transposed(dense, threads) if len(n_bins) <= _MOST_TRANSPOSED_FEATURES else dense


def transposed(dense: Dense, threads: Threads) -> Dense:
    """The same bins, by feature as well as by row."""
    by_row, by_feature = dense.by_row, np.empty(dense.by_row.shape[::-1], np.uint8)
    kernel = compiled(transpose_block, uint8[:, ::1], int64, int64, uint8[:, ::1])
    blocks = row_slices(len(by_row), len(by_feature), _BLOCK_CELLS)
    threads.map(lambda rows: kernel(by_row, rows.start, rows.stop, by_feature), blocks)
    return dense._replace(by_feature=by_feature)


def _packed(dense: Dense, threads: Threads) -> Dense:
    """The same bins with few-valued features sharing a byte, so that one add serves them all."""
    by_feature, bases = dense.by_feature, dense.packing.bases.copy()
    for feature in np.flatnonzero(bases <= _MOST_PACKED_BINS).tolist():
        bases[feature] = int(by_feature[feature].max()) + 1  # The last bins are often empty.
    groups = _share_bytes(bases.tolist())
    if len(groups) > _PACKED_SHARE * len(bases):
        return dense

    by_row = np.empty((by_feature.shape[1], len(groups)), np.uint8)

    def pack(rows: slice) -> None:
        for byte, (highest, *others) in enumerate(groups):
            values = by_feature[highest, rows]
            for feature in others:
                values = values * np.uint8(bases[feature]) + by_feature[feature, rows]
            by_row[rows, byte] = values

    threads.map(pack, row_slices(len(by_row), 1, _PACKED_BLOCK_ROWS))
    features = np.concatenate(groups)
    packing = Packing(starts_of([len(group) for group in groups]), features, bases[features])
    return Dense(by_row, packing, by_feature)


def _share_bytes(bases: list[int]) -> list[list[int]]:
    """Group the feature that has most values with as many of those with fewest as fit."""
    waiting = deque(sorted(range(len(bases)), key=lambda feature: bases[feature]))
    groups = []
    while waiting:
        group = [waiting.pop()]
        n_values = bases[group[0]]
        # A feature with `MAX_BINS` values stays alone, since a byte cannot hold that base.
        while waiting and n_values * bases[waiting[0]] <= MAX_BINS and n_values < MAX_BINS:
            n_values *= bases[waiting[0]]
            group.insert(0, waiting.popleft())
        groups.append(group)
    return sorted(groups)  # update.py needs features that share no byte to stay in order.


def uncommon_entries(by_row: Bytes, offsets: Integers, threads: Threads) -> Entries:
    """The cells outside their feature's commonest bin, by row, or none if they are not few.

    So one-hot columns and blank pixels cost as little as they would in a sparse matrix.
    """
    n_rows, n_features = by_row.shape
    if n_features <= _CELLS_PER_ENTRY * _ENTRIES_PER_ROW:
        return NOT_SPARSE
    sample = by_row[spread(n_rows, _SAMPLE_ROWS)]
    ranked = np.sort(sample.T, kind="stable")
    # A bin that holds half the rows is the median; short of that, the first is the usual mode.
    first, median = ranked[:, 0], ranked[:, len(sample) // 2]
    common = np.where((sample == first).sum(axis=0) > (sample == median).sum(axis=0), first, median)
    per_row = np.count_nonzero(sample != common) / len(sample)
    if _CELLS_PER_ENTRY * (per_row + _ENTRIES_PER_ROW) > n_features:
        return NOT_SPARSE

    blocks, firsts = row_slices(n_rows, n_features, _BLOCK_CELLS), offsets[:-1].astype(np.uint32)
    lengths = threads.map(lambda rows: np.count_nonzero(by_row[rows] != common, axis=1), blocks)
    row_starts = starts_of(np.concatenate(lengths))
    cells = np.empty(row_starts[-1], np.uint32)

    def collect(rows: slice) -> None:
        block, own = by_row[rows], cells[row_starts[rows.start] : row_starts[rows.stop]]
        (block + firsts).ravel().compress((block != common).ravel(), out=own)

    threads.map(collect, blocks)
    return NOT_SPARSE._replace(row_starts=row_starts, cells=cells, zero_bins=common)


def transpose_block(by_row: Bytes, start: int, stop: int, by_feature: Bytes) -> None:
    """Copy these rows into by_feature[feature, row]."""
    for first in range(start, stop, _TRANSPOSED_ROWS):
        for f in range(uint64(by_row.shape[1])):
            for row in range(uint64(first), uint64(min(first + _TRANSPOSED_ROWS, stop))):
                by_feature[f, row] = by_row[row, f]
