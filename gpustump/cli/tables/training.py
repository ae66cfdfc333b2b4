"""Reading the table to fit on: its target, its weights, and a typed column for each feature."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpustump.cli.extras import pa
from gpustump.cli.tables.cells import FileColumn, collecting_cell_errors
from gpustump.cli.tables.features import Feature, FeatureReader
from gpustump.cli.tables.files import TableFile, open_table
from gpustump.cli.tables.kinds import Kind
from gpustump.cli.tables.notation import Notation
from gpustump.cli.tables.notes import Notes
from gpustump.cli.tables.roles import Roles
from gpustump.cli.tables.rows import Rows
from gpustump.cli.tables.targets import TargetRule, read_exposures, read_target, read_weights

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
