"""How people write numbers, units, dates and missing values, and which way one file does."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from gpustump.cli.extras import pa, pc

# Fewer marks are missing among categories than among numbers, as "none" and "-" can be labels.
MISSING_LABELS = frozenset(
    ["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"]
)

# Patterns are for whole cells, and mean the same to Python and to Arrow.
GROUPING_SPACE = "[ '\u00a0\u202f\u2019]"
SPACE = "[ \u00a0\u202f]"
CURRENCY = "[A-Z]{0,2}[$¢-¥฿\u20a0-\u20cf\uffe0-\uffe6]"  # Unicode's ranges of currency signs
SYMBOL = f"%|{CURRENCY}"
SIGN = "[-+\u2212]?"
_EXPONENT = r"(?:[eE][-+]?\d+)?"


def _number(decimal: str, grouping: str) -> str:
    whole = rf"(\d+|[1-9]\d?\d?(({grouping}|{GROUPING_SPACE})\d\d\d)+)"
    return rf"{SIGN}(({whole}({decimal}\d*)?|{decimal}\d+){_EXPONENT}|(?i:inf|infinity))"


NUMBER = {"point": _number(r"\.", ","), "comma": _number(",", r"\.")}
_DIGITS = rf"[(]?{SIGN}[.,]?\d(?:[\d.,]|{GROUPING_SPACE}\d)*{_EXPONENT}-?"
LIKE_A_NUMBER = rf"[(]?{SIGN}({SYMBOL})?{SPACE}*{_DIGITS}{SPACE}*({SYMBOL})?[)]?"
ANY_NUMBER = f"{LIKE_A_NUMBER}|{NUMBER['point']}"
ZERO = r"0([.,]0*)?"  # It is the same in every unit, and often written with none.
BOOLEAN = "(?i:true|false)"
CODE = r"0\d+"

# Only Arrow reads these three. \pL is any letter, \p{Sc} a currency sign, and \p{So} such as °.
_UNIT_BEFORE = r"\pL{2,}\.|[\pL\p{Sc}%]*"
_UNIT_AFTER = r"/?[\pL\p{Sc}\p{So}%‰][^\d()]*|[a-z]?m[23]|"
_WITH_UNIT = (
    rf"^(?P<opening>[(]?{SIGN})(?P<before>{_UNIT_BEFORE}){SPACE}*(?P<number>{_DIGITS})"
    rf"{SPACE}*(?P<after>{_UNIT_AFTER})(?P<closing>[)]?)$"
)
# Prices with one of these in front are written with a decimal point, so $67,349 is thousands.
AMOUNT_WITH_POINT = rf"[(]?{SIGN}[$£¥₹].*"
# Accountants write $ - for 0.
_DASH_FOR_ZERO = rf"^({SYMBOL}){SPACE}*-$|^-{SPACE}*({SYMBOL})$"

TIME = r"([ T]\d\d?[:.]\d\d.*)?"
YEAR_FIRST = rf"\d{{4}}[-/]\d\d?[-/]\d\d?{TIME}"
# What comes before a year that is last: "31/01/", and "31 Jan " or "Jan 31, ".
TWO_NUMBERS = r"\d\d?[-/.]\d\d?[-/.]"
DAY_AND_NAME = r"(\d\d?[ -][A-Za-z]{3,9}[ -]|[A-Za-z]{3,9} \d\d?, )"
FULL_YEAR_LAST = rf"({TWO_NUMBERS}|{DAY_AND_NAME})\d{{4}}{TIME}"

_MONTH = r"(0?[1-9]|1[0-2])"
_DAY = r"(0?[1-9]|[12]\d|3[01])"
_ABOVE_12 = r"(1[3-9]|2\d|3[01])"
# Narrower than what is read, so that versions (1.2.10) and sort codes (20-45-67) stay text.
_LIKE_A_SHORT_YEAR = (
    rf"(\d\d?/\d\d?/|\d\d\.\d\d\.|{_DAY}-{_MONTH}-|{_MONTH}-{_DAY}-|\d\d?[ -][A-Za-z]{{3}}[ -])"
    rf"\d\d{TIME}"
)
LIKE_A_DATE = f"{YEAR_FIRST}|{FULL_YEAR_LAST}|{_LIKE_A_SHORT_YEAR}"
_YEAR = rf"(\d\d|\d{{4}}){TIME}"
_DATE_ORDER = {
    "dmy": rf"{_ABOVE_12}[-/]\d\d?[-/]{_YEAR}|\d\d?\.\d\d?\.{_YEAR}",
    "mdy": rf"\d\d?[-/]{_ABOVE_12}[-/]{_YEAR}",
}
_YEAR_MONTH_DAY = rf"\d\d[-/.]{_MONTH}[-/.]{_DAY}{TIME}"

DURATION = r"(-?\d+ days?,? )?[-+]?\d+:[0-5]\d(:\d\d(\.\d+)?)?|-?\d+ days?"
TIME_WITH_DOTS = r"([01]?\d|2[0-4])\.([0-5]\d)\.([0-5]\d)"
TIME_AM_OR_PM = r"(\d\d?:\d\d(:\d\d)?) ?([AaPp][Mm])"


@dataclass(frozen=True)
class Notation:
    """How one file writes numbers and dates.

    None means that nothing has settled it, so a cell that depends on it is an error.
    """

    decimal: str | None
    date_order: str | None
    first_year: int | None  # of the hundred that two-digit years stand for
    points_may_group: bool  # Whether the file may be from where 1.234 is over a thousand.
    years_may_lead: bool  # Whether it may be from where 14/06/16 is in 2014.

    def settled_by(self, samples: Sequence[tuple[str, pa.Array]]) -> Notation:
        """Fill in what is still open, from cells that can be read only one way.

        Each sample is a column's kind, and some of its cells.
        """
        decimal, date_order = self.decimal, self.date_order
        if decimal is None:
            numbers = _distinct(cells for kind, cells in samples if kind == "number")
            decimal = _most_fitting(pc.replace_substring_regex(numbers, _WITH_UNIT, r"\3"), NUMBER)
        if date_order is None:
            dates = [cells for kind, cells in samples if kind == "date"]
            telling = [cells for cells in dates if not self._may_start_with_years(cells)]
            date_order = _most_fitting(_distinct(telling), _DATE_ORDER)
        return replace(self, decimal=decimal, date_order=date_order)

    def _may_start_with_years(self, dates: pa.Array) -> bool:
        """14/06/16 may have its day or its year first. Years vary less than days do."""
        if len(dates) == 0 or count(dates, _YEAR_MONTH_DAY) < len(dates):
            return False
        firsts, lasts = pc.extract_regex(dates, r"^(?P<first>\d+).\d+.(?P<last>\d+)").flatten()
        return self.years_may_lead or len(firsts.unique()) < len(lasts.unique())


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    """Whether each cell, as a whole, fits the pattern. A missing cell gives null."""
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def count(cells: pa.Array, pattern: str) -> int:
    """How many cells fit the pattern."""
    return pc.sum(matches(cells, pattern), min_count=0).as_py()


def split_unit(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell's bare number, and its unit. A cell that is no number stays, with a null unit."""
    encoded = text.dictionary_encode()
    cells = pc.replace_substring_regex(encoded.dictionary, _DASH_FOR_ZERO, r"\1\2 0")
    opening, before, number, after, closing = pc.extract_regex(cells, _WITH_UNIT).flatten()
    nothing = pa.scalar("", text.type)
    bare = pc.binary_join_element_wise(opening, number, closing, nothing)
    bare = pc.replace_substring_regex(bare, r"^[(](.*)[)]$", r"-\1")  # ($5) is -5.
    units = pc.binary_join_element_wise(before, after, nothing)
    return pc.coalesce(bare, cells).take(encoded.indices), units.take(encoded.indices)


