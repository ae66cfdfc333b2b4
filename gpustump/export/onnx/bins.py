"""Finding the bin of each row, in a column of doubles or of text.

ONNX cannot trim or rewrite text, so a cell that equals no label is matched by regular expressions.
"""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from gpustump.export.onnx.builder import Builder
from gpustump.inputs.arrays import Floats
from gpustump.inputs.categories import Categories, meaning, tidy, to_float32
from gpustump.inputs.columns import Label, Unit

_NO_MATCH = -1


def bin_of_label(categories: Categories, label: Label) -> int:
    """The bin that the model gives a label, which is the last if it stands for a missing value."""
    found = categories.bin_of(label)
    return categories.n_bins + 1 if found is None else found


def number_bins(graph: Builder, values: str, edges: Floats) -> str:
    """The number of edges below each value, by binary search, or the last bin for NaN."""
    depth = max(1, len(edges).bit_length())
    padded = np.append(edges, np.full(2**depth - len(edges), np.inf))
    bins = graph.cast(graph.apply("Greater", values, padded[2 ** (depth - 1) - 1]), np.int64)
    # Each pass finds the next binary digit of the bin.
    for digit in reversed(range(depth - 1)):
        step = 2**digit
        middles = graph.apply("GatherElements", padded[step - 1 :: 2 * step], bins)
        is_above = graph.cast(graph.apply("Greater", values, middles), np.int64)
        bins = graph.apply("Add", graph.apply("Add", bins, bins), is_above)
    return graph.apply("Where", graph.apply("IsNaN", values), len(edges) + 1, bins)


def number_category_bins(
    graph: Builder, values: str, categories: Categories, column: str | int
) -> str:
    """Numbers match a label that they equal, or that differs only by rounding to float32."""
    labels = [float(label) for label in categories.labels]
    bin_of = _bins_by_key(labels, categories, column)
    fractions = [label for label in labels if math.isfinite(label) and not label.is_integer()]
    for rounded in map(to_float32, fractions):
        bin_of.setdefault(rounded, bin_of_label(categories, rounded))

    singles = [label for label in fractions if to_float32(label) == label]
    if not singles:
        return _encode(graph, values, bin_of, categories, categories.unseen_bin)
    exact = _encode(graph, values, bin_of, categories, _NO_MATCH)
    keys, bins = np.array(singles, np.float32), [bin_of[label] for label in singles]
    near = graph.encode(graph.cast(values, np.float32), keys, bins, categories.unseen_bin)
    return graph.apply("Where", graph.apply("Equal", exact, _NO_MATCH), near, exact)


def time_category_bins(
    graph: Builder, seconds: str, categories: Categories, column: str | int, unit: Unit
) -> str:
    """Dates and durations match a label to the microsecond."""
    keys = [_microseconds(str(label), unit) for label in categories.labels]
    values = graph.apply("Round", graph.apply("Mul", seconds, 1e6))
    bin_of = _bins_by_key(keys, categories, column)
    return _encode(graph, values, bin_of, categories, categories.unseen_bin)


def _microseconds(label: str, unit: Unit) -> float:
    if unit == "date":
        return float(np.datetime64(label, "us").astype(np.int64))
    return float(round(float(label.removesuffix(" s")) * 1e6))


def _bins_by_key(keys: list[float], categories: Categories, column: str | int) -> dict[float, int]:
    """The bin of each label's key."""
    bin_of: dict[float, int] = {}
    for key, label, own in zip(keys, categories.labels, categories.bins, strict=True):
        if bin_of.setdefault(key, own) != own:
            raise ValueError(
                f"column {column!r} has the category {label!r}, which is too near another for an "
                "ONNX input of doubles to tell apart; convert the column to text before fitting"
            )
    return bin_of


def _encode(
    graph: Builder, values: str, bin_of: dict[float, int], categories: Categories, otherwise: int
) -> str:
    """The bin of each value's key, or the last bin for NaN, which not every runtime can look up."""
    keyed = bin_of or {0.0: otherwise}  # A runtime may refuse an empty table.
    bins = graph.encode(values, np.array(list(keyed)), list(keyed.values()), otherwise)
    return graph.apply("Where", graph.apply("IsNaN", values), categories.n_bins + 1, bins)


