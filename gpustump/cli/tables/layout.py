"""Which separator a text file uses, which row is its header, and where its data starts."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from gpustump.cli.tables.names import fold, numbered_names
from gpustump.cli.tables.notation import LIKE_A_NUMBER, MISSING

Row: TypeAlias = list[str]

# The comma is last, because it may be a decimal mark in a file that any of the others divides.
SEPARATORS = ("\t", ";", "|", ",")
# R writes spaces by default. They separate cells only below such a line of quoted names.
NAMES_BETWEEN_SPACES = r'"[^"]+"( "[^"]+")+'


@dataclass(frozen=True)
class Layout:
    """`first_row` counts the rows above the data, not counting blank ones."""

    separator: str
    names: list[str]
    has_header: bool
    first_row: int


def find_layout(readings: Mapping[str, list[Row]], wanted: Collection[str]) -> Layout:
    """The layout whose header names the most wanted columns, else the most regular one.

    `readings` has the first rows of the file as each separator divides them.
    """
    keys = {fold(name) for name in wanted}
    headers = [
        (_matches(rows[index], keys), len(rows[index]), separator, index)
        for separator, rows in readings.items()
        if (index := _naming_row(rows, keys)) is not None
    ]
    if headers:
        *_, separator, index = max(headers)
        return _below_header(separator, readings[separator], index)

    separator = max(readings, key=lambda separator: _regularity(readings[separator]))
    rows = readings[separator]
    width = _usual_width(rows)
    index = next(i for i, row in enumerate(rows) if len(row) >= width and not _is_title(row, rows))
    if _is_header(rows[index], rows[index + 1 :]):
        return _below_header(separator, rows, index)
    if index > 0 and width > 2 and _has_row_names(rows[index - 1], rows[index:]):
        return _below_header(separator, rows, index - 1)
    return Layout(separator, numbered_names(width), has_header=False, first_row=index)


def _naming_row(rows: list[Row], keys: set[str]) -> int | None:
    """The first of the rows that name the most of these columns."""
    best, most = None, 0
    for index, row in enumerate(rows):
        if most == len(keys):
            break
        if (found := _matches(row, keys)) > most and not _is_title(row, rows):
            best, most = index, found
    return best


def _matches(row: Row, keys: set[str]) -> int:
    return len(keys.intersection(map(fold, row)))


def _is_title(row: Row, rows: list[Row]) -> bool:
    """Whether the row fills too few cells to be part of the table."""
    typical = rows[len(rows) // 2 :][:5]
    return 2 * _filled(row) <= min(map(_filled, typical))


def _filled(row: Row) -> int:
    return len(row) - row.count("")


def _usual_width(rows: list[Row]) -> int:
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def _regularity(rows: list[Row]) -> tuple[bool, int]:
    """Whether this reading divides the rows at all, and how many of them it divides alike."""
    width = _usual_width(rows)
    return width > 1, sum(len(row) == width for row in rows)


def _is_header(row: Row, below: list[Row]) -> bool:
    """Whether a row is unlike those below: words above numbers, or words that never recur."""
    if [cell for cell in row if cell] == [str(number) for number in range(_filled(row))]:
        return _filled(row) > 2  # What pandas writes for columns with no names.
    unlike = []
    for position, cell in enumerate(row):
        column = [other[position] for other in below if position < len(other)]
        column = [other for other in column if other not in MISSING]
        if cell in MISSING:
            continue
        if not _is_number(cell) and column and all(map(_is_number, column)):
            return True
        unlike.append(not _is_number(cell) and _shape(cell) not in map(_shape, column))
    return all(unlike)


def _shape(cell: str) -> str:
    """What "9 kg" and "12.5 kg" have in common."""
    return re.sub(r"\d[\d.,]*", "0", cell)


def _is_number(cell: str) -> bool:
    return re.fullmatch(f"{LIKE_A_NUMBER}|[-+]?(?i:inf|infinity)", cell) is not None


def _below_header(separator: str, rows: list[Row], index: int) -> Layout:
    header, data = rows[index], rows[index + 1 :]
    # A footer may follow, so the last rows do not count unless they are as wide as the rest.
    while data and len(data[-1]) < len(data[0]):
        data.pop()
    if len({len(row) for row in data}) == 1:
        width = len(data[0])
        # Some programs end only the header, or only the data rows, with a separator.
        if not any(header[width:]) and not any(any(row[len(header) :]) for row in data):
            header = (header + [""] * width)[:width]
        elif _has_row_names(header, data):
            header = ["", *header]
    return Layout(separator, header, has_header=True, first_row=index + 1)


def _has_row_names(header: Row, data: list[Row]) -> bool:
    """Whether each row starts with a name or number of its own that the header skips, as in R."""
    if not all(header) or any(len(row) != len(header) + 1 for row in data):
        return False
    names = [row[0] for row in data]
    are_measured = any(_is_number(name) and not name.isdecimal() for name in names)
    return len(names) > 1 and len(set(names)) == len(names) and not are_measured
