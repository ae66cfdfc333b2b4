"""Reading the table to fit on: its target, its weights, and a typed column for each feature."""

from __future__ import annotations

import unicodedata
import warnings
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpustump.cli.extras import pa, pc
from gpustump.cli.tables import notation as written
from gpustump.cli.tables.cells import CellError, Cells, plain_label, raise_together
from gpustump.cli.tables.dates import DateReader, first_year_of, refuse_other_centuries
from gpustump.cli.tables.files import TableFile, open_table
from gpustump.cli.tables.identifiers import counts_rows, looks_like_an_id
from gpustump.cli.tables.kinds import Kind, are_codes, infer_kind
from gpustump.cli.tables.notation import Notation
from gpustump.cli.tables.notes import Notes
from gpustump.cli.terminal import counted, listing
from gpustump.data.arrays import Flags
from gpustump.data.vocabulary import tidy

_REMEDY = ", or list the column in --categorical or --drop"
_FEW_LABELS = 1000


@dataclass(frozen=True)
class TrainingFile:
    """The labelled rows of a file."""

    features: pa.Table
    kinds: dict[str, Kind]
    target: str
    labels: pa.ChunkedArray
    weights: pa.ChunkedArray | None
    directions: dict[str, int]  # +1 or -1 for each monotonic column.
    reading: str  # How the file was read, in words.
    notes: Notes
    unused: dict[str, str]  # Why each column that was not dropped is still no feature.

    def where(self, chosen: Flags) -> TrainingFile:
        """The same table with only the chosen rows."""
        weights = None if self.weights is None else self.weights.filter(chosen)
        features, labels = self.features.filter(chosen), self.labels.filter(chosen)
        return replace(self, features=features, labels=labels, weights=weights)


@dataclass(frozen=True)
class _Feature:
    values: pa.Array
    kind: Kind
    unit: str = ""
    first_year: int | None = None  # if it has two-digit years
    zoned: bool | None = None  # if it has dates with times


def read_training(options: Namespace) -> TrainingFile:
    """Read the table that the options of `fit` or `compare` describe."""
    wanted = [] if options.target.isdecimal() else [options.target]
    with open_table(options.table, options.encoding, wanted) as file:
        roles = _Roles(file, options)
        columns = _read_columns(file, roles.read, options)
    kinds = {position: roles.kind(position, cells) for position, cells in columns.items()}

    def samples(kind: Kind) -> Iterable[pa.Array]:
        return (c.sample for p, c in columns.items() if c.is_text and kinds[p] == kind)

    notation = Notation(options.decimal, options.date_order, file.separator == ";")
    notation = notation.settled_by(samples("number"), samples("date"))

    errors: list[CellError] = []
    target = columns[roles.target]
    try:
        as_written = roles.target in roles.categorical
        labels = _read_target(target, kinds[roles.target], notation, as_written)
    except CellError as error:
        errors.append(error)
    try:
        weights = None if roles.weight is None else _read_weights(columns[roles.weight], notation)
    except CellError as error:
        errors.append(error)

    reader = _FeatureReader(roles, notation, options.first_year, verbatim=file.separator is None)
    features: dict[str, _Feature] = {}
    unused = dict.fromkeys(roles.unnamed, "it has no name")
    for position in roles.features:
        cells = columns.pop(position)
        try:
            feature = reader.read(position, cells, kinds[position])
        except CellError as error:
            errors.append(error)
            continue
        may_be_an_id = feature.kind == "number" and not feature.unit and position not in roles.named
        if feature.values.null_count == len(feature.values):
            unused[cells.name] = "it has no values"
        elif may_be_an_id and counts_rows(feature.values):
            unused[cells.name] = "it only counts the rows; --numeric keeps it"
        else:
            features[cells.name] = feature
            if may_be_an_id and looks_like_an_id(cells.name, feature.values):
                _warn_of_id(cells.name)
    raise_together(errors)
    if not features:
        reasons = "".join(f"; {name!r} is unused: {reason}" for name, reason in unused.items())
        raise ValueError(
            f"{options.table} has no column to learn from, besides the target{reasons}"
        )

    reading = file.describe() + (", decimal commas" if notation.decimal == "comma" else "")
    reading += f", dates as {notation.date_order}" if notation.date_order else ""
    training = TrainingFile(
        features=pa.table({name: feature.values for name, feature in features.items()}),
        kinds={name: feature.kind for name, feature in features.items()},
        target=target.name,
        labels=pa.chunked_array([labels]),
        weights=None if weights is None else pa.chunked_array([weights]),
        directions=roles.directions,
        reading=reading,
        notes=_take_notes(features, notation),
        unused=unused,
    )
    return training.where(_labelled_rows(labels, target.name)) if labels.null_count else training


