"""One feature's step function, as the ranges of values that share a score."""

import math
import re
from dataclasses import dataclass

import numpy as np

from gpustump.data.arrays import Floats
from gpustump.data.columns import Label
from gpustump.model.ensemble import Ensemble
from gpustump.model.split import ColumnWords


@dataclass(frozen=True, eq=False)
class Range:
    """Numbers with `low < x <= high`, or else some categories, or else the missing values.

    The lowest range also holds minus infinity.
    """

    condition: str
    low: float | None
    high: float | None
    categories: tuple[Label, ...] | None
    counts: Floats  # (classes,), of training rows
    scores: Floats  # (boosters,)

    @property
    def missing(self) -> bool:
        """Whether this is the range of missing values."""
        return self.high is None and self.categories is None


def ranges_of(model: Ensemble, feature: int, boosters: list[int]) -> list[Range]:
    """The ranges that training rows fell into, in order, with these boosters' scores.

    Neighbouring bins of equal score are joined. Categories with no order have no neighbours.
    """
    words = ColumnWords(model.features, feature)
    scores = model.additive.scores_of(feature)[:, boosters]
    counts = model.features.counts[:, model.features.edges.bins(feature)]
    bounds = [-math.inf, *model.features.edges[feature].tolist(), math.inf]
    present = np.flatnonzero(words.occupied[:-1])
    steps = (scores[present[1:]] != scores[present[:-1]]).any(axis=1) | words.nominal

    ranges = []
    for bins in np.split(present, np.flatnonzero(steps) + 1) if len(present) else ():
        labels = words.labels(bins)
        low, high = (bounds[bins[0]], bounds[bins[-1] + 1]) if labels is None else (None, None)
        total = counts[:, bins].sum(axis=1)
        ranges.append(Range(words.condition(bins), low, high, labels, total, scores[bins[0]]))
    if words.nominal:
        ranges.sort(key=_by_label)
    if words.occupied[-1]:
        condition = words.condition(np.array([words.missing_bin]))
        ranges.append(Range(condition, None, None, None, counts[:, -1], scores[-1]))
    return ranges


def _by_label(item: Range) -> tuple[bool, bool, Label]:
    """Numbers, then text with "9 years" before "10 years", then the pool of rare categories."""
    assert item.categories
    first = item.categories[0]
    if isinstance(first, str):
        first = re.sub("[0-9]+", lambda digits: digits[0].zfill(20), first)
    return len(item.categories) > 1, isinstance(first, str), first


def printable(text: object) -> str:
    """The user's text on one line, with control characters spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
