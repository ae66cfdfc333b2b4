"""Names and values, spelled so that a database reads back exactly what was meant."""

import bisect
import math
from fractions import Fraction
from typing import TypeAlias

import numpy as np

Case: TypeAlias = tuple[str, str]  # a test and its result

_TINY = 2.0**-900


def identifier(name: str) -> str:
    """A quoted name."""
    if not name:
        raise ValueError("SQL has no empty name; give the table and its columns names")
    return _quoted(name, '"')


def text(value: str) -> str:
    """A quoted string."""
    return _quoted(value, "'")


def _quoted(value: str, mark: str) -> str:
    if "\0" in value:
        raise ValueError(f"SQL cannot hold the NUL in {value!r}; remove it before fitting")
    return mark + value.replace(mark, 2 * mark) + mark


def number(value: float) -> str:
    """A double. Without an exponent it would be a decimal, and be compared in another type.

    >>> number(2.5), number(-1e-7)
    ('2.5e0', '-1e-07')
    """
    value = float(value)
    if math.isinf(value):
        return "1e999" if value > 0 else "-1e999"
    if 0 < abs(value) < _TINY:  # SQLite misreads these, and scaling by a power of two is exact.
        return f"({number(value / _TINY)} * {number(_TINY)})"
    digits = repr(value)
    # The shortest digits may lie almost halfway to the next float, where SQLite can round wrongly.
    gap = Fraction(math.ulp(math.nextafter(value, 0)))
    if abs(Fraction(digits) - Fraction(value)) > gap * Fraction(48, 100):
        digits = f"{value:.18g}"
    return digits if "e" in digits else f"{digits}e0"


def as_double(column: str) -> str:
    """Booleans, integers, decimals and 32-bit floats all compare as they do in the model."""
    return f"CAST({column} AS DOUBLE PRECISION)"


def as_trimmed_text(column: str) -> str:
    """A column of any type as text, without surrounding spaces."""
    return f"TRIM(CAST({column} AS VARCHAR))"


def last_tick(seconds: float, per_second: int) -> int:
    """The last tick of a clock that is at most `seconds` once it has been read as a float."""

    def as_float(tick: int) -> float:
        whole, rest = divmod(tick, per_second)
        return whole + rest / per_second

    nearest = round(Fraction(seconds) * per_second)
    reach = 2 + math.ceil(math.ulp(seconds) * per_second)
    ticks = range(nearest - reach, nearest + reach)
    return ticks[bisect.bisect_right(ticks, seconds, key=as_float) - 1]


def last_moment(seconds: float) -> str:
    """The date and the UTC time of the last nanosecond that is at most `seconds` after 1970.

    >>> last_moment(86400.5)
    '1970-01-02 00:00:00.500000000'
    """
    whole, rest = divmod(last_tick(seconds, 10**9), 10**9)
    date, time = str(np.datetime64(whole, "s")).split("T")
    return f"{date} {time}.{rest:09}"
