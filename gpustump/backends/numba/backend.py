"""The Numba backend, and its kernels for binning and prediction."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba import boolean, float64, uint8, uint64

from gpustump.backends.adaboost import ValidationLoss
from gpustump.backends.additive import FitStumps, RowLoops
from gpustump.backends.backend import Bins, RowOrder, ValidationSet
from gpustump.backends.bins import DenseBins, SparseBins, bin_in_blocks
from gpustump.backends.host import BLOCK_CELLS, HostBackend
from gpustump.backends.numba.adaboost import NumbaValidationLoss, NumbaWeights
from gpustump.backends.numba.additive import Loops, fit_stumps
from gpustump.backends.numba.compiler import called, compiled, inlined, readable
from gpustump.backends.numba.intrinsics import CACHE_LINE, LANES, count_below
from gpustump.backends.numba.trees import DenseTreeRows, NumbaDescent, SparseTreeRows
from gpustump.backends.trees import Descent, Routes, TreeRows
from gpustump.binning.edges import MAX_BINS, Edges
from gpustump.inputs.arrays import Array, Bytes, Flags, Floats, Integers
from gpustump.inputs.table import SparseTable, Table
from gpustump.model.additive import PairSteps, Steps

_ROWS = 256  # at a time, so that their cells stay in the first-level cache

_INDICES = readable(np.int64, 1)


class NumbaBackend(HostBackend):
    """The default on a CPU."""

    name = "numba"

    @staticmethod
    def probe() -> None:
        """Raise if Numba is set not to compile: these kernels cannot run as plain Python."""
        if numba.config.DISABLE_JIT:
            raise RuntimeError("NUMBA_DISABLE_JIT is set")

    def validation_loss(self, rows: ValidationSet) -> ValidationLoss:
        return NumbaValidationLoss(rows)

    def row_loops(self, bins: Bins) -> RowLoops:
        return Loops(bins, self.threads)

    def stump_fitter(self) -> FitStumps:
        return fit_stumps

    def descent(self, routes: Routes, dtype: np.dtype[Any], columns: Integers) -> Descent:
        return NumbaDescent(routes, dtype, columns)

    def tree_rows(self, bins: Bins, offsets: Integers, weights: Integers) -> TreeRows:
        if isinstance(bins, SparseBins):
            return SparseTreeRows(bins, weights)
        assert isinstance(bins, DenseBins)
        return DenseTreeRows(bins, weights)

    def _bin_sparse(self, table: SparseTable, edges: Edges) -> Bins:
        return SparseBins.of(table, edges, self.threads, NumbaWeights, _locate_entries)

    def _bin_dense(self, table: Table, edges: Edges, order: RowOrder | None) -> Bins:
        kernel, thresholds = _bin_kernel(table.dtype), edges.comparable_to(table.dtype)

        def bin_rows(block: Array, out: Bytes) -> None:
            kernel(block, thresholds, edges.starts, out)

        by_row = bin_in_blocks(table, BLOCK_CELLS, bin_rows, order, self.threads)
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
        kernel = _steps_kernel(add_steps, block.dtype)
        kernel(block, columns, *edges, steps.values, slots, out, saw_missing)

    def _add_pairs(
        self, block: Array, columns: Integers, pairs: PairSteps, out: Floats, saw_missing: Flags
    ) -> None:
        edges = pairs.edges.comparable_to(block.dtype), pairs.edges.starts
        kernel = _steps_kernel(add_pairs, block.dtype)
        kernel(block, columns, *edges, pairs.values, pairs.slots, out, saw_missing)


@called
def _locate(values: Any, edges: Any, ladder: Any, bins: Bytes) -> bool:
    """Write the bin of each value, and say whether any was NaN. `ladder` is scratch.

    One vector comparison finds the group of `LANES` edges, and another the edge within it.
    """
    n_edges = uint64(len(edges))
    for edge in range(n_edges):
        ladder[edge] = edges[edge]
    for edge in range(uint64(LANES)):
        ladder[n_edges + edge] = np.inf
    rungs, width = uint64(MAX_BINS + LANES), uint64(LANES)
    if n_edges > width:
        for group in range(width):
            ladder[rungs + group] = ladder[min(n_edges, group * width + uint64(LANES - 1))]
    saw_missing = False
    for row in range(uint64(len(values))):
        value = values[row]
        below = width * count_below(ladder, rungs, value) if n_edges > width else uint64(0)
        below += count_below(ladder, below, value)
        bins[row] = below if value == value else n_edges + uint64(1)
        saw_missing |= value != value
    return saw_missing


@inlined
def _scratch(block: Any) -> tuple[Any, Bytes]:
    """A ladder that starts on a cache line, so that no group lies across two, and room for bins."""
    room = np.empty(MAX_BINS + 3 * LANES, block.dtype)
    start = -np.int64(room.ctypes.data) % CACHE_LINE // room.itemsize
    return room[start:], np.empty(_ROWS, np.uint8)


def bin_block(block: Any, edges: Any, starts: Integers, by_row: Bytes) -> None:
    """Write by_row[row, feature] for a (rows, features) block."""
    ladder, bins = _scratch(block)
    for first in range(0, len(block), _ROWS):
        rows, out = block[first : first + _ROWS], by_row[first:]
        for f in range(block.shape[1]):
            _locate(rows[:, f], edges[starts[f] : starts[f + 1]], ladder, bins)
            for row in range(uint64(len(rows))):
                out[row, uint64(f)] = bins[row]


def add_steps(
    block: Any,
    columns: Integers,
    edges: Any,
    starts: Integers,
    steps: Floats,
    slots: Integers,
    out: Floats,
    saw_missing: Flags,
) -> None:
    """Add each used feature's step to out[row, slots[feature], booster], in order.

    Flags the features that held a NaN.
    """
    ladder, bins = _scratch(block)
    for first in range(0, len(block), _ROWS):
        rows, sums = block[first : first + _ROWS], out[first:]
        for f in range(len(columns)):
            if _locate(rows[:, columns[f]], edges[starts[f] : starts[f + 1]], ladder, bins):
                saw_missing[f] = True
            own, slot = steps[starts[f] + 2 * f :], uint64(slots[f])
            if steps.shape[1] == 1:
                for row in range(uint64(len(rows))):
                    sums[row, slot, 0] += own[bins[row], 0]
            else:
                for row in range(uint64(len(rows))):
                    for booster in range(uint64(steps.shape[1])):
                        sums[row, slot, booster] += own[bins[row], booster]


def add_pairs(
    block: Any,
    columns: Integers,
    edges: Any,
    starts: Integers,
    values: Floats,
    slots: Integers,
    out: Floats,
    saw_missing: Flags,
) -> None:
    """As `add_steps`, for pairs. `columns` and `starts` list both axes of each pair in turn."""
    ladder, first_bins = _scratch(block)
    second_bins = np.empty_like(first_bins)
    for first in range(0, len(block), _ROWS):
        rows, sums, table = block[first : first + _ROWS], out[first:], values
        for pair in range(len(slots)):
            for axis, bins in ((2 * pair, first_bins), (2 * pair + 1, second_bins)):
                own_edges = edges[starts[axis] : starts[axis + 1]]
                if _locate(rows[:, columns[axis]], own_edges, ladder, bins):
                    saw_missing[axis] = True
            height = starts[2 * pair + 1] - starts[2 * pair] + 2
            width = uint64(starts[2 * pair + 2] - starts[2 * pair + 1] + 2)
            slot = uint64(slots[pair])
            for output in range(uint64(values.shape[1])):
                for row in range(uint64(len(rows))):
                    cell = first_bins[row] * width + second_bins[row]
                    sums[row, slot, output] += table[cell, output]
            table = table[height * np.int64(width) :]


def bin_entries(
    values: Floats, features: Integers, edges: Floats, starts: Integers, bins: Bytes
) -> None:
    """Write the bin of each value among the edges of its own feature."""
    for entry in range(len(values)):
        value, first, stop = values[entry], starts[features[entry]], starts[features[entry] + 1]
        low, size = first, stop - first
        while size > 0:
            half = (size + 1) // 2
            low += half * (edges[low + half - 1] < value)
            size -= half
        bins[entry] = (low if value == value else stop + 1) - first


@cache
def _bin_kernel(dtype: np.dtype[Any]) -> Any:
    return compiled(bin_block, readable(dtype, 2, "A"), readable(dtype, 1), _INDICES, uint8[:, ::1])


@cache
def _steps_kernel(function: Any, dtype: np.dtype[Any]) -> Any:
    table = readable(dtype, 2, "A"), _INDICES, readable(dtype, 1), _INDICES
    model = readable(np.float64, 2), _INDICES
    return compiled(function, *table, *model, float64[:, :, ::1], boolean[::1])


def _locate_entries(values: Floats, features: Integers, edges: Edges) -> Bytes:
    bins = np.empty(len(values), np.uint8)
    signature = *[readable(np.float64, 1), _INDICES] * 2, uint8[::1]
    compiled(bin_entries, *signature)(values, features, edges.values, edges.starts, bins)
    return bins
