"""What each column is, and the conversion of a table to numbers on that understanding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from gpustump.inputs.arrays import Array, Flags, Integers, ParallelMap, in_turn, namespace
from gpustump.inputs.categories import Categories, is_blank, label_kinds, report_unseen
from gpustump.inputs.columns import (
    PLAIN_NUMBERS,
    Column,
    Labelled,
    Numbers,
    Unit,
    as_labelled,
    settle,
    unit_of,
    with_dates_read,
    zones_in,
)
from gpustump.inputs.source import Source
from gpustump.inputs.summary import ColumnSummary, parses_as_number
from gpustump.inputs.table import ArrayTable, ColumnTable, Table
from gpustump.messages import warn


@dataclass(frozen=True, eq=False)
class Schema:
    """The training table's columns. One in neither mapping holds plain numbers.

    One in both has dates or durations as its categories. The defaults describe a model of format
    version 1, whose pickles lack those fields.
    """

    n_features: int
    names: tuple[str, ...] | None
    categories: Mapping[int, Categories]
    units: Mapping[int, Unit]
    local_times: frozenset[int] = frozenset()  # the dates that had a time zone other than UTC
    naive_times: frozenset[int] = frozenset()  # the dates that had no time zone
    text_dates: frozenset[int] = frozenset()  # the dates that were written as text
    special: Mapping[int, tuple[float, ...]] | None = None  # the columns that have special values
    has_old_bins: bool = False  # chosen by version 1's rules; loading such a model sets this

    @classmethod
    def of(
        cls,
        n_features: int,
        names: tuple[str, ...] | None,
        summaries: Mapping[int, ColumnSummary],
        categories: Mapping[int, Categories],
    ) -> "Schema":
        """The schema of summarised columns. Any others hold plain numbers."""
        units = {f: s.unit for f, s in summaries.items() if s.unit and s.unit != "number"}
        local = frozenset(f for f, summary in summaries.items() if "local" in summary.zones)
        naive = frozenset(f for f, summary in summaries.items() if "none" in summary.zones)
        text = frozenset(f for f, summary in summaries.items() if summary.has_text_dates)
        schema = cls(n_features, names, categories, units, local - naive, naive - local, text)
        for feature in (f for f, summary in summaries.items() if summary.merges_integers):
            warn(
                f"column {schema.name(feature)!r} has distinct integers that are equal as float64, "
                "so no split can part them; subtract an offset, or list it in categorical_features"
            )
        return schema

    def name(self, feature: int) -> str | int:
        """The column's name, else its index."""
        return feature if self.names is None else self.names[feature]

    def find(self, column: object, parameter: str) -> int:
        """The index of a column that a parameter gives by name or by index."""
        return find_column(self.names, self.n_features, column, parameter)

    def special_values(self, feature: int) -> tuple[float, ...]:
        """A numeric feature's codes that stand outside its order, such as -999, rising."""
        return () if self.special is None else self.special.get(feature, ())

    def nominal(self) -> Flags:
        """Which features have categories with no order."""
        nominal = np.zeros(self.n_features, bool)
        nominal[[feature for feature, found in self.categories.items() if not found.ordered]] = True
        return nominal

    def encode(
        self,
        source: Source,
        features: Integers,
        model: str,
        handle_unknown: str = "ignore",
        parallel: ParallelMap = in_turn,
    ) -> tuple[Table, Integers]:
        """These features of a new table as numbers, and their positions in the result."""
        positions = self._match(source, model)
        if source.table is not None and not self.categories and not self.units:
            if not isinstance(positions, range):
                features = np.array(positions, np.int64)[features]
            return source.table.narrow(features)
        if source.cells is None:

            def read(feature: int) -> Array:
                return self._numbers(feature, source.column(positions[feature]), handle_unknown)

            columns = parallel(read, features.tolist())
            return _column_table(columns, source), np.arange(len(features))
        columns = []
        for feature in features.tolist():
            at = positions[feature]
            plain = None if feature in self.units else self._plain_cells(feature, source.cells(at))
            columns.append(plain or self._numbers(feature, source.column(at), handle_unknown))
        block = np.array(columns, np.float64).reshape(len(features), source.n_rows)
        return ArrayTable(block.T), np.arange(len(features))

    def _match(self, source: Source, model: str) -> Sequence[int]:
        """Where each feature is in the source: by name if both have names, else by position."""
        wanted, given = self.names, source.names
        # A frame's default labels 0, 1, 2... are names too, once it has been reordered.
        one_has_names = source.is_frame and (wanted is None) != (given is None)
        if one_has_names and (counted := _counted(wanted or given or ())):
            wanted, given = wanted or counted, given or counted
        if wanted is not None and given is not None and wanted != given:
            position = {name: index for index, name in enumerate(given)}
            if absent := [name for name in wanted if name not in position]:
                raise ValueError(f"X lacks columns that the model was fitted on: {absent[:20]}")
            return [position[name] for name in wanted]
        if source.n_features != self.n_features:
            raise ValueError(
                f"X has {source.n_features} features, but {model} is expecting "
                f"{self.n_features} features as input"
            )
        # These are scikit-learn's words, so that filters for its warnings apply.
        if wanted is not None and given is None:
            warn(f"X does not have valid feature names, but {model} was fitted with feature names")
        elif wanted is None and given is not None:
            warn(f"X has feature names, but {model} was fitted without feature names")
        return range(self.n_features)

    def _plain_cells(self, feature: int, cells: list[Any]) -> list[Any] | None:
        """A few cells as numbers, unless they need the conversions and checks of `_numbers`."""
        if (categories := self.categories.get(feature)) is not None:
            return categories.look_up(cells)
        return cells if PLAIN_NUMBERS.issuperset(map(type, cells)) else None

    def _numbers(self, feature: int, column: Column, handle_unknown: str) -> Array:
        if feature in self.categories:
            self._check_zones(feature, column)
            return self._bins(feature, as_labelled(column), handle_unknown)
        measured = _measured(column, self.units.get(feature, "number"), self.name(feature))
        self._check_zones(feature, measured)
        return measured.values

    def _bins(self, feature: int, column: Labelled, handle_unknown: str) -> Array:
        categories, name = self.categories[feature], self.name(feature)
        bins = categories.encode(column)
        accepted = categories.accepted_kinds
        if accepted and not any(label_kinds([label]) & accepted for label in column.labels):
            given = [label for label in column.labels if not is_blank(label)]
            if given and column.codes.max() >= 0:
                raise _changed(name, f"categories of {min(accepted)}", min(label_kinds(given)))
        report_unseen(categories, column, bins, name, handle_unknown)
        return bins

    def _check_zones(self, feature: int, column: Column) -> None:
        if feature in self.local_times and "none" in zones_in(column):
            raise ValueError(
                f"column {self.name(feature)!r} had times with a time zone in training but now has "
                "times without one; give them their zone, as with tz_localize in pandas"
            )
        if feature in self.naive_times and "local" in zones_in(column):
            raise ValueError(
                f"column {self.name(feature)!r} had times without a time zone in training but now "
                "has times with one; convert them to the zone that training's were in, and then "
                "remove it, as with tz_localize(None) in pandas"
            )