def _take_notes(features: dict[str, _Feature], notation: Notation) -> Notes:
    return Notes(
        decimal_commas=notation.decimal == "comma",
        years_lead=notation.date_order == "ymd",
        units={name: own.unit for name, own in features.items() if own.unit},
        first_years={name: own.first_year for name, own in features.items() if own.first_year},
        zoned={name: own.zoned for name, own in features.items() if own.zoned is not None},
    )


def _warn_of_id(name: str) -> None:
    warnings.warn(
        f"column {name!r} looks like an ID, which would teach the model only the order of the "
        "rows; list it in --drop, or in --numeric if it is a measurement",
        stacklevel=1,
    )


class _Roles:
    """What the options say about each column, by position."""

    def __init__(self, file: TableFile, options: Namespace) -> None:
        header = file.header
        if not file.has_header and not options.target.removeprefix("column").isdecimal():
            raise ValueError(
                f"no row of {options.table} names the target {options.target!r}; if the file has "
                f"no header, give the target's column number, from 1 to {len(header.names)}"
            )
        self.target = header.find(options.target, "--target")
        self.weight = None if options.weight is None else header.find(options.weight, "--weight")
        if self.weight == self.target:
            raise ValueError("--weight and --target name the same column")
        special = [self.target] if self.weight is None else [self.target, self.weight]
        left_out = {*special, *header.find_all(options.drop, "--drop")}
        rest = [position for position in range(len(header.names)) if position not in left_out]
        self.unnamed = [f"column {position + 1}" for position in rest if not header.names[position]]
        self.features = [position for position in rest if header.names[position]]
        for position in self.features:
            header.position(header.names[position])  # Raises if the name is not its alone.
        self.read = special + self.features

        self.categorical, self.numeric = _opposites(file, options, "categorical", "numeric")
        rising, falling = _opposites(file, options, "increasing", "decreasing")
        self.directions = {header.names[p]: 1 if p in rising else -1 for p in rising + falling}
        self.named = {*self.numeric, *rising, *falling}  # These are meant to be features.

    def kind(self, position: int, cells: Cells) -> Kind:
        if position in self.numeric or position == self.weight:
            return "number"
        kind = infer_kind(cells)
        if position in self.categorical and not (kind == "number" and _all_numbers(cells)):
            return "code" if kind == "code" else "text"
        return kind


def _opposites(file: TableFile, options: Namespace, *names: str) -> list[list[int]]:
    first, second = (file.header.find_all(getattr(options, name), f"--{name}") for name in names)
    if both := [file.header.names[position] for position in first if position in second]:
        raise ValueError(f"{listing(both)} cannot be both --{names[0]} and --{names[1]}")
    return [first, second]


def _all_numbers(cells: Cells) -> bool:
    """Whether every cell is a short plain number, which is then the same label as 1 or as 1.0."""
    if not cells.is_text:
        return True
    labels = {plain_label(cell) for cell in cells.values.unique().drop_null().to_pylist()} - {None}
    return written.count(pa.array(labels), r"-?(0|[1-9]\d{0,14})(\.0)?") == len(labels)


