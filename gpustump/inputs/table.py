"""Tables of numbers, which is all that a backend sees of the user's data."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.inputs.arrays import Array, Integers, as_float64, namespace, starts_of, to_host

_TILE_BYTES = 1 << 15  # of rows that are transposed at a time, to stay in the first-level cache


class Table(ABC):
    """Rows of floats, converted a block at a time so that the input is never copied whole.

    NaN is missing. `device` is the CuPy device that holds the rows, or None for the host.
    """

    n_rows: int
    n_features: int
    dtype: np.dtype[Any]
    device: Any

    @property
    def n_cells(self) -> int:
        """How many values the table stores."""
        return self.n_rows * self.n_features

    @property
    def xp(self) -> Any:
        """The module, numpy or cupy, of the arrays that `block` gives."""
        return np if self.device is None else sys.modules["cupy"]

    @abstractmethod
    def block(self, rows: slice | Integers) -> Array:
        """These rows as (rows, features) of `dtype`, with any strides. Never write to it."""

    @abstractmethod
    def narrow(self, features: Integers) -> tuple["Table", Integers]:
        """The table that reads these features most cheaply, and their positions in it."""

    def columns(self, features: Integers, rows: slice | Integers) -> Sequence[NDArray[Any]]:
        """These rows of each of these features, as floats on the host that the caller may sort."""
        narrow, places = self.narrow(features)
        with self.on_device():
            return list(to_host(narrow.block(rows).T[places])) if len(features) else []

    def excerpt(self, rows: Integers) -> "Table":
        """A few rows, on the host."""
        return _Excerpt(self, rows) if self.device is None else ArrayTable(self.host_block(rows))

    def host_block(self, rows: slice | Integers) -> NDArray[Any]:
        """`block`, copied to the host if it is on a GPU."""
        with self.on_device():
            return to_host(self.block(rows))

    def on_device(self) -> AbstractContextManager[object]:
        """A context in which `block` may be called, from any thread."""
        return nullcontext() if self.device is None else type(self.device)(self.device.id)

    def slices(self, cells: int) -> list[slice]:
        """The rows of each block, for blocks of about this many cells."""
        return row_slices(self.n_rows, self.n_features, cells)


class ArrayTable(Table):
    """A two-dimensional array of any numeric type."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.n_rows, self.n_features = array.shape
        self.dtype = exact_float_type(array.dtype)
        self.device = None if isinstance(array, np.ndarray) else array.device

    def block(self, rows: slice | Integers) -> Array:
        block = self.array[rows]
        # Kernels assume alignment, which a view into packed records or a raw file may lack.
        is_loose = self.device is None and not block.flags.aligned
        return block.astype(self.dtype, copy=is_loose)

    def columns(self, features: Integers, rows: slice | Integers) -> Sequence[NDArray[Any]]:
        array = self.array
        if self.device is not None or len(features) == 0:
            return super().columns(features, rows)
        if abs(array.strides[0]) <= abs(array.strides[1]):
            return [array[:, feature][rows].astype(self.dtype) for feature in features.tolist()]
        first, stop = features.min(), features.max() + 1
        if stop - first > 4 * len(features) or array.strides[1] != array.itemsize:
            block = array[rows if isinstance(rows, slice) else rows[:, None], features]
            places = np.arange(len(features))
        else:
            # Seen as one wide cell, each row's stretch is fetched in a single step.
            stretches = array[:, first:stop].view(f"V{(stop - first) * array.itemsize}")
            block, places = stretches[:, 0][rows][:, None].view(array.dtype), features - first
        columns = np.empty(block.shape[::-1], self.dtype)
        for tile in row_slices(len(block), len(columns), _TILE_BYTES // block.itemsize):
            columns[:, tile] = block[tile].T
        return [columns[place] for place in places.tolist()]

    def narrow(self, features: Integers) -> tuple[Table, Integers]:
        return self, features


class ColumnTable(Table):
    """Separate columns, each of its own numeric type. With none, `device` says where it is."""

    def __init__(self, columns: Sequence[Array], n_rows: int, device: Any = None) -> None:
        self._columns = columns
        self.n_rows, self.n_features = n_rows, len(columns)
        self.dtype = exact_float_type(*{column.dtype for column in columns})
        self.device = device if not columns or namespace(columns[0]) is np else columns[0].device

    def block(self, rows: slice | Integers) -> Array:
        height = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        block = self.xp.empty((self.n_features, height), self.dtype)
        for feature, column in enumerate(self._columns):
            widens = self.device is not None and column.dtype == np.float32 != self.dtype
            block[feature] = as_float64(column[rows]) if widens else column[rows]
        return block.T

    def columns(self, features: Integers, rows: slice | Integers) -> Sequence[NDArray[Any]]:
        if self.device is not None:
            return super().columns(features, rows)
        chosen = (self._columns[feature] for feature in features.tolist())
        return [column[rows].astype(exact_float_type(column.dtype)) for column in chosen]

    def narrow(self, features: Integers) -> tuple[Table, Integers]:
        columns = [self._columns[feature] for feature in features]
        return ColumnTable(columns, self.n_rows, self.device), np.arange(len(features))

    def slices(self, cells: int) -> list[slice]:
        # Each block costs a Python step per column, which a short block would not repay.
        return super().slices(max(cells, 2048 * self.n_features))


class SparseTable(Table):
    """A CSR matrix with sorted indices and no duplicates. An absent entry is zero.

    Training reads `matrix`. Prediction reads small dense blocks of the features that it uses.
    """

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        self.n_rows, self.n_features = matrix.shape
        self.dtype = exact_float_type(matrix.dtype)
        self.device = None

    @property
    def n_cells(self) -> int:
        return self.matrix.nnz

    def block(self, rows: slice | Integers) -> Array:
        return self.matrix[rows].astype(self.dtype, copy=False).toarray()

    def narrow(self, features: Integers) -> tuple[Table, Integers]:
        if np.array_equal(features, np.arange(self.n_features)):
            return self, features
        return SparseTable(self.matrix[:, features]), np.arange(len(features))

    def excerpt(self, rows: Integers) -> Table:
        return SparseTable(self.matrix[rows])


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


@cache
def exact_float_type(*dtypes: Any) -> np.dtype[Any]:
    """float32 if it holds every value of these types, else float64."""
    fits = all(np.can_cast(dtype, np.float32) for dtype in dtypes)
    return np.dtype(np.float32 if fits else np.float64)


def row_slices(n_rows: int, n_features: int, cells: int) -> list[slice]:
    """Consecutive slices of the rows, each with about this many cells."""
    step = max(1, cells // max(1, n_features))
    return [slice(row, min(row + step, n_rows)) for row in range(0, n_rows, step)]


class _Excerpt(Table):
    """Some rows of a table on the host. Copying a wide table's at once would cost more."""

    def __init__(self, whole: Table, rows: Integers) -> None:
        self._whole, self._rows = whole, rows
        self.n_rows, self.n_features = len(rows), whole.n_features
        self.dtype, self.device = whole.dtype, None

    def block(self, rows: slice | Integers) -> Array:
        return self._whole.block(self._rows[rows])

    def columns(self, features: Integers, rows: slice | Integers) -> Sequence[NDArray[Any]]:
        return self._whole.columns(features, self._rows[rows])

    def __reduce__(self) -> tuple[Any, ...]:
        """Only these rows travel to another process, not the whole table."""
        return ArrayTable, (self.block(slice(None)),)

    def narrow(self, features: Integers) -> tuple[Table, Integers]:
        narrow, places = self._whole.narrow(features)
        return _Excerpt(narrow, self._rows), places

    def slices(self, cells: int) -> list[slice]:
        return row_slices(self.n_rows, 1, self._whole.slices(cells)[0].stop)
