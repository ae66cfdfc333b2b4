"""Converting a column's cells to numbers, dates or labels, or naming the cell that is none."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

from gpustump.cli.extras import pa, pc
from gpustump.cli.tables import notation as written
from gpustump.cli.tables.database import connect
from gpustump.cli.tables.notation import Notation, matches
from gpustump.cli.terminal import excerpt

_SAMPLE_ROWS = 4096
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_MONTH_NAMED = ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
_YEAR_LAST = {"dmy": "%d %m %Y", "mdy": "%m %d %Y"}


def tidy(label: str) -> str:
    """A label without the differences that nobody can see."""
    return unicodedata.normalize("NFC", label.replace("\u00a0", " ").strip())


def plain_label(label: str) -> str | None:
    """A tidy label, or None if it marks a missing value."""
    return None if (label := tidy(label)) in written.MISSING else label


@dataclass(frozen=True)
class Cells:
    """A column, or a stretch of one, as the file has it. Only text needs converting."""

    name: str
    values: pa.Array
    start: int = 0  # The number of data rows above these.

    @property
    def is_text(self) -> bool:
        """Whether the cells have no type of their own."""
        return pa.types.is_large_string(self.values.type) or pa.types.is_string(self.values.type)

    @cached_property
    def sample(self) -> pa.Array:
        """Cells that have a value, from all over a column of text."""
        step = max(1, len(self.values) // _SAMPLE_ROWS) | 1
        sample = _present(self.values[::step]).drop_null()
        if step > 1 and len(sample) < _SAMPLE_ROWS // 16:
            return _present(self.values).drop_null()[:_SAMPLE_ROWS]
        return sample

    def numbers(self, notation: Notation, remedy: str = "") -> pa.Array:
        """The cells as numbers, with true as 1 and false as 0."""
        if not self.is_text:
            return self.values
        mark = notation.decimal or "point"
        point_is_safe = mark == "point" and (notation.decimal or not notation.points_may_group)
        if point_is_safe:
            with suppress(pa.ArrowInvalid):
                return self.values.cast(pa.float64())
        cells = _present(self.values)
        if point_is_safe:
            with suppress(pa.ArrowInvalid):
                return cells.cast(pa.float64())
        if notation.decimal is None:
            doubtful = ".*,.*" + (r"|.*\..*" if notation.points_may_group else "")
            either = pc.and_(matches(cells, doubtful), matches(cells, written.NUMBER["comma"]))
            self.refuse(either, "which depends on the decimal mark; give --decimal point or comma")
        for word, digit in (("true", "1"), ("false", "0")):
            cells = pc.replace_substring_regex(cells, f"^(?i:{word})$", digit)
        problem = "which is not a number" + (" with a decimal comma" if mark == "comma" else "")
        self.refuse(
            pc.invert(matches(cells, written.NUMBER[mark])), f"{problem}; correct it{remedy}"
        )
        grouping = "," if mark == "point" else r"\."
        cells = pc.replace_substring_regex(cells, f"{grouping}|{written.GROUPING_SPACE}", "")
        for theirs, ours in ((",", "."), ("\u2212", "-")):
            cells = pc.replace_substring(cells, theirs, ours)
        return cells.cast(pa.float64())

    def exact_numbers(self, notation: Notation, remedy: str = "") -> pa.Array:
        """Numbers that serve as labels: integers where they are whole, with no digit lost."""
        if self.is_text:
            with suppress(pa.ArrowInvalid):
                return _present(self.values).cast(pa.int64())
        numbers = self.numbers(notation, remedy)
        if pa.types.is_floating(numbers.type) or pa.types.is_decimal(numbers.type):
            numbers = numbers.cast(pa.float64())
            numbers = _null_where(pc.is_nan(numbers), numbers)
            with suppress(pa.ArrowInvalid):
                return numbers.cast(pa.int64())
        return numbers

    def dates(self, notation: Notation, remedy: str = "") -> pa.Array:
        """The cells as instants. One with no time zone is in UTC."""
        if not self.is_text:
            return self.values
        days = list(_MONTH_NAMED)
        if notation.date_order is None:
            either = matches(_present(self.values), written.YEAR_LAST)
            self.refuse(either, "which depends on the order of day and month; give --date-order")
        else:
            days.append(_YEAR_LAST[notation.date_order])
        formats = [day + time for day in days for time in _TIMES]
        spaced = r"regexp_replace(cell, '^(\w+)[-/.](\w+)[-/.]', '\1 \2 ')"
        return self._evaluate(
            f"CASE WHEN cell SIMILAR TO '{written.YEAR_FIRST}' "
            "THEN TRY_CAST(cell AS TIMESTAMPTZ)::TIMESTAMP "
            f"WHEN cell SIMILAR TO '{written.YEAR_LAST}|{written.MONTH_NAMED}' "
            f"THEN try_strptime({spaced}, {formats}) END",
            f"which is not a date with a full year, such as 2024-01-31; correct it{remedy}",
        )

    def durations(self, notation: Notation, remedy: str = "") -> pa.Array:
        """The cells as lengths of time. A bare number is none, because its unit is unknown."""
        as_text = Cells(self.name, self.values.cast(pa.large_string()), self.start)
        microseconds = as_text._evaluate(
            f"CASE WHEN cell SIMILAR TO '{written.DURATION}' "
            "THEN epoch_us(TRY_CAST(regexp_replace(cell, '[+,]', '', 'g') AS INTERVAL)) END",
            f"which is not a duration such as '2 days 01:30:00'; correct it{remedy}",
        )
        return microseconds.cast(pa.duration("us"))

    def labels(self, rename: Callable[[str], str | None]) -> pa.Array:
        """The cells as categories. `rename` is called once for each distinct cell."""
        encoded = self.values.dictionary_encode()
        distinct = encoded.dictionary.cast(pa.large_string()).to_pylist()
        renamed = pa.array(map(rename, distinct), pa.large_string())
        return renamed.dictionary_encode().take(encoded.indices)

    def refuse(self, wrong: pa.Array, problem: str) -> None:
        """Raise for the first cell where `wrong` is true."""
        if len(rows := pc.indices_nonzero(wrong)):
            row = rows[0].as_py()
            raise ValueError(
                f"column {self.name!r} has {excerpt(self.values[row].as_py())} in data row "
                f"{self.start + row + 1}, {problem}"
            )

    def _evaluate(self, expression: str, problem: str) -> pa.Array:
        """Convert each distinct `cell` in DuckDB. A result of NULL is the user's problem."""
        encoded = _present(self.values).dictionary_encode()
        with connect() as database:
            distinct = database.from_arrow(pa.table({"cell": encoded.dictionary}))
            results = distinct.select(expression).to_arrow_table().column(0).combine_chunks()
        converted = results.take(encoded.indices)
        self.refuse(pc.and_(encoded.is_valid(), converted.is_null()), problem)
        return converted


def _present(text: pa.Array) -> pa.Array:
    """The text trimmed, and null where it marks a missing number or date."""
    text = pc.utf8_trim_whitespace(text)
    return _null_where(pc.is_in(text, _no_value()), text)


@cache
def _no_value() -> pa.Array:
    return pa.array(written.NO_VALUE)


def _null_where(condition: pa.Array, values: pa.Array) -> pa.Array:
    return pc.if_else(condition, pa.scalar(None, values.type), values)
