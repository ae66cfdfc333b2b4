"""Which separator a text file uses, which row is its header, and where its data starts and ends."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from gpustump.cli.options import fold, numbered_names
from gpustump.cli.tables.notation import LIKE_A_NUMBER, MISSING_LABELS

Row: TypeAlias = list[str]

# The comma is last, because it may be a decimal mark in a file that any of the others divides.
SEPARATORS = ("\t", ";", "|", ",")
# R writes spaces by default. They separate cells only below such a line of quoted names.
NAMES_BETWEEN_SPACES = r'"[^"]+"( "[^"]+")+'

_TAIL_BYTES = 1 << 15
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|average|mean)\s*:?", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_]{2}")


@dataclass(frozen=True)
class Layout:
    """`first_row` counts the rows above the data, not counting blank ones."""

    separator: str
    names: list[str]
    has_header: bool
    first_row: int


class _Line(NamedTuple):
    text: str
    cells: Row
    follows_blank: bool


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


def find_footer(path: Path, layout: Layout, first_rows: list[Row]) -> list[str]:
    """The lines after the table's end, less blank ones. `first_rows` show what data looks like.

    A row that is merely short is no footer: it may be data that was cut off, which is an error.
    """
    width = len(layout.names)
    ordinary = [index for index, row in enumerate(first_rows) if _is_ordinary(row, width)]
    if width == 1 or not ordinary:
        return []
    data = [row for row in first_rows[: ordinary[-1] + 1] if len(row) == width]
    lines = _last_lines(path, layout.separator)
    start = len(lines)
    for index in reversed(range(len(lines))):
        line = lines[index]
        if line.text.count('"') % 2:  # It ends a quoted cell that has several lines.
            break
        if _is_total(line.cells, data) or _is_note(line, data):
            start = index
        elif len(line.cells) == width:
            break
    return [line.text for line in lines[start:]]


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
        column = [other for other in column if other not in MISSING_LABELS]
        if cell in MISSING_LABELS:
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


def _last_lines(path: Path, separator: str) -> list[_Line]:
    """The file's last lines that are not blank."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        raw_lines = file.read().splitlines()[1:]  # The first may be part of a line.
    lines, follows_blank = [], False
    for raw in raw_lines:
        text = raw.decode(errors="replace")
        cells = [cell.strip() for cell in next(csv.reader([text], delimiter=separator))]
        if any(cells):
            lines.append(_Line(text, cells, follows_blank))
        follows_blank = not any(cells)
    return lines


def _is_ordinary(row: Row, width: int) -> bool:
    filled = [cell for cell in row if cell]
    return len(row) == width and len(filled) > 1 and not _TOTAL.fullmatch(filled[0])


def _is_total(row: Row, data: list[Row]) -> bool:
    """Whether the row starts with a word such as "Total" that is no value of its column."""
    label, above = _first_cell(row, data)
    if not _TOTAL.fullmatch(label) or label in above:
        return False
    is_complete = len(row) == len(data[0]) and all(row)
    return not is_complete or not any(map(_WORD.search, above))


def _is_note(line: _Line, data: list[Row]) -> bool:
    """Whether the line is words that do not fill a row, and are set apart or unlike the data."""
    label, above = _first_cell(line.cells, data)
    fills_a_row = len(line.cells) == len(data[0]) and sum(map(bool, line.cells)) > 1
    if fills_a_row or label in above:
        return False
    if len(line.cells) > len(data[0]) and not line.follows_blank:
        return False  # It may be data with a separator in a cell.
    if not _WORD.search(label):
        return False
    most_words = max((len(cell.split()) for cell in above if _WORD.search(cell)), default=0)
    return line.follows_blank or len(label.split()) > most_words + 1


def _first_cell(row: Row, data: list[Row]) -> tuple[str, list[str]]:
    """The row's first cell that is filled, and the data's cells in that column."""
    position = next(position for position, cell in enumerate(row) if cell)
    return row[position], [other[position] for other in data if position < len(other)]
