"""Comparing dates and durations with thresholds, which are in seconds."""

from collections.abc import Callable
from typing import TypeAlias

from gpustump.data.dates import GAP_MARKS
from gpustump.export.sql.expressions import Case, case, in_two_levels
from gpustump.export.sql.literals import as_trimmed_text, last_tick, moment, number, text

Steps: TypeAlias = list[tuple[float, str]]  # each threshold, and the result for values up to it

_HAS_DATES = "CAST('2000-01-01' AS DATE) = '2000-01-01'"  # SQLite makes the left side 2000.
_YEAR_1, _YEAR_10000 = -62_135_596_800, 253_402_300_800
_LONGEST_DURATION = 1e18


def duration_cases(column: str, steps: Steps) -> list[Case]:
    """Compare an INTERVAL."""
    cases = []
    for edge, result in steps:
        if abs(edge) < _LONGEST_DURATION:
            # Halfway between two microseconds, the database's own rounding cannot matter.
            edge = (last_tick(edge, 10**6) + 0.5) / 10**6
        cases.append((f"EXTRACT(EPOCH FROM {column}) <= {number(edge)}", result))
    return in_two_levels(cases)


def date_cases(column: str, steps: Steps, latest: str) -> list[Case]:
    """Compare timestamps where the database has them, and else ISO 8601 text in UTC."""
    # COALESCE widens a column of whole seconds, to which the threshold would else be rounded.
    typed = f"COALESCE({column}, CAST(NULL AS TIMESTAMP))"
    written = _without_utc_marks(f"CAST({column} AS VARCHAR)")
    return [
        (_HAS_DATES, _by_timestamp(typed, steps, latest)),
        (_is_not_in_utc(written), "NULL"),
        *_by_text(written, steps),
    ]


def text_date_cases(column: str, steps: Steps, latest: str, missing: str) -> list[Case]:
    """Compare text, even where the database has timestamps: the column may well be text there.

    Only a time with an offset from UTC needs the database to parse it. A column of dates is
    compared as it is if its text would not be ISO 8601.
    """
    trimmed = as_trimmed_text(column)
    written = _without_utc_marks(trimmed)
    marks = ", ".join(map(text, sorted(GAP_MARKS)))
    has_offset = f"({written} LIKE '____-__-__ __:%+%' OR {written} LIKE '____-__-__ __:%-%')"
    parsed = f"CAST({trimmed} AS TIMESTAMP WITH TIME ZONE)"
    return [
        (_has_another_datestyle(column), _by_microsecond(column, steps, latest)),
        (f"LOWER({trimmed}) IN ({marks})", missing),
        (f"{_HAS_DATES} AND {has_offset}", _by_timestamp(parsed, steps, latest)),
        (f"{written} NOT LIKE '____-__' AND {_is_not_in_utc(written)}", "NULL"),
        *_by_text(written, steps),
    ]


def _has_another_datestyle(column: str) -> str:
    """Whether the column has a type of date that PostgreSQL is set to write with the year last."""
    example = f"CASE WHEN 1 = 0 THEN {column} ELSE '2000-01-02' END"  # It takes the column's type.
    return f"SUBSTR(CAST({example} AS VARCHAR), 1, 4) <> '2000'"


def _by_microsecond(column: str, steps: Steps, latest: str) -> str:
    """PostgreSQL reads each threshold in the column's own type, so for a DATE it drops the time."""

    def is_at_most(nanoseconds: int) -> str:
        return f"{column} <= '{moment(nanoseconds // 1000 * 1000)}+00:00'"

    return case(in_two_levels(_cases(steps, is_at_most), depth=1), latest, depth=1)


def _by_timestamp(value: str, steps: Steps, latest: str) -> str:
    def is_at_most(nanoseconds: int) -> str:
        test = f"{value} <= '{moment(nanoseconds)}+00:00'"
        if nanoseconds % 1000 < 500:
            return test
        # PostgreSQL rounds such a threshold up to the next microsecond.
        return f"{test} AND {value} < '{moment((nanoseconds // 1000 + 1) * 1000)}+00:00'"

    return case(in_two_levels(_cases(steps, is_at_most), depth=1), latest, depth=1)


def _by_text(written: str, steps: Steps) -> list[Case]:
    return in_two_levels(_cases(steps, lambda nanoseconds: f"{written} <= '{moment(nanoseconds)}'"))


def _cases(steps: Steps, is_at_most: Callable[[int], str]) -> list[Case]:
    """A threshold whose year is not of four digits is before or after every date."""
    cases = []
    for edge, result in steps:
        if edge >= _YEAR_10000:
            cases.append(("1 = 1", result))
        elif edge >= _YEAR_1:
            cases.append((is_at_most(last_tick(edge, 10**9)), result))
    return cases


def _without_utc_marks(value: str) -> str:
    return f"REPLACE(REPLACE(REPLACE({value}, 'T', ' '), 'Z', ''), '+00:00', '')"


def _is_not_in_utc(written: str) -> str:
    """Whether the text is anything but a date, or a date and a time with no offset."""
    forms = [f"{written} LIKE '____-__-__{time}'" for time in ("", " __:__", " __:__:__")]
    forms.append(f"RTRIM({written}, '0123456789') LIKE '____-__-__ __:__:__.'")
    return "NOT ({})".format("\n    OR ".join(forms))
