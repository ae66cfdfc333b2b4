"""One feature of a term, as the ranges of values that share a score."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpustump.data.arrays import Floats, Integers
from gpustump.data.columns import Label
from gpustump.explain.words import ColumnWords
from gpustump.model.features import Features
from gpustump.model.term import Term


@dataclass(frozen=True, eq=False)
class Range:
    """Numbers with `low < x <= high`, a special value, some categories, or the missing values.

    The lowest range also holds minus infinity. A special value is both its `low` and its `high`.
    """

    words: ColumnWords
    bins: Integers

    @cached_property
    def condition(self) -> str:
        """The range in words."""
        return self.words.range(self.bins)

    @property
    def missing(self) -> bool:
        """Whether this is the range of missing values."""
        return bool(self.bins[0] == self.words.missing_bin)

    @property
    def special(self) -> bool:
        """Whether this is one special value."""
        return int(self.bins[0]) in self.words.codes

    @cached_property
    def labels(self) -> tuple[Label, ...] | None:
        """Its categories, apart from the rare ones. None for numbers and for missing values."""
        return None if self.missing else self.words.labels(self.bins)

    @cached_property
    def n_pooled(self) -> int:
        """How many rare categories it has, whose labels the model does not keep."""
        return 0 if self.words.labels_are_hidden else self.words.n_pooled(self.bins)

    @property
    def low(self) -> float | None:
        """Where a range of numbers starts."""
        is_numeric = not self.missing and self.labels is None
        return self.words.cut(self.bins[0]) if is_numeric else None

    @property
    def high(self) -> float | None:
        """Where a range of numbers ends."""
        return None if self.low is None else self.words.cut(self.bins[-1] + 1)


def ranges_of(
    features: Features, term: Term, axis: int = 0, join_categories: bool = True
) -> list[Range]:
    """All the ranges of one of a term's features: its values in order, special values, missing.

    Neighbouring bins that score alike are joined, across any special value between them. So are
    any categories with no order that score alike, if `join_categories`.
    """
    feature = term.features[axis]
    words = ColumnWords.of(features, feature, term.edges[axis])
    scores = np.moveaxis(term.scores, axis, 0).reshape(words.missing_bin + 1, -1)
    apart = [*words.codes, words.missing_bin]
    if feature in features.schema.categories:
        apart.insert(0, words.missing_bin - 1)  # The empty bin, for new categories.
    bins = np.delete(np.arange(len(scores)), apart)

    if words.nominal and not words.labels_are_hidden:
        groups: dict[bytes | int, list[int]] = {}
        for own in bins.tolist():
            key = (scores[own] + 0.0).tobytes() if join_categories else own
            groups.setdefault(key, []).append(own)
        ranges = sorted((Range(words, np.array(own)) for own in groups.values()), key=_by_label)
    else:
        changes = (scores[bins[1:]] != scores[bins[:-1]]).any(axis=1)
        runs = np.split(bins, np.flatnonzero(changes) + 1)
        ranges = [Range(words, own) for own in runs if len(own)]
    return ranges + [Range(words, np.array([own])) for own in apart]


def _by_label(item: Range) -> tuple[bool, bool, bool, Label]:
    """Numbers, then text with "9 years" before "10 years", then groups, and the pool."""
    labels = item.labels or ()
    first = labels[0] if labels else ""
    if isinstance(first, str):
        first = re.sub("[0-9]+", lambda digits: digits[0].zfill(20), first)
    return item.n_pooled > 0, len(labels) > 1, isinstance(first, str), first


def add_up(table: Floats, axes: list[list[Range]]) -> Floats:
    """A table with an axis of bins for each feature, summed to one of ranges for each."""
    for axis, ranges in enumerate(axes):
        in_order = table.take(np.concatenate([item.bins for item in ranges]), axis)
        starts = np.cumsum([0, *(len(item.bins) for item in ranges[:-1])])
        table = np.add.reduceat(in_order, starts, axis)
    return table


def pick(table: Floats, axes: list[list[Range]]) -> Floats:
    """The same for a table that has one value throughout a range, as scores do."""
    return table[np.ix_(*([item.bins[0] for item in ranges] for ranges in axes))]
