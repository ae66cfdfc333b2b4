"""Reading an edited scorecard: from the cells of a table to the lines of a model."""

import math
import os
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw

from gpustump.messages import warn
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import LARGEST_SCORE
from gpustump.scorecard.editing import edited
from gpustump.scorecard.lines import Row, lines_of
from gpustump.scorecard.points import Points, find_good, in_points
from gpustump.scorecard.reference import about_largest
from gpustump.scorecard.spreadsheet import (
    Names,
    find_headings,
    is_empty,
    read_csv,
    read_list,
    read_number,
)

_VALUES = "low", "high", "categories"
_POINTS = [f"points_{name}" for name in Points._fields]
_NUMBER_FOR = {
    "number": "a number",
    "date": "a number of seconds since 1970-01-01 00:00 UTC",
    "duration": "a number of seconds",
}
_LONGEST_CONDITION = 80
_SPREADSHEET_ERRORS = "#", "Err:"  # what is left of a condition that was taken for a formula
_LARGEST_BASE_CHANGE = 30.0  # in log odds
# A spreadsheet saves a ticked box as TRUE or FALSE, in its own language.
_YES = "x", "y", "yes", "fixed", "1", "1.0", "✓", "✔", "true", "wahr", "vrai", "verdadero"
_NO = "", "n", "no", "-", "0", "0.0", "false", "falsch", "faux", "falso"

Cells = dict[str, Any]
"""One line of the table, by column."""


def read_scorecard(model: AdditiveModel, table: Any) -> AdditiveModel:
    """The model that a frame describes, or the CSV file at a path."""
    reader, rows = _read_rows(model, table)
    lines = [reader.line(name, cells) for name, cells in rows.items()]
    conditions = [cells.get("condition") for cells in rows.values()]
    _refuse_edited_conditions(lines, conditions, reader.printed_conditions())
    model = edited(reader.model, lines, reader.negligible)
    return replace(model, good=reader.good, edited_lines=lines)


def read_fixed(model: AdditiveModel, path: Path) -> list[Row]:
    """The lines that an edited file of this model's card marks in its column `fixed`."""
    reader, rows = _read_rows(model, path)
    if not any("fixed" in cells for cells in rows.values()):
        warn(
            f"{path} has no column 'fixed', so every score is fitted again; to hold a line's "
            "score, add that column and put x in it"
        )
    return [reader.line(name, cells) for name, cells in rows.items() if _is_marked(name, cells)]


def _is_marked(name: str, cells: Cells) -> bool:
    mark = cells.get("fixed", "").strip().lstrip("'").lower()
    if mark not in _YES + _NO:
        raise ValueError(
            f"{name} has {cells['fixed']!r} in the column 'fixed'; put x there to hold its score, "
            "or leave the cell empty"
        )
    return mark in _YES


def _read_rows(model: AdditiveModel, table: Any) -> tuple["_Reader", dict[str, Cells]]:
    """A reader for the table, and its rows by their names in messages."""
    columns, places = _open(table)
    has_factors = model.link.name == "log" and "factor" in columns
    needed = ["feature", *_VALUES, *(() if has_factors else ["score"])]
    needed += ["label"] if model.n_outputs > 1 else []
    needed += [f"{name}_2" for name in ("feature", *_VALUES) if "feature_2" in columns]
    if absent := [name for name in needed if name not in columns]:
        raise ValueError(
            f"the scorecard lacks the columns {absent}; keep those of scorecard().to_frame()"
        )
    rows = {}
    for place, *own in zip(places, *columns.values(), strict=True):
        if not all(map(is_empty, own)):
            cells = dict(zip(columns, own, strict=True))
            rows[_name_of(place, cells)] = cells
    return _Reader(model, rows, has_factors), rows


def _refuse_edited_conditions(
    lines: list[Row], conditions: list[Any], printed: dict[Hashable, set[str]]
) -> None:
    """A condition is only words, so an edit to it alone would change nothing.

    `printed` has the conditions that the model's own card gives each of its lines.
    """
    reworded, unchanged = [], set()
    for line, condition in zip(lines, conditions, strict=True):
        own = printed.get(_identity(line))
        if own is None or is_empty(condition) or str(condition).startswith(_SPREADSHEET_ERRORS):
            continue
        if (words := _bare(condition)) in map(_bare, own):
            unchanged.add((line.label, words))
        else:
            reworded.append((line, words, min(own)))
    if not reworded:
        return
    # Two lines that swap their values each keep the condition of the other.
    all_words = {_bare(condition) for own in printed.values() for condition in own}
    for line, words, meaning in reworded:
        if words not in all_words or (line.label, words) in unchanged:
            raise ValueError(
                f"{line.condition} has an edited condition, but its other cells still say "
                f"{meaning!r}; edit low and high to move a cut point, or categories to regroup, "
                "and restore or clear the condition"
            )


