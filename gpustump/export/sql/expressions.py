"""Long expressions, shaped so that databases accept them and run them quickly."""

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

Case: TypeAlias = tuple[str, str]  # a test and its result
T = TypeVar("T")

_LONGEST_CHAIN = 50  # SQLite and DuckDB refuse expressions more than 1,000 levels deep.
_LONGEST_SEARCH = 16  # A database tries the tests of a CASE one by one.


def batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    """The items in order, `size` at a time."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def case(cases: Sequence[Case], otherwise: str, of: str = "", depth: int = 0) -> str:
    """The result of the first test that is true, or that equals `of` if that is given."""
    if not cases:
        return otherwise
    lines = [f"  WHEN {test} THEN {result}" for test, result in cases]
    start = f"CASE {of}" if of else "CASE"
    return ("\n" + "  " * depth).join([start, *lines, f"  ELSE {otherwise}", "END"])


def in_two_levels(cases: list[Case], depth: int = 0) -> list[Case]:
    """Tests against rising thresholds, nested so that a row meets few of them."""
    if len(cases) <= _LONGEST_SEARCH:
        return cases
    nested = []
    for *earlier, (last_test, last_result) in batches(cases, _LONGEST_SEARCH):
        nested.append((last_test, case(earlier, last_result, depth=depth + 1)))
    return nested


def chain(parts: list[str], operator: str) -> str:
    """The parts joined by an operator, in brackets that keep a long chain shallow."""
    while len(parts) > _LONGEST_CHAIN:
        parts = [f"({operator.join(batch)})" for batch in batches(parts, _LONGEST_CHAIN)]
    return operator.join(parts)
