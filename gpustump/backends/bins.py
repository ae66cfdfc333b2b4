"""A binned table on the host, dense or sparse."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpustump.backends.adaboost import Span, Weights
from gpustump.backends.backend import RowOrder
from gpustump.backends.threads import Threads
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import Array, Bytes, Floats, Integers
from gpustump.inputs.table import SparseTable, Table, row_slices

_BLOCK_CELLS = 1 << 21

Weigh: TypeAlias = Callable[["SparseBins", Sequence[Span], Floats | None, Floats], Weights]
LocateEntries: TypeAlias = Callable[[NDArray[Any], Integers, Edges], Bytes]

_BLOCK_ENTRIES = 1 << 16


@dataclass(frozen=True, eq=False)
class DenseBins:
    """A byte for each cell."""

    by_row: Bytes  # (rows, features)
    offsets: Integers
    threads: Threads
    make_weights: Callable[["DenseBins", Sequence[Span], Floats | None, Floats], Weights]

    def take(self, rows: Integers) -> "DenseBins":
        taken = np.empty((len(rows), self.by_row.shape[1]), np.uint8)

        def copy(block: slice) -> None:
            self.by_row.take(rows[block], axis=0, out=taken[block], mode="clip")

        self.threads.map(copy, row_slices(len(taken), taken.shape[1], _BLOCK_CELLS))
        return replace(self, by_row=taken)

    def column(self, feature: int) -> Bytes:
        return self.by_row[:, feature]

    def sum_by_row(self, values: NDArray[np.uint64]) -> NDArray[np.uint64]:
        return sum_dense_rows(self.by_row, self.offsets, values)

    def weigh(self, spans: Sequence[Span], weights: Floats | None, units: Floats) -> Weights:
        return self.make_weights(self, spans, weights, units)


def bin_in_blocks(
    table: Table,
    block_cells: int,
    bin_block: Callable[[Array, Bytes], None],
    order: RowOrder | None,
    threads: Threads,
) -> Bytes:
    """`Backend.bin` as a (rows, features) array. `bin_block(block, out)` bins some rows.

    Each block's rows go straight to their places, so the table's bins are never held twice.
    """
    blocks = table.slices(block_cells)
    if order is None:
        by_row = np.empty((table.n_rows, table.n_features), np.uint8)
        threads.map(lambda rows: bin_block(table.host_block(rows), by_row[rows]), blocks)
        return by_row

    by_row = np.empty((len(order.rows), table.n_features), np.uint8)
    block_starts = [rows.start for rows in blocks] + [table.n_rows]
    places = [  # by group and block: where its rows start in the order
        first + order.rows[first:stop].searchsorted(block_starts)
        for first, stop in pairwise(order.bounds.tolist())
    ]

    def bin_and_place(number: int) -> None:
        rows = blocks[number]
        bins = np.empty((rows.stop - rows.start, table.n_features), np.uint8)
        bin_block(table.host_block(rows), bins)
        for of_group in places:
            own = slice(of_group[number], of_group[number + 1])
            bins.take(order.rows[own] - rows.start, axis=0, out=by_row[own], mode="clip")

    threads.map(bin_and_place, range(len(blocks)))
    return by_row


def sum_dense_rows(
    by_row: Bytes, offsets: Integers, values: NDArray[np.uint64]
) -> NDArray[np.uint64]:
    """`Bins.sum_by_row` of a (rows, features) array."""
    blocks = row_slices(len(by_row), by_row.shape[1], _BLOCK_CELLS // 8)
    return np.concatenate([values.take(by_row[rows] + offsets[:-1]).sum(axis=1) for rows in blocks])


def locate_entries(values: NDArray[Any], features: Integers, edges: Edges) -> Bytes:
    """The bin of each value among the edges of its own feature, by one binary search for all."""
    first, stop = edges.starts[features], edges.starts[features + 1]
    position = first.copy()
    step = (1 << int((stop - first).max(initial=0)).bit_length()) >> 1
    while step:
        further = position + step
        position += step * (
            (further <= stop) & (edges.values.take(further - 1, mode="clip") < values)
        )
        step >>= 1
    return (np.where(np.isnan(values), stop + 1, position) - first).astype(np.uint8)


def zero_bins_of(edges: Edges) -> Bytes:
    """Each feature's bin for a zero."""
    return locate_entries(np.zeros(len(edges)), np.arange(len(edges)), edges)


def with_zero_bins(sums: Integers, offsets: Integers, zero_bins: Bytes) -> Integers:
    """Complete histograms from sums[..., bin] of the stored entries, followed by their total."""
    histograms = sums[..., :-1].copy()
    absent = sums[..., -1:] - np.add.reduceat(histograms, offsets[:-1], axis=-1)
    histograms[..., offsets[:-1] + zero_bins] += absent
    return histograms


