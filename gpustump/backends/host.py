"""What the two CPU backends share: a table is worked through in blocks, on threads."""

import sys
from abc import ABC, abstractmethod
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpustump.backends.backend import Bins, RowOrder, Scores
from gpustump.backends.threads import Threads
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import Array, Flags, Floats, Integers
from gpustump.inputs.table import SparseTable, Table
from gpustump.model.additive import PairSteps, Steps

BLOCK_CELLS = 1 << 19


class HostBackend(ABC):
    """A table on a GPU is copied to the host a block at a time, with its device current."""

    xp: Any = np

    def __init__(self, threads: Threads, device: Any = None) -> None:
        self.threads = threads
        self._device = nullcontext() if device is None else device

    def __enter__(self) -> Self:
        self._device.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._device.__exit__(*exception)
        self.threads.close()

    def bin(self, table: Table, edges: Edges, order: RowOrder | None = None) -> Bins:
        if not isinstance(table, SparseTable):
            return self._bin_dense(table, edges, order)
        bins = self._bin_sparse(table, edges)
        return bins if order is None else bins.take(order.rows)

    def predict(self, table: Table, columns: Integers, steps: Steps) -> Scores:
        out = np.empty((table.n_rows, len(steps.intercept)))
        return self._sum_steps(table, columns, steps, steps.intercept, out)

    def contribute(self, table: Table, columns: Integers, steps: Steps, n_features: int) -> Scores:
        out = np.zeros((table.n_rows, n_features, len(steps.intercept)))
        return self._sum_steps(table, columns, steps, None, out)

    def _sum_steps(
        self,
        table: Table,
        columns: Integers,
        steps: Steps,
        start: Floats | None,
        out: Floats,
    ) -> Scores:
        """With a `start`, all the steps are added to it. Without, each has its own slot."""
        saw_missing = np.zeros(len(columns), bool)
        by_slot = out.reshape(len(out), -1, out.shape[-1])
        n_singles, pairs = len(steps.features), steps.pairs
        slots = steps.features if start is None else np.zeros(n_singles, np.int64)
        if pairs is not None and start is not None:
            pairs = replace(pairs, slots=np.zeros_like(pairs.slots))

        def fill(rows: slice) -> None:
            if start is not None:
                out[rows] = start
            block = table.host_block(rows)
            sums = by_slot[rows]
            self._add_steps(block, columns[:n_singles], steps, slots, sums, saw_missing)
            if pairs is not None:
                self._add_pairs(block, columns[n_singles:], pairs, sums, saw_missing[n_singles:])

        # A wide array is read only where the model looks, so its blocks can be taller.
        taller = max(1, min(8, table.n_features // max(1, len(columns))))
        slices = table.slices(BLOCK_CELLS * taller)
        self.threads.map(fill, slices, most=None if table.device is None else 1)
        if table.device is None:
            return Scores(out, saw_missing)
        return Scores(sys.modules["cupy"].asarray(out), saw_missing)

    @abstractmethod
    def _bin_dense(self, table: Table, edges: Edges, order: RowOrder | None) -> Bins:
        """`bin`, for a dense table."""

    @abstractmethod
    def _bin_sparse(self, table: SparseTable, edges: Edges) -> Bins:
        """Bin every stored entry."""

    @abstractmethod
    def _add_steps(
        self,
        block: Array,
        columns: Integers,
        steps: Steps,
        slots: Integers,
        out: Floats,
        saw_missing: Flags,
    ) -> None:
        """Add each used feature's step to out[row, slot, output], and flag it if it has a NaN."""

    @abstractmethod
    def _add_pairs(
        self, block: Array, columns: Integers, pairs: PairSteps, out: Floats, saw_missing: Flags
    ) -> None:
        """The same for each pair. `columns` and `saw_missing` have an entry for each axis."""
