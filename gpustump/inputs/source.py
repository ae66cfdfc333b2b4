"""The user's X, opened but not yet converted."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.exceptions import DuplicateError
from numpy.typing import NDArray
from scipy import sparse

from gpustump.inputs.arrays import as_array, is_dask
from gpustump.inputs.columns import (
    Column,
    Labelled,
    Numbers,
    factorize,
    factorize_objects,
    from_array,
    may_be_rounded,
    settle,
    zone_named,
)
from gpustump.inputs.table import ArrayTable, SparseTable, Table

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


class Frame:
    """Reads a data frame by the cheapest route that its library has."""

    def __init__(self, frame: nw.DataFrame[Any]) -> None:
        self.keys: Sequence[Any] = frame.columns
        self._frame = frame
        self._native = frame.to_native()
        self._is_pandas = frame.implementation.is_pandas()

    def matrix(self) -> NDArray[Any] | None:
        """The array of numbers that the frame wraps, if all its columns are in one."""
        if not self._is_pandas or len(dtypes := set(self._native.dtypes.tolist())) > 1:
            return None
        if not _is_numpy(dtypes.pop(), "biuf"):
            return None
        # Of columns in separate arrays, to_numpy would make a copy.
        head = self._native.iloc[:1]
        is_view = np.may_share_memory(head.to_numpy(), head.iloc[:, 0].to_numpy())
        return self._native.to_numpy() if is_view else None

    def column(self, position: int) -> Column:
        """Read one column."""
        key = self.keys[position]
        if self._is_pandas and _is_numpy((native := self._native[key]).dtype, "biufMmO"):
            return from_array(native.to_numpy())
        return _from_series(self._frame.get_column(key))

    def cells(self, position: int) -> list[Any]:
        """One column as Python objects, which is quicker than `column` for a few rows."""
        if self._is_pandas:
            return self._all_cells[position]
        if self._frame.implementation.is_polars():
            return self._native.to_series(position).to_list()
        return self._frame.get_column(self.keys[position]).to_list()

    @cached_property
    def _all_cells(self) -> list[list[Any]]:
        return self._native.to_numpy(object).T.tolist()


def is_labelled(series: nw.Series[Any]) -> bool:
    """Whether the series holds text, categories or arbitrary objects."""
    return isinstance(series.dtype, nw.String | nw.Categorical | nw.Enum | nw.Object)


def labels_of(series: nw.Series[Any]) -> Labelled:
    """Number the values of a text or categorical series, in the library's own compiled code."""
    native = series.to_native()
    declared = isinstance(series.dtype, nw.Categorical | nw.Enum)
    if series.implementation.is_pyarrow():
        return _arrow_labels(native, declared)
    if series.implementation.is_polars():
        if isinstance(series.dtype, nw.Object):
            return factorize(series.to_list())
        return _polars_labels(native, declared)
    if hasattr(native.dtype, "categories"):
        codes, labels = native.array.codes, native.dtype.categories.tolist()
        return Labelled(codes, labels, declared, bool(native.dtype.ordered))
    if declared or getattr(native.dtype, "storage", None) == "pyarrow":
        return _arrow_labels(native.array.__arrow_array__(), declared)
    return factorize_objects(np.asarray(native))


def refuse_dask(X: Any) -> None:
    """Raise for a Dask collection, where only a table in memory will do."""
    if is_dask(X):
        raise TypeError(
            "X is a Dask collection, which only the boosted estimators take, to fit, predict and "
            "score; call compute() on it, or on a sample of it"
        )


def _is_numpy(dtype: Any, kinds: str) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in kinds


def _from_series(series: nw.Series[Any]) -> Column:
    dtype = series.dtype
    if is_labelled(series):
        column = labels_of(series)
        return column if column.declared else settle(column)
    if dtype.is_decimal() or isinstance(dtype, nw.Int128 | nw.UInt128):
        # Parsing text rounds correctly, where each library's direct cast errs in its own way.
        values = series.cast(nw.String).cast(nw.Float64).to_numpy()
    elif isinstance(dtype, nw.Boolean) and series.null_count():
        values = series.cast(nw.Float32).to_numpy()
    elif isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        in_utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        times = from_array(in_utc.to_numpy())
        assert isinstance(times, Numbers)
        return replace(times, zones=frozenset([zone_named(dtype.time_zone)]))
    elif dtype.is_nested():
        raise TypeError(f"its cells are of type {dtype}; give each part a column of its own")
    else:
        values = series.to_numpy()
    if dtype.is_numeric() and values.dtype.kind == "f":
        if not dtype.is_float() and may_be_rounded(values):
            return settle(factorize(series.to_list()))
        return Numbers(values)
    return from_array(values)


def _arrow_labels(chunks: Any, declared: bool) -> Labelled:
    encoded = chunks if declared else chunks.dictionary_encode()
    encoded = encoded.chunk(0) if encoded.num_chunks == 1 else encoded.combine_chunks()
    indices, entries = encoded.indices, encoded.dictionary.to_pylist()
    if indices.null_count:
        indices = indices.cast("int64").fill_null(-1)
    # A dictionary may itself hold a null, or hold a label twice.
    return Labelled(indices.to_numpy(), entries, declared, encoded.type.ordered).relabel(entries)


def _polars_labels(series: Any, declared: bool) -> Labelled:
    import polars

    if not declared:  # A mapping of its own keeps this column's text out of the global one.
        series = series.cast(polars.Categorical(polars.Categories.random()))
    codes = series.to_physical().cast(polars.Int64).fill_null(-1).to_numpy()
    if isinstance(series.dtype, polars.Enum):
        return Labelled(codes, series.dtype.categories.to_list(), declared, ordered=True)
    # Columns share their mapping, so the labels are read from rows that have them.
    row_of_code = np.full(codes.max() + 2, -1)
    row_of_code[codes] = np.arange(len(codes))
    used = np.flatnonzero(row_of_code[:-1] >= 0)
    if len(used) < len(row_of_code) - 1:
        place = np.full(len(row_of_code), -1)
        place[used] = np.arange(len(used))
        codes = place.take(codes)
    return Labelled(codes, series.gather(row_of_code[used]).to_list(), declared)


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
