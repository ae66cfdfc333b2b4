"""Converting a column's cells to instants or durations. Nothing here depends on today's date."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from gpustump.cli.extras import pa, pc
from gpustump.cli.tables import notation as written
from gpustump.cli.tables.cells import Cells
from gpustump.cli.tables.files import evaluate
from gpustump.cli.tables.notation import Notation, count, matches
from gpustump.inputs.arrays import Floats

_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_MONTH_NAMED = ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
_IN_NUMBERS = {"dmy": "%d %m %Y", "mdy": "%m %d %Y", "ymd": "%Y %m %d"}
_HAS_TIME = r".*\d:\d\d.*"
_HAS_ZONE = r"\d{4}[-/].*\d:\d\d(:\d\d(\.\d*)?)?\s*[-+A-Za-z].*"
_MICROSECONDS = (
    f"CASE WHEN cell SIMILAR TO '{written.DURATION}' "
    "THEN epoch_us(TRY_CAST(regexp_replace(cell, '[+,]', '', 'g') AS INTERVAL)) "
    f"WHEN cell SIMILAR TO '{written.TIME_WITH_DOTS}' "
    "THEN epoch_us(TRY_CAST(replace(cell, '.', ':') AS INTERVAL)) "
    f"WHEN cell SIMILAR TO '{written.TIME_AM_OR_PM}' "
    "THEN epoch_us(try_strptime(replace(cell, ' ', ''), ['%I:%M%p', '%I:%M:%S%p'])::TIME) END"
)

_REAL_YEARS = range(1901, 2100)  # Others, such as 1900 and 9999, usually mean "no date".
_USUAL_BREAK = 30  # Spreadsheets read 29 as 2029, and 30 as 1930.
_NARROWEST_BREAK = 5
_EARLIEST_MIDDLE = 1940


@dataclass
class DateFormat:
    """How one column's dates are read, in as many batches as it takes.

    Times with an offset become instants in UTC, and times without one stay without a zone.
    """

    first_year: int | None = None  # of the hundred that two-digit years stand for
    has_short_years: bool = False  # Whether training's dates had two-digit years.
    zoned: bool | None = None  # Whether times have a zone. If None, the first time settles it.

    def __post_init__(self) -> None:
        self._others = "the times above it" if self.zoned is None else "the times in training"

    @classmethod
    def learn(cls, cells: Cells, notation: Notation) -> DateFormat:
        """The format of a training column, which puts its two-digit years in one run."""
        if not cells.is_text:
            return cls()
        text = _with_colons(cells.present().unique())
        short = text.filter(matches(text, _short_year(notation)))
        if len(short) == 0:
            return cls()
        years = evaluate(f"year({_instant(notation)}) % 100", short).drop_null()
        return cls(notation.first_year or _choose_first_year(years.unique().to_pylist()), True)

    def read(self, cells: Cells, notation: Notation, remedy: str = "") -> pa.Array:
        """The cells as timestamps."""
        dates = self._parse(cells, notation, remedy) if cells.is_text else cells.values
        if pa.types.is_timestamp(cells.values.type):
            has_time = dates.is_valid()
            self._check_zones(cells, has_time, pc.and_(has_time, bool(dates.type.tz)))
        if self.has_short_years and self.first_year and pa.types.is_temporal(dates.type):
            _refuse_other_centuries(cells, dates, self.first_year)
        return dates

    def _parse(self, cells: Cells, notation: Notation, remedy: str) -> pa.Array:
        encoded = cells.present().dictionary_encode()
        text = _with_colons(encoded.dictionary)

        def rows_like(pattern: str) -> pa.Array:
            return matches(text, pattern).take(encoded.indices)

        if notation.date_order in (None, "ymd"):
            year = r"\d{4}" if notation.date_order else r"(\d\d?|\d{4})"
            undecided = rows_like(written.TWO_NUMBERS + year + written.TIME)
            problem = "which depends on the order of day and month"
            cells.refuse(undecided, problem, "give --date-order")
        instants = evaluate(_instant(notation), text).take(encoded.indices)
        if pc.any(is_short := rows_like(_short_year(notation))).as_py():
            if first_year := notation.first_year or self.first_year:
                instants = pc.if_else(is_short, _in_century(instants, first_year), instants)
            else:
                advice = "give --first-year, such as 1930"
                cells.refuse(is_short, "whose century is unclear", advice)
        is_stray = pc.and_(encoded.is_valid(), instants.is_null())
        cells.refuse_strays(is_stray, "which is not a date such as 2024-01-31", remedy)
        self._check_zones(cells, rows_like(_HAS_TIME), rows_like(_HAS_ZONE))
        return instants.cast(pa.timestamp("us", "UTC" if self.zoned else None))

    def _check_zones(self, cells: Cells, has_time: pa.Array, has_zone: pa.Array) -> None:
        """A time with no zone may be hours away from the same time with one."""
        if not pc.any(has_time).as_py():
            return
        if self.zoned is None:
            self.zoned = has_zone.filter(has_time)[0].as_py()
        cells.refuse(
            pc.and_(has_time, pc.not_equal(has_zone, self.zoned)),
            f"which has {'no' if self.zoned else 'a'} time zone, unlike {self._others}",
            "give every time its offset, or none",
        )


def read_durations(cells: Cells, remedy: str = "") -> pa.Array:
    """The cells as lengths of time. A bare number is none, because its unit is unknown."""
    text = replace(cells, values=cells.values.cast(pa.large_string())).present()
    encoded = text.dictionary_encode()
    if count(encoded.dictionary, r"\d+:\d\d:\d\d.*"):
        cells.refuse(
            matches(text, r"(2[5-9]|[3-5]\d):\d\d"),
            "which may be hours or minutes",
            "write every cell as hours:minutes:seconds",
        )
    microseconds = evaluate(_MICROSECONDS, encoded.dictionary).take(encoded.indices)
    cells.refuse_strays(
        pc.and_(encoded.is_valid(), microseconds.is_null()),
        "which is not a duration or a time, such as '2 days 01:30:00' or '13:30'",
        remedy,
    )
    return microseconds.cast(pa.duration("us"))


def first_year_around(seconds: Floats) -> int | None:
    """The first of 100 years with these instants in their middle, or None if none hold them all."""
    instants = seconds[np.isfinite(seconds)].astype("datetime64[s]")
    years = instants.astype("datetime64[Y]").astype(int) + 1970
    real = [year for year in years.tolist() if year in _REAL_YEARS]
    if not real or max(real) - min(real) > 100 - _NARROWEST_BREAK:
        return None
    return (min(real) + max(real)) // 2 - 50


def _choose_first_year(short_years: Collection[int]) -> int | None:
    """The first of 100 years with these in their middle, or None if they have no clear start.

    Two-digit years lie on a circle, and a wide gap in it parts the latest from the earliest.

    >>> _choose_first_year(range(39, 100)), _choose_first_year([98, 99, 0, 1, 2])
    (1919, 1950)
    """
    years = sorted(set(short_years))
    if not years:
        return 1900 + _USUAL_BREAK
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


def _refuse_other_centuries(cells: Cells, dates: pa.Array, first_year: int) -> None:
    """A full year outside the hundred that were chosen for two-digit ones may show them wrong."""
    others = [year for year in _REAL_YEARS if not first_year <= year < first_year + 100]
    cells.refuse(
        pc.is_in(pc.year(dates), pa.array(others, pa.int64())),
        f"but two-digit years were read as {first_year} to {first_year + 99} in fitting",
        "fit with the right --first-year, or with full years",
    )


def _with_colons(text: pa.Array) -> pa.Array:
    """Write the times 18.30 and 18.30.00 after a date as 18:30 and 18:30:00."""
    text = pc.replace_substring_regex(text, r"(\d[ T]\d\d?)\.(\d\d)\.(\d\d)", r"\1:\2:\3")
    return pc.replace_substring_regex(text, r"(\d[ T]\d\d?)\.(\d\d)", r"\1:\2")


def _short_year(notation: Notation) -> str:
    """The pattern of a date whose year has two digits."""
    in_numbers = rf"{written.TWO_NUMBERS}\d\d"
    if notation.date_order == "ymd":
        in_numbers = r"\d\d[-/.]\d\d?[-/.]\d\d?"
    return rf"({in_numbers}|{written.DAY_AND_NAME}\d\d){written.TIME}"


def _in_century(instants: pa.Array, first_year: int) -> pa.Array:
    """Move each to the hundred years from `first_year`. A day that does not exist there is null."""
    year = f"{first_year} + (year(cell) - {first_year % 100}) % 100"
    return evaluate(f"try(make_date({year}, month(cell), day(cell)) + cell::TIME)", instants)


def _instant(notation: Notation) -> str:
    """SQL for the instant that `cell` stands for, or NULL. A two-digit year gets any century."""
    return (
        f"CASE WHEN cell SIMILAR TO '{written.YEAR_FIRST}' "
        "THEN TRY_CAST(cell AS TIMESTAMPTZ)::TIMESTAMP "
        f"WHEN cell SIMILAR TO '{written.FULL_YEAR_LAST}' THEN {_strptime(notation, '%Y')} "
        f"WHEN cell SIMILAR TO '{_short_year(notation)}' THEN {_strptime(notation, '%y')} END"
    )


def _strptime(notation: Notation, year: str) -> str:
    """SQL that parses `cell` as a date that is not ISO's, given the code for its year."""
    days = list(_MONTH_NAMED)
    if notation.date_order is not None:
        days.insert(0, _IN_NUMBERS[notation.date_order])  # Each format that fails takes time.
    formats = [day.replace("%Y", year) + time for day in days for time in _TIMES]
    spaced = r"regexp_replace(cell, '^(\w+)[-/.](\w+)[-/.]', '\1 \2 ')"
    return f"try_strptime({spaced}, {formats})"
