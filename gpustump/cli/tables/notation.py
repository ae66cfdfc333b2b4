"""How people write numbers, dates and missing values, and which way one file does."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from gpustump.cli.extras import pa, pc

MISSING = frozenset(
    ["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"]
)
# These can be categories, but not numbers or dates.
NO_VALUE = MISSING | {"-", ".", "na", "none", "None", "NONE", "Null", "NAN"}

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

# Only Arrow reads this one. \pL is any letter, \p{Sc} a currency sign, and \p{So} such as °.
_UNIT_BEFORE = r"\pL{2,}\.|[\pL\p{Sc}%]*"
_UNIT_AFTER = r"/?[\pL\p{Sc}\p{So}%‰][^\d()]*|[a-z]?m[23]|"
WITH_UNIT = (
    rf"^(?P<opening>[(]?{SIGN})(?P<before>{_UNIT_BEFORE}){SPACE}*(?P<number>{_DIGITS})"
    rf"{SPACE}*(?P<after>{_UNIT_AFTER})(?P<closing>[)]?)$"
)
BOOLEAN = "(?i:true|false)"
CODE = r"0\d+"

_TIME = r"([ T]\d\d?[:.]\d\d.*)?"
YEAR_FIRST = rf"\d{{4}}[-/]\d\d?[-/]\d\d?{_TIME}"
YEAR_LAST = rf"\d\d?[-/.]\d\d?[-/.]\d{{4}}{_TIME}"
MONTH_NAMED = rf"(\d\d?[ -][A-Za-z]{{3,9}}[ -]|[A-Za-z]{{3,9}} \d\d?, )\d{{4}}{_TIME}"
_SHORT_YEAR = rf"\d\d?[-/.]\d\d?[-/.]\d\d?{_TIME}"
NEEDS_DATE_ORDER = f"{YEAR_LAST}|{_SHORT_YEAR}"

_MONTH = r"(0?[1-9]|1[0-2])"
_DAY = r"(0?[1-9]|[12]\d|3[01])"
_ABOVE_12 = r"(1[3-9]|2\d|3[01])"
# Narrower than what is read, so that versions (1.2.10) and sort codes (20-45-67) stay text.
_LIKE_A_SHORT_YEAR = (
    rf"(\d\d?/\d\d?/|\d\d\.\d\d\.|{_DAY}-{_MONTH}-|{_MONTH}-{_DAY}-|\d\d?[ -][A-Za-z]{{3}}[ -])"
    rf"\d\d{_TIME}"
)
LIKE_A_DATE = "|".join([YEAR_FIRST, YEAR_LAST, MONTH_NAMED, _LIKE_A_SHORT_YEAR])
DURATION = r"(-?\d+ days?,? )?[-+]?\d+:[0-5]\d(:\d\d(\.\d+)?)?|-?\d+ days?"
TIME_WITH_DOTS = r"([01]?\d|2[0-4])\.([0-5]\d)\.([0-5]\d)"
TIME_AM_OR_PM = r"(\d\d?:\d\d(:\d\d)?) ?([AaPp][Mm])"

_YEAR = rf"(\d\d|\d{{4}}){_TIME}"
DATE_ORDER = {
    "dmy": rf"{_ABOVE_12}[-/]\d\d?[-/]{_YEAR}|\d\d?\.\d\d?\.{_YEAR}",
    "mdy": rf"\d\d?[-/]{_ABOVE_12}[-/]{_YEAR}",
}
_YEAR_MONTH_DAY = rf"\d\d[-/.]{_MONTH}[-/.]{_DAY}{_TIME}"


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    """Whether each cell, as a whole, fits the pattern. A missing cell gives null."""
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def count(cells: pa.Array, pattern: str) -> int:
    """How many cells fit the pattern."""
    return pc.sum(matches(cells, pattern), min_count=0).as_py()


@dataclass(frozen=True)
class Notation:
    """None means that nothing has settled it, so a cell that depends on it is an error."""

    decimal: str | None
    date_order: str | None
    points_may_group: bool  # Whether the file may be from where 1.234 is over a thousand.
    years_may_lead: bool = False  # Whether it may be from where 14/06/16 is in 2014.

    def settled_by(self, numbers: Iterable[pa.Array], dates: Iterable[pa.Array]) -> Notation:
        """Fill in what the options left open, from cells that can be read only one way."""
        decimal, date_order = self.decimal, self.date_order
        if decimal is None:
            bare = pc.replace_substring_regex(_distinct(numbers), WITH_UNIT, r"\3")
            decimal = _most_fitting(bare, NUMBER)
        if date_order is None:
            telling = [column for column in dates if not self._may_start_with_years(column)]
            date_order = _most_fitting(_distinct(telling), DATE_ORDER)
        return replace(self, decimal=decimal, date_order=date_order)

    def _may_start_with_years(self, dates: pa.Array) -> bool:
        """14/06/16 may have its day or its year first. Years vary less than days do."""
        if len(dates) == 0 or count(dates, _YEAR_MONTH_DAY) < len(dates):
            return False
        firsts, lasts = pc.extract_regex(dates, r"^(?P<first>\d+).\d+.(?P<last>\d+)").flatten()
        return self.years_may_lead or len(firsts.unique()) < len(lasts.unique())


def _distinct(columns: Iterable[pa.Array]) -> pa.Array:
    samples = [column.cast(pa.string()) for column in columns]
    return pa.chunked_array(samples, pa.string()).unique()


def _most_fitting(cells: pa.Array, patterns: dict[str, str]) -> str | None:
    votes = {name: count(cells, pattern) for name, pattern in patterns.items()}
    return None if len(set(votes.values())) == 1 else max(votes, key=votes.__getitem__)
