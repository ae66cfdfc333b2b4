"""A tree's rows on the host, added up by compiled loops."""

import numpy as np
from numba import int64, uint64

from gpustump.backends.dense import DenseBins
from gpustump.backends.interface import Backend
from gpustump.backends.numba.compiler import compiled, readable
from gpustump.backends.numpy.tree_rows import DenseRows, SparseRows
from gpustump.backends.sparse import SparseBins
from gpustump.backends.tree_rows import Runs, TreeRows
from gpustump.data.arrays import Bytes, Integers

_INTEGERS = readable(np.int64, 1)
_RUNS = (_INTEGERS,) * 4  # order, weights, starts and sizes


def add_dense(
    by_row: Bytes,
    offsets: Integers,
    order: Integers,
    weights: Integers,
    starts: Integers,
    sizes: Integers,
    sums: Integers,
) -> None:
    """Add each row's weight to sums[run, bin], for its bin of every feature."""
    for run in range(len(starts)):
        histogram = sums[run]
        for place in range(starts[run], starts[run] + sizes[run]):
            row = order[place]
            bins, weight = by_row[row], weights[row]
            for feature in range(len(bins)):
                # An unsigned index spares the check for a negative one.
                histogram[uint64(offsets[feature] + bins[feature])] += weight


def add_sparse(
    row_starts: Integers,
    cells: Integers,
    order: Integers,
    weights: Integers,
    starts: Integers,
    sizes: Integers,
    sums: Integers,
) -> None:
    """Add each row's weight to sums[run, bin] for its stored entries, and to sums[run, -1]."""
    for run in range(len(starts)):
        histogram = sums[run]
        for place in range(starts[run], starts[run] + sizes[run]):
            row = order[place]
            weight = weights[row]
            for entry in range(row_starts[row], row_starts[row + 1]):
                histogram[cells[entry]] += weight
            histogram[-1] += weight


class _DenseRows(DenseRows):
    def _add(self, runs: Runs, sums: Integers) -> None:
        add = compiled(add_dense, readable(np.uint8, 2), _INTEGERS, *_RUNS, int64[:, ::1])
        add(self._by_row, self._offsets, self._order, self._weights, runs.starts, runs.sizes, sums)


class _SparseRows(SparseRows):
    def _add(self, runs: Runs, sums: Integers) -> None:
        add = compiled(add_sparse, _INTEGERS, readable(np.uint32, 1), *_RUNS, int64[:, ::1])
        table = self._row_starts, self._cells
        add(*table, self._order, self._weights, runs.starts, runs.sizes, sums)


def open_rows(
    backend: Backend, bins: DenseBins | SparseBins, offsets: Integers, weights: Integers
) -> TreeRows:
    """See `open_tree_rows`."""
    return _SparseRows(bins, weights) if isinstance(bins, SparseBins) else _DenseRows(bins, weights)
