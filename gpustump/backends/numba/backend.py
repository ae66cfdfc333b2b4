"""The Numba backend: binning and prediction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numba import boolean, float64, int64, uint8
from numpy.typing import NDArray

from gpustump.backends.host import BLOCK_CELLS, HostBackend
from gpustump.backends.interface import Bins, Span
from gpustump.backends.numba import locate
from gpustump.backends.numba.compiler import compiled, readable
from gpustump.backends.numba.update import Dense
from gpustump.backends.numba.weights import NOT_DENSE, NOT_SPARSE, NumbaWeights
from gpustump.backends.sparse import SparseBins
from gpustump.backends.threads import Threads
from gpustump.data.arrays import Bytes, Flags, Floats, Integers, to_host
from gpustump.data.edges import Edges
from gpustump.data.table import SparseTable, Table, row_slices
from gpustump.model.steps import Steps

_INDICES = readable(np.int64, 1)


@cache
def _bin_kernel(dtype: np.dtype[Any]) -> Any:
    return compiled(
        locate.bin_block, readable(dtype, 2, "A"), readable(dtype, 1), _INDICES, uint8[:, ::1]
    )


@cache
def _score_kernel(dtype: np.dtype[Any]) -> Any:
    table = readable(dtype, 2, "A"), _INDICES, readable(dtype, 1), _INDICES
    model = readable(np.float64, 2), readable(np.float64, 1)
    return compiled(locate.score_block, *table, *model, float64[:, ::1], boolean[::1])


@cache
def _contribute_kernel(dtype: np.dtype[Any]) -> Any:
    table = readable(dtype, 2, "A"), _INDICES, readable(dtype, 1), _INDICES
    model = readable(np.float64, 2), _INDICES
    return compiled(locate.contribute_block, *table, *model, float64[:, :, ::1], boolean[::1])


@cache
def _transpose_kernel() -> Any:
    return compiled(locate.transpose_block, uint8[:, ::1], int64, int64, uint8[:, ::1])


class NumbaBackend(HostBackend):
    """The default on a CPU."""

    name = "numba"

    def bin(self, table: Table, edges: Edges) -> Bins:
        if isinstance(table, SparseTable):
            return SparseBins.of(table, edges, self.threads, self._weigh_sparse)
        by_row = np.empty((table.n_rows, table.n_features), np.uint8)
        kernel, thresholds = _bin_kernel(table.dtype), edges.comparable_to(table.dtype)

        def bin_block(rows: slice) -> None:
            kernel(to_host(table.block(rows)), thresholds, edges.starts, by_row[rows])

        self.threads.map(bin_block, table.slices(BLOCK_CELLS))
        return NumbaBins(self.threads, by_row, edges.offsets)

    def _weigh_sparse(
        self, bins: SparseBins, spans: Sequence[Span], weights: Floats | None, units: Floats
    ) -> NumbaWeights:
        sparse = bins.entries()
        return NumbaWeights(self.threads, NOT_DENSE, sparse, bins.offsets, spans, weights, units)

    def _score(
        self,
        block: NDArray[Any],
        columns: Integers,
        steps: Steps,
        scores: Floats,
        saw_missing: Flags,
    ) -> None:
        edges = steps.edges.comparable_to(block.dtype), steps.edges.starts
        kernel = _score_kernel(block.dtype)
        kernel(block, columns, *edges, steps.values, steps.intercept, scores, saw_missing)

    def _contribute(
        self, block: NDArray[Any], columns: Integers, steps: Steps, out: Floats, saw_missing: Flags
    ) -> None:
        edges = steps.edges.comparable_to(block.dtype), steps.edges.starts
        kernel = _contribute_kernel(block.dtype)
        kernel(block, columns, *edges, steps.values, steps.features, out, saw_missing)


@dataclass(frozen=True, eq=False)
class NumbaBins:
    """Bins as (rows, features)."""

    threads: Threads
    by_row: Bytes
    offsets: Integers

    def take(self, rows: Integers) -> "NumbaBins":
        taken = np.empty((len(rows), self.by_row.shape[1]), np.uint8)

        def copy(block: slice) -> None:
            self.by_row.take(rows[block], axis=0, out=taken[block], mode="clip")

        self.threads.map(copy, _blocks(taken))
        return NumbaBins(self.threads, taken, self.offsets)

    def column(self, feature: int) -> Bytes:
        return self.by_row[:, feature]

    def weigh(self, spans: Sequence[Span], weights: Floats | None, units: Floats) -> NumbaWeights:
        dense = Dense(self.by_row, np.empty(self.by_row.shape[::-1], np.uint8))
        transpose = _transpose_kernel()
        self.threads.map(
            lambda block: transpose(dense.by_row, block.start, block.stop, dense.by_feature),
            _blocks(self.by_row),
        )
        return NumbaWeights(self.threads, dense, NOT_SPARSE, self.offsets, spans, weights, units)


def _blocks(by_row: Bytes) -> list[slice]:
    return row_slices(*by_row.shape, 4 * BLOCK_CELLS)
