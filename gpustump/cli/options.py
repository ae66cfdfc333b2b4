"""Reading the text that follows an option. Most of these are a `type` for argparse."""

import csv
import math
from argparse import ArgumentTypeError
from typing import NamedTuple


class NamedList(NamedTuple):
    """What NAME=a,b,c says."""

    name: str
    items: list[str]


class SpecialCodes(NamedTuple):
    """What --special says. With no column, the codes are for every column of numbers."""

    column: str | None
    codes: list[float]


def year(text: str) -> int:
    """A year of four digits."""
    if text.isdecimal() and 1000 <= int(text) <= 9900:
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


def count(text: str) -> int:
    """A whole number above 0."""
    if text.isdecimal() and int(text) > 0:
        return int(text)
    raise ArgumentTypeError(f"must be a whole number above 0, not {text!r}")


def count_or_auto(text: str) -> int | str:
    """A whole number above 0, or "auto"."""
    return text if text == "auto" else count(text)


def pair_count(words: list[str]) -> int | str | None:
    """How many pairs --interactions asks for: a number, "auto", or None if it lists them."""
    if words == ["auto"]:
        return "auto"
    return int(words[0]) if len(words) == 1 and words[0].isdecimal() else None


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
