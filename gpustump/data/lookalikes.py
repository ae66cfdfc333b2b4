"""Text columns that are mostly numbers or dates, which as categories would lose their order."""

import re

import numpy as np

from gpustump.data.arrays import Flags
from gpustump.data.columns import Label, unit_of
from gpustump.data.dates import is_gap_mark, names_a_day
from gpustump.data.label_counts import LabelCounts
from gpustump.data.pooling import FEW_CATEGORIES

_LOOKS_NUMERIC = re.compile(
    r"\s*+[-+\u2212(<>]?[$€£¥]?\s*+[-+]?(\d{1,3}([ '\u00a0\u202f]\d{3})+|\d+|(?=[.,]\d))"
    r"(,\d{3})*(\.\d{3}(?=[.,]))*([.,]\d*)?([eE][-+]?\d+)?\s*+[%$€£¥)]?\s*+"
)


def refuse_numbers_as_text(tally: LabelCounts, name: str | int) -> None:
    """Raise if most of a text column is numbers."""
    numeric = np.fromiter(map(_looks_numeric, tally.labels), bool, len(tally.labels))
    if not _are_most(numeric, tally):
        return
    # Name the first of the cells that are furthest from being numbers.
    fitness = numeric + np.fromiter(map(parses_as_number, tally.labels), np.int8, len(numeric))
    worst = np.lexsort((tally.firsts, fitness, tally.counts == 0))[0]
    raise ValueError(
        f"column {name!r} is text but looks numeric (row {tally.firsts[worst]} is "
        f"{tally.labels[worst]!r}); convert it, or list it in categorical_features"
    )


def refuse_broken_dates(tally: LabelCounts, name: str | int) -> None:
    """Raise if most of a text column is dates. It is known that not all of it is."""
    dates = np.fromiter(map(names_a_day, tally.labels), bool, len(tally.labels))
    if not _are_most(dates, tally):
        return
    readable = dates | [is_gap_mark(label) for label in tally.labels]
    worst = np.lexsort((tally.firsts, readable))[0]
    raise ValueError(
        f"column {name!r} holds dates as text, but row {tally.firsts[worst]} is "
        f"{tally.labels[worst]!r}; correct it or make it missing, or list the column in "
        "categorical_features"
    )


def _are_most(chosen: Flags, tally: LabelCounts) -> bool:
    """Whether the chosen labels outnumber the others, not counting marks for a gap."""
    present = tally.counts > 0
    if not (present & chosen).any():
        return False
    others = ~chosen & [not is_gap_mark(label) for label in tally.labels]
    if tally.weights[chosen].sum() > tally.weights[others].sum():
        return True
    # Counting labels too catches a column that is mostly some other mark for a gap.
    return bool((present & chosen).sum() > FEW_CATEGORIES * (present & others).sum())


def _looks_numeric(label: object) -> bool:
    text = label.decode("latin-1") if isinstance(label, bytes) else label
    if isinstance(text, str):
        return _LOOKS_NUMERIC.fullmatch(text) is not None
    return unit_of(label) is not None


def parses_as_number(label: Label) -> bool:
    """Whether `float` takes the label."""
    try:
        float(label)
    except (TypeError, ValueError):
        return False
    return True
