"""Converting a column's cells to instants.

A column's two-digit years are read as the hundred years from its `first_year`.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from gpustump.cli.extras import pa, pc
from gpustump.cli.tables import notation as written
from gpustump.cli.tables.cells import FileColumn
from gpustump.cli.tables.database import evaluate
from gpustump.cli.tables.notation import Notation, matches
from gpustump.inputs.arrays import Floats

REAL_YEARS = range(1901, 2100)  # Others, such as 1900 and 9999, are usually marks for "no date".

_USUAL_BREAK = 30  # Spreadsheets read 29 as 2029, and 30 as 1930.
_NARROWEST_BREAK = 5
_EARLIEST_MIDDLE = 1940


def choose_first_year(short_years: Collection[int]) -> int | None:
    """The first of 100 years with these in their middle, or None if they have no clear start.

    Two-digit years lie on a circle, and a wide gap in it parts the latest from the earliest.

    >>> choose_first_year(range(39, 100)), choose_first_year([98, 99, 0, 1, 2])
    (1919, 1950)
    """
    years = sorted(set(short_years))
    previous = [years[-1] - 100, *years[:-1]]
    gap_before = {year: year - before for year, before in zip(years, previous, strict=True)}
    earliest = max(years, key=lambda year: gap_before[year])
    if gap_before[earliest] < _NARROWEST_BREAK:
        return None
    # A few scattered years leave several wide gaps, and then the usual one is the likeliest.
    usual = next((year for year in years if year >= _USUAL_BREAK), years[0])
    if 2 * gap_before[usual] >= gap_before[earliest]:
        earliest = usual
    middle = earliest + (100 - gap_before[earliest]) // 2
    return _EARLIEST_MIDDLE + (middle - _EARLIEST_MIDDLE) % 100 - 50


def first_year_around(seconds: Floats) -> int | None:
    """The first of 100 years with these instants in their middle, or None if none hold them all."""
    instants = seconds[np.isfinite(seconds)].astype("datetime64[s]")
    years = instants.astype("datetime64[Y]").astype(int) + 1970
    real = [year for year in years.tolist() if year in REAL_YEARS]
    if not real or max(real) - min(real) > 100 - _NARROWEST_BREAK:
        return None
    return (min(real) + max(real)) // 2 - 50


_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_MONTH_NAMED = ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
_YEAR_LAST = {"dmy": "%d %m %Y", "mdy": "%m %d %Y", "ymd": "%d %m %Y"}  # See _with_year_last.

_HAS_TIME = r".*\d:\d\d.*"
_HAS_ZONE = r"\d{4}[-/].*\d:\d\d(:\d\d(\.\d*)?)?\s*[-+A-Za-z].*"
_AROUND_SHORT_YEAR = (
    r"^(?P<day>\d\d?[-/.]\d\d?[-/.]|\d\d?[ -][A-Za-z]{3,9}[ -]|[A-Za-z]{3,9} \d\d?, )"
    r"(?P<year>\d\d)(?P<time>[ T]\d\d?:\d\d.*|)$"
)


class DateReader:
    """Reads one column, in as many batches as it takes.

    Times with an offset become instants in UTC, and times without one stay without a zone.
    """

    def __init__(self, first_year: int | None, zoned: bool | None = None) -> None:
        self._first_year = first_year  # of the hundred that two-digit years stand for
        self.zoned = zoned  # Whether times have a zone. If None, the first time settles it.
        self._others = "the times above it" if zoned is None else "the times in training"

    def read(self, cells: FileColumn, notation: Notation, remedy: str = "") -> pa.Array:
        """The cells as timestamps."""
        if not cells.is_text:
            if pa.types.is_timestamp(cells.values.type):
                has_time = cells.values.is_valid()
                self._check_zones(cells, has_time, pc.and_(has_time, bool(cells.values.type.tz)))
            return cells.values
        encoded = cells.present().dictionary_encode()
        text = _with_colons(encoded.dictionary)

        def refuse(wrong: pa.Array, problem: str, remedy: str) -> None:
            cells.refuse(wrong.take(encoded.indices), problem, remedy)

        if notation.date_order in (None, "ymd"):
            undecided = written.YEAR_LAST if notation.date_order else written.NEEDS_DATE_ORDER
            problem = "which depends on the order of day and month"
            refuse(matches(text, undecided), problem, "give --date-order")
        text = _with_year_last(text, notation)
        if self._first_year is None:
            problem = "whose century is unclear"
            refuse(matches(text, _AROUND_SHORT_YEAR), problem, "give --first-year, such as 1930")
        else:
            text = _with_full_years(text, self._first_year)
        instants = evaluate(_parsing(notation), text)
        is_stray = instants.is_null().take(encoded.indices)
        cells.refuse_strays(is_stray, "which is not a date such as 2024-01-31", remedy)

        has_time = matches(text, _HAS_TIME).take(encoded.indices)
        self._check_zones(cells, has_time, matches(text, _HAS_ZONE).take(encoded.indices))
        zone = "UTC" if self.zoned else None
        return instants.cast(pa.timestamp("us", zone)).take(encoded.indices)

    def _check_zones(self, cells: FileColumn, has_time: pa.Array, has_zone: pa.Array) -> None:
        """A time with no zone may be hours away from the same time with one."""
        if not pc.any(has_time).as_py():
            return
        if self.zoned is None:
            self.zoned = has_zone.filter(has_time)[0].as_py()
        problem = f"which has a time zone, unlike {self._others}"
        if self.zoned:
            problem = f"which has no time zone, unlike {self._others}"
        differs = pc.and_(has_time, pc.not_equal(has_zone, self.zoned))
        cells.refuse(differs, problem, "give every time its offset, or none")


def short_years(cells: FileColumn, notation: Notation) -> list[int]:
    """The distinct two-digit years in a column."""
    if not cells.is_text:
        return []
    text = _with_year_last(_with_colons(cells.present()), notation)
    short = text.filter(matches(text, _AROUND_SHORT_YEAR)).unique()
    years = pc.struct_field(pc.extract_regex(short, _AROUND_SHORT_YEAR), "year")
    return years.unique().cast(pa.int64()).to_pylist()


def first_year_of(cells: FileColumn, notation: Notation, given: int | None) -> int | None:
    """Where a training column's two-digit years start. None if it has none, or that is unclear."""
    years = short_years(cells, notation)
    return (given or choose_first_year(years)) if years else None


