"""The user's X, opened but not yet converted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from gpustump.data.arrays import as_array
from gpustump.data.columns import Column, Numbers, from_array
from gpustump.data.frames import from_series
from gpustump.data.table import ArrayTable, SparseTable, Table

MAX_FEATURES = 2**24


@dataclass(frozen=True, eq=False)
class Source:
    """`table` is X itself where X is one matrix of numbers; else columns are read one by one."""

    n_rows: int
    n_features: int
    names: tuple[str, ...] | None
    table: Table | None
    read: Callable[[int], Column]

    def name(self, position: int) -> str | int:
        """What to call a column."""
        return position if self.names is None else self.names[position]

    def column(self, position: int) -> Column:
        """Read one column, naming it in any error."""
        try:
            return self.read(position)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"column {self.name(position)!r}: {error}") from error


def open_source(X: Any) -> Source:
    """Recognise an array, a list of rows, a data frame or a sparse matrix, and check its shape."""
    if type(X) is not np.ndarray:
        if sparse.issparse(X):
            return _open_sparse(X)
        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.DataFrame):
            return _open_frame(frame)
        if isinstance(frame, nw.LazyFrame):
            raise TypeError(f"X is a lazy {type(X).__name__}; collect it into a data frame first")
        X = _to_array(X)
    _check_shape(X.shape)
    if X.dtype.kind in "biuf":
        return Source(len(X), X.shape[1], None, ArrayTable(X), lambda j: Numbers(X[:, j]))
    if not isinstance(X, np.ndarray) or X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported; X must hold real numbers, not {X.dtype}")
    return Source(len(X), X.shape[1], None, None, lambda j: from_array(X[:, j]))


def _to_array(X: Any) -> Any:
    if isinstance(X, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(X), np.nan if X.dtype.kind == "f" else None, X.data)
    try:
        array = as_array(X)
    except ValueError as error:
        raise ValueError(f"the rows of X must all have the same length: {error}") from error
    if isinstance(X, list | tuple) and array.dtype.kind in "US":
        return np.array(X, object)  # One text column has turned the numbers into text.
    if array.dtype.kind == "V" and array.dtype.names is None:  # JAX's bfloat16 and its like
        return array.astype(np.float32)
    return array


def _open_frame(frame: nw.DataFrame[Any]) -> Source:
    _check_shape(frame.shape)
    keys = frame.columns
    names = tuple(keys) if all(isinstance(key, str) for key in keys) else None
    return Source(
        len(frame), len(keys), names, None, lambda j: from_series(frame.get_column(keys[j]))
    )


def _open_sparse(X: Any) -> Source:
    _check_shape(X.shape)
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported; X must hold real numbers, not {X.dtype}")
    matrix = sparse.csr_array(X)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()

    def refuse(position: int) -> Column:
        raise ValueError("a sparse matrix holds only numbers; one-hot encode its categories")

    return Source(X.shape[0], X.shape[1], None, SparseTable(matrix), refuse)


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must have two dimensions, rows and features, but has shape {shape}. Reshape your "
            "data: X.reshape(-1, 1) if it is one feature, X.reshape(1, -1) if it is one row"
        )
    for size, what in zip(shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(f"X has 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[1] > MAX_FEATURES:
        raise ValueError(f"X has {shape[1]:,} features; the limit is {MAX_FEATURES:,}")
