"""The whole model as a table that a person can score a row with, in text, HTML or a frame."""

import html
import math
import os
import re
import textwrap
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, groupby
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpustump.atomic import replacing
from gpustump.messages import printable
from gpustump.model.additive import AdditiveModel
from gpustump.model.words import figure_of
from gpustump.scorecard.lines import Lines, Row, lines_of
from gpustump.scorecard.monitoring import NewRows, observe, with_cut_bins_divided
from gpustump.scorecard.points import Points, check_whole, find_good, in_points
from gpustump.scorecard.reference import about_largest
from gpustump.scorecard.spreadsheet import as_csv, spellings

_ALWAYS = "label", "feature", "condition", "count", "event_rate", "score", "standard_error"
_VALUES = "low", "high", "categories"
_OF_PAIRS = "feature_2", "low_2", "high_2", "categories_2"
_MONITORED = (
    "share", "new_count", "new_exposure", "new_share", "new_event_rate", "predicted",
    "psi", "iv", "new_iv",
)  # fmt: skip
_FOR_NUMBERS = {"event_rate": "mean_outcome", "new_event_rate": "new_mean_outcome"}


_LONGEST_WHOLE_TABLE = 200  # In a table with more lines, long terms are cut short.
_LONGEST_TERM = 50
_LINES_OF_A_LONG_COLUMN = 20
_LINES_OF_A_LONG_PAIR = 5
_WIDTH = 100
_CONDITION_WIDTH = 50