def refuse_other_centuries(cells: FileColumn, dates: pa.Array, first_year: int) -> None:
    """A full year outside the hundred that were chosen for two-digit ones may show them wrong."""
    if not pa.types.is_temporal(dates.type):
        return
    others = [year for year in REAL_YEARS if not first_year <= year < first_year + 100]
    cells.refuse(
        pc.is_in(pc.year(dates), pa.array(others, pa.int64())),
        f"but two-digit years were read as {first_year} to {first_year + 99} in fitting",
        "fit with the right --first-year, or with full years",
    )


def _with_colons(text: pa.Array) -> pa.Array:
    """Write the times 18.30 and 18.30.00 after a date as 18:30 and 18:30:00."""
    text = pc.replace_substring_regex(text, r"(\d[ T]\d\d?)\.(\d\d)\.(\d\d)", r"\1:\2:\3")
    return pc.replace_substring_regex(text, r"(\d[ T]\d\d?)\.(\d\d)", r"\1:\2")


def _with_year_last(text: pa.Array, notation: Notation) -> pa.Array:
    """Turn a two-digit year, month and day round, so that they read as day, month and year."""
    if notation.date_order != "ymd":
        return text
    return pc.replace_substring_regex(text, r"^(\d\d)[-/.](\d\d?)[-/.](\d\d?)\b", r"\3/\2/\1")


def _with_full_years(text: pa.Array, first_year: int) -> pa.Array:
    is_short = matches(text, _AROUND_SHORT_YEAR)
    if not pc.any(is_short).as_py():
        return text
    day, short, time = pc.extract_regex(text, _AROUND_SHORT_YEAR).flatten()
    hundred = sorted(range(first_year, first_year + 100), key=lambda year: year % 100)
    full = pa.array(map(str, hundred), text.type).take(short.cast(pa.int64()))
    joined = pc.binary_join_element_wise(day, full, time, pa.scalar("", text.type))
    return pc.if_else(is_short, joined, text)


def _parsing(notation: Notation) -> str:
    """SQL for the instant that `cell` stands for, or NULL."""
    days = list(_MONTH_NAMED)
    if notation.date_order is not None:
        days.append(_YEAR_LAST[notation.date_order])
    formats = [day + time for day in days for time in _TIMES]
    spaced = r"regexp_replace(cell, '^(\w+)[-/.](\w+)[-/.]', '\1 \2 ')"
    return (
        f"CASE WHEN cell SIMILAR TO '{written.YEAR_FIRST}' "
        "THEN TRY_CAST(cell AS TIMESTAMPTZ)::TIMESTAMP "
        f"WHEN cell SIMILAR TO '{written.YEAR_LAST}|{written.MONTH_NAMED}' "
        f"THEN try_strptime({spaced}, {formats}) END"
    )
