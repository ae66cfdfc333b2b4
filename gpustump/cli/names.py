"""Finding the column or the class that an option names, however it is spelled."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from gpustump.cli.terminal import listing


class Header:
    """The names of a table's columns. A column with no name has ""."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._alike = defaultdict(list)
        for position, name in enumerate(names):
            self._alike[fold(name)].append(position)

    def position(self, name: str) -> int | None:
        """The column with this name, else the one with another spelling of it."""
        alike = self._alike.get(fold(name), [])
        found = [position for position in alike if self.names[position] == name] or alike
        if len(found) > 1:
            numbers = listing([position + 1 for position in found])
            raise ValueError(f"columns {numbers} are all named {name!r}; give each its own name")
        return found[0] if found else None

    def find(self, column: str, option: str) -> int:
        """The column that an option gives by name or by number."""
        if (position := self.position(column)) is not None:
            return position
        if column.isdecimal() and 1 <= int(column) <= len(self.names):
            return int(column) - 1
        hint = self.hint(column, "the table")
        if column.isdecimal():
            hint = f"the columns are numbered from 1 to {len(self.names)}"
        raise ValueError(f"{option} {column!r} is not a column; {hint}")

    def find_all(self, columns: Iterable[str], option: str) -> list[int]:
        """The same for several columns, which may also be joined by commas."""
        parts = (
            part
            for column in columns
            for part in ([column] if fold(column) in self._alike else column.split(","))
        )
        return list(dict.fromkeys(self.find(part, option) for part in parts if part))

    def hint(self, name: str, owner: str) -> str:
        """Advice for a name that no column has."""
        close = difflib.get_close_matches(name, self.names, n=1)
        return f"did you mean {close[0]!r}?" if close else f"{owner} has {listing(self.names)}"


def fold(name: str) -> str:
    """What spellings of one name have in common.

    >>> fold(" Credit Score"), fold("credit_score")
    ('credit score', 'credit score')
    """
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def numbered_names(width: int) -> list[str]:
    """What the columns of a file with no header are called."""
    return [f"column{number}" for number in range(1, width + 1)]


def find_class(label: str, classes: list[Any], option: str) -> int:
    """The place of the class with this label, else of the one with another spelling of it."""
    if label in classes:
        return classes.index(label)
    alike = [place for place, own in enumerate(classes) if _is_spelling_of(label, own)]
    if len(alike) != 1:
        raise ValueError(f"{option} cannot be {label!r}; give one of {listing(classes)}")
    return alike[0]


def _is_spelling_of(text: str, label: object) -> bool:
    if text.strip().casefold() == str(label).strip().casefold():
        return True
    try:
        return float(text) == label
    except ValueError:
        return False