def _read_columns(file: TableFile, positions: list[int], options: Namespace) -> dict[int, Cells]:
    if not (columns := file.columns(positions)):
        raise ValueError(f"{options.table} has no data rows")
    names = file.header.names
    return {p: Cells(names[p], column) for p, column in zip(positions, columns, strict=True)}


@dataclass(frozen=True)
class _FeatureReader:
    """Converts each column to its kind."""

    roles: _Roles
    notation: Notation
    first_year: int | None
    verbatim: bool  # Labels that Parquet stores are kept so, for Python and SQL to find again.

    def read(self, position: int, cells: Cells, kind: Kind) -> _Feature:
        if kind in ("text", "code"):
            return _Feature(self._labels(cells), kind)
        if kind == "date":
            return self._dates(cells)
        if kind == "duration":
            return _Feature(cells.durations(self.notation, _REMEDY), kind)
        if position in self.roles.categorical:
            return _Feature(cells.exact_numbers(self.notation, _REMEDY).dictionary_encode(), "code")
        unit = cells.usual_unit()
        try:
            return _Feature(cells.numbers(self.notation, _REMEDY, unit), kind, unit)
        except CellError:
            if position in self.roles.named or not are_codes(cells):
                raise
        return _Feature(self._labels(cells), "text")

    def _labels(self, cells: Cells) -> pa.Array:
        labels = cells.labels(str if self.verbatim else plain_label)
        if alike := _lookalikes(labels):
            warnings.warn(
                f"column {cells.name!r} has {listing(alike)}, read as different categories",
                stacklevel=1,
            )
        return labels

    def _dates(self, cells: Cells) -> _Feature:
        first_year = first_year_of(cells, self.notation, self.first_year)
        reader = DateReader(first_year)
        dates = reader.read(cells, self.notation, _REMEDY)
        if first_year is not None:
            refuse_other_centuries(cells, dates, first_year)
        return _Feature(dates, "date", first_year=first_year, zoned=reader.zoned)


def _read_target(cells: Cells, kind: Kind, notation: Notation, as_written: bool) -> pa.Array:
    if as_written:
        return cells.labels(lambda label: tidy(label) or None)
    if kind == "boolean":
        return cells.numbers(notation).cast(pa.bool_())
    if kind == "number":
        try:
            return cells.exact_numbers(notation, ", or list the target in --categorical")
        except CellError:
            if not are_codes(cells):
                raise
    labels = cells.labels(plain_label)
    if alike := _lookalikes(labels):
        raise ValueError(
            f"the target {cells.name!r} has {listing(alike)}, which look like one class; "
            "spell them alike, or list the target in --categorical to keep them apart"
        )
    return labels


def _lookalikes(labels: pa.Array) -> list[str]:
    """Two words that differ only in letter case, letter width or a full stop, if there are any."""
    first_of: dict[str, str] = {}
    for label in labels.dictionary[:_FEW_LABELS].to_pylist():
        key = unicodedata.normalize("NFKC", label).casefold().strip().removesuffix(".")
        if len(key) > 1 and first_of.setdefault(key, label) != label:
            return [first_of[key], label]
    return []


def _read_weights(cells: Cells, notation: Notation) -> pa.Array:
    weights = cells.numbers(notation, unit=cells.usual_unit()).cast(pa.float64(), safe=False)
    usable = pc.and_(pc.is_finite(weights), pc.greater_equal(weights, 0)).fill_null(False)
    cells.refuse(pc.invert(usable), "which is no weight", "give every row a number of 0 or more")
    return weights


def _labelled_rows(labels: pa.Array, target: str) -> Flags:
    if labels.null_count == len(labels):
        raise ValueError(f"the target {target!r} has no values")
    warnings.warn(
        f"left out {counted(labels.null_count, 'row')} where the target {target!r} is missing; "
        "if a mark such as NA is a class, list the target in --categorical",
        stacklevel=1,
    )
    return labels.is_valid().to_numpy(zero_copy_only=False)
