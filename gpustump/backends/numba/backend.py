"""The Numba backend: binning and prediction."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba import boolean, float64, uint8

from gpustump.backends.dense import DenseBins, bin_in_blocks
from gpustump.backends.gradient import FitStumps, RowLoops
from gpustump.backends.host import BLOCK_CELLS, HostBackend
from gpustump.backends.numba import locate
from gpustump.backends.numba.compiler import compiled, readable
from gpustump.backends.numba.gradient import Loops
from gpustump.backends.numba.stumps import fit_stumps
from gpustump.backends.numba.tree_rows import DenseTreeRows, SparseTreeRows
from gpustump.backends.numba.validation import NumbaValidationRows
from gpustump.backends.numba.weights import NumbaWeights
from gpustump.backends.seam import Bins, RowOrder
from gpustump.backends.sparse import SparseBins
from gpustump.backends.tree_rows import TreeRows
from gpustump.backends.validation import LabelledRows, ValidationRows
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import Array, Bytes, Flags, Floats, Integers
from gpustump.inputs.table import SparseTable, Table
from gpustump.model.additive import PairSteps, Steps

_INDICES = readable(np.int64, 1)


@cache
def _bin_kernel(dtype: np.dtype[Any]) -> Any:
    return compiled(
        locate.bin_block, readable(dtype, 2, "A"), readable(dtype, 1), _INDICES, uint8[:, ::1]
    )


@cache
def _steps_kernel(function: Any, dtype: np.dtype[Any]) -> Any:
    table = readable(dtype, 2, "A"), _INDICES, readable(dtype, 1), _INDICES
    model = readable(np.float64, 2), _INDICES
    return compiled(function, *table, *model, float64[:, :, ::1], boolean[::1])


class NumbaBackend(HostBackend):
    """The default on a CPU."""

    name = "numba"

    @staticmethod
    def probe() -> None:
        """Raise if Numba is set not to compile: these kernels cannot run as plain Python."""
        if numba.config.DISABLE_JIT:
            raise RuntimeError("NUMBA_DISABLE_JIT is set")

    def validation_rows(self, rows: LabelledRows) -> ValidationRows:
        return NumbaValidationRows(rows)

    def row_loops(self, bins: Bins) -> RowLoops:
        return Loops(bins, self.threads)

    def stump_fitter(self) -> FitStumps:
        return fit_stumps

    def tree_rows(self, bins: Bins, offsets: Integers, weights: Integers) -> TreeRows:
        if isinstance(bins, SparseBins):
            return SparseTreeRows(bins, weights)
        assert isinstance(bins, DenseBins)
        return DenseTreeRows(bins, weights)

    def _bin_sparse(self, table: SparseTable, edges: Edges) -> Bins:
        return SparseBins.of(table, edges, self.threads, NumbaWeights, _locate_entries)

    def _bin_dense(self, table: Table, edges: Edges, order: RowOrder | None) -> Bins:
        kernel, thresholds = _bin_kernel(table.dtype), edges.comparable_to(table.dtype)

        def bin_block(block: Array, out: Bytes) -> None:
            kernel(block, thresholds, edges.starts, out)

        by_row = bin_in_blocks(table, BLOCK_CELLS, bin_block, order, self.threads)
        return DenseBins(by_row, edges.offsets, self.threads, NumbaWeights)

    def _add_steps(
        self,
        block: Array,
        columns: Integers,
        steps: Steps,
        slots: Integers,
        out: Floats,
        saw_missing: Flags,
    ) -> None:
        edges = steps.edges.comparable_to(block.dtype), steps.edges.starts
        kernel = _steps_kernel(locate.add_steps, block.dtype)
        kernel(block, columns, *edges, steps.values, slots, out, saw_missing)

    def _add_pairs(
        self, block: Array, columns: Integers, pairs: PairSteps, out: Floats, saw_missing: Flags
    ) -> None:
        edges = pairs.edges.comparable_to(block.dtype), pairs.edges.starts
        kernel = _steps_kernel(locate.add_pairs, block.dtype)
        kernel(block, columns, *edges, pairs.values, pairs.slots, out, saw_missing)


def _locate_entries(values: Floats, features: Integers, edges: Edges) -> Bytes:
    bins = np.empty(len(values), np.uint8)
    signature = *[readable(np.float64, 1), _INDICES] * 2, uint8[::1]
    compiled(locate.bin_entries, *signature)(values, features, edges.values, edges.starts, bins)
    return bins
