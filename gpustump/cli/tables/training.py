"""Reading the table to fit on: its target, its weights, and a typed column for each feature."""

from __future__ import annotations

import warnings
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpustump.cli.extras import pa
from gpustump.cli.tables.cells import CellError, FileColumn, collecting_cell_errors, plain_label
from gpustump.cli.tables.dates import DateReader, first_year_of, refuse_other_centuries
from gpustump.cli.tables.files import TableFile, open_table
from gpustump.cli.tables.kinds import Kind, are_codes, counts_rows, is_named_id, rises_on_every_row
from gpustump.cli.tables.labels import find_lookalikes, put_in_order
from gpustump.cli.tables.notation import Notation
from gpustump.cli.tables.notes import Notes
from gpustump.cli.tables.roles import Roles
from gpustump.cli.tables.rows import Rows
from gpustump.cli.tables.targets import TargetRule, read_exposures, read_target, read_weights
from gpustump.cli.terminal import listing
from gpustump.inputs.categories import tidy

_REMEDY = ", or list the column in --categorical or --drop"


@dataclass(frozen=True)
class Feature:
    """A converted column, and how the file wrote it."""

    values: pa.Array
    kind: Kind
    unit: str = ""
    first_year: int | None = None  # if it has two-digit years
    zoned: bool | None = None  # if it has dates with times


@dataclass(frozen=True)
class FeatureReader:
    """Reads the features of one file."""

    roles: Roles
    notation: Notation
    first_year: int | None
    verbatim: bool  # Labels that Parquet stores are kept so, for Python and SQL to find again.

    def read(self, position: int, cells: FileColumn, kind: Kind) -> Feature:
        """Convert a column, or raise a `CellError`."""
        if position in self.roles.levels:
            return self._ordered(cells, kind, self.roles.levels[position])
        if kind in ("text", "code"):
            return Feature(self._labels(cells), kind)
        if kind == "date":
            return self._dates(cells)
        if kind == "duration":
            return Feature(cells.durations(self.notation, _REMEDY), kind)
        if position in self.roles.categorical:
            return Feature(cells.exact_numbers(self.notation, _REMEDY).dictionary_encode(), "code")
        unit = cells.usual_unit()
        try:
            return Feature(cells.numbers(self.notation, _REMEDY, unit), kind, unit)
        except CellError:
            if position in self.roles.meant_as_numbers or not are_codes(cells):
                raise
        return Feature(self._labels(cells), "text")

    def why_unused(self, position: int, name: str, feature: Feature) -> str | None:
        """The reason to leave a column out, if there is one. A mere suspicion gives a warning."""
        if feature.values.null_count == len(feature.values):
            return "it has no values"
        if feature.kind != "number" or feature.unit or position in self.roles.meant_as_numbers:
            return None
        if counts_rows(feature.values):
            return "it only counts the rows; --numeric keeps it"
        if is_named_id(name, feature.values):
            return "it is an ID; --numeric keeps it"
        if rises_on_every_row(feature.values):
            warnings.warn(
                f"column {name!r} looks like an ID, which would teach the model only the order of "
                "the rows; list it in --drop, or in --numeric if it is a measurement",
                stacklevel=1,
            )
        return None

    def _labels(self, cells: FileColumn) -> pa.Array:
        labels = cells.labels(str if self.verbatim else plain_label)
        if alike := find_lookalikes(labels):
            warnings.warn(
                f"column {cells.name!r} has {listing(alike)}, read as different categories",
                stacklevel=1,
            )
        return labels

    def _ordered(self, cells: FileColumn, kind: Kind, levels: list[str]) -> Feature:
        def label(cell: str) -> str | None:
            if self.verbatim:
                return cell
            return tidy(cell) if tidy(cell) in levels else plain_label(cell)  # NA may be a level.

        if kind == "number":
            labels = cells.exact_numbers(self.notation).dictionary_encode()
        else:
            labels = cells.labels(label)
        return Feature(put_in_order(cells, labels, levels), "ordered")

    def _dates(self, cells: FileColumn) -> Feature:
        first_year = first_year_of(cells, self.notation, self.first_year)
        reader = DateReader(first_year)
        dates = reader.read(cells, self.notation, _REMEDY)
        if first_year is not None:
            refuse_other_centuries(cells, dates, first_year)
        return Feature(dates, "date", first_year=first_year, zoned=reader.zoned)


_IF_NA_IS_A_CLASS = "; if a mark such as NA is a class, list the target in --categorical"


@dataclass(frozen=True)
class TrainingTable:
    """The rows of a file that have a target, and what is known of its columns, by name."""

    rows: Rows
    target_name: str
    weight_name: str | None
    exposure_name: str | None
    has_classes: bool
    kinds: dict[str, Kind]
    unused: dict[str, str]  # Why each column that was not dropped is still no feature.
    directions: dict[str, int]  # +1 or -1 for each monotonic column.
    special_values: dict[str, list[float]]
    pairs: list[tuple[str, str]]
    file_format: str  # in words
    notes: Notes

    def parameters(self) -> dict[str, Any]:
        """The estimator's parameters that name these columns, apart from the constraints."""
        named = {
            "special_values": self.special_values,
            "interactions": self.pairs,
            "exposure": self.exposure_name,
        }
        return {parameter: value for parameter, value in named.items() if value}


