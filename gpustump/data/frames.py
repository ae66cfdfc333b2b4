"""Columns of pandas, polars and pyarrow tables."""

from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpustump.data.columns import Column, Labelled, Numbers, factorize, from_array, settle


def is_labelled(series: nw.Series[Any]) -> bool:
    """Whether the series holds text, categories or arbitrary objects."""
    return isinstance(series.dtype, nw.String | nw.Categorical | nw.Enum | nw.Object)


def from_series(series: nw.Series[Any]) -> Column:
    """Read a series of any type."""
    dtype = series.dtype
    if is_labelled(series):
        try:
            column = labels_of(series)
        except TypeError:  # An unhashable cell, which from_array names.
            return from_array(series.to_numpy())
        return column if column.declared else settle(column)
    if dtype.is_numeric() or isinstance(dtype, nw.Boolean):
        native_type = getattr(series.to_native(), "dtype", None)
        if not isinstance(native_type, np.dtype) and (dtype.is_decimal() or series.null_count()):
            series = series.cast(nw.Float64)
        values = series.to_numpy()
        return Numbers(values) if values.dtype.kind in "biuf" else from_array(values)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return from_array(series.to_numpy())


def labels_of(series: nw.Series[Any]) -> Labelled:
    """Number the values of a text or categorical series, in the library's own compiled code."""
    native = series.to_native()
    declared = isinstance(series.dtype, nw.Categorical | nw.Enum)
    if series.implementation.is_pyarrow():
        return _arrow_labels(native, declared)
    if not series.implementation.is_polars():
        if hasattr(native.dtype, "categories"):
            codes, labels = native.array.codes, native.dtype.categories.tolist()
            return Labelled(codes, labels, declared, bool(native.dtype.ordered))
        if declared:
            return _arrow_labels(native.array.__arrow_array__(), declared)
        codes, uniques = native.factorize()
        return Labelled(codes, uniques.tolist())
    if isinstance(series.dtype, nw.Object):
        return factorize(series.to_list())
    ordered = isinstance(series.dtype, nw.Enum)
    if not ordered:
        text = series.cast(nw.String)
        series = text.cast(nw.Enum(text.drop_nulls().unique().to_list()))
    native = series.to_native()
    codes = nw.from_native(native.to_physical(), series_only=True).cast(nw.Int32).fill_null(-1)
    return Labelled(codes.to_numpy(), native.dtype.categories.to_list(), declared, ordered)


def _arrow_labels(chunks: Any, declared: bool) -> Labelled:
    encoded = (chunks if declared else chunks.dictionary_encode()).combine_chunks()
    # A dictionary may itself hold a null, or hold a label twice.
    entries = factorize(encoded.dictionary.to_pylist())
    codes = np.append(entries.codes, -1)[encoded.indices.cast("int64").fill_null(-1).to_numpy()]
    return replace(entries, codes=codes, declared=declared, ordered=encoded.type.ordered)
