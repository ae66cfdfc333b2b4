"""The extra copies of a dense table's bins that make many rounds quicker."""

import numpy as np
from numba import int64, uint8

from gpustump.backends.numba.compiler import compiled
from gpustump.backends.numba.locate import transpose_block
from gpustump.backends.numba.update import NOT_SPARSE
from gpustump.backends.sparse import Entries
from gpustump.backends.threads import Threads
from gpustump.data.arrays import Bytes, Integers, starts_of
from gpustump.data.sample import spread
from gpustump.data.table import row_slices

_BLOCK_CELLS = 1 << 20
_SAMPLE_ROWS = 256
_CELLS_PER_ENTRY = 3  # An entry is slower to add than a dense cell, and four times its size.
_ENTRIES_PER_ROW = 12  # what it costs to find a row's entries


def transposed(by_row: Bytes, threads: Threads) -> Bytes:
    """The same bins, as (features, rows)."""
    by_feature = np.empty(by_row.shape[::-1], np.uint8)
    kernel = compiled(transpose_block, uint8[:, ::1], int64, int64, uint8[:, ::1])
    blocks = row_slices(len(by_row), len(by_feature), _BLOCK_CELLS)
    threads.map(lambda rows: kernel(by_row, rows.start, rows.stop, by_feature), blocks)
    return by_feature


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
