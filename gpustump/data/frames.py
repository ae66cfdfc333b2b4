"""Columns of pandas, polars and pyarrow tables."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from gpustump.data.columns import (
    Column,
    Labelled,
    Numbers,
    factorize,
    factorize_objects,
    from_array,
    may_be_rounded,
    settle,
)
from gpustump.data.zones import zone_named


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
