"""What each column is, and the conversion of a table to numbers on that understanding."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from gpustump.data.arrays import Array, Flags, Integers, namespace
from gpustump.data.categories import (
    Categories,
    as_labelled,
    learn_categories,
    refuse_numbers_as_text,
)
from gpustump.data.columns import Column, Labelled, Unit, is_number, settle
from gpustump.data.source import Source
from gpustump.data.table import ArrayTable, ColumnTable, Table

_EXACT_INTEGERS = 2**53


@dataclass(frozen=True, eq=False)
class Schema:
    """The training table's columns. One in neither mapping holds plain numbers."""

    n_features: int
    names: tuple[str, ...] | None
    categories: Mapping[int, Categories]
    units: Mapping[int, Unit]

    def name(self, feature: int) -> str | int:
        """The column's name, else its index."""
        return feature if self.names is None else self.names[feature]

    def find(self, column: object, parameter: str) -> int:
        """The index of a column that a parameter gives by name or by index."""
        return _find(self.names, self.n_features, column, parameter)

    def nominal(self) -> Flags:
        """Which features have categories with no order."""
        nominal = np.zeros(self.n_features, bool)
        nominal[[feature for feature, found in self.categories.items() if not found.ordered]] = True
        return nominal

    def encode(self, source: Source, features: Integers, model: str) -> tuple[Table, Integers]:
        """These features of a new table as numbers, and their positions in the result."""
        positions = self._match(source, model)
        if source.table is not None and not self.categories and not self.units:
            return source.table.narrow(features)
        columns = [self._numbers(f, source.column(positions[f])) for f in features.tolist()]
        return _column_table(columns, source), np.arange(len(features))

    def _match(self, source: Source, model: str) -> list[int] | range:
        """Where each feature is in the source: by name if both have names, else by position."""
        if self.names is not None and source.names is not None:
            position = {name: index for index, name in enumerate(source.names)}
            if absent := [name for name in self.names if name not in position]:
                raise ValueError(f"X lacks columns that the model was fitted on: {absent[:20]}")
            return [position[name] for name in self.names]
        if source.n_features != self.n_features:
            raise ValueError(
                f"X has {source.n_features} features, but {model} is expecting "
                f"{self.n_features} features as input"
            )
        return range(self.n_features)

    def _numbers(self, feature: int, column: Column) -> Array:
        if (categories := self.categories.get(feature)) is not None:
            column = as_labelled(column)
            was, now = _label_kinds(categories.labels), _label_kinds(column.labels)
            if not was or not now or was & now:
                return categories.encode(column)
            raise self._changed(feature, f"categories of {was.pop()}", f"{now.pop()}")
        unit = self.units.get(feature, "number")
        if isinstance(column, Labelled):
            column = settle(column)
        if isinstance(column, Labelled):
            refuse_numbers_as_text(column, None, self.name(feature))
            raise self._changed(feature, f"{unit}s", f"text such as {column.labels[0]!r}")
        if column.unit != unit and not np.isnan(column.values).all():
            raise self._changed(feature, f"{unit}s", f"{column.unit}s")
        return column.values

    def _changed(self, feature: int, was: str, now: str) -> ValueError:
        return ValueError(
            f"column {self.name(feature)!r} held {was} in training but now holds {now}; "
            "convert it to the type that it had then"
        )


def learn_schema(
    source: Source, categorical_features: Any, rows: Integers | None, max_bins: int
) -> tuple[Schema, Table]:
    """Decide what each column is from `rows` (None for all), and convert every row to numbers."""
    listed = _listed_features(categorical_features, source)
    categories: dict[int, Categories] = {}
    units: dict[int, Unit] = {}
    schema = Schema(source.n_features, source.names, categories, units)
    if source.table is not None and not listed:
        if isinstance(source.table, ArrayTable) and _is_huge(source.table.array):
            for feature in range(source.n_features):
                _warn_of_merged_integers(source.table.array[:, feature], feature)
        return schema, source.table

    columns = []
    for feature in range(source.n_features):
        column = source.column(feature)
        if feature in listed:
            column = as_labelled(column)
        if isinstance(column, Labelled):
            if not column.declared and feature not in listed:
                refuse_numbers_as_text(column, rows, source.name(feature))
            categories[feature] = learn_categories(column, rows, max_bins)
            columns.append(categories[feature].encode(column))
            continue
        if column.unit != "number":
            units[feature] = column.unit
        _warn_of_merged_integers(column.values, source.name(feature))
        columns.append(column.values)
    return schema, _column_table(columns, source)


def _column_table(columns: list[Array], source: Source) -> Table:
    """Categories are numbered on the host; the rest of a table on a GPU stays there."""
    if isinstance(source.table, ArrayTable) and source.table.device is not None:
        xp = namespace(source.table.array)
        with source.table.device:
            columns = [xp.asarray(column) for column in columns]
    return ColumnTable(columns, source.n_rows)


def _label_kinds(labels: Iterable[object]) -> set[str]:
    samples = {type(label): label for label in labels}.values()
    return {"numbers" if is_number(label) else "text" for label in samples}


def _listed_features(categorical_features: Any, source: Source) -> set[int]:
    if isinstance(categorical_features, str) or categorical_features is None:
        return set()
    columns = list(categorical_features)
    if columns and all(isinstance(column, bool | np.bool_) for column in columns):
        if len(columns) != source.n_features:
            raise ValueError(
                f"categorical_features has {len(columns)} flags for {source.n_features} columns"
            )
        return set(np.flatnonzero(columns).tolist())
    return {_find(source.names, source.n_features, c, "categorical_features") for c in columns}


def _find(names: tuple[str, ...] | None, n_features: int, column: object, parameter: str) -> int:
    if isinstance(column, str) and names is not None and column in names:
        return names.index(column)
    if isinstance(column, Integral) and 0 <= int(column) < n_features:
        return int(column)
    by_name = "" if names is None else "a column's name or "
    raise ValueError(
        f"{parameter} has {column!r}, which is not a column of X; "
        f"give {by_name}an index from 0 to {n_features - 1}"
    )


def _is_huge(values: Array) -> bool:
    """Whether some of these are integers that float64 may round."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or values.size == 0:
        return False
    return max(int(values.max()), -int(values.min())) > _EXACT_INTEGERS


def _warn_of_merged_integers(values: Array, name: str | int) -> None:
    if _is_huge(values):
        distinct = np.unique(values)
        if len(np.unique(distinct.astype(np.float64))) < len(distinct):
            warnings.warn(
                f"column {name!r} has distinct integers that are equal as float64, so no split "
                "can part them; subtract an offset, or list it in categorical_features",
                stacklevel=2,
            )
