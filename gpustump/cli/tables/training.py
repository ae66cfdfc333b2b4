"""Reading the table to fit on: each column's role, the target, the weights, and typed features."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from gpustump.cli.extras import pa
from gpustump.cli.options import NamedList, Options, SpecialCodes
from gpustump.cli.tables.cells import CellError, Cells, collecting_cell_errors, plain_label
from gpustump.cli.tables.dates import DateFormat
from gpustump.cli.tables.files import TableFile, open_table
from gpustump.cli.tables.formats import (
    ColumnFormat,
    Kind,
    Notes,
    are_codes,
    are_plain_numbers,
    find_lookalikes,
    infer_kind,
    why_an_id,
)
from gpustump.cli.tables.rows import Rows
from gpustump.cli.tables.targets import (
    Target,
    TargetRule,
    read_exposures,
    read_target,
    read_weights,
)
from gpustump.cli.terminal import listing
from gpustump.inputs.categories import Vocabulary, number_in, tidy
from gpustump.inputs.columns import Label
from gpustump.messages import warn

_REMEDY = ", or list the column in --categorical or --drop"
_IF_NA_IS_A_CLASS = "; if a mark such as NA is a class, list the target in --categorical"


class Roles:
    """The options' columns, found in the file and checked against each other.

    Attributes
    ----------
    target, weight, exposure
        The positions of the columns that are read but are not features. The last two may be None.
    features
        The position of each other column that has a name and was not dropped, by name.
    levels
        Each ordered column's categories, from low to high.
    special_codes
        Each column's special values. Those under None are for every column of numbers.
    directions
        +1 or -1 for each monotonic column.
    pairs
        The pairs that --interactions lists.
    meant_as_numbers
        The columns that are neither IDs nor codes, whatever they look like.
    """

    def __init__(self, file: TableFile, target: str, options: Options) -> None:
        self._header = header = file.header
        if not file.has_header and not target.removeprefix("column").isdecimal():
            raise ValueError(
                f"no row of {file.path} names the target {target!r}; if the file has "
                f"no header, give the target's column number, from 1 to {len(header.names)}"
            )
        self.target = header.find(target, "--target")
        self.weight = self._find_other(options.weight, "--weight")
        self.exposure = self._find_other(options.exposure, "--exposure")
        others = [p for p in (self.target, self.weight, self.exposure) if p is not None]
        left_out = {*others, *header.find_all(options.drop, "--drop")}
        rest = {p: name for p, name in enumerate(header.names) if p not in left_out}
        self.unnamed = [f"column {position + 1}" for position, name in rest.items() if not name]
        # Finding a name raises if two columns have it.
        self.features = {name: header.find(name, "") for name in rest.values() if name}
        self.to_read = list(dict.fromkeys([*others, *self.features.values()]))

        self.categorical = self._find_names(options.categorical, "--categorical")
        self._numeric = self._find_names(options.numeric, "--numeric")
        self.levels = self._find_levels(options.ordered)
        self.special_codes = self._find_special_codes(options.special)
        self.pairs = self._find_pairs(options.listed_pairs())
        rising = self._find_features(options.increasing, "--increasing")
        falling = self._find_features(options.decreasing, "--decreasing")
        _refuse_both("--categorical", self.categorical, "--numeric", self._numeric)
        _refuse_both("--ordered", list(self.levels), "--numeric", self._numeric)
        _refuse_both("--increasing", rising, "--decreasing", falling)
        self.directions = dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)
        self.meant_as_numbers = {*self._numeric, *self.directions, *self.special_codes}

    def kind(self, position: int, cells: Cells) -> Kind:
        """The kind that a column is read as. An ordered one is first read as any categories."""
        if cells.name in self._numeric or position in (self.weight, self.exposure):
            return "number"
        kind = infer_kind(cells)
        is_categorical = cells.name in self.categorical or cells.name in self.levels
        if is_categorical and not (kind == "number" and are_plain_numbers(cells)):
            return "code" if kind == "code" else "text"
        return kind

    def _find_other(self, column: str | None, option: str) -> int | None:
        position = None if column is None else self._header.find(column, option)
        if position == self.target:
            raise ValueError(f"{option} and --target name the same column")
        return position

    def _find_names(self, columns: list[str], option: str) -> list[str]:
        return [self._header.names[p] for p in self._header.find_all(columns, option)]

    def _find_features(self, columns: list[str], option: str) -> list[str]:
        return [self._as_feature(name, option) for name in self._find_names(columns, option)]

    def _find_feature(self, column: str, option: str) -> str:
        return self._as_feature(self._header.names[self._header.find(column, option)], option)

    def _as_feature(self, name: str, option: str) -> str:
        if name not in self.features:
            raise ValueError(
                f"{option} names {name!r}, which is not a feature: it is dropped, or is the "
                "target, the weight or the exposure"
            )
        return name

    def _find_levels(self, ordered: list[NamedList]) -> dict[str, list[str]]:
        levels: dict[str, list[str]] = {}
        for column, listed in ordered:
            name = self._find_feature(column, "--ordered")
            if name in levels:
                raise ValueError(f"--ordered names {column!r} twice; give it one list")
            levels[name] = list(map(tidy, listed))
            [(commonest, times)] = Counter(levels[name]).most_common(1)
            if times > 1:
                raise ValueError(f"--ordered lists {commonest!r} twice for {column!r}; keep one")
        return levels

    def _find_special_codes(self, special: list[SpecialCodes]) -> dict[str | None, list[float]]:
        special_codes: dict[str | None, list[float]] = {}
        for column, codes in special:
            name = None if column is None else self._find_feature(column, "--special")
            special_codes.setdefault(name, []).extend(codes)
        return special_codes

    def _find_pairs(self, listed: list[str]) -> list[tuple[str, str]]:
        pairs = []
        for pair in listed:
            if pair.count(":") != 1:
                raise ValueError(
                    f"--interactions must be one number, or pairs such as age:income, not "
                    f"{pair!r}; give a column whose name has a colon by its number"
                )
            first, second = (self._find_feature(c, "--interactions") for c in pair.split(":"))
            pairs.append((first, second))
        return pairs


@dataclass(frozen=True)
class TrainingTable:
    """The rows of a file that have a target, and what is known of its columns, by name."""

    rows: Rows
    roles: Roles
    target_name: str
    weight_name: str | None
    exposure_name: str | None
    has_classes: bool
    kinds: dict[str, Kind]
    unused: dict[str, str]  # Why each column that was not dropped is still no feature.
    special_values: dict[str, list[float]]
    description: str  # how the file was read
    notes: Notes


def read_training(path: Path, target: str, rule: TargetRule, options: Options) -> TrainingTable:
    """Read the table that the options of `fit` or `compare` describe."""
    with open_table(path, options.encoding, [] if target.isdecimal() else [target]) as file:
        roles = Roles(file, target, options)
        columns = file.columns(roles.to_read)
    columns = {position: cells.without(options.missing) for position, cells in columns.items()}
    return _TrainingReader(file, roles, columns, options).read(rule)


class _TrainingReader:
    """Learns each column's format, and converts the column by it."""

    def __init__(
        self, file: TableFile, roles: Roles, columns: dict[int, Cells], options: Options
    ) -> None:
        self._file, self._roles, self._columns = file, roles, columns
        self._missing = options.missing
        self._kinds = {position: roles.kind(position, cells) for position, cells in columns.items()}
        samples = [(self._kinds[p], cells.sample) for p, cells in columns.items() if cells.is_text]
        self._notation = Notes().notation(file, options).settled_by(samples)
        # Labels that Parquet stores are kept so, for Python and SQL to find again.
        self._verbatim = file.separator is None
        self._formats: dict[str, ColumnFormat] = {}
        self._features: dict[str, pa.Array] = {}
        self._unused = dict.fromkeys(roles.unnamed, "it has no name")

    def read(self, rule: TargetRule) -> TrainingTable:
        roles, names = self._roles, self._file.header.names
        weights = exposures = None
        with collecting_cell_errors() as attempt:
            with attempt():
                target = self._read_target(rule)
            if roles.weight is not None:
                with attempt():
                    weights = read_weights(self._columns[roles.weight], self._notation)
            if roles.exposure is not None:
                with attempt():
                    exposures = self._read_exposures(self._columns[roles.exposure])
            for position in roles.features.values():
                with attempt():
                    # Removing the cells frees their text as soon as it is converted.
                    self._add_feature(self._columns.pop(position), self._kinds[position])
        if not self._features:
            reasons = "".join(f"; {name!r} is unused: {why}" for name, why in self._unused.items())
            raise ValueError(
                f"{self._file.path} has no column to learn from, besides the target{reasons}"
            )

        table = pa.table(self._features)
        if roles.exposure is not None:
            table = table.append_column(names[roles.exposure], exposures)
        rows = Rows(table, pa.chunked_array([target.values]), weights)
        advice = _IF_NA_IS_A_CLASS if target.has_classes else ""
        kinds = {name: self._formats[name].kind for name in self._features}
        return TrainingTable(
            rows=rows.without_missing_targets(f"the target {names[roles.target]!r}", advice),
            roles=roles,
            target_name=names[roles.target],
            weight_name=None if roles.weight is None else names[roles.weight],
            exposure_name=None if roles.exposure is None else names[roles.exposure],
            has_classes=target.has_classes,
            kinds=kinds,
            unused=self._unused,
            special_values=_special_values(roles.special_codes, kinds),
            description=self._describe(),
            notes=Notes.of(self._formats, self._notation, self._missing),
        )

    def _read_target(self, rule: TargetRule) -> Target:
        cells, kind = self._columns[self._roles.target], self._kinds[self._roles.target]
        as_written = cells.name in self._roles.categorical
        target = read_target(cells, kind, self._notation, rule, as_written)
        self._formats[cells.name] = ColumnFormat(kind, target.unit)
        return target

    def _read_exposures(self, cells: Cells) -> pa.Array:
        unit = cells.usual_unit()
        self._formats[cells.name] = ColumnFormat("number", unit)
        return read_exposures(cells, self._notation, unit)

    def _add_feature(self, cells: Cells, kind: Kind) -> None:
        name = cells.name
        learnt, values = self._read_feature(cells, kind)
        may_be_id = learnt.kind == "number" and not learnt.unit
        may_be_id = may_be_id and name not in self._roles.meant_as_numbers
        if values.null_count == len(values):
            self._unused[name] = "it has no values"
        elif may_be_id and (reason := why_an_id(name, values)):
            self._unused[name] = f"{reason}; --numeric keeps it"
        else:
            self._formats[name], self._features[name] = learnt, values

    def _read_feature(self, cells: Cells, kind: Kind) -> tuple[ColumnFormat, pa.Array]:
        if cells.name in self._roles.levels:
            return ColumnFormat("ordered"), self._read_ordered(cells, kind)
        learnt = self._learn(cells, kind)
        try:
            values = learnt.read(cells, self._notation, _REMEDY)
        except CellError:
            is_guess = learnt.kind == "number" and cells.name not in self._roles.meant_as_numbers
            if is_guess and are_codes(cells):
                return self._read_feature(cells, "text")
            raise
        if learnt.label is not None and (alike := find_lookalikes(values)):
            warn(f"column {cells.name!r} has {listing(alike)}, read as different categories")
        return learnt, values

    def _learn(self, cells: Cells, kind: Kind) -> ColumnFormat:
        if kind in ("text", "code"):
            return ColumnFormat(kind, label=str if self._verbatim else plain_label)
        if kind == "date":
            return ColumnFormat(kind, dates=DateFormat.learn(cells, self._notation))
        if cells.name in self._roles.categorical:
            return ColumnFormat("code")
        return ColumnFormat(kind, cells.usual_unit() if kind == "number" else "")

    def _read_ordered(self, cells: Cells, kind: Kind) -> pa.Array:
        """The cells as ordered categories. A level that occurs keeps the file's spelling."""
        listed = self._roles.levels[cells.name]

        def label(cell: str) -> str | None:
            if self._verbatim:
                return cell
            return tidy(cell) if tidy(cell) in listed else plain_label(cell)  # NA may be a level.

        are_numbers = kind == "number"
        labels = ColumnFormat("ordered", label=None if are_numbers else label).read(
            cells, self._notation
        )
        levels: list[Label] = _as_numbers(cells.name, listed) if are_numbers else list(listed)
        vocabulary = Vocabulary(list(levels))
        remedy = "add it to the list in its place, or correct it"
        ranks = cells.places_in(vocabulary, labels, "which --ordered does not list", remedy)
        for spelling in labels.dictionary.to_pylist():
            if (rank := vocabulary.find(spelling)) is not None:
                levels[rank] = spelling
        return pa.DictionaryArray.from_arrays(ranks, pa.array(levels), ordered=True)

    def _describe(self) -> str:
        parts = [self._file.description]
        if self._notation.decimal == "comma":
            parts.append("decimal commas")
        if self._notation.date_order:
            parts.append(f"dates as {self._notation.date_order}")
        return ", ".join(parts)


def _as_numbers(column: str, levels: list[str]) -> list[Label]:
    numbers: list[Label] = []
    for level in levels:
        if (number := number_in(level)) is None:
            finding = f"--ordered lists {level!r} for column {column!r}, which holds numbers"
            raise CellError(finding, "list only numbers")
        numbers.append(number)
    return numbers


def _special_values(
    listed: dict[str | None, list[float]], kinds: dict[str, Kind]
) -> dict[str, list[float]]:
    """Each column's own special values, with those that are for every column of numbers."""
    for name in listed:
        if name is not None and kinds.get(name) != "number":
            raise ValueError(
                f"--special is for columns of numbers, and {name!r} is not read as one; "
                "leave it out, or list it in --numeric"
            )
    numeric = (name for name, kind in kinds.items() if kind == "number")
    codes = {name: {*listed.get(None, []), *listed.get(name, [])} for name in numeric}
    return {name: sorted(own) for name, own in codes.items() if own}


def _refuse_both(option: str, names: list[str], other: str, other_names: list[str]) -> None:
    if both := [name for name in names if name in other_names]:
        raise ValueError(f"{listing(both)} cannot be both {option} and {other}")
