"""What the two CPU backends share: a table is worked through in blocks, on threads."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.interface import Scores
from gpustump.backends.threads import Threads
from gpustump.data.arrays import Flags, Floats, Integers, namespace, to_host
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
        saw_missing = np.zeros(len(columns), bool)

        def score(rows: slice) -> None:
            self._score(to_host(table.block(rows)), columns, steps, scores[rows], saw_missing)

        # A wide array is read only where the model looks, so its blocks can be taller.
        slices = table.slices(
            BLOCK_CELLS * max(1, min(8, table.n_features // max(1, len(columns))))
        )
        self.threads.map(score, slices, most=None if table.device is None else 1)
        if table.device is None:
            return Scores(scores, saw_missing)
        return Scores(namespace(table.block(slice(0, 1))).asarray(scores), saw_missing)

    @abstractmethod
    def _score(
        self,
        block: NDArray[Any],
        columns: Integers,
        steps: Steps,
        scores: Floats,
        saw_missing: Flags,
    ) -> None:
        """Write the block's scores, and flag the features in which it has a NaN."""
