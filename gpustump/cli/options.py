"""What a command line says, the checks that need no table, and the columns and classes it names."""

import csv
import difflib
import math
import unicodedata
from argparse import ArgumentTypeError
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from gpustump.cli.terminal import listing

FIRST_YEARS = range(1000, 9901)  # Each starts a hundred years of four digits.


class NamedList(NamedTuple):
    """What NAME=a,b,c says."""

    name: str
    items: list[str]


class SpecialCodes(NamedTuple):
    """What --special says. With no column, the codes are for every column of numbers."""

    column: str | None
    codes: list[float]


class Options:
    """The options of every command, as `arguments` describes them. Each command has only its own.

    Those that set the estimator's parameter of the same name are passed on by name.
    """

    command: str
    table: Path
    model: Path
    out: Path | None
    # Columns
    target: str
    weight: str | None
    exposure: str | None
    keep: list[str]
    drop: list[str]
    categorical: list[str]
    numeric: list[str]
    ordered: list[NamedList]
    special: list[SpecialCodes]
    increasing: list[str]
    decreasing: list[str]
    positive: str | None
    # Reading text files
    missing: list[str]
    decimal: str | None
    date_order: str | None
    first_year: int | None
    encoding: str
    # fit and compare
    model_name: str | None
    loss: str | None
    interactions: list[str] | None
    random_state: int | None
    holdout: float | None
    refit: Any  # a flag, or for explain a table
    test: Path | None
    max_lines: int | None
    min_share: float | None
    backends: list[str] | None
    repeats: int
    # explain
    csv: Path | None
    plot: Path | None
    onnx: Path | None
    sql: str | None
    data: Path | None
    edited: Path | None
    reference: str | None
    # report
    offset: str | None = None
    segments: Sequence[str] = ()
    # Points and reasons
    points: list[float] | None
    whole: bool
    good: str | None
    reasons: int | None
    group: list[NamedList]
    against: str | None

    def has(self, option: str) -> bool:
        """Whether the command line has this option, of those that have no default value."""
        value = getattr(self, option, None)
        return value is not None and value is not False and value != []

    def given(self, names: Iterable[str]) -> dict[str, Any]:
        """The values of those of these options that the command line has."""
        return {name: getattr(self, name) for name in names if self.has(name)}

    def require_one_of(self, option: str, *needed: str) -> None:
        """Refuse an option that would do nothing without one of some others."""
        if self.has(option) and not self.given(needed):
            raise ValueError(f"{flag(option)} needs {' or '.join(map(flag, needed))}")

    def pair_count(self) -> int | str | None:
        """How many pairs --interactions asks for: a number, "auto", or None if it does not say."""
        words = self.interactions or []
        if words == ["auto"]:
            return "auto"
        return int(words[0]) if len(words) == 1 and words[0].isdecimal() else None

    def listed_pairs(self) -> list[str]:
        """The pairs that --interactions names, such as "age:income"."""
        if self.interactions is None or self.pair_count() is not None:
            return []
        parts = (word.split(",") if word.count(":") > 1 else [word] for word in self.interactions)
        return list(chain.from_iterable(parts))


def flag(option: str) -> str:
    """An option as it is typed."""
    return "--" + option.replace("_", "-")


def check_destinations(paths: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work is done, a path that cannot be written or that is an input."""
    existing = [source for source in inputs if source is not None and source.exists()]
    seen = set()
    for path in filter(None, paths):
        if not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
        if path.exists() and not path.is_file():
            raise ValueError(f"cannot write {path}: it is a folder or a device, not a file")
        if path.exists() and any(path.samefile(source) for source in existing):
            raise ValueError(f"writing {path} would overwrite an input; choose another name")
        if path.resolve() in seen:
            raise ValueError(f"two options would both write {path}; give each its own file")
        seen.add(path.resolve())


def year(text: str) -> int:
    """A year of four digits."""
    if text.isdecimal() and int(text) in FIRST_YEARS:
        return int(text)
    raise ArgumentTypeError(f"must be a year of four digits, such as 1930, not {text!r}")


def codec(name: str) -> str:
    """The name of a text encoding."""
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ArgumentTypeError(
            f"must be a text codec of Python's, such as cp1252 or utf-16, not {name!r}"
        ) from None
    return name


def share(text: str) -> float:
    """A number from 0 to below 1."""
    try:
        if 0 <= float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"must be a number from 0 to below 1, not {text!r}")


def positive_integer(text: str) -> int:
    """A whole number above 0."""
    if text.isdecimal() and int(text) > 0:
        return int(text)
    raise ArgumentTypeError(f"must be a whole number above 0, not {text!r}")


def integer_or_auto(text: str) -> int | str:
    """A whole number above 0, or "auto"."""
    return text if text == "auto" else positive_integer(text)


def named_list(text: str) -> NamedList:
    """A name and its items. As in CSV, an item that holds a comma goes in double quotes.

    >>> named_list('income=<=999, "1,000+"')
    NamedList(name='income', items=['<=999', '1,000+'])
    """
    name, _, listed = text.partition("=")
    try:
        items = [item.strip() for item in next(csv.reader([listed], skipinitialspace=True))]
    except csv.Error:
        items = []
    if not (name and items and all(items)):
        raise ArgumentTypeError(f"must be a name and a list, such as NAME=a,b,c, not {text!r}")
    return NamedList(name, items)


def special_codes(text: str) -> SpecialCodes:
    """Numbers, with or without a column before them.

    >>> special_codes("age=-9,999"), special_codes("-9")
    (SpecialCodes(column='age', codes=[-9.0, 999.0]), SpecialCodes(column=None, codes=[-9.0]))
    """
    column, _, listed = text.rpartition("=")
    try:
        codes = [float(code) for code in listed.split(",")]
        if all(map(math.isfinite, codes)):
            return SpecialCodes(column or None, codes)
    except ValueError:
        pass
    raise ArgumentTypeError(
        f"must be numbers, such as age=-9,999, or -9,999 for every column, not {text!r}"
    )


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
