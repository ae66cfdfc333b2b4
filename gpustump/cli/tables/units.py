"""Units before or after numbers, such as $, % and kg. A bare number has the unit ""."""

from __future__ import annotations

import re
from contextlib import suppress

from gpustump.cli.extras import pa, pc
from gpustump.cli.tables import notation as written

ZERO = r"0([.,]0*)?"  # It is the same in every unit, and often written with none.

# Prices with one of these in front are written with a decimal point, so $67,349 is thousands.
AMOUNT_WITH_POINT = rf"[(]?{written.SIGN}[$£¥₹].*"

# Accountants write $ - for 0.
_DASH_FOR_ZERO = rf"^({written.SYMBOL}){written.SPACE}*-$|^-{written.SPACE}*({written.SYMBOL})$"


def split(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell's bare number, and its unit. A cell that is no number stays, with a null unit."""
    encoded = text.dictionary_encode()
    cells = pc.replace_substring_regex(encoded.dictionary, _DASH_FOR_ZERO, r"\1\2 0")
    opening, before, number, after, closing = pc.extract_regex(cells, written.WITH_UNIT).flatten()
    nothing = pa.scalar("", text.type)
    bare = pc.binary_join_element_wise(opening, number, closing, nothing)
    bare = pc.replace_substring_regex(bare, r"^[(](.*)[)]$", r"-\1")  # ($5) is -5.
    units = pc.binary_join_element_wise(before, after, nothing)
    return pc.coalesce(bare, cells).take(encoded.indices), units.take(encoded.indices)


def usual_unit(sample: pa.Array) -> str:
    """The unit that most of these numbers have."""
    with suppress(pa.ArrowInvalid):
        sample.cast(pa.float64())
        return ""
    _, units = split(sample.filter(pc.invert(written.matches(sample, ZERO))))
    found = units.drop_null().to_pylist()
    return max(dict.fromkeys(found), key=found.count, default="")


def spellings(unit: str) -> pa.Array:
    """The units that mean the same as this one.

    A bare number can be an amount of money. With other units it may be on another scale: 0.5 may
    be 0.5% or 50%, and 800 beside 5k is not 800k.
    """
    if re.fullmatch(written.CURRENCY, unit):
        return pa.array([unit, ""])
    is_word = len(unit) > 3  # 1 year and 2 years share a unit, but 1 m and 2 ms do not.
    return pa.array([unit, unit.removesuffix("s")] if is_word else [unit])