def usual_unit(sample: pa.Array) -> str:
    """The unit that most of these numbers have, or "" if most are bare."""
    with suppress(pa.ArrowInvalid):
        sample.cast(pa.float64())
        return ""
    _, units = split_unit(sample.filter(pc.invert(matches(sample, ZERO))))
    found = units.drop_null().to_pylist()
    return max(dict.fromkeys(found), key=found.count, default="")


def unit_spellings(unit: str) -> pa.Array:
    """The units that mean the same as this one.

    A bare number can be an amount of money. With other units it may be on another scale: 0.5 may
    be 0.5% or 50%, and 800 beside 5k is not 800k.
    """
    if re.fullmatch(CURRENCY, unit):
        return pa.array([unit, ""])
    is_word = len(unit) > 3  # 1 year and 2 years share a unit, but 1 m and 2 ms do not.
    return pa.array([unit, unit.removesuffix("s")] if is_word else [unit])


def _distinct(columns: Iterable[pa.Array]) -> pa.Array:
    samples = [column.cast(pa.string()) for column in columns]
    return pa.chunked_array(samples, pa.string()).unique()


def _most_fitting(cells: pa.Array, patterns: dict[str, str]) -> str | None:
    votes = {name: count(cells, pattern) for name, pattern in patterns.items()}
    return None if len(set(votes.values())) == 1 else max(votes, key=votes.__getitem__)
