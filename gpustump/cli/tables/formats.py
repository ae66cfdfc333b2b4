"""How a column is read. `fit` judges this from its cells, and `predict` finds it in the model."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args, get_origin, get_type_hints

import numpy as np

from gpustump.cli.extras import pa, pc
from gpustump.cli.options import FIRST_YEARS, Options, fold
from gpustump.cli.tables import notation as written
from gpustump.cli.tables.cells import Cells, as_floats, plain_label
from gpustump.cli.tables.dates import DateFormat, first_year_around, read_durations
from gpustump.cli.tables.files import TableFile
from gpustump.cli.tables.notation import (
    Notation,
    count,
    matches,
    split_unit,
    unit_spellings,
    usual_unit,
)
from gpustump.cli.terminal import excerpt
from gpustump.inputs.categories import Vocabulary
from gpustump.messages import warn
from gpustump.model.features import Features

Kind: TypeAlias = Literal["number", "boolean", "date", "duration", "text", "code", "ordered"]

_MANY_VALUES = 20
_MANY_MEASUREMENTS = 10
_FEWEST_IDENTIFIERS = 3
_SHARE_OF_IDENTIFIERS = 0.05
_FEWEST_ROWS = 20  # Fewer may be in order by chance.
_MOST_LABELS_COMPARED = 1000

_MASKED = r"\d+[xX*#]{2,}|\d{4,}[xX*#]"  # such as the postcode 860xx
_ORDINAL = r"\d+(st|nd|rd|th)\b.*"
_NEVER_A_DATE = r"\d+\.(00|3[2-9]|[45]\d)\.\d+"  # The middle is neither a month nor a day.
_FRACTION = r".*\d[.,]\d.*"
_BOUND = r"[<>≤≥]=? ?\d[\d.,]*|\d[\d.,]* ?(\+|- ?\d[\d.,]*)"  # such as 3+, <1 or 2-4
_IDENTIFIER = r"[A-Z].*\d.*|\d{4,}[A-Z]+"  # such as PC 17599 or 85123A
_MONEY = r"(USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY) ?\d.*"
_PRICE = r"\pL{2,3}\.? ?\d[\d.,]*[.,]\d\d"  # such as Rs. 80.50
_SPREADSHEET_ERROR = r"#.*|Err:\d+"
_ID_NAME = r"(.* )?id|index|unnamed: \d+"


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


def infer_kind(cells: Cells) -> Kind:
    """The kind of most cells. Converting then names any other, so no typo makes numbers text."""
    if not cells.is_text:
        if pa.types.is_boolean(cells.values.type):
            return "boolean"
        return "date" if pa.types.is_temporal(cells.values.type) else "number"
    sample = cells.sample
    distinct = sample.unique()
    if len(sample) == 0:
        return "text"
    numeric: Kind = "code" if _has_leading_zeros(distinct) else "number"
    with suppress(pa.ArrowInvalid):  # Most columns are settled here, without the slow patterns.
        distinct.cast(pa.float64())
        return numeric
    if count(distinct, written.BOOLEAN) == len(distinct):
        return "boolean"

    def mostly(pattern: str) -> bool:
        # Counting distinct cells too catches a column that is mostly "unknown".
        by_row = count(sample, pattern) / len(sample)
        return by_row > 0.5 or count(distinct, pattern) / len(distinct) > 0.9

    if mostly(written.TIME_WITH_DOTS) and count(sample, _NEVER_A_DATE) > len(sample) / 4:
        return "duration"
    if mostly(written.LIKE_A_DATE):
        return "date"
    if mostly(f"{_MASKED}|{_ORDINAL}"):
        return "text"
    # With no colon, "30 days" is a category or a number with a unit.
    if mostly(f"{written.DURATION}|{written.TIME_AM_OR_PM}") and count(distinct, ".*:.*"):
        return "duration"
    if mostly(written.ANY_NUMBER):
        return numeric
    return "number" if _is_measurement(sample) else "text"


def are_codes(cells: Cells) -> bool:
    """Whether a column of mostly numbers is labels, rather than numbers with stray cells."""
    if not cells.is_text:
        return False
    text = cells.present().drop_null()
    is_number = pc.or_(
        matches(text, written.ANY_NUMBER),
        pc.is_in(split_unit(text)[1], unit_spellings(cells.usual_unit())),
    )
    numbers, others = text.filter(is_number), text.filter(pc.invert(is_number))
    others = others.filter(pc.invert(matches(others, _SPREADSHEET_ERROR)))
    if len(numbers) == 0 or len(others) == 0:
        return False
    n_numbers, words = len(numbers.unique()), others.unique()
    if n_numbers + len(words) <= _MANY_VALUES:  # such as 0, 1, 2 and 3+, or 2, 4 and "more"
        all_recur = len(numbers) >= 2 * n_numbers and len(others) >= 2 * len(words)
        if all_recur or count(words, _BOUND) == len(words):
            return True
    n_identifiers = count(words, _IDENTIFIER) - count(words, _MONEY)
    return n_identifiers >= max(_FEWEST_IDENTIFIERS, _SHARE_OF_IDENTIFIERS * n_numbers)


def are_plain_numbers(cells: Cells) -> bool:
    """Whether every cell is a short plain number, which is then the same label as 1 or as 1.0."""
    if not cells.is_text:
        return True
    labels = {plain_label(cell) for cell in cells.values.unique().drop_null().to_pylist()} - {None}
    return count(pa.array(labels), r"-?(0|[1-9]\d{0,14})(\.0)?") == len(labels)


def why_an_id(name: str, numbers: pa.Array) -> str | None:
    """The reason to take these numbers for an ID, if there is one. A suspicion gives a warning.

    In a file that is sorted by its target, an ID predicts it perfectly and means nothing.
    """
    first = as_floats(numbers[:_FEWEST_ROWS]).to_numpy(zero_copy_only=False)
    is_whole = np.isfinite(first) & (first == first.round())
    if len(np.unique(first[is_whole])) < _FEWEST_ROWS:
        return None
    steps = np.diff(as_floats(numbers).to_numpy(zero_copy_only=False))
    if (steps == 1).all() or (steps == -1).all():
        return "it only counts the rows"
    if re.fullmatch(_ID_NAME, fold(name)) and len(numbers.unique()) == len(numbers):
        return "it is an ID"
    if (steps > 0).all():
        warn(
            f"column {name!r} looks like an ID, which would teach the model only the order of "
            "the rows; list it in --drop, or in --numeric if it is a measurement"
        )
    return None


def find_lookalikes(labels: pa.Array) -> list[str]:
    """Two words that differ only in letter case, letter width or a full stop, if there are any."""
    first_of: dict[str, str] = {}
    for label in labels.dictionary[:_MOST_LABELS_COMPARED].to_pylist():
        key = unicodedata.normalize("NFKC", label).casefold().strip().removesuffix(".")
        if len(key) > 1 and first_of.setdefault(key, label) != label:
            return [first_of[key], label]
    return []


def _has_leading_zeros(distinct: pa.Array) -> bool:
    """Among numbers that mostly have decimals, 05 is only a slip."""
    return count(distinct, written.CODE) > 0 and 2 * count(distinct, _FRACTION) <= len(distinct)


def _is_measurement(sample: pa.Array) -> bool:
    """Whether most cells are numbers with a word for a unit, as "9 kg" is and "shop 4" is not."""
    if not count(sample, r".*\d.*") or not (unit := usual_unit(sample)):
        return False
    numbers, own = split_unit(sample)
    has_unit = pc.is_in(own, unit_spellings(unit))
    cells, distinct = sample.filter(has_unit), numbers.filter(has_unit).unique()
    has_fractions = 2 * count(distinct, _FRACTION) > len(distinct)
    follows_number = count(cells, r"[^\pL]*\d.*") > 0
    if not follows_number and not count(cells, f"{_MONEY}|{_PRICE}"):
        return False  # A word before a number usually makes a name: c123, E11.9 or Android 4.1.
    if len(distinct) <= _MANY_MEASUREMENTS and not (has_fractions and len(cells) == len(sample)):
        return False  # such as "36 months" and "60 months"
    # Fractions are measured even if their units differ, as in 1.5 kg and 2.5 lb. That is an error.
    n_measured = len(own.drop_null()) if has_fractions else len(cells)
    is_most = n_measured > len(sample) / 2 or len(distinct) > 0.9 * len(sample.unique())
    return is_most and not _has_leading_zeros(distinct)
