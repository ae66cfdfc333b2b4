"""One feature's step function, as the ranges of values that share a score."""

import math
import re
from dataclasses import dataclass

import numpy as np

from gpustump.data.arrays import Floats
from gpustump.data.columns import Label
from gpustump.model.ensemble import Ensemble
from gpustump.model.printable import printable
from gpustump.model.split import ColumnWords

__all__ = ["Range", "printable", "ranges_of"]


@dataclass(frozen=True, eq=False)
class Range:
    """Numbers with `low < x <= high`, or else some categories, or else the missing values.

    The lowest range also holds minus infinity.
    """

    condition: str
    low: float | None
    high: float | None
    categories: tuple[Label, ...] | None
    size: float  # the weight of its training rows
    events: Floats  # (boosters,), the part of that weight in each booster's class
    scores: Floats  # (boosters,)
    n_pooled: int = 0  # rare categories, whose labels the model does not keep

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
    own_bins = model.features.edges.bins(feature)
    sizes = model.features.sizes[own_bins]
    events = model.features.counts[-len(model.stumps) :, own_bins][boosters]
    bounds = [-math.inf, *model.features.edges[feature].tolist(), math.inf]
    present = np.flatnonzero(words.occupied[:-1])
    steps = (scores[present[1:]] != scores[present[:-1]]).any(axis=1)
    steps |= words.nominal and not words.labels_are_hidden

    ranges = []
    for bins in np.split(present, np.flatnonzero(steps) + 1) if len(present) else ():
        labels = words.labels(bins)
        low, high = (bounds[bins[0]], bounds[bins[-1] + 1]) if labels is None else (None, None)
        totals = float(sizes[bins].sum()), events[:, bins].sum(axis=1)
        n_pooled = 0 if words.labels_are_hidden else words.n_pooled(bins)
        condition = words.condition(bins)
        ranges.append(Range(condition, low, high, labels, *totals, scores[bins[0]], n_pooled))
    if words.nominal:
        ranges.sort(key=_by_label)
    if words.occupied[-1]:
        condition = words.condition(np.array([words.missing_bin]))
        ranges.append(
            Range(condition, None, None, None, float(sizes[-1]), events[:, -1], scores[-1])
        )
    return ranges


def _by_label(item: Range) -> tuple[bool, bool, bool, Label]:
    """Numbers, then text with "9 years" before "10 years", then groups, then the pool."""
    labels = item.categories or ()
    first = labels[0] if labels else ""
    if isinstance(first, str):
        first = re.sub("[0-9]+", lambda digits: digits[0].zfill(20), first)
    return not labels, len(labels) > 1, isinstance(first, str), first
