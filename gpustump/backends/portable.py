"""Portable functions: plain scalar code, which the interpreter runs and Numba can also compile.

Such a function uses only numbers, named tuples, `Numbers` and other portable functions, and it
allocates nothing. Numbers are indexed as `cells[i][j]`. They are nested lists for the interpreter,
which reads those fastest, and an array for Numba. Importing this module does not import Numba.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

Numbers: TypeAlias = Any
"""Nested lists or an array, as `WeightedRows.to_numbers` makes them."""

PORTABLE_FUNCTIONS: list[Callable[..., Any]] = []


def portable(function: Function) -> Function:
    """List a function as one that compiled code may call. The function itself is unchanged."""
    PORTABLE_FUNCTIONS.append(function)
    return function


def commonest(values: Numbers, counts: Numbers, length: int) -> float:
    """The value with the highest total count, or the first such, among the first `length`.

    Portable functions may call this: numba/rounds.py has a form of it that needs no dict.
    """
    if length == 2:  # Nearly every stump has two branches, and this saves a tenth of a round.
        return values[1] if counts[1] > counts[0] else values[0]
    totals: dict[float, int] = {}
    for place in range(length):
        totals[values[place]] = totals.get(values[place], 0) + counts[place]
    return max(totals, key=lambda value: totals[value])
