"""Several partitions as one table, so that a round costs the same however many they are."""

from collections.abc import Sequence

import numpy as np

from gpustump.data.arrays import Array, Integers, starts_of, to_host
from gpustump.data.table import Table, row_slices


class StackedTable(Table):
    """Tables one below the other. It is on a GPU only if they all are."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables = tables
        self.starts = starts_of([table.n_rows for table in tables])
        self.n_rows, self.n_features = int(self.starts[-1]), tables[0].n_features
        self.dtype = np.result_type(*{table.dtype for table in tables})
        self.device = None if any(table.device is None for table in tables) else tables[0].device

    def block(self, rows: slice | Integers) -> Array:
        assert isinstance(rows, slice), "binning reads consecutive rows"
        first = self.starts.searchsorted(rows.start, "right") - 1
        blocks = []
        for place in range(first, self.starts.searchsorted(rows.stop)):
            start = int(self.starts[place])
            block = self._tables[place].block(slice(max(rows.start - start, 0), rows.stop - start))
            blocks.append(to_host(block) if self.device is None else block)
        block = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        return block.astype(self.dtype, copy=False)

    def narrow(self, features: Integers) -> tuple[Table, Integers]:
        return self, features

    def slices(self, cells: int) -> list[slice]:
        height = max(table.slices(cells)[0].stop for table in self._tables)
        return row_slices(self.n_rows, 1, height)