def read_training(options: Namespace, rule: TargetRule) -> TrainingTable:
    """Read the table that the options of `fit` or `compare` describe."""
    wanted = [] if options.target.isdecimal() else [options.target]
    with open_table(options.table, options.encoding, wanted) as file:
        roles = Roles(file, options)
        columns = _read_columns(file, roles.to_read, options)
    names = file.header.names
    kinds = {position: roles.kind(position, cells) for position, cells in columns.items()}
    notation = Notation(options.decimal, options.date_order, file.separator == ";")
    notation = notation.settled_by(
        _samples(columns, kinds, "number"), _samples(columns, kinds, "date")
    )

    reader = FeatureReader(roles, notation, options.first_year, verbatim=file.separator is None)
    features: dict[str, Feature] = {}
    unused = dict.fromkeys(roles.unnamed, "it has no name")
    units: dict[str, str] = {}
    weights = exposures = None
    with collecting_cell_errors() as attempt:
        with attempt():
            as_written = roles.target in roles.categorical
            cells = columns[roles.target]
            target = read_target(cells, kinds[roles.target], notation, rule, as_written)
            units[cells.name] = target.unit
        if roles.weight is not None:
            with attempt():
                weights = read_weights(columns[roles.weight], notation)
        if roles.exposure is not None:
            with attempt():
                cells = columns[roles.exposure]
                units[cells.name] = cells.usual_unit()
                exposures = read_exposures(cells, notation, units[cells.name])
        for position in roles.features:
            with attempt():
                # Removing the cells frees their text as soon as it is converted.
                feature = reader.read(position, columns.pop(position), kinds[position])
                if reason := reader.why_unused(position, names[position], feature):
                    unused[names[position]] = reason
                else:
                    features[names[position]] = feature
    if not features:
        reasons = "".join(f"; {name!r} is unused: {reason}" for name, reason in unused.items())
        raise ValueError(
            f"{options.table} has no column to learn from, besides the target{reasons}"
        )

    table = pa.table({name: feature.values for name, feature in features.items()})
    exposure_name = None if roles.exposure is None else names[roles.exposure]
    if exposure_name is not None:
        table = table.append_column(exposure_name, exposures)
    rows = Rows(table, pa.chunked_array([target.values]), weights)
    advice = _IF_NA_IS_A_CLASS if target.has_classes else ""
    return TrainingTable(
        rows=rows.without_missing_targets(f"the target {names[roles.target]!r}", advice),
        target_name=names[roles.target],
        weight_name=None if roles.weight is None else names[roles.weight],
        exposure_name=exposure_name,
        has_classes=target.has_classes,
        kinds={name: feature.kind for name, feature in features.items()},
        unused=unused,
        directions={names[position]: sign for position, sign in roles.directions.items()},
        special_values=_special_values(roles, names, features),
        pairs=[(names[first], names[second]) for first, second in roles.pairs],
        file_format=_describe_format(file, notation),
        notes=_take_notes(features, notation, units, options.missing),
    )


def _read_columns(
    file: TableFile, positions: list[int], options: Namespace
) -> dict[int, FileColumn]:
    if not (columns := file.columns(positions)):
        raise ValueError(f"{options.table} has no data rows")
    names = file.header.names
    return {
        position: FileColumn(names[position], column).without(options.missing)
        for position, column in zip(positions, columns, strict=True)
    }


def _samples(
    columns: dict[int, FileColumn], kinds: dict[int, Kind], kind: Kind
) -> Iterator[pa.Array]:
    for position, cells in columns.items():
        if cells.is_text and kinds[position] == kind:
            yield cells.sample


def _special_values(
    roles: Roles, names: list[str], features: dict[str, Feature]
) -> dict[str, list[float]]:
    numeric = [name for name, feature in features.items() if feature.kind == "number"]
    codes = {name: set(roles.special_codes.get(None, [])) for name in numeric}
    for position, own_codes in roles.special_codes.items():
        if position is None:
            continue
        if names[position] not in codes:
            raise ValueError(
                f"--special is for columns of numbers, and {names[position]!r} is not read as one; "
                "leave it out, or list it in --numeric"
            )
        codes[names[position]].update(own_codes)
    return {name: sorted(own_codes) for name, own_codes in codes.items() if own_codes}


def _describe_format(file: TableFile, notation: Notation) -> str:
    parts = [file.describe()]
    if notation.decimal == "comma":
        parts.append("decimal commas")
    if notation.date_order:
        parts.append(f"dates as {notation.date_order}")
    return ", ".join(parts)


def _take_notes(
    features: dict[str, Feature],
    notation: Notation,
    other_units: dict[str, str],
    missing: list[str],
) -> Notes:
    units = {name: own.unit for name, own in features.items()} | other_units
    return Notes(
        decimal_commas=notation.decimal == "comma",
        years_lead=notation.date_order == "ymd",
        units={name: unit for name, unit in units.items() if unit},
        missing=missing,
        first_years={name: own.first_year for name, own in features.items() if own.first_year},
        zoned={name: own.zoned for name, own in features.items() if own.zoned is not None},
    )
