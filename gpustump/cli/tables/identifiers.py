"""Columns of numbers that only identify the rows.

In a file that is sorted by its target, such a column predicts it perfectly and means nothing.
"""

from __future__ import annotations

import re

import numpy as np

from gpustump.cli.extras import pa
from gpustump.cli.tables.names import fold
from gpustump.inputs.arrays import Floats

_FEWEST_ROWS = 20  # Fewer may be in order by chance.
_ID_NAME = r"(.* )?id|index|unnamed: \d+"


def counts_rows(numbers: pa.Array) -> bool:
    """Whether these are whole numbers that go up by 1 on every row, or down by 1."""
    if not _starts_with_distinct_integers(numbers):
        return False
    steps = np.diff(_floats(numbers))
    return bool((steps == 1).all() or (steps == -1).all())


def is_named_id(name: str, numbers: pa.Array) -> bool:
    """Whether these are whole numbers that never repeat, under a name such as "customer id"."""
    if not re.fullmatch(_ID_NAME, fold(name)) or not _starts_with_distinct_integers(numbers):
        return False
    return len(numbers.unique()) == len(numbers)


def rises_on_every_row(numbers: pa.Array) -> bool:
    """Whether these are whole numbers in rising order: an ID, or what the file is sorted by."""
    return _starts_with_distinct_integers(numbers) and bool((np.diff(_floats(numbers)) > 0).all())


def _starts_with_distinct_integers(numbers: pa.Array) -> bool:
    first = _floats(numbers[:_FEWEST_ROWS])
    is_whole = np.isfinite(first) & (first == first.round())
    return len(np.unique(first[is_whole])) == _FEWEST_ROWS


def _floats(numbers: pa.Array) -> Floats:
    return numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
