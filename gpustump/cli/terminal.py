"""Text for a person to read."""

from collections.abc import Sequence
from datetime import datetime

from gpustump.messages import printable


def listing(items: Sequence[object], limit: int = 8, width: int = 60) -> str:
    """The first few items, for a message.

    >>> listing(["a", "b", "c"], limit=2)
    "'a', 'b' and 1 more"
    """
    shown = ", ".join(excerpt(item, width) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def excerpt(value: object, limit: int = 60) -> str:
    """The value in quotes if it is text, cut short if it is long."""
    if isinstance(value, datetime):
        return str(value)
    return repr(value[:limit] + "..." if isinstance(value, str) and len(value) > limit else value)


def counted(count: int, noun: str) -> str:
    """A count with its noun.

    >>> counted(1, "row"), counted(2000, "row")
    ('1 row', '2,000 rows')
    """
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def print_section(title: str, rows: Sequence[Sequence[str]]) -> None:
    """Print a title, then the rows in aligned columns, then a blank line."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print(printable(title))
    for row in cells:
        print("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
    print()
