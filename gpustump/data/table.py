"""Tables of numbers, which is all that a backend sees of the user's data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpustump.data.arrays import Array, Integers, namespace, to_host


def exact_float_type(*dtypes: Any) -> np.dtype[Any]:
    """float32 if it holds every value of these types, else float64."""
    fits = all(np.can_cast(dtype, np.float32) for dtype in dtypes)
    return np.dtype(np.float32 if fits else np.float64)


def row_slices(n_rows: int, n_features: int, cells: int) -> list[slice]:
    """Consecutive slices of the rows, each with about this many cells."""
    step = max(1, cells // max(1, n_features))
    return [slice(row, min(row + step, n_rows)) for row in range(0, n_rows, step)]


class Table(ABC):
    """Rows of floats, converted a block at a time so that the input is never copied whole.

    NaN is missing. `device` is the CuPy device that holds the rows, or None for the host.
    """

    n_rows: int
    n_features: int
    dtype: np.dtype[Any]
    device: Any

    @abstractmethod
    def block(self, rows: slice | Integers) -> Array:
        """These rows as a (rows, features) array of `dtype`, with any strides. Never write to it."""

    @abstractmethod
    def narrow(self, features: Integers) -> tuple["Table", Integers]:
        """The table that reads these features most cheaply, and their positions in it."""

    def excerpt(self, rows: Integers) -> "Table":
        """A copy of a few rows, on the host."""
        return ArrayTable(to_host(self.block(rows)))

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
        return self.array[rows].astype(self.dtype, copy=False)

    def narrow(self, features: Integers) -> tuple[Table, Integers]:
        return self, features


class ColumnTable(Table):
    """Separate columns, each of its own numeric type."""

    def __init__(self, columns: Sequence[Array], n_rows: int) -> None:
        self._columns = columns
        self._xp = namespace(columns[0]) if columns else np
        self.n_rows, self.n_features = n_rows, len(columns)
        self.dtype = exact_float_type(*{column.dtype for column in columns})
        self.device = None if self._xp is np else columns[0].device

    def block(self, rows: slice | Integers) -> Array:
        height = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        block = self._xp.empty((self.n_features, height), self.dtype)
        for feature, column in enumerate(self._columns):
            block[feature] = column[rows]
        return block.T

    def narrow(self, features: Integers) -> tuple[Table, Integers]:
        columns = [self._columns[feature] for feature in features]
        return ColumnTable(columns, self.n_rows), np.arange(len(features))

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

    def block(self, rows: slice | Integers) -> Array:
        return self.matrix[rows].astype(self.dtype, copy=False).toarray()

    def narrow(self, features: Integers) -> tuple[Table, Integers]:
        return SparseTable(self.matrix[:, features]), np.arange(len(features))

    def excerpt(self, rows: Integers) -> Table:
        return SparseTable(self.matrix[rows])
