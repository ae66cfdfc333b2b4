"""A scorecard's cells, spelled so that they survive CSV and a spreadsheet."""

import ast
import csv
import io
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpustump.inputs.categories import Vocabulary, is_blank, number_in
from gpustump.inputs.columns import Label, is_missing, is_missing_mark

_LIKE_A_FORMULA = re.compile(r"\s*[-+=@].", re.DOTALL)
_TEXT_COLUMNS = "label", "good", "condition", "feature", "feature_2", "categories", "categories_2"
_EDITABLE = *_TEXT_COLUMNS, "score", "factor", "low", "high", "low_2", "high_2", "fixed"
_DECIMAL = re.compile(r"\s*[-+]?\d*(?P<mark>[.,])\d+([eE][-+]?\d+)?\s*")
_LIKE_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")


def spellings(labels: Sequence[Label]) -> dict[Label, str]:
    """The text for each label that `str` would confuse with another, as 1 with "1"."""
    texts = {label for label in labels if isinstance(label, str)}
    spelled: dict[Label, str] = {}
    for label in labels:
        if not isinstance(label, str) and (text := str(label)) in texts:
            while text in texts:
                text += " (number)"
            spelled[label] = text
    return spelled


def as_csv(columns: dict[str, list[Any]]) -> str:
    """The text of a table. A list is written as JSON, and no lower limit as an empty cell."""
    cells = [[_written(name, cell) for cell in column] for name, column in columns.items()]
    text = io.StringIO()
    # Only with this ending does every Python quote a cell that has a carriage return.
    writer = csv.writer(text, lineterminator="\r\n")
    writer.writerows([list(columns), *zip(*cells, strict=True)])
    return text.getvalue()


def _written(column: str, cell: Any) -> str:
    if isinstance(cell, list):
        return json.dumps(cell, ensure_ascii=False)
    if is_missing(cell) or (column in ("low", "low_2") and cell == -math.inf):
        return ""  # A spreadsheet would take -inf for a formula.
    if isinstance(cell, int | float) and cell != -math.inf:
        return str(cell)
    return _guarded(str(cell))


def _guarded(text: str) -> str:
    """An apostrophe keeps text from being read as a formula, a number or a missing value."""
    is_misread = _LIKE_A_FORMULA.match(text) or is_missing_mark(text) or number_in(text) is not None
    return f"'{text}" if is_misread else text


def read_csv(path: Path) -> tuple[dict[str, list[Any]], list[int]]:
    """The columns of a file as text, and the line of the file that each row ends on."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    first_line = text.partition("\n")[0]
    delimiter = max(",;\t", key=first_line.count)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # A group may be very long.
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    names = next(reader, [])
    places = find_headings(names)
    columns: dict[str, list[Any]] = {name: [] for name in places}
    line_numbers = []
    for row in reader:
        if any(row[len(names) :]):
            raise ValueError(
                f"line {reader.line_num} of {path} has more cells than the heading; put quotes "
                f"around a cell that holds {delimiter!r}"
            )
        line_numbers.append(reader.line_num)
        for name, place in places.items():
            columns[name].append(row[place] if place < len(row) else "")
    if delimiter != ",":  # Spreadsheets that write decimal commas separate cells otherwise.
        numbers = {name: cells for name, cells in columns.items() if name not in _TEXT_COLUMNS}
        _refuse_thousands(numbers, line_numbers, path)
        columns |= {name: list(map(_with_point, cells)) for name, cells in numbers.items()}
    return columns, line_numbers


def find_headings(headings: Sequence[Any]) -> dict[str, int]:
    """The place of each column, by its heading in lower case and with underscores for spaces."""
    places: dict[str, int] = {}
    for place, heading in enumerate(headings):
        name = "_".join(str(heading).lower().split())
        if name in places and name in _EDITABLE:
            raise ValueError(f"the scorecard has two columns named {name!r}; keep one")
        places.setdefault(name, place)
    return places


def _refuse_thousands(numbers: dict[str, list[str]], line_numbers: list[int], path: Path) -> None:
    """Beside decimal commas, 70.000 may be 70 or 70000, and so may 70,000 beside points."""
    decimals = (_DECIMAL.fullmatch(cell) for cells in numbers.values() for cell in cells)
    if len({decimal["mark"] for decimal in decimals if decimal}) < 2:
        return
    for name, cells in numbers.items():
        for line_number, cell in zip(line_numbers, cells, strict=True):
            if name in _EDITABLE and _LIKE_THOUSANDS.fullmatch(cell):
                raise ValueError(
                    f"line {line_number} of {path} has {cell!r} as its {name}, and the file has "
                    "both points and commas in its numbers; use one decimal mark, and no "
                    "separator of thousands"
                )


def _with_point(cell: str) -> str:
    return cell.replace(",", ".") if _DECIMAL.fullmatch(cell) else cell


def is_empty(cell: Any) -> bool:
    """Whether a cell has nothing in it. An empty list is something."""
    if isinstance(cell, float):
        return math.isnan(cell)
    return not isinstance(cell, list | tuple | np.ndarray) and (is_missing(cell) or is_blank(cell))


def read_number(cell: Any) -> float | None:
    """A cell's number, or None if it is empty. Anything else raises ValueError or TypeError."""
    if is_empty(cell):
        return None
    return float(cell.strip().removeprefix("'") if isinstance(cell, str) else cell)


def read_list(cell: Any) -> list[Any] | None:
    """A cell's list, as a frame holds it or as `as_csv` or pandas writes it; or one bare item."""
    if is_empty(cell):
        return None
    if isinstance(cell, np.ndarray):
        return cell.tolist()
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        try:
            return json.loads(cell)
        except (ValueError, RecursionError):
            try:
                return list(ast.literal_eval(cell.strip()))
            except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
                raise ValueError(error) from None
    return list(cell) if isinstance(cell, list | tuple | set) else [cell]


class Names:
    """Finds the column, class or category that a cell names, however a file has respelled it."""

    def __init__(self, names: Sequence[Any]) -> None:
        plain = [name if isinstance(name, Label) else str(name) for name in names]
        self._vocabulary = Vocabulary(plain)
        unusual = spellings(plain)
        texts = [unusual.get(name, str(name)) for name in plain]
        self._place_of = {_guarded(text): place for place, text in enumerate(texts)}
        self._place_of |= {text: place for place, text in enumerate(texts)}
        self._like_gaps = [place for place, text in enumerate(texts) if is_missing_mark(text)]

    def find(self, cell: Any) -> int | None:
        """The place of a name. An empty cell is what a reader of CSV makes of a name like "NA"."""
        cell = cell.item() if isinstance(cell, np.generic) else cell
        if isinstance(cell, str) and cell in self._place_of:
            return self._place_of[cell]
        if is_empty(cell):
            return self._like_gaps[0] if len(self._like_gaps) == 1 else None
        if isinstance(cell, Label):
            return self._vocabulary.find(cell)
        return self._place_of.get(str(cell))