# what `str.strip` removes
_SPACES = "[\t-\r\x1c-\x20\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]*"
_LONGEST_PATTERN = 50_000  # RE2, the engine that ONNX names, limits the size of an expression.


def text_bins(graph: Builder, cells: str, categories: Categories) -> str:
    """The bin of each cell, (rows,). The empty string is missing."""
    bin_of = {str(label): bin_of_label(categories, str(label)) for label in categories.labels}
    bin_of[""] = categories.n_bins + 1
    bins = graph.encode(cells, np.array(list(bin_of), object), list(bin_of.values()), _NO_MATCH)

    unmatched = graph.apply("NonZero", graph.apply("Equal", bins, _NO_MATCH))
    rows = graph.apply("Squeeze", unmatched, [0])
    respelled = _respelled_bins(graph, graph.apply("Gather", cells, rows), categories)
    return graph.apply("ScatterElements", bins, rows, respelled)


def _respelled_bins(graph: Builder, cells: str, categories: Categories) -> str:
    """One expression for each binary digit of a code does the work of one for each label."""
    patterns = _patterns(categories)
    bins = [categories.unseen_bin, *sorted(set(patterns.values()))]  # by code; 0 means no match
    code_of = {own: code for code, own in enumerate(bins)}
    codes: str | int = 0
    for digit in range((len(bins) - 1).bit_length()):
        chosen = [pattern for pattern, own in patterns.items() if code_of[own] & 2**digit]
        for either in _alternatives(chosen):
            fits = graph.apply("RegexFullMatch", cells, pattern=f"{_SPACES}(?:{either}){_SPACES}")
            codes = graph.apply("Add", codes, graph.apply("Where", fits, 2**digit, 0))
    return graph.apply("Gather", bins, codes)


def _alternatives(patterns: list[str]) -> Iterator[str]:
    """The patterns joined into a few expressions that are not too long."""
    batch: list[str] = []
    length = 0
    for pattern in patterns:
        if batch and length + len(pattern) > _LONGEST_PATTERN:
            yield "|".join(batch)
            batch, length = [], 0
        batch.append(pattern)
        length += len(pattern)
    yield "|".join(batch)


def _patterns(categories: Categories) -> dict[str, int]:
    """Each pattern's bin. No trimmed cell fits two patterns."""
    by_meaning: dict[Label, list[Label]] = defaultdict(list)
    for label in categories.labels:
        by_meaning[meaning(label)].append(label)
    patterns = {"": bin_of_label(categories, " ")}
    for value, labels in by_meaning.items():
        for spelling in (tidy(str(label)) for label in labels):
            # Labels that mean the same, such as "7" and "07", match only their own spelling.
            pattern = _any_spelling(value) if len(labels) == 1 else _literal(spelling)
            patterns.setdefault(pattern, bin_of_label(categories, spelling))
    return patterns


def _any_spelling(value: Label) -> str:
    if isinstance(value, int):
        sign = "-?" if value == 0 else "-" if value < 0 else ""
        return rf"{sign}0*{abs(value)}(?:\.0*)?"
    if value in ("true", "false"):
        return "".join(f"[{letter}{letter.upper()}]" for letter in str(value))
    return _literal(str(value))


def _literal(text: str) -> str:
    """The text, with any letter composed or decomposed, and any space a no-break one."""
    parts = []
    for character in text:
        decomposed = unicodedata.normalize("NFD", character)
        if character == " ":
            parts.append(r"[ \xa0]")
        elif decomposed != character:
            parts.append(f"(?:{_escaped(character)}|{_escaped(decomposed)})")
        else:
            parts.append(_escaped(character))
    return "".join(parts)


def _escaped(text: str) -> str:
    """Only ASCII has special characters, and every engine reads an escape of two digits."""
    return "".join(rf"\x{ord(c):02x}" if c.isascii() and not c.isalnum() else c for c in text)
