"""The bins of a dense table on the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.seam import RowOrder, Span, Weights
from gpustump.backends.threads import Threads
from gpustump.inputs.arrays import Array, Bytes, Floats, Integers
from gpustump.inputs.table import Table, row_slices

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


def bin_in_blocks(
    table: Table,
    block_cells: int,
    bin_block: Callable[[Array, Bytes], None],
    order: RowOrder | None,
    threads: Threads,
) -> Bytes:
    """`Backend.bin` as a (rows, features) array. `bin_block(block, out)` bins some rows.

    Each block's rows go straight to their places, so the table's bins are never held twice.
    """
    blocks = table.slices(block_cells)
    if order is None:
        by_row = np.empty((table.n_rows, table.n_features), np.uint8)
        threads.map(lambda rows: bin_block(table.host_block(rows), by_row[rows]), blocks)
        return by_row

    by_row = np.empty((len(order.rows), table.n_features), np.uint8)
    block_starts = [rows.start for rows in blocks] + [table.n_rows]
    places = [  # by group and block: where its rows start in the order
        first + order.rows[first:stop].searchsorted(block_starts)
        for first, stop in pairwise(order.bounds.tolist())
    ]

    def bin_and_place(number: int) -> None:
        rows = blocks[number]
        bins = np.empty((rows.stop - rows.start, table.n_features), np.uint8)
        bin_block(table.host_block(rows), bins)
        for of_group in places:
            own = slice(of_group[number], of_group[number + 1])
            bins.take(order.rows[own] - rows.start, axis=0, out=by_row[own], mode="clip")

    threads.map(bin_and_place, range(len(blocks)))
    return by_row


def sum_dense_rows(
    by_row: Bytes, offsets: Integers, values: NDArray[np.uint64]
) -> NDArray[np.uint64]:
    """`Bins.sum_by_row` of a (rows, features) array."""
    blocks = row_slices(len(by_row), by_row.shape[1], _BLOCK_CELLS // 8)
    return np.concatenate([values.take(by_row[rows] + offsets[:-1]).sum(axis=1) for rows in blocks])