def listed_features(categorical_features: Any, source: Source) -> set[int]:
    """The columns that the parameter names."""
    if isinstance(categorical_features, str) or categorical_features is None:
        return set()
    columns = list(categorical_features)
    if columns and all(isinstance(column, bool | np.bool_) for column in columns):
        if len(columns) != source.n_features:
            raise ValueError(
                f"categorical_features has {len(columns)} flags for {source.n_features} columns"
            )
        return set(np.flatnonzero(columns).tolist())
    return {
        find_column(source.names, source.n_features, c, "categorical_features") for c in columns
    }


def find_column(
    names: tuple[str, ...] | None, n_features: int, column: object, parameter: str
) -> int:
    """The index of a column that a parameter gives by name or by index."""
    if isinstance(column, str) and names is not None and column in names:
        return names.index(column)
    if isinstance(column, Integral) and not isinstance(column, bool):
        index = int(column)
        labelled = names.index(str(index)) if names and str(index) in names else None
        if not 0 <= index < n_features:
            if labelled is not None:
                return labelled
        elif labelled in (None, index):
            return index
        else:
            raise ValueError(
                f"{parameter} has {index}, which is both a position and another column's label; "
                f"give the label as text, such as '{index}'"
            )
    by_name = "" if names is None else "a column's name or "
    raise ValueError(
        f"{parameter} has {column!r}, which is not a column of X; "
        f"give {by_name}an index from 0 to {n_features - 1}"
    )


def _measured(column: Column, unit: Unit, name: str | int) -> Numbers:
    """A column that should hold numbers, dates or durations, as numbers."""
    if isinstance(column, Labelled):
        if column.codes.max() < 0:
            column = Labelled(column.codes, [])
        column = settle(with_dates_read(column) if unit == "date" else column)
    if isinstance(column, Labelled):
        others = (label for label in column.labels if unit_of(label) != unit)
        text = min(others, key=parses_as_number, default=None)
        raise _changed(name, f"{unit}s", f"cells such as {text!r}")
    if column.unit != unit and not np.isnan(column.values).all():
        raise _changed(name, f"{unit}s", f"{column.unit}s")
    return column


def _changed(name: str | int, was: str, now: str) -> ValueError:
    return ValueError(
        f"column {name!r} held {was} in training but now holds {now}; "
        "convert it to the type that it had then"
    )


def _column_table(columns: list[Array], source: Source) -> Table:
    """Categories are numbered on the host; the rest of a table on a GPU stays there."""
    if not isinstance(source.table, ArrayTable) or source.table.device is None:
        return ColumnTable(columns, source.n_rows)
    xp, device = namespace(source.table.array), source.table.device
    with device:
        return ColumnTable([xp.asarray(column) for column in columns], source.n_rows, device)


def _counted(names: tuple[str, ...]) -> tuple[str, ...] | None:
    """The names in order, if they are "0", "1", "2"... in some order."""
    counted = tuple(map(str, range(len(names)))) if names[0].isdigit() else ()
    return counted if set(counted) == set(names) else None
