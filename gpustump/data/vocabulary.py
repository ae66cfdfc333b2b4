"""The one rule by which a cell is matched with a model's labels.

An exact match comes first. Failing that, the differences that files and spreadsheets introduce are
ignored, so long as only one label then fits.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from gpustump.data.columns import Label

_WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,100})(\.0*)?")
_NUMBER = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)", re.I)
_TRUTHS = ("true", "false")
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Vocabulary:
    """Finds the label that a cell stands for.

    >>> vocabulary = Vocabulary(["36 months", "02134", "True"])
    >>> [vocabulary.find(cell) for cell in (" 36 months", 2134, "TRUE", "60 months")]
    [0, 1, 2, None]
    """

    def __init__(self, labels: Sequence[Label]) -> None:
        self._labels = labels
        self._place_of = {label: place for place, label in enumerate(labels)}
        self._by_meaning: dict[Label, list[int]] = {}
        self._by_float32: dict[float, list[int]] = {}
        self._has_numbers = not all(isinstance(label, str) for label in labels)
        self._are_all_words = "numbers" not in label_kinds(labels)
        for place, label in enumerate(labels):
            self._by_meaning.setdefault(meaning(label), []).append(place)
            if (value := number_in(label)) is not None:
                self._by_float32.setdefault(to_float32(value), []).append(place)

    def find(self, cell: Label) -> int | None:
        """The place of the cell's label, or None if no label fits, or several do."""
        if cell in self._place_of:
            return self._place_of[cell]
        if not self._labels:
            return None
        if isinstance(cell, str):
            cell = tidy(cell)
            if cell in self._place_of:
                return self._place_of[cell]
            if self._are_all_words and cell not in self._by_meaning:
                return None  # This spares a column of IDs the slower tests below.
        places = self._by_meaning.get(meaning(cell)) or self._equal_numbers(cell)
        return places[0] if len(places) == 1 else None

    def _equal_numbers(self, cell: Label) -> list[int]:
        """Two texts are not compared as numbers, since "1.10" and "1.1" may be different codes."""
        is_text = isinstance(cell, str)
        if is_text and not self._has_numbers:
            return []
        if (value := number_in(cell)) is None:
            return []
        places = []
        for place in self._by_float32.get(to_float32(value), []):
            label = self._labels[place]
            if is_text and isinstance(label, str):
                continue
            if _is_same_number(value, number_in(label)):
                places.append(place)
        return places


def tidy(text: str) -> str:
    """Text without the differences that nobody can see."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", text.replace("\u00a0", " ").strip())


def is_blank(label: object) -> bool:
    """Whether this is empty text, or only spaces."""
    return isinstance(label, str) and not label.strip()


def meaning(label: Label) -> Label:
    """What survives a spreadsheet or a typed file: 02134 becomes 2134.0, and True becomes TRUE."""
    if isinstance(label, bool):
        return str(label).lower()
    if not isinstance(label, str):
        return label
    text = tidy(label)
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return int(whole[1])
    return text.lower() if text.lower() in _TRUTHS else text


def number_in(label: Label) -> int | float | None:
    """The number that a label is or spells, if any."""
    value = meaning(label)
    if isinstance(value, str):
        return float(value) if _NUMBER.fullmatch(value) else None
    return value


def to_float32(value: float) -> float:
    """The nearest float32, or the value itself if it is beyond their range."""
    return float(np.float32(value)) if abs(value) <= _LARGEST_FLOAT32 else value


def _is_same_number(first: float, second: float | None) -> bool:
    """Whether they are equal, or one is the other as a float32. Whole numbers must be equal."""
    if first == second:
        return True
    if second is None or first % 1 == 0 or second % 1 == 0:
        return False
    return to_float32(first) == second or to_float32(second) == first


def label_kinds(labels: Iterable[Label]) -> frozenset[str]:
    """Which of "numbers" and "text" these plain labels are. Text such as "7" or "true" is both."""
    kinds = set()
    for label in labels:
        if isinstance(label, str):
            kinds.add("text")
        if number_in(label) is not None or meaning(label) in _TRUTHS:
            kinds.add("numbers")
    return frozenset(kinds)
