"""Finding the bin of each row in a column of text, by the rule in `gpustump.data.vocabulary`.

ONNX cannot trim or rewrite text, so a cell that equals no label is matched by regular expressions.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from gpustump.data.categories import Categories
from gpustump.data.columns import Label
from gpustump.data.vocabulary import meaning, tidy
from gpustump.export.onnx.bins import bin_of_label
from gpustump.export.onnx.builder import Builder

_NO_MATCH = -1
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
