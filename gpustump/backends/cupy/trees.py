"""A tree's rows on the device. Only histograms and the sizes of runs come back to the host."""

import cupy
import numpy as np

from gpustump.backends.bins import with_zero_bins
from gpustump.backends.cupy.device import CupySparseBins, kernel, to_device
from gpustump.backends.cupy.kernels import TREES
from gpustump.backends.trees import Runs, TreeRows, dense_bins_at, sparse_bins_at
from gpustump.inputs.arrays import Array, Integers

_THREADS, _TILE = 256, 16  # as in trees.cu
_PIECE_ROWS = 4096
_MOST_GRID_ROWS = 65_535


class DenseTreeRows(TreeRows):
    def __init__(self, by_row: Array, offsets: Integers, weights: Integers) -> None:
        super().__init__(cupy, len(weights))
        self._by_row, self._weights = by_row, to_device(weights)
        self._offsets = to_device(offsets)
        self._n_features, self._n_bins = len(offsets) - 1, int(offsets[-1])

    def add_up(self, runs: Runs) -> Integers:
        pieces = _pieces(runs)
        sums = cupy.zeros((len(runs), self._n_bins), np.int64)
        grid = (len(pieces), min(-(-self._n_features // _TILE), _MOST_GRID_ROWS))
        row_bytes = np.int64(self._by_row.shape[1])
        table = self._by_row, row_bytes, self._offsets, np.int64(self._n_features)
        add = kernel(TREES, "add_dense")
        add(grid, (_THREADS,), (pieces, self._order, self._weights, *table, sums))
        return sums.get()

    def _bins_at(self, rows: Array, features: Array) -> Array:
        return dense_bins_at(self._by_row, rows, features)


class SparseTreeRows(TreeRows):
    def __init__(self, bins: CupySparseBins, weights: Integers) -> None:
        super().__init__(cupy, len(weights))
        self._bins, self._weights = bins, to_device(weights)
        self._row_starts, self._cells = to_device(bins.row_starts), bins.device_cells()
        self._offsets, self._zero_bins = to_device(bins.offsets), to_device(bins.zero_bins)

    def add_up(self, runs: Runs) -> Integers:
        pieces, n_bins = _pieces(runs), int(self._bins.offsets[-1])
        sums = cupy.zeros((len(runs), n_bins + 1), np.int64)
        table = self._row_starts, self._cells, np.int64(n_bins)
        add = kernel(TREES, "add_sparse")
        add((len(pieces),), (_THREADS,), (pieces, self._order, self._weights, *table, sums))
        return with_zero_bins(sums.get(), self._bins.offsets, self._bins.zero_bins)

    def _bins_at(self, rows: Array, features: Array) -> Array:
        table = self._row_starts, self._cells, self._offsets, self._zero_bins
        return sparse_bins_at(*table, rows, features)


def _pieces(runs: Runs) -> Array:
    """The runs cut into pieces for a block each, as `struct Piece` in trees.cu.

    An empty run has an empty piece, so that a launch always has a block.
    """
    n_pieces = np.maximum(1, -(-runs.sizes // _PIECE_ROWS))
    owners, numbers = Runs(np.zeros_like(n_pieces), n_pieces).places()
    starts = runs.starts[owners] + numbers * _PIECE_ROWS
    stops = np.minimum(starts + _PIECE_ROWS, (runs.starts + runs.sizes)[owners])
    return to_device(np.column_stack((owners, starts, stops)))
