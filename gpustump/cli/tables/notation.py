"""How people write numbers, dates and missing values, and which way one file does."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from gpustump.cli.extras import pa, pc

MISSING = frozenset(
    ["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"]
)
# These can be categories, but not numbers or dates.
NO_VALUE = MISSING | {"-", ".", "na", "none", "None", "NONE", "Null", "NAN"}

# Patterns are for whole cells, and mean the same to Python and to Arrow.
GROUPING_SPACE = "[ '\u00a0\u202f\u2019]"
_SIGN = "[-+\u2212]?"
_EXPONENT = r"([eE][-+]?\d+)?"


def _number(decimal: str, grouping: str) -> str:
    whole = rf"(\d+|[1-9]\d?\d?(({grouping}|{GROUPING_SPACE})\d\d\d)+)"
    return rf"{_SIGN}(({whole}({decimal}\d*)?|{decimal}\d+){_EXPONENT}|(?i:inf|infinity))"


NUMBER = {"point": _number(r"\.", ","), "comma": _number(",", r"\.")}
LIKE_A_NUMBER = (
    rf"[(]?{_SIGN}[$€£¥]? ?{_SIGN}[.,]?\d([\d.,]|{GROUPING_SPACE})*{_EXPONENT}[-%$€£¥)]?"
)
BOOLEAN = "(?i:true|false)"
CODE = r"0\d+"

_TIME = r"([ T]\d\d?:\d\d.*)?"
YEAR_FIRST = rf"\d{{4}}[-/]\d\d?[-/]\d\d?{_TIME}"
YEAR_LAST = rf"\d\d?[-/.]\d\d?[-/.]\d{{4}}{_TIME}"
MONTH_NAMED = rf"(\d\d?[ -][A-Za-z]{{3,9}}[ -]|[A-Za-z]{{3,9}} \d\d?, )\d{{4}}{_TIME}"
_SHORT_YEAR = rf"(\d\d?/\d\d?/|\d\d\.\d\d\.|\d\d?-[A-Za-z]{{3}}-)\d\d{_TIME}"
LIKE_A_DATE = "|".join([YEAR_FIRST, YEAR_LAST, MONTH_NAMED, _SHORT_YEAR])
DURATION = r"(-?\d+ days?,? )?[-+]?\d+:\d\d:\d\d(\.\d+)?|-?\d+ days?"

_ABOVE_12 = r"(1[3-9]|2\d|3[01])"
DATE_ORDER = {
    "dmy": rf"{_ABOVE_12}[-/]\d\d?[-/]\d{{4}}{_TIME}|\d\d?\.\d\d?\.\d{{4}}{_TIME}",
    "mdy": rf"\d\d?[-/]{_ABOVE_12}[-/]\d{{4}}{_TIME}",
}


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

    def settled_by(self, numbers: Iterable[pa.Array], dates: Iterable[pa.Array]) -> Notation:
        """Fill in what the options left open, from cells that can be read only one way."""
        decimal = self.decimal or _most_fitting(numbers, NUMBER)
        return Notation(
            decimal, self.date_order or _most_fitting(dates, DATE_ORDER), self.points_may_group
        )


def _most_fitting(columns: Iterable[pa.Array], patterns: dict[str, str]) -> str | None:
    samples = [column.cast(pa.string()) for column in columns]
    cells = pa.chunked_array(samples, pa.string()).unique()
    votes = {name: count(cells, pattern) for name, pattern in patterns.items()}
    return None if len(set(votes.values())) == 1 else max(votes, key=votes.__getitem__)
