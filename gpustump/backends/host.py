"""What the two CPU backends share: a table is worked through in blocks, on threads."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from gpustump.backends.interface import Scores
from gpustump.backends.threads import Threads
from gpustump.data.arrays import Array, Flags, Floats, Integers, namespace, to_host
from gpustump.data.table import Table
from gpustump.model.steps import Steps

BLOCK_CELLS = 1 << 19


class HostBackend(ABC):
    """A table on a GPU is copied to the host a block at a time."""

    def __init__(self, threads: Threads) -> None:
        self.threads = threads

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.threads.close()

    def predict(self, table: Table, columns: Integers, steps: Steps) -> Scores:
        scores = np.empty((table.n_rows, len(steps.intercept)))
        return self._fill(scores, self._score, table, columns, steps)

    def contribute(self, table: Table, columns: Integers, steps: Steps, n_features: int) -> Scores:
        parts = np.zeros((table.n_rows, n_features, len(steps.intercept)))
        return self._fill(parts, self._contribute, table, columns, steps)

    def _fill(
        self, out: Floats, write: Callable[..., None], table: Table, columns: Integers, steps: Steps
    ) -> Scores:
        saw_missing = np.zeros(len(columns), bool)

        def fill(rows: slice) -> None:
            write(to_host(table.block(rows)), columns, steps, out[rows], saw_missing)

        # A wide array is read only where the model looks, so its blocks can be taller.
        taller = max(1, min(8, table.n_features // max(1, len(columns))))
        slices = table.slices(BLOCK_CELLS * taller)
        self.threads.map(fill, slices, most=None if table.device is None else 1)
        if table.device is None:
            return Scores(out, saw_missing)
        return Scores(namespace(table.block(slice(0, 1))).asarray(out), saw_missing)

    @abstractmethod
    def _score(
        self, block: Array, columns: Integers, steps: Steps, out: Floats, saw_missing: Flags
    ) -> None:
        """Write out[row, booster], and flag the features in which the block has a NaN."""

    @abstractmethod
    def _contribute(
        self, block: Array, columns: Integers, steps: Steps, out: Floats, saw_missing: Flags
    ) -> None:
        """Write out[row, feature, booster] for the used features, and flag them likewise."""
