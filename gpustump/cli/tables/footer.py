"""Finding the notes and totals below a table.

A row that is merely short is no footer: it may be data that was cut off, which is an error.
"""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from gpustump.cli.tables.layout import Layout, Row

_TAIL_BYTES = 1 << 15
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|average|mean)\s*:?", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_]{2}")


class _Line(NamedTuple):
    text: str
    cells: Row
    follows_blank: bool


def find_footer(path: Path, layout: Layout, first_rows: list[Row]) -> list[str]:
    """The lines after the table's end, less blank ones. `first_rows` show what data looks like."""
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
