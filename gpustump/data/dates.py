"""Dates written as ISO 8601 text."""

import datetime
import re

from gpustump.data.columns import Labelled, unit_of

GAP_MARKS = frozenset({"", "?", "-", ".", "na", "n/a", "#n/a", "nan", "nat", "null", "none"})
"""What people write for a missing number or date, in lower case."""

_TIME = r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?"
_DATE = re.compile(rf"\d{{4}}-\d\d-\d\d({_TIME})?", re.ASCII)
_MONTH = re.compile(r"(19|20)\d\d-\d\d", re.ASCII)


def is_gap_mark(label: object) -> bool:
    """Whether this is text such as "n/a"."""
    return _text_of(label).lower() in GAP_MARKS


def read_date(label: object) -> object | None:
    """The date that a label is or spells, if any. A month stands for its first day."""
    if isinstance(label, str) and "-" not in label:  # the quick answer for most text
        return None
    if not isinstance(label, str | bytes):
        return label if unit_of(label) == "date" else None
    text = _text_of(label)
    if _MONTH.fullmatch(text):
        text += "-01"
    if not _DATE.fullmatch(text):
        return None
    try:
        return datetime.datetime.fromisoformat(text)
    except ValueError:
        return None


def names_a_day(label: object) -> bool:
    """Whether this is a date, and more than a month: "2011-12" could also be a season or a code."""
    return read_date(label) is not None and not _MONTH.fullmatch(_text_of(label))


def with_dates_read(column: Labelled) -> Labelled:
    """The column with dates in place of their text, and gaps in place of their marks."""
    labels = [None if is_gap_mark(label) else read_date(label) or label for label in column.labels]
    return column.relabel(labels)


def _text_of(label: object) -> str:
    return (label.decode("latin-1") if isinstance(label, bytes) else str(label)).strip()
