"""The whole model as a table that a person can score a row with."""

import html
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import groupby
from typing import Any

import narwhals.stable.v2 as nw

from gpustump.data.labels import scored_classes
from gpustump.explain.points import Points
from gpustump.explain.ranges import Range, ranges_of
from gpustump.model.additive import AdditiveModel
from gpustump.text import printable


@dataclass(frozen=True)
class Row:
    """One line of a scorecard.

    Attributes
    ----------
    label
        The class that `event_rate` and `score` are about.
    feature : str, int or None
        The column's name, else its index. None for the base, which every row gets.
    condition : str
        The values that get this score, in words.
    count : float
        The training rows with those values, counted by sample weight.
    event_rate : float
        The share of them that have the class `label`.
    score : float
        What those values add to the score, or to the points on a scorecard of points.
    low, high : float or None
        The exact range, `low < x <= high`; dates and durations are in seconds.
    categories : tuple or None
        All the categories, however few `condition` lists. Empty for the pool of rare ones.
    """

    label: Any
    feature: str | int | None
    condition: str
    count: float
    event_rate: float
    score: float
    low: float | None
    high: float | None
    categories: tuple[Any, ...] | None


class Scorecard(Sequence[Row]):
    """A sequence of rows: for each class, the base and then the features, most important first.

    It prints as a table, shows in a notebook, and converts with `to_frame`.
    """

    def __init__(self, model: AdditiveModel, points: Points | None = None) -> None:
        self._points = points
        self._classes = model.labels
        self._scale = model.link.scale
        self._rows = [row for b in range(model.n_outputs) for row in self._rows_of(model, b)]

    def _rows_of(self, model: AdditiveModel, output: int) -> Iterator[Row]:
        event = scored_classes(len(self._classes))[output]
        factor, offset = 1.0, 0.0
        if (points := self._points) is not None:
            factor = points.doubling * self._scale / math.log(2)
            offset = points.base - points.doubling * math.log2(points.odds)

        def row(name: str | int | None, item: Range, offset: float = 0.0) -> Row:
            count = item.size
            rate, score = float(item.totals[0]) / count, float(item.scores[0]) * factor + offset
            values = item.low, item.high, item.categories
            return Row(self._classes[event], name, item.condition, count, rate, score, *values)

        intercept = model.intercept[[output]]
        sizes = model.features.class_sizes
        everyone = Range("base", None, None, None, float(sizes.sum()), sizes[[event]], intercept)
        yield row(None, everyone, offset)
        schema = model.features.schema
        for feature in model.ranked_terms([output]):
            for item in ranges_of(schema, model.term(feature).for_outputs([output])):
                yield row(schema.name(feature), item)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]

    def to_frame(self, library: str = "pandas") -> Any:
        """The rows as a "pandas", "polars" or "pyarrow" table, with categories as lists of text."""
        columns = {f.name: [getattr(row, f.name) for row in self._rows] for f in fields(Row)}
        # A column of lists has one type, and features differ in the type of their labels.
        columns["categories"] = [
            None if own is None else list(map(str, own)) for own in columns["categories"]
        ]
        return nw.from_dict(columns, backend=library).to_native()  # type: ignore[arg-type]

    def __repr__(self) -> str:
        parts = []
        for caption, heading, groups in self._tables():
            lines = [heading, *(line for group in groups for line in group)]
            widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
            style = "{{:<{}}}  {{:>{}}}  {{:>{}}}  {{:>{}}}".format(*widths)
            groups[0].insert(0, heading)
            parts.append("\n".join(caption))
            parts += ["\n".join(style.format(*line) for line in group) for group in groups]
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        parts = []
        for caption, heading, groups in self._tables():
            parts += [f"<p>{'<br/>'.join(map(_escape, caption))}</p>", "<table>"]
            parts.append(f"<thead>{_html_line('th', heading)}</thead>")
            for group in groups:
                lines = "\n".join(_html_line("td", line) for line in group)
                parts.append(f'<tbody style="border-top: 1px solid #999">{lines}</tbody>')
            parts.append("</table>")
        # The classes tell MathJax 2 and 3 that dollar signs are not mathematics.
        return '<div class="tex2jax_ignore mathjax_ignore">\n{}\n</div>'.format("\n".join(parts))

    def _tables(self) -> Iterator[tuple[list[str], list[str], list[list[list[str]]]]]:
        """For each class: the caption's lines, the heading's cells, and each feature's lines."""
        for label, own_rows in groupby(self._rows, lambda row: row.label):
            rows = list(own_rows)
            unit = "score" if self._points is None else "points"
            heading = ["", "rows", f"share {printable(repr(label))}", unit]
            groups = groupby(rows, lambda row: row.feature)
            yield (
                self._caption(label, rows),
                heading,
                [list(map(self._cells, own)) for _, own in groups],
            )

    def _cells(self, row: Row) -> list[str]:
        digits = 4 if self._points is None else 1
        score = f"{round(row.score, digits) + 0.0:+.{digits}f}"
        count = f"{row.count:,.0f}" if row.count >= 1 else f"{row.count:.2g}"
        return [printable(row.condition), count, f"{row.event_rate:.1%}", score]

    def _caption(self, label: Any, rows: list[Row]) -> list[str]:
        this, first = printable(repr(label)), printable(repr(self._classes[0]))
        other = first if len(self._classes) == 2 else "the other classes"
        if (points := self._points) is None:
            meaning = f"A high score means {this}, and a low one {other}."
            odds = f"The log odds of {this} are {self._scale:.4g} times the score."
        else:
            high, low = (this, other) if points.doubling > 0 else (other, this)
            meaning = f"A high score means {high}, and a low one {low}."
            odds = (
                f"The odds of {this} are {points.odds:g} to 1 at {points.base:g} points, and "
                f"double with every {points.doubling:+g}."
            )
        usage = "Add one line of each feature to the base. What is not listed adds 0."
        if any(row.categories == () for row in rows):
            usage = (
                "Add one line of each feature to the base. A category that is not listed is rare "
                "if its feature has that line. Anything else adds 0."
            )
        return [meaning, odds, usage]


def _escape(text: str) -> str:
    # JupyterLab pairs dollar signs whatever the class, but never across elements.
    return html.escape(text).replace("$", "<span>$</span>")


def _html_line(tag: str, cells: list[str]) -> str:
    first = f'<{tag} style="text-align: left">{_escape(cells[0])}</{tag}>'
    rest = (f'<{tag} style="text-align: right">{_escape(cell)}</{tag}>' for cell in cells[1:])
    return f"<tr>{first}{''.join(rest)}</tr>"
