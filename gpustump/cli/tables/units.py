"""Percent signs and currency symbols beside numbers. A bare number has the unit ""."""

from __future__ import annotations

import re
from contextlib import suppress

from gpustump.cli.extras import pa, pc
from gpustump.cli.tables import notation as written

PERCENT = "%"
ZERO = r"0([.,]0*)?"  # It is the same in every unit, and often written with none.

# Prices with one of these in front are written with a decimal point, so $67,349 is thousands.
AMOUNT_WITH_POINT = rf"[(]?{written.SIGN}[$£¥₹].*"


def units_of(text: pa.Array) -> pa.Array:
    """The unit of each cell, or null where it has none."""
    return pc.struct_field(pc.extract_regex(text, f"(?P<unit>{written.UNIT})"), "unit")


def usual_unit(sample: pa.Array) -> str:
    """The unit that most of these numbers have."""
    with suppress(pa.ArrowInvalid):
        sample.cast(pa.float64())
        return ""
    numbers = sample.filter(written.matches(sample, written.LIKE_A_NUMBER))
    numbers = numbers.filter(pc.invert(written.matches(numbers, ZERO)))
    units = units_of(numbers).to_pylist()
    return max(dict.fromkeys(units), key=units.count, default=None) or ""


def without_unit(text: pa.Array, unit: str) -> pa.Array:
    """The cells as bare numbers. Accountants write ($5) for -5, and $ - for 0."""
    symbol, spaces = re.escape(unit), f"{written.SPACE}*"
    for pattern, replacement in [
        (rf"^{symbol}{spaces}-$|^-{spaces}{symbol}$", "0"),
        (rf"^([(]?{written.SIGN}){symbol}{spaces}|{spaces}{symbol}([)]?)$", r"\1\2"),
        (r"^[(](.*)[)]$", r"-\1"),
    ]:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text
