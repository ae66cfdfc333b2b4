"""How a column is read. `fit` learns this, and `predict` finds it in the model and its notes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from gpustump.cli.extras import pa
from gpustump.cli.options import FIRST_YEARS, Options
from gpustump.cli.tables.cells import Cells, plain_label
from gpustump.cli.tables.dates import DateFormat, first_year_around, read_durations
from gpustump.cli.tables.files import TableFile
from gpustump.cli.tables.kinds import Kind
from gpustump.cli.tables.notation import Notation
from gpustump.cli.terminal import excerpt
from gpustump.inputs.categories import Vocabulary
from gpustump.model.features import Features


@dataclass(frozen=True)
class ColumnFormat:
    """How one column's cells become values, the same in fitting and in scoring."""

    kind: Kind
    unit: str = ""  # such as "%", "$" or "kg"
    dates: DateFormat = field(default_factory=DateFormat)
    # For categories, a cell's label. If None, their labels are numbers.
    label: Callable[[str], str | None] | None = None

    @classmethod
    def of_labels(cls, known: Vocabulary, are_text: bool) -> ColumnFormat:
        """The format of known categories. A mark such as NA is missing, unless it is one."""

        def label(cell: str) -> str | None:
            return cell if known.find(cell) is not None else plain_label(cell)

        return cls("text", label=label) if are_text else cls("code")

    def read(self, cells: Cells, notation: Notation, remedy: str = "") -> pa.Array:
        """The cells' values, or else a `CellError`."""
        if self.kind in ("number", "boolean"):
            return cells.numbers(notation, remedy, self.unit)
        if self.kind == "date":
            return self.dates.read(cells, notation, remedy)
        if self.kind == "duration":
            return read_durations(cells, remedy)
        if self.label is None:
            return cells.exact_numbers(notation, remedy).dictionary_encode()
        return cells.labels(self.label)


@dataclass(frozen=True)
class Notes:
    """What a saved model remembers of its training file, besides each column's kind.

    The mappings are by column name. A model that was fitted in Python has the defaults.
    """

    decimal_commas: bool = False
    years_lead: bool = False  # Whether 14/06/16 was in 2014.
    units: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # the words of --missing
    first_years: dict[str, int] = field(default_factory=dict)  # of columns with two-digit years
    zoned: dict[str, bool] = field(default_factory=dict)  # of columns with dates and times

    @classmethod
    def of(
        cls, formats: Mapping[str, ColumnFormat], notation: Notation, missing: list[str]
    ) -> Notes:
        """The notes on a training file."""
        dates = {name: own.dates for name, own in formats.items()}
        return cls(
            decimal_commas=notation.decimal == "comma",
            years_lead=notation.date_order == "ymd",
            units={name: own.unit for name, own in formats.items() if own.unit},
            missing=missing,
            first_years={name: own.first_year for name, own in dates.items() if own.first_year},
            zoned={name: own.zoned for name, own in dates.items() if own.zoned is not None},
        )

    def format_of(self, features: Features, feature: int, name: str) -> ColumnFormat:
        """The format that a feature had in training."""
        schema = features.schema
        if (categories := schema.categories.get(feature)) is not None:
            return ColumnFormat.of_labels(categories.vocabulary, categories.holds_text)
        if schema.units.get(feature) == "duration":
            return ColumnFormat("duration")
        if schema.units.get(feature) != "date":
            return ColumnFormat("number", self.units.get(name, ""))
        dates = DateFormat(
            first_year=self.first_years.get(name) or first_year_around(features.edges[feature]),
            has_short_years=name in self.first_years,
            zoned=self.zoned.get(name, True if feature in schema.local_times else None),
        )
        return ColumnFormat("date", dates=dates)

    def notation(self, file: TableFile, options: Options) -> Notation:
        """What is known of a file's notation before any of its cells is read."""
        points_may_group = self.decimal_commas or file.separator == ";"
        return Notation(
            options.decimal,
            options.date_order,
            options.first_year,
            points_may_group,
            self.years_lead,
        )

    def to_json(self) -> dict[str, Any]:
        """The notes that differ from the defaults."""
        return {name: value for name, value in asdict(self).items() if value}

    @classmethod
    def from_json(cls, notes: Mapping[str, Any], path: Path) -> Notes:
        """Check the notes of a model file. Those of other programs are passed over."""
        types = get_type_hints(cls)
        known = {name: value for name, value in notes.items() if name in types}
        for name, value in known.items():
            if not _is_valid(value, types[name]):
                raise ValueError(
                    f"{path} is damaged: its note {name!r} cannot be {excerpt(str(value))}; "
                    "fit the model again"
                )
        return cls(**known)


def _is_valid(value: Any, annotation: Any) -> bool:
    """Whether a note has its annotated type. The only integers in notes are years."""
    if not isinstance(value, get_origin(annotation) or annotation):
        return False
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return all(_is_valid(item, get_args(annotation)[-1]) for item in items)
    return annotation is not int or value in FIRST_YEARS