class Entries(NamedTuple):
    """The stored entries twice, as kernels read them: by row, then by feature."""

    row_starts: Integers
    cells: NDArray[np.uint32]
    feature_starts: Integers
    rows: NDArray[np.uint32]
    bins: Bytes
    zero_bins: Bytes


@dataclass(frozen=True, eq=False)
class SparseBins(ABC):
    """A bin for each stored entry. The rest of a feature's rows are in its zero bin.

    Updates add only the stored entries. The zero bin is then the total minus the other bins.
    """

    zero_bins: Bytes  # (features,)
    offsets: Integers
    threads: Threads
    make_weights: Weigh

    @staticmethod
    def of(
        table: SparseTable,
        edges: Edges,
        threads: Threads,
        make_weights: Weigh,
        locate: LocateEntries = locate_entries,
    ) -> "SparseBins":
        """Bin the table's stored entries on the host."""
        matrix = table.matrix
        bins = np.empty(matrix.nnz, np.uint8)

        def bin_block(entries: slice) -> None:
            features = matrix.indices[entries].astype(np.int64)
            bins[entries] = locate(matrix.data[entries].astype(np.float64), features, edges)

        threads.map(bin_block, row_slices(matrix.nnz, 1, _BLOCK_ENTRIES))
        by_row = sparse.csr_array((bins, matrix.indices[: matrix.nnz], matrix.indptr), matrix.shape)
        return _HostSparseBins(zero_bins_of(edges), edges.offsets, threads, make_weights, by_row)

    @property
    @abstractmethod
    def by_row(self) -> Any:
        """The bins as a CSR matrix of uint8, on the host."""

    @cached_property
    def by_feature(self) -> Any:
        """The same bins as CSC, to find the rows that a stump changes."""
        return self.by_row.tocsc()

    def cells(self) -> NDArray[np.uint32]:
        """For each stored entry, row by row, its place among the bins of all features."""
        cells, firsts = np.empty(self.by_row.nnz, np.uint32), self.offsets.astype(np.uint32)

        def fill(block: slice) -> None:
            np.add(firsts.take(self.by_row.indices[block]), self.by_row.data[block], cells[block])

        self.threads.map(fill, row_slices(len(cells), 1, _BLOCK_ENTRIES))
        return cells

    def sum_by_bin(self, values: Floats) -> Floats:
        """Add up whole numbers, (kinds, rows), by the bins of all features: (kinds, bins)."""
        sums = np.column_stack([(self._indicators @ values.T).T, values.sum(axis=1)])
        return with_zero_bins(sums.astype(np.int64), self.offsets, self.zero_bins).astype(
            np.float64
        )

    @cached_property
    def _indicators(self) -> Any:
        """A matrix of (bins of all features, rows), with a 1 for each stored entry."""
        arrays = np.ones(self.by_row.nnz), self.cells().astype(np.int64), self.by_row.indptr
        return sparse.csc_array(arrays, (int(self.offsets[-1]), self.by_row.shape[0]))

    def entries(self) -> Entries:
        """The arrays that kernels read."""
        rows, columns = self.by_row, self.by_feature
        return Entries(
            rows.indptr.astype(np.int64),
            self.cells(),
            columns.indptr.astype(np.int64),
            columns.indices.astype(np.int32, copy=False).view(np.uint32),
            columns.data,
            self.zero_bins,
        )

    @abstractmethod
    def take(self, rows: Integers) -> "SparseBins":
        """These rows, in this order."""

    def column(self, feature: int) -> Bytes:
        entries = slice(*self.by_feature.indptr[feature : feature + 2])
        column = np.full(self.by_row.shape[0], self.zero_bins[feature])
        column[self.by_feature.indices[entries]] = self.by_feature.data[entries]
        return column

    def sum_by_row(self, values: NDArray[np.uint64]) -> NDArray[np.uint64]:
        # Start every row as all zeros, and add what its stored entries change.
        of_zero = values[self.offsets[:-1] + self.zero_bins]
        changes = values[self.cells()] - of_zero[self.by_row.indices]
        running = np.append(np.uint64(0), np.cumsum(changes))
        return of_zero.sum() + np.diff(running[self.by_row.indptr])

    def weigh(self, spans: Sequence[Span], weights: Floats | None, units: Floats) -> Weights:
        return self.make_weights(self, spans, weights, units)


@dataclass(frozen=True, eq=False)
class _HostSparseBins(SparseBins):
    matrix: Any

    @property
    def by_row(self) -> Any:
        return self.matrix

    def take(self, rows: Integers) -> SparseBins:
        return replace(self, matrix=self.matrix[rows])