def _identity(line: Row) -> Hashable:
    """What tells a line from the others, in fewer digits than a spreadsheet keeps."""
    values: dict[str | int | None, Hashable] = {}
    for name, low, high, categories in (
        (line.feature, line.low, line.high, line.categories),
        (line.feature_2, line.low_2, line.high_2, line.categories_2),
    ):
        if categories is not None:
            values[name] = frozenset(categories)
        else:
            values[name] = None if low is None else f"{low:.12g} {high:.12g}"
    return line.label, frozenset(values.items())


def _bare(condition: Any) -> str:
    """A condition without the spaces and first signs that a spreadsheet may add or drop."""
    return "".join(str(condition).split()).lstrip("'=")


def _open(table: Any) -> tuple[dict[str, list[Any]], list[str]]:
    """The columns, and where each row is, in words."""
    if isinstance(table, str | os.PathLike):
        columns, numbers = read_csv(Path(table))
        return columns, [f"line {number} of {Path(table).name}" for number in numbers]
    frame = nw.from_native(table, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(
            "with_scorecard takes an edited scorecard().to_frame(), or the path of a CSV file; "
            f"got {type(table).__name__}"
        )
    places = find_headings(frame.columns)
    columns = {name: frame[frame.columns[place]].to_list() for name, place in places.items()}
    return columns, [f"line {number}" for number in range(len(frame))]


def _name_of(place: str, cells: Cells) -> str:
    known = (cells.get(name) for name in ("condition", "feature"))
    words = next((str(cell) for cell in known if not is_empty(cell)), None)
    return place if words is None else f"{place} ({words[:_LONGEST_CONDITION]!r})"


def _number(name: str, cells: Cells, column: str, unit: str = "number") -> float | None:
    try:
        number = read_number(cells.get(column))
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} has {cells[column]!r} as its {column}; give {_NUMBER_FOR[unit]}"
        ) from None
    return None if number is None or math.isnan(number) else number


