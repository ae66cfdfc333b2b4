"""A sparse table on the device: binning its stored entries, and sorting them by feature."""

from typing import NamedTuple

import cupy
import numpy as np

from gpustump.backends.cupy.device import kernel, to_device
from gpustump.backends.cupy.kernels import SCORE_GROUPS, locate_source, sort_keys
from gpustump.backends.sparse import Entries, SparseBins
from gpustump.data.arrays import Array, Bytes
from gpustump.data.edges import Edges
from gpustump.data.table import SparseTable, row_slices

BYTES_PER_ENTRY = 40
"""Roughly the most that `upload_entries` holds, which is while it sorts. It keeps 9."""

_THREADS = 128  # ROWS in locate.cu
_BLOCK_ENTRIES = 1 << 22


class SparseRows(NamedTuple):
    """The stored entries on the device, row by row."""

    starts: Array  # int64, (rows + 1,)
    features: Array  # int32
    bins: Array  # uint8
    cells: Array  # uint32: the entry's place among the bins of all features


def bin_entries(table: SparseTable, edges: Edges) -> Bytes:
    """The bin of each stored entry, on the host. The floats go to the device a block at a time."""
    matrix, width = table.matrix, table.dtype.itemsize
    launch = kernel(locate_source(width, SCORE_GROUPS[0]), "bin_entries")
    keys, starts = to_device(sort_keys(edges, table.dtype)), to_device(edges.starts)
    bins = cupy.empty(matrix.nnz, np.uint8)
    for block in row_slices(matrix.nnz, 1, _BLOCK_ENTRIES):
        values = to_device(matrix.data[block].astype(table.dtype, copy=False).view(f"i{width}"))
        features = to_device(matrix.indices[block].astype(np.int32, copy=False))
        arguments = values, features, np.int64(len(values)), keys, starts, bins[block]
        launch((-(-len(values) // _THREADS),), (_THREADS,), arguments)
    return bins.get()


def upload_rows(bins: SparseBins) -> SparseRows:
    """Send five bytes for each entry, and work out its cell on the device."""
    starts = to_device(bins.by_row.indptr.astype(np.int64))
    features = to_device(bins.by_row.indices.astype(np.int32, copy=False))
    entry_bins = to_device(bins.by_row.data)
    cells = to_device(bins.offsets.astype(np.uint32)).take(features) + entry_bins
    return SparseRows(starts, features, entry_bins, cells)


def upload_entries(bins: SparseBins) -> Entries:
    """`SparseBins.entries`, made on the device."""
    if bins.by_row.nnz == 0:  # There is nothing to sort.
        return Entries(*(to_device(array) for array in bins.entries()))
    rows = upload_rows(bins)
    by_feature = cupy.argsort(rows.features, kind="stable")  # So each feature's rows rise.
    numbers = cupy.arange(len(bins.offsets), dtype=np.int32)
    return Entries(
        row_starts=rows.starts,
        cells=rows.cells,
        feature_starts=cupy.searchsorted(rows.features.take(by_feature), numbers),
        rows=cupy.searchsorted(rows.starts[1:], by_feature, side="right").astype(np.uint32),
        bins=rows.bins.take(by_feature),
        zero_bins=to_device(bins.zero_bins),
    )
