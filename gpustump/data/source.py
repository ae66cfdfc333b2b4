"""The user's X, opened but not yet converted."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.exceptions import DuplicateError
from numpy.typing import NDArray
from scipy import sparse

from gpustump.data.arrays import as_array, is_dask
from gpustump.data.columns import Column, Numbers, from_array, may_be_rounded
from gpustump.data.frames import Frame
from gpustump.data.table import ArrayTable, SparseTable, Table

MAX_FEATURES = 2**24

_FEW_ROWS = 64


@dataclass(frozen=True, eq=False)
class Source:
    """`table` is X itself where X is one matrix of numbers; else columns are read one by one."""

    n_rows: int
    n_features: int
    names: tuple[str, ...] | None
    table: Table | None
    read: Callable[[int], Column]
    cells: Callable[[int], list[Any]] | None = None  # a column as Python objects, if it is short
    is_frame: bool = False  # If it has no names, its columns are called 0, 1, 2...

    def name(self, position: int) -> str | int:
        """What to call a column."""
        return position if self.names is None else self.names[position]

    def reading(self, read: Callable[[int], Column]) -> "Source":
        """The same table, with its columns taken from `read`."""
        return replace(self, read=read, cells=None)

    def column(self, position: int) -> Column:
        """Read one column, naming it in any error."""
        try:
            return self.read(position)
        except (TypeError, ValueError, OverflowError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"column {self.name(position)!r}: {error}") from error


def open_source(X: Any) -> Source:
    """Recognise an array, a list of rows, a data frame or a sparse matrix, and check its shape."""
    if type(X) in (np.ndarray, list, tuple):
        return _open_array(X)
    if sparse.issparse(X):
        return _open_sparse(X)
    refuse_dask(X)
    if "pyarrow" in sys.modules and isinstance(X, sys.modules["pyarrow"].RecordBatch):
        X = sys.modules["pyarrow"].table(X)
    try:
        frame = nw.from_native(X, pass_through=True)
    except DuplicateError:
        keys = X.schema.names if hasattr(type(X), "schema") else X.columns
        raise _repeated_name(keys) from None
    if isinstance(frame, nw.DataFrame):
        return _open_frame(frame)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"X is a lazy {type(X).__name__}; collect it into a data frame first")
    return _open_array(X)


def refuse_dask(X: Any) -> None:
    """Raise for a Dask collection, where only a table in memory will do."""
    if is_dask(X):
        raise TypeError(
            "X is a Dask collection, which only the boosted estimators take, to fit, predict and "
            "score; call compute() on it, or on a sample of it"
        )


def _open_array(data: Any) -> Source:
    X = data if type(data) is np.ndarray else _to_array(data)
    if X.dtype.names and X.ndim == 1:
        return _open_records(X)
    _check_shape(X.shape)
    _check_real(X.dtype)
    if X.dtype.kind in "biuf":
        return Source(len(X), X.shape[1], None, ArrayTable(X), lambda j: Numbers(X[:, j]))
    cells = (lambda j: X[:, j].tolist()) if X.dtype == object and len(X) <= _FEW_ROWS else None
    return Source(len(X), X.shape[1], None, None, lambda j: from_array(X[:, j]), cells)


def _to_array(X: Any) -> Any:
    is_rows = isinstance(X, list | tuple)
    # Beside one text column, NumPy would turn the numbers into text.
    if is_rows and X and isinstance(X[0], list | tuple) and str in map(type, X[0]):
        array = np.array(X, object)
        if array.ndim > 1:
            return array
    try:
        array = as_array(X)
    except ValueError as error:
        raise ValueError(f"the rows of X must all have the same length: {error}") from error
    if array.dtype == object and array.size and array.ndim < 2 and isinstance(array.flat[0], dict):
        raise TypeError("X holds its columns in a dict; make a data frame of it first")
    # Beside a duration it would turn them into durations, and beside a float it may round them.
    if is_rows and (array.dtype.kind in "USMm" or _has_huge_floats(array)):
        return np.array(X, object)
    return array


def _has_huge_floats(array: NDArray[Any]) -> bool:
    return array.dtype == np.float64 and may_be_rounded(array)


def _open_records(X: NDArray[Any]) -> Source:
    names = X.dtype.names or ()
    _check_shape((len(X), len(names)))
    if nested := [name for name in names if X.dtype[name].shape or X.dtype[name].names]:
        raise TypeError(f"column {nested[0]!r} has several parts; give each a column of its own")
    return Source(len(X), len(names), names, None, lambda j: from_array(X[names[j]]))


def _open_frame(native: nw.DataFrame[Any]) -> Source:
    n_rows, n_features = native.shape
    _check_shape((n_rows, n_features))
    frame = Frame(native)
    matrix = frame.matrix() if n_rows > _FEW_ROWS else None
    table = None if matrix is None else ArrayTable(matrix)
    cells = frame.cells if n_rows <= _FEW_ROWS else None
    return Source(n_rows, n_features, _names(frame.keys), table, frame.column, cells, is_frame=True)


def _names(keys: Sequence[Any]) -> tuple[str, ...] | None:
    """Column labels as text, unless they only count the columns from 0, as pandas' defaults do."""
    if all(isinstance(key, int) and key == position for position, key in enumerate(keys)):
        return None
    names = tuple(map(str, keys))
    if len(set(names)) < len(names):
        raise _repeated_name(names)
    return names


def _repeated_name(keys: Sequence[Any]) -> ValueError:
    name, _ = Counter(keys).most_common(1)[0]
    return ValueError(f"X has two columns called {name!r}; rename or drop one")


def _open_sparse(X: Any) -> Source:
    _check_shape(X.shape)
    _check_real(X.dtype)
    if X.format in ("csr", "csc") and X.nnz:
        # SciPy does not check these, and compiled code would follow one out of its array.
        size = X.shape[X.format == "csr"]
        if X.indices[: X.nnz].view(f"u{X.indices.itemsize}").max() >= size:
            raise ValueError(f"X has an index outside its shape {X.shape}; rebuild the matrix")
    matrix = sparse.csr_array(X)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    by_column = cache(matrix.tocsc)

    def read(position: int) -> Column:
        return Numbers(by_column()[:, [position]].toarray()[:, 0])

    return Source(X.shape[0], X.shape[1], None, SparseTable(matrix), read)


def _check_real(dtype: np.dtype[Any]) -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported; X must hold real numbers, not {dtype}")


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must have two dimensions, rows and features, but has shape {shape}. Reshape your "
            "data: X.reshape(-1, 1) if it is one feature, X.reshape(1, -1) if it is one row"
        )
    if 0 in shape:
        what = "sample" if shape[0] == 0 else "feature"
        raise ValueError(f"X has 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[1] > MAX_FEATURES:
        raise ValueError(
            f"X has {shape[1]:,} features, and the limit is {MAX_FEATURES:,}; "
            "drop the rare ones, or hash them into fewer columns"
        )
