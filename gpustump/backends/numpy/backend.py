"""The NumPy backend: binning and prediction."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.adaboost import ValidationLoss
from gpustump.backends.additive import FitStumps, RowLoops
from gpustump.backends.backend import Bins, RowOrder, ValidationSet
from gpustump.backends.bins import DenseBins, SparseBins, bin_in_blocks
from gpustump.backends.host import BLOCK_CELLS, HostBackend
from gpustump.backends.numpy.adaboost import DenseWeights, NumpyValidationLoss, SparseWeights
from gpustump.backends.numpy.additive import Loops, fit_stumps
from gpustump.backends.numpy.trees import DenseTreeRows, SparseTreeRows
from gpustump.backends.trees import ArrayDescent, Descent, Routes, TreeRows
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import Array, Bytes, Flags, Floats, Integers
from gpustump.inputs.table import SparseTable, Table
from gpustump.model.additive import PairSteps, Steps


def locate(values: NDArray[Any], edges: NDArray[Any]) -> Bytes:
    """The number of edges below each value, or the last bin for NaN."""
    values = np.ascontiguousarray(values)
    if len(values) < 256:
        bins = edges.searchsorted(values).astype(np.uint8)
    else:
        # Vector comparisons with every edge outrun a binary search that mispredicts its branches.
        bins = np.add.reduce((values > edges[:, None]).view(np.uint8), axis=0, dtype=np.uint8)
    bins[np.isnan(values)] = len(edges) + 1
    return bins


class NumpyBackend(HostBackend):
    """Always available."""

    name = "numpy"

    @staticmethod
    def probe() -> None:
        """NumPy needs nothing more."""

    def validation_loss(self, rows: ValidationSet) -> ValidationLoss:
        return NumpyValidationLoss(rows)

    def row_loops(self, bins: Bins) -> RowLoops:
        return Loops(bins, self.threads)

    def stump_fitter(self) -> FitStumps:
        return fit_stumps

    def descent(self, routes: Routes, dtype: np.dtype[Any], columns: Integers) -> Descent:
        return ArrayDescent(routes, np, dtype, columns)

    def tree_rows(self, bins: Bins, offsets: Integers, weights: Integers) -> TreeRows:
        if isinstance(bins, SparseBins):
            return SparseTreeRows(bins, weights)
        assert isinstance(bins, DenseBins)
        return DenseTreeRows(bins, weights)

    def _bin_sparse(self, table: SparseTable, edges: Edges) -> Bins:
        return SparseBins.of(table, edges, self.threads, SparseWeights)

    def _bin_dense(self, table: Table, edges: Edges, order: RowOrder | None) -> Bins:
        thresholds = np.split(edges.comparable_to(table.dtype), edges.starts[1:-1])

        def bin_block(block: Array, out: Bytes) -> None:
            for feature, feature_edges in enumerate(thresholds):
                out[:, feature] = locate(block[:, feature], feature_edges)

        block_cells = min(BLOCK_CELLS * 8, table.n_features << 13)
        by_row = bin_in_blocks(table, block_cells, bin_block, order, self.threads)
        return DenseBins(by_row, edges.offsets, self.threads, DenseWeights)

    def _add_steps(
        self,
        block: Array,
        columns: Integers,
        steps: Steps,
        slots: Integers,
        out: Floats,
        saw_missing: Flags,
    ) -> None:
        edges, starts = steps.edges.comparable_to(block.dtype), steps.edges.starts.tolist()
        for place, column in enumerate(columns.tolist()):
            start, stop = starts[place], starts[place + 1]
            bins = locate(block[:, column], edges[start:stop])
            out[:, slots[place]] += steps.values[start + 2 * place :].take(bins, axis=0)
            if bins.max() > stop - start:
                saw_missing[place] = True

    def _add_pairs(
        self, block: Array, columns: Integers, pairs: PairSteps, out: Floats, saw_missing: Flags
    ) -> None:
        edges = np.split(pairs.edges.comparable_to(block.dtype), pairs.edges.starts[1:-1])
        values = pairs.values
        for pair, slot in enumerate(pairs.slots.tolist()):
            cells, n_cells = np.zeros(len(block), np.intp), 1
            for axis in (2 * pair, 2 * pair + 1):
                bins, n_bins = locate(block[:, columns[axis]], edges[axis]), len(edges[axis]) + 2
                if bins.max() == n_bins - 1:
                    saw_missing[axis] = True
                cells, n_cells = cells * n_bins + bins, n_cells * n_bins
            out[:, slot] += values.take(cells, axis=0)
            values = values[n_cells:]