class _Reader:
    """Turns the rows of a table into lines."""

    def __init__(self, model: AdditiveModel, rows: dict[str, Cells], has_factors: bool) -> None:
        self.model, self._schema, self._has_factors = model, model.features.schema, has_factors
        self._features = Names(self._schema.names or range(self._schema.n_features))
        self._classes = Names(model.labels)
        self._labels = {f: Names(own.labels) for f, own in self._schema.categories.items()}
        self._at_zero, self._per_score, self.negligible = 0.0, 1.0, 0.0
        self._has_points = any(column in cells for cells in rows.values() for column in _POINTS)
        self.good = model.good
        self._cards = [model]  # whose lines the table may have begun as
        if self._has_points:
            self._read_points(rows)
        if any(str(cells.get("reference")) == "largest" for cells in rows.values()):
            # Its lines that had no rows may be deleted, and then score as the base level does.
            self.model, self.negligible = about_largest(model), math.inf

    def _read_points(self, rows: dict[str, Cells]) -> None:
        if self.model.classes is None:
            raise ValueError("the scorecard has points, and this model predicts a number")
        numbers = [
            _the_one(column, {name: _number(name, cells, column) for name, cells in rows.items()})
            for column in _POINTS
        ]
        good = None
        if self.model.n_outputs == 1:
            places = {
                name: self._class(name, cells, "good")
                for name, cells in rows.items()
                if not is_empty(cells.get("good"))
            }
            self.good = _the_one("good", places or {"": self._classes.find(None)})
            good = self.model.labels[self.good]
        points, sign = Points.read(numbers), find_good(self.model, good).sign
        self._at_zero, self._per_score = points.at_zero, points.per_score(self.model, sign)
        self.negligible = 0.5 / abs(self._per_score)  # Whole points round it to 0.
        self._cards.append(in_points(self.model, points, good, whole=True))  # It joins some lines.

    def printed_conditions(self) -> dict[Hashable, set[str]]:
        """The conditions on the model's own card, apart from the base's, by `_identity`."""
        printed = defaultdict(set)
        for card in self._cards:
            for output in range(card.n_outputs):
                _, *terms = lines_of(card, output, None)
                for row in chain.from_iterable(terms):
                    printed[_identity(row)].add(row.condition)
        return printed

    def line(self, name: str, cells: Cells) -> Row:
        """The line that one row of the table describes. Its `condition` is the name given."""
        output = self._class(name, cells, "label") if self.model.n_outputs > 1 else 0
        values: dict[str, Any] = {}
        for suffix in ("", "_2"):
            if (feature := self._feature(name, cells, suffix)) is not None:
                if values.get("feature") == self._schema.name(feature):
                    raise ValueError(f"{name} pairs a column with itself; clear its feature_2")
                values[f"feature{suffix}"] = self._schema.name(feature)
                own = self._values(name, cells, feature, suffix)
                values |= {field + suffix: value for field, value in own.items()}
        factor = self._factor(name, cells)
        score = _number(name, cells, "score") if "score" in cells else factor and math.log(factor)
        if score is not None:
            score = (score - (0.0 if values else self._at_zero)) / self._per_score
        if score is None or not abs(score) <= LARGEST_SCORE:
            column = "score" if "score" in cells else "factor"
            raise ValueError(
                f"{name} has {cells[column]!r} as its {column}; give a finite number, below "
                f"{LARGEST_SCORE:g} in size"
            )
        if not values and not self._has_points:
            self._refuse_points(name, output, score)
        label, first = self.model.output_labels[output], values.pop("feature", None)
        return Row(label, first, name, math.nan, math.nan, score + 0.0, factor=factor, **values)

    def _refuse_points(self, name: str, output: int, base: float) -> None:
        """Points that have lost their scale would be read as scores, and make every row certain."""
        model = self.model
        change = abs(base - model.intercept[output]) * model.link.scale
        if model.classes is not None and change > _LARGEST_BASE_CHANGE:
            raise ValueError(
                f"{name} has the score {base:g}, which looks like points; keep the columns "
                f"{_POINTS} and 'good', which say what the points mean"
            )

    def _factor(self, name: str, cells: Cells) -> float | None:
        if not self._has_factors or (factor := _number(name, cells, "factor")) is None:
            return None
        if not 0 < factor < math.inf:
            raise ValueError(f"{name} has the factor {factor}; give a finite number above 0")
        return factor

    def _class(self, name: str, cells: Cells, column: str) -> int:
        if (place := self._classes.find(cells[column])) is None:
            raise ValueError(
                f"{name} has {cells[column]!r} as its {column}; give one of the classes, "
                f"{self.model.labels[:30]}"
            )
        return place

    def _feature(self, name: str, cells: Cells, suffix: str) -> int | None:
        """None for the base, and for the second feature of a line that has one."""
        cell = cells.get(f"feature{suffix}")
        if is_empty(cell) and all(is_empty(cells.get(own + suffix)) for own in _VALUES):
            # Such a line is also what a reader of CSV makes of "NA is missing".
            words = str(cells.get("condition")).split(" & ")[len(suffix) // 2 :]
            if not words or not words[0].endswith(" is missing"):
                return None
            return self._features.find(cell)
        if (feature := self._features.find(cell)) is None:
            raise ValueError(
                f"{name} has {cell!r} as its feature{suffix}, which is an unknown column; give "
                "one of those that the model was fitted on"
            )
        return feature

    def _values(self, name: str, cells: Cells, feature: int, suffix: str) -> Cells:
        """A `low` and a `high`, or `categories`, or for missing values neither."""
        column = f"column {self._schema.name(feature)!r}"
        unit = self._schema.units.get(feature, "number")
        low, high = (_number(name, cells, end + suffix, unit) for end in ("low", "high"))
        has_range, listed = (low, high) != (None, None), cells[f"categories{suffix}"]
        if feature not in self._schema.categories:
            if not is_empty(listed):
                raise ValueError(f"{name} lists categories, but {column} needs a low and a high")
            if not has_range:
                return {}
            return {
                "low": -math.inf if low is None else low,
                "high": math.inf if high is None else high,
            }
        if has_range:
            raise ValueError(f"{name} has a low or a high, but {column} needs a list of categories")
        if self._schema.categories[feature].n_hidden_bins:
            raise ValueError(
                f"{name} is for {column}, whose categories the model does not keep, because it "
                "does not use them; delete the line, or edit a model that uses the column"
            )
        return {} if is_empty(listed) else {"categories": self._group(name, listed, feature)}

    def _group(self, name: str, cell: Any, feature: int) -> tuple[Any, ...]:
        try:
            labels = read_list(cell) or []
        except ValueError:
            raise ValueError(
                f'{name} has {cell!r} as its categories; write a list such as ["own", "rent"]'
            ) from None
        places: set[int] = set()
        for label in labels:
            if (place := self._labels[feature].find(label)) is None:
                raise ValueError(
                    f"{name} has {label!r}, which is an unknown category of column "
                    f"{self._schema.name(feature)!r}; give those that the scorecard lists"
                )
            if place in places:
                raise ValueError(f"{name} repeats the category {label!r}; list it once")
            places.add(place)
        return tuple(self._schema.categories[feature].labels[place] for place in places)


def _the_one(column: str, by_line: dict[str, Any]) -> Any:
    """The value of a column that is the same on every line. An added line may leave it empty."""
    given = [(name, value) for name, value in by_line.items() if value is not None]
    if not given:
        raise ValueError(f"the scorecard of points lacks its {column}; keep that column")
    first_name, first = given[0]
    for name, value in given:
        if value != first:
            raise ValueError(f"{first_name} and {name} differ in {column}; a card has one scale")
    return first
