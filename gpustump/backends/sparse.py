"""The bins of a sparse table, and what the host does with them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpustump.backends.seam import Span, Weights
from gpustump.backends.threads import Threads
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import Bytes, Floats, Integers
from gpustump.inputs.table import SparseTable, row_slices

Weigh: TypeAlias = Callable[["SparseBins", Sequence[Span], Floats | None, Floats], Weights]
LocateEntries: TypeAlias = Callable[[NDArray[Any], Integers, Edges], Bytes]

_BLOCK_ENTRIES = 1 << 16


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
