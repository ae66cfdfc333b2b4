"""Which bin each label of a categorical column belongs to, and how a cell is matched with a label.

An exact match comes first. Failing that, the differences that files and spreadsheets introduce are
ignored, so long as only one label then fits.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from gpustump.inputs.arrays import Floats
from gpustump.inputs.columns import PLAIN_NUMBERS, Label, Labelled, is_missing
from gpustump.messages import warn

FEW_CATEGORIES = 10
"""A column with no more than this keeps its rare categories."""

_WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,100})(\.0*)?")
_NUMBER = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)", re.I)
_TRUTHS = ("true", "false")
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)

_LEAST_RISE = 0.01  # in the pool's share of the rows, that is worth a word
_FALSE_ALARMS = 1e-7  # the chance of one, at most
_LONGEST_EXAMPLE = 60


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


@dataclass(frozen=True)
class Pool:
    """The rare categories of a column. They share a bin, and their labels are not kept."""

    n_categories: int
    share: float  # of the training rows that have a value in the column
    has_text: bool


@dataclass(frozen=True, eq=False)
class Categories:
    """The labels that a model keeps for a column, and the bin of each.

    After these bins come the pool's if there is one, an empty bin, and the bin for missing values.
    A label that is not kept goes to the pool, or else to the empty bin.

    The defaults describe a model of format version 1, whose pickles lack those fields.
    """

    labels: tuple[Label, ...]
    bins: tuple[int, ...]
    ordered: bool
    pool: Pool | None = None
    n_hidden_bins: int = 0  # whose labels were dropped, because the model does not use the column
    blank_is_missing: bool = False

    @cached_property
    def n_bins(self) -> int:
        """How many bins are for labels. Only a group that `bins` gave may have no rows."""
        n_listed = max(self.bins, default=-1) + 1
        return n_listed + self.n_hidden_bins + (self.pool is not None)

    @property
    def unseen_bin(self) -> int:
        """The bin of any label that matches none of `labels`."""
        return self.n_bins if self.pool is None else self.n_bins - 1

    @property
    def holds_text(self) -> bool:
        """Whether some of the column's training values were text."""
        if self.pool is not None and self.pool.has_text:
            return True
        return any(isinstance(label, str) for label in self.labels)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Matches cells with `labels`."""
        return Vocabulary(self.labels)

    @cached_property
    def accepted_kinds(self) -> frozenset[str]:
        """Which of "numbers" and "text" a cell may be, and stand for a training category."""
        if self.labels and self.pool is not None and self.pool.has_text:
            return label_kinds(self.labels) | {"text"}
        return label_kinds(self.labels)

    @cached_property
    def _bin_of(self) -> dict[Label, int]:
        return dict(zip(self.labels, self.bins, strict=True))

    def without_labels(self) -> "Categories":
        """The same bins, with no record of which label was in which."""
        n_hidden_bins = self.n_bins - (self.pool is not None)
        return replace(self, labels=(), bins=(), n_hidden_bins=n_hidden_bins)

    def edges(self) -> Floats:
        """Edges that put each number from `encode` in the bin of that number."""
        return np.arange(self.n_bins, dtype=np.float64) + 0.5

    def bin_of(self, label: Label) -> int | None:
        """The bin of any plain label, or None if it stands for a missing value."""
        if label in self._bin_of:
            return self._bin_of[label]
        if self.blank_is_missing and is_blank(label):
            return None
        place = self.vocabulary.find(label)
        return self.unseen_bin if place is None else self.bins[place]

    def encode(self, column: Labelled) -> NDArray[np.float32]:
        """Each row's bin, or NaN where it is missing. The column's labels are plain."""
        bins = [self.bin_of(label) for label in column.labels]
        return np.array([*bins, None], np.float32).take(column.codes)

    def look_up(self, cells: Sequence[object]) -> list[int | None] | None:
        """The bins of a few cells, or None if they need `encode` and a check for unseen labels."""
        bins: list[int | None] = []
        for cell in cells:
            if type(cell) in (str, int, bool) and cell in self._bin_of:
                bins.append(self._bin_of[cell])
            elif type(cell) in PLAIN_NUMBERS and is_missing(cell):
                bins.append(None)
            elif type(cell) is str and len(cells) == 1 and self.pool and self.pool.has_text:
                bins.append(self.bin_of(cell))  # One row in the pool is never a surprise.
            else:
                return None
        return bins


def report_unseen(
    categories: Categories,
    column: Labelled,
    bins: NDArray[Any],
    name: str | int,
    handle_unknown: str,
) -> None:
    """Warn or raise if a column, whose rows have these bins, has categories that training lacked.

    The model cannot tell an unseen label from a pooled one, so with a pool it goes by their share.
    """
    if handle_unknown == "ignore" or not categories.labels:
        return
    if categories.unseen_bin not in map(categories.bin_of, column.labels):
        return
    unseen = bins == categories.unseen_bin
    n_unseen, pool = int(np.count_nonzero(unseen)), categories.pool
    if n_unseen == 0:
        return
    if pool and not _is_far_above(pool, n_unseen, int(np.count_nonzero(~np.isnan(bins)))):
        return

    example = repr(column.labels[column.codes[unseen.argmax()]])
    if len(example) > _LONGEST_EXAMPLE:
        example = example[:_LONGEST_EXAMPLE] + "..."
    rows = f"{n_unseen:,} of {len(bins):,} rows ({_percent(n_unseen / len(bins))})"
    found = f"column {name!r} has categories that training did not in {rows}, such as {example}"
    outcome = "they are scored as the training average"
    if pool:
        found += f" (this counts rare ones too, which were {_percent(pool.share)} in training)"
        outcome = "they are scored as the rare ones"
    if handle_unknown == "error":
        raise ValueError(f"{found}; correct them, fit again, or set handle_unknown='warn'")
    warn(f"{found}; {outcome}")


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


def label_kinds(labels: Iterable[Label]) -> frozenset[str]:
    """Which of "numbers" and "text" these plain labels are. Text such as "7" or "true" is both."""
    kinds = set()
    for label in labels:
        if isinstance(label, str):
            kinds.add("text")
        if number_in(label) is not None or meaning(label) in _TRUTHS:
            kinds.add("numbers")
    return frozenset(kinds)


def _is_same_number(first: float, second: float | None) -> bool:
    """Whether they are equal, or one is the other as a float32. Whole numbers must be equal."""
    if first == second:
        return True
    if second is None or first % 1 == 0 or second % 1 == 0:
        return False
    return to_float32(first) == second or to_float32(second) == first


def _is_far_above(pool: Pool, n_unseen: int, n_rows: int) -> bool:
    """Whether the share is surely double training's, or halfway from it to every row."""
    tolerated = min(2 * pool.share + _LEAST_RISE, (1 + pool.share) / 2)
    chance_of_so_many = bdtrc(n_unseen - 1, n_rows, tolerated)
    return n_unseen > 1 and bool(chance_of_so_many < _FALSE_ALARMS)


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "under 0.1%"
