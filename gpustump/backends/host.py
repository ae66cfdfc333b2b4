"""What the two CPU backends share: a table is worked through in blocks, on threads."""

import sys
from abc import ABC, abstractmethod
from contextlib import nullcontext
from typing import Any, Self

import numpy as np

from gpustump.backends.interface import Scores
from gpustump.backends.steps import Steps
from gpustump.backends.threads import Threads
from gpustump.data.arrays import Array, Flags, Floats, Integers
from gpustump.data.table import Table

BLOCK_CELLS = 1 << 19


class HostBackend(ABC):
    """A table on a GPU is copied to the host a block at a time, with its device current."""

    def __init__(self, threads: Threads, device: Any = None) -> None:
        self.threads = threads
        self._device = nullcontext() if device is None else device

    def __enter__(self) -> Self:
        self._device.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._device.__exit__(*exception)
        self.threads.close()

    def predict(self, table: Table, columns: Integers, steps: Steps) -> Scores:
        out = np.empty((table.n_rows, len(steps.intercept)))
        slots = np.zeros(len(columns), np.int64)
        return self._sum_steps(table, columns, steps, steps.intercept, slots, out)

    def contribute(self, table: Table, columns: Integers, steps: Steps, n_features: int) -> Scores:
        out = np.zeros((table.n_rows, n_features, len(steps.intercept)))
        return self._sum_steps(table, columns, steps, None, steps.features, out)

    def _sum_steps(
        self,
        table: Table,
        columns: Integers,
        steps: Steps,
        start: Floats | None,
        slots: Integers,
        out: Floats,
    ) -> Scores:
        saw_missing = np.zeros(len(columns), bool)
        by_slot = out.reshape(len(out), -1, out.shape[-1])

        def fill(rows: slice) -> None:
            if start is not None:
                out[rows] = start
            block = table.host_block(rows)
            self._add_steps(block, columns, steps, slots, by_slot[rows], saw_missing)

        # A wide array is read only where the model looks, so its blocks can be taller.
        taller = max(1, min(8, table.n_features // max(1, len(columns))))
        slices = table.slices(BLOCK_CELLS * taller)
        self.threads.map(fill, slices, most=None if table.device is None else 1)
        if table.device is None:
            return Scores(out, saw_missing)
        return Scores(sys.modules["cupy"].asarray(out), saw_missing)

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
        """Add each used feature's step to out[row, slot, booster], and flag it if it has a NaN."""
