"""The bins of a dense table on the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.interface import Span, Weights
from gpustump.backends.threads import Threads
from gpustump.data.arrays import Bytes, Floats, Integers
from gpustump.data.table import row_slices

_BLOCK_CELLS = 1 << 21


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


def sum_dense_rows(
    by_row: Bytes, offsets: Integers, values: NDArray[np.uint64]
) -> NDArray[np.uint64]:
    """`Bins.sum_by_row` of a (rows, features) array."""
    blocks = row_slices(len(by_row), by_row.shape[1], _BLOCK_CELLS // 8)
    return np.concatenate([values.take(by_row[rows] + offsets[:-1]).sum(axis=1) for rows in blocks])
