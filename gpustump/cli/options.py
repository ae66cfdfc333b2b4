"""What a command line says, and the checks that need no table. `--help` imports this."""

import csv
import math
from argparse import ArgumentTypeError
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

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
    refit: bool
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
    # Points and reasons
    points: list[float] | None
    whole: bool
    good: str | None
    reasons: int | None
    group: list[NamedList]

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
