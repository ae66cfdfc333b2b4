"""Names and values, spelled so that a database reads back exactly what was meant."""

import bisect
import math
from decimal import Decimal
from fractions import Fraction

import numpy as np

_TINY = 2.0**-900
# SQLite reads 'inf' as 0, and PostgreSQL refuses 1e999.
_INFINITY = "CASE WHEN CAST('inf' AS DOUBLE PRECISION) > 0 THEN 'inf' ELSE '1e999' END"
_BACKSLASH = r"SUBSTR('\\', 1, 1)"  # One backslash, whether or not backslashes escape.


def identifier(name: str) -> str:
    """A quoted name."""
    if not name:
        raise ValueError("SQL has no empty name; give the table and its columns names")
    return _quoted(name, '"')


def text(value: str) -> str:
    """A quoted string. PostgreSQL has a setting under which a lone backslash would escape."""
    if "\\" not in value:
        return _quoted(value, "'")
    doubled = _quoted(value, "'").replace("\\", "\\\\")
    return rf"REPLACE({doubled}, '\\', {_BACKSLASH})"


def _quoted(value: str, mark: str) -> str:
    if "\0" in value:
        raise ValueError(f"SQL cannot hold the NUL in {value!r}; remove it before fitting")
    return mark + value.replace(mark, 2 * mark) + mark


def number(value: float) -> str:
    """A number that is exactly this double, once it meets another double.

    >>> number(2.5), number(-1e-7)
    ('2.5e0', '-1e-07')
    """
    value = float(value)
    if math.isinf(value):
        return as_double(_INFINITY) if value > 0 else f"-{as_double(_INFINITY)}"
    if 0 < abs(value) < _TINY:  # SQLite misreads these, and scaling by a power of two is exact.
        return f"({as_double(number(value / _TINY))} * {number(_TINY)})"
    written = digits(value)
    return written if "e" in written else f"{written}e0"  # DuckDB would else read a decimal.


def digits(value: float) -> str:
    """A finite double in few digits, but enough for every database."""
    shortest = repr(value)
    # The shortest digits may lie almost halfway to the next float, where SQLite can round wrongly.
    gap = Decimal.from_float(math.ulp(math.nextafter(value, 0)))
    if abs(Decimal(shortest) - Decimal.from_float(value)) > gap * Decimal("0.48"):
        return f"{value:.18g}"
    return shortest


def as_double(column: str) -> str:
    """Integers, decimals and 32-bit floats all compare as they do in the model."""
    return f"CAST({column} AS DOUBLE PRECISION)"


def as_text(column: str) -> str:
    """A column of any type as text that compares byte for byte, whatever its collation."""
    return f"CAST({column} AS VARCHAR) " + _by_database("COLLATE BINARY", 'COLLATE "C"')


def as_trimmed_text(column: str) -> str:
    """The same text without surrounding spaces, tabs and line breaks."""
    rest = _by_database(", CHAR(32, 9, 10, 13)", r"""COLLATE "C", E' \t\n\r'""")
    return f"TRIM(CAST({column} AS VARCHAR) {rest})"  # SQLite's TRIM drops the collation itself.


def _by_database(sqlite: str, others: str) -> str:
    """SQL for SQLite, and SQL for the others, where they share no spelling. Never pass users' text.

    Comments nest in DuckDB and PostgreSQL, which so skip to the second `*/`. SQLite's comment ends
    at the first, and it then skips from the `--` to the end of the line.
    """
    return f"/* /* */ {sqlite} -- */ {others}\n"


def last_tick(seconds: float, per_second: int) -> int:
    """The last tick of a clock that is at most `seconds` once it has been read as a float."""

    def as_float(tick: int) -> float:
        whole, rest = divmod(tick, per_second)
        return whole + rest / per_second

    nearest = round(Fraction(seconds) * per_second)
    reach = 2 + math.ceil(math.ulp(seconds) * per_second)
    ticks = range(nearest - reach, nearest + reach)
    return ticks[bisect.bisect_right(ticks, seconds, key=as_float) - 1]


def moment(nanoseconds: int) -> str:
    """The date and the UTC time this long after 1970.

    >>> moment(86_400_500_000_000)
    '1970-01-02 00:00:00.500000000'
    """
    whole, rest = divmod(nanoseconds, 10**9)
    date, time = str(np.datetime64(whole, "s")).split("T")
    return f"{date} {time}.{rest:09}"