class Scorecard(Sequence[Row]):
    """A sequence of rows: for each class, the base and then the terms, most important first.

    The card of an edited or refitted model keeps the order of the one that it came from.

    It prints as a table, shows in a notebook, and converts with `to_frame` and `to_csv`.
    """

    def __init__(
        self,
        model: AdditiveModel,
        points: Any = None,
        good: Any = None,
        whole: bool = False,
        new_rows: NewRows | None = None,
        reference: str | None = None,
    ) -> None:
        if reference not in (None, "largest"):
            raise ValueError(f"reference must be None or 'largest', not {reference!r}")
        model = unrounded = model.in_card_order()
        find_good(model, good)
        check_whole(points, whole)
        if points is not None:
            model, points = in_points(model, points, good, whole), Points.read(points)
        self._scale = replace(Scale.of(model, points, good), whole=whole, reference=reference)
        observed = None if new_rows is None else observe(model, new_rows)
        if reference is not None:
            model = about_largest(model, unrounded)
        if new_rows is not None:
            model = with_cut_bins_divided(model, new_rows)
        self._terms = [
            lines
            for output in range(model.n_outputs)
            for lines in lines_of(model, output, observed)
        ]
        schema = model.features.schema
        self._spellings = {
            schema.name(feature): spellings(categories.labels)
            for feature, categories in schema.categories.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        """Plain data, so that a pickle names no class but this one."""
        points = self._scale.points
        return {
            "scale": vars(self._scale) | {"points": points and tuple(points)},
            "terms": [vars(lines) for lines in self._terms],
            "spellings": self._spellings,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        points = state["scale"]["points"]
        self._scale = Scale(**state["scale"] | {"points": points and Points(*points)})
        self._terms = [Lines(**fields) for fields in state["terms"]]
        self._spellings = state["spellings"]

    @cached_property
    def _starts(self) -> list[int]:
        """Where each term's lines start, and then how many there are in all."""
        return [0, *accumulate(map(len, self._terms))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Row]:
        return chain.from_iterable(self._terms)

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[own] for own in place]
        term = bisect_right(self._starts, place) - 1
        return self._terms[term][place - self._starts[term]]

    def __repr__(self) -> str:
        return as_text(self._scale, self._terms)

    def _repr_html_(self) -> str:
        return as_html(self._scale, self._terms)

    def to_frame(self, library: str = "pandas") -> Any:
        """The rows as a "pandas", "polars" or "pyarrow" table, with categories as lists of text.

        `with_scorecard` makes a model of such a table, once it has been edited.
        """
        frame = nw.from_dict(self._columns(), backend=library)  # type: ignore[arg-type]
        # If none is known, the library cannot tell that the column is one of numbers.
        return frame.with_columns(nw.col("standard_error").cast(nw.Float64)).to_native()

    def to_csv(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Write the same table for a spreadsheet, or with no path return its text.

        No cell is a formula. The file is replaced in one step.
        """
        text = as_csv(self._columns())
        if path is None:
            return text
        with replacing(Path(path)) as file:
            # Without the mark of UTF-8, Excel would misread other letters than English ones.
            file.write(text.encode("ascii" if text.isascii() else "utf-8-sig"))
        return None

    def _columns(self) -> dict[str, list[Any]]:
        firsts = [lines[0] for lines in self._terms]

        def is_filled(name: str) -> bool:
            return any(getattr(row, name) is not None for row in firsts)

        names = [*_ALWAYS, *filter(is_filled, ["factor", "exposure"]), *_VALUES]
        names += _OF_PAIRS if is_filled("feature_2") else ()
        names += filter(is_filled, _MONITORED)
        columns: dict[str, list[Any]] = {name: [] for name in names}
        for lines in self._terms:
            own, empty = lines.columns(), [None] * len(lines)
            for name, values in columns.items():
                values += own.get(name, empty)
        for suffix in ("", "_2") if "feature_2" in columns else ("",):
            both = columns[f"feature{suffix}"], columns[f"categories{suffix}"]
            columns[f"categories{suffix}"] = list(map(self._spelled, *both))
        if (points := self._scale.points) is not None:
            scale = {f"points_{name}": value for name, value in points._asdict().items()}
            if self._scale.good is not None:
                scale["good"] = self._scale.good
            columns |= {name: [value] * len(self) for name, value in scale.items()}
        if self._scale.reference is not None:
            columns["reference"] = [self._scale.reference] * len(self)
        if self._scale.classes:
            return columns
        return {_FOR_NUMBERS.get(name, name): values for name, values in columns.items()}

    def _spelled(self, feature: Any, labels: tuple[Any, ...] | None) -> list[str] | None:
        """A column of lists has one type, and features differ in the type of their labels."""
        if labels is None:
            return None
        own = self._spellings.get(feature, {})
        return [own.get(label, str(label)) for label in labels]


@dataclass(frozen=True)
class Scale:
    """What a scorecard's scores stand for."""

    classes: list[Any]  # empty for a model of numbers
    link: str
    log_odds_per_score: float
    points: Points | None
    good: Any = None  # of two classes, the one whose odds the points are about
    whole: bool = False
    exposure: str | int | None = None  # the column that multiplies each prediction
    has_offset: bool = False
    is_compact: bool = False  # An earlier release's card neither wraps nor cuts a column short.
    reference: str | None = None

    @classmethod
    def of(cls, model: AdditiveModel, points: Points | None, good: Any) -> "Scale":
        """That of a model's card. `good` is as the user gave it."""
        about_one_class = points is not None and model.n_outputs == 1
        return cls(
            classes=model.labels,
            link=model.link.name,
            log_odds_per_score=model.link.scale,
            points=points,
            good=model.labels[find_good(model, good).sign > 0] if about_one_class else None,
            exposure=model.exposure_name,
            has_offset=model.fitted_with.offset,
            is_compact=True,
        )

    @property
    def unit(self) -> str:
        """The heading of the column of scores."""
        return "points" if self.points is not None else "factor" if self.link == "log" else "score"

    def meaning(self, label: Any) -> list[str]:
        """The lines that say what the score for this class means."""
        lines = self._prediction(label)
        if self.has_offset:
            lines.append("The model was fitted with an offset, which this card leaves out.")
        return lines

    def _prediction(self, label: Any) -> list[str]:
        if self.link == "identity":
            return ["The prediction is the score."]
        if self.link == "log":
            exposure = printable(f"column {self.exposure!r}")
            exposure = "any exposure" if self.exposure is None else exposure
            return [f"The prediction is the base times the factors, and times {exposure}."]
        label = label if self.good is None else self.good
        this, other = _class_name(label), "the other classes"
        if len(self.classes) == 2:
            other = _class_name(self.classes[1 - self.classes.index(label)])
        is_reversed = self.points is not None and self.points.doubling < 0
        high, low = (other, this) if is_reversed else (this, other)
        return [f"A high score means {high}, and a low one {low}.", self._odds(this)]

    def _odds(self, this: str) -> str:
        points = self.points
        if self.link == "softmax" and points is None:
            return f"The log odds of {this} against another class are the difference in score."
        if points is None and self.log_odds_per_score == 1:
            return f"The score is the log odds of {this}."
        if points is None:
            return f"The log odds of {this} are {self.log_odds_per_score:.4g} times the score."
        if self.link == "softmax":
            return (
                f"The odds of {this} against another class are even at equal points, and double "
                f"with every {points.doubling:+g}."
            )
        return (
            f"The odds of {this} are {points.odds:g} to 1 at {points.base:g} points, and "
            f"double with every {points.doubling:+g}."
        )

    def usage(self, rows: Sequence[Row]) -> list[str]:
        """The lines that say how to score by hand, with a card of these rows."""
        has_pairs = any(row.feature_2 is not None for row in rows)
        has_rare = any(() in (row.categories, row.categories_2) and row.count for row in rows)
        has_special = any(row.low is not None and row.low == row.high for row in rows)
        one_line = f"one line of each feature{' and pair' if has_pairs else ''}"
        text, nothing = f"Add {one_line} to the base.", "adds 0"
        if self.link == "log":
            text, nothing = f"Multiply the base by {one_line}.", "has the factor 1"
        if has_rare:
            text += " A category that is not listed is rare if its feature has that line."
        text += f" {'Anything else' if has_rare else 'What is not listed'} {nothing}."
        special = "A value that has a line of its own is in no range."
        return [text, special] if has_special else [text]


def _class_name(label: Any) -> str:
    """A bare number would read as a score."""
    return printable(repr(label) if isinstance(label, str) else f"class {label!r}")


@dataclass(frozen=True)
class _Group:
    """One term's lines."""

    cells: list[list[str]]
    notes: list[str]  # printed under them


@dataclass(frozen=True)
class _Table:
    """One class's part of the card."""

    caption: list[str]
    heading: list[str]
    groups: list[_Group]


def as_text(scale: Scale, terms: Sequence[Lines]) -> str:
    """Each class's caption and table, in columns of spaces."""
    parts = []
    for table in _tables(scale, terms):
        table.groups[0].cells.insert(0, table.heading)
        wrapped = [
            [part for line in group.cells for part in _wrapped(scale, line)]
            for group in table.groups
        ]
        widths = [max(map(len, column)) for column in zip(*chain(*wrapped), strict=True)]
        parts.append("\n".join(table.caption))
        for lines, group in zip(wrapped, table.groups, strict=True):
            parts.append("\n".join([_padded(line, widths) for line in lines] + group.notes))
    return "\n\n".join(parts)


def as_html(scale: Scale, terms: Sequence[Lines]) -> str:
    """The same for a notebook."""
    parts = []
    for table in _tables(scale, terms):
        parts += [f"<p>{'<br/>'.join(map(_escape, table.caption))}</p>", "<table>"]
        parts.append(f"<thead>{_html_line('th', table.heading)}</thead>")
        wide_cell = f'<td colspan="{len(table.heading)}" style="text-align: left">'
        for group in table.groups:
            lines = [_html_line("td", line) for line in group.cells]
            lines += [f"<tr>{wide_cell}<em>{_escape(note)}</em></td></tr>" for note in group.notes]
            parts.append(
                '<tbody style="border-top: 1px solid #999">{}</tbody>'.format("\n".join(lines))
            )
        parts.append("</table>")
    # The classes tell MathJax 2 and 3 that dollar signs are not mathematics.
    return '<div class="tex2jax_ignore mathjax_ignore">\n{}\n</div>'.format("\n".join(parts))


def _tables(scale: Scale, terms: Sequence[Lines]) -> Iterator[_Table]:
    for label, of_label in groupby(terms, lambda lines: lines.label):
        own_terms = list(of_label)
        is_long = sum(map(len, own_terms)) > _LONGEST_WHOLE_TABLE
        has_errors = any("standard_error" in lines.numbers for lines in own_terms)
        groups, rows = [], []
        for lines in own_terms:
            shown = _shown(scale, lines) if is_long else list(lines)
            notes = _notes(shown, lines)
            if scale.reference and len(shown) == len(lines) and (empty := _empty_cells(shown)):
                shown = [row for row in shown if row.count or row.new_count]
                notes.insert(
                    0, f"and {len(empty)} lines with no rows, each {_score(scale, empty[0])}"
                )
            groups.append(_Group([_cells(scale, row, has_errors) for row in shown], notes))
            rows += shown
        caption = scale.meaning(label) + scale.usage(rows)
        yield _Table(caption, _heading(scale, rows[0], has_errors), groups)


def _shown(scale: Scale, lines: Lines) -> list[Row]:
    """The lines of a term that a long table has room for."""
    is_pair = len(lines.axes) == 2
    if len(lines) <= _LONGEST_TERM or not (is_pair or scale.is_compact):
        return list(lines)
    if not _is_of_ranges(lines):
        return lines.weightiest(_LINES_OF_A_LONG_PAIR if is_pair else _LINES_OF_A_LONG_COLUMN)
    # Ranges at even steps show the curve. Special and missing values come after the ranges.
    n_ranges = sum(row.low != row.high for row in lines)
    steps = np.linspace(0, n_ranges - 1, _LINES_OF_A_LONG_COLUMN).round().astype(int)
    return [lines[index] for index in np.union1d(steps, range(n_ranges - 1, len(lines)))]


def _empty_cells(rows: list[Row]) -> list[Row]:
    """A pair's lines that have no rows, if they all score alike."""
    empty = [row for row in rows if row.feature_2 is not None and not (row.count or row.new_count)]
    return empty if len(empty) > 1 and len({row.score for row in empty}) == 1 else []


def _is_of_ranges(lines: Lines) -> bool:
    return len(lines.axes) == 1 and lines[0].low != lines[0].high


def _heading(scale: Scale, base: Row, has_errors: bool) -> list[str]:
    outcome = f"share {printable(repr(base.label))}" if scale.classes else "mean outcome"
    outcomes = [outcome] if base.exposure is None else ["exposure", "outcome per unit"]
    heading = ["", "rows", *outcomes, scale.unit]
    if has_errors:
        heading.append("std. error")
    if base.new_share is not None:
        heading += ["of training", "of new", "predicted"]
    return heading if base.new_event_rate is None else [*heading, "actual"]


def _cells(scale: Scale, row: Row, has_errors: bool) -> list[str]:
    outcome = _percent if scale.classes else figure_of
    sizes = [_size(size) for size in (row.count, row.exposure) if size is not None]
    cells = [printable(row.condition), *sizes, outcome(row.event_rate), _score(scale, row)]
    if has_errors:
        cells.append(_standard_error(row))
    if row.new_share is not None:
        cells += [_percent(row.share), _percent(row.new_share), outcome(row.predicted)]
    return cells if row.new_event_rate is None else [*cells, outcome(row.new_event_rate)]


def _size(size: float) -> str:
    return f"{size:,.0f}" if 1 <= size < 1e15 else f"{size:.2g}"


def _score(scale: Scale, row: Row) -> str:
    if row.factor is not None:
        return figure_of(row.factor)
    if not scale.classes:
        return figure_of(row.score, sign="+")
    digits = 4 if scale.points is None else 0 if scale.whole else 1
    return f"{round(row.score, digits) + 0.0:+.{digits}f}"


def _standard_error(row: Row) -> str:
    """Two digits. That of a factor's logarithm is, nearly, a share of the factor."""
    if (error := row.standard_error) is None:
        return ""
    if row.factor is not None:
        return _percent(error)
    return _size(error) if error >= 9.95 else f"{error:#.2g}"


def _percent(share: float | None) -> str:
    return "" if share is None or math.isnan(share) else f"{share:.1%}"


def _notes(shown: list[Row], lines: Lines) -> list[str]:
    notes, row = [], shown[0]
    if n_hidden := len(lines) - len(shown):
        which = "between these" if _is_of_ranges(lines) else "that matter less"
        notes.append(f"and {n_hidden:,} more lines {which}; to_frame() has them all")
    else:
        for group in lines.groups_in_full:
            notes += textwrap.wrap(f"in full: {printable(group)}", _WIDTH, subsequent_indent="  ")
        notes += [f"{printable(code)} had no rows, and scores 0" for code in lines.unlisted_codes]
    figures = {"PSI": row.psi, "IV in training": row.iv, "IV on the new rows": row.new_iv}
    known = [
        f"{name} {x:.3f}" for name, x in figures.items() if x is not None and not math.isnan(x)
    ]
    return [*notes, ", ".join(known)] if known else notes


def _wrapped(scale: Scale, cells: list[str]) -> list[list[str]]:
    """A line as one or more lines of print. A long list of categories breaks between two."""
    if not (scale.is_compact and " in {" in cells[0]):
        return [cells]
    first, *pieces = re.split("(?<=,) | (?=& )", cells[0])
    lines = [[first, *cells[1:]]]
    for piece in pieces:
        if len(lines[-1][0]) + len(piece) < _CONDITION_WIDTH:
            lines[-1][0] += f" {piece}"
        else:
            lines.append([f"    {piece}", *[""] * len(cells[1:])])
    return lines


def _padded(cells: list[str], widths: list[int]) -> str:
    rest = (cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True))
    return "  ".join([cells[0].ljust(widths[0]), *rest]).rstrip()


def _escape(text: str) -> str:
    # JupyterLab pairs dollar signs whatever the class, but never across elements.
    return html.escape(text).replace("$", "<span>$</span>")


def _html_line(tag: str, cells: list[str]) -> str:
    first = f'<{tag} style="text-align: left">{_escape(cells[0])}</{tag}>'
    rest = (f'<{tag} style="text-align: right">{_escape(cell)}</{tag}>' for cell in cells[1:])
    return f"<tr>{first}{''.join(rest)}</tr>"
