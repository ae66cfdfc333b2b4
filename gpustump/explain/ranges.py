"""One feature's step function, as the ranges of values that share a score."""

import math
import re
from dataclasses import dataclass

import numpy as np

from gpustump.data.arrays import Floats, Integers
from gpustump.data.columns import Label
from gpustump.data.schema import Schema
from gpustump.explain.words import ColumnWords
from gpustump.model.term import Term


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
    totals: Floats  # (outputs,), that weight times the mean outcome
    scores: Floats  # (outputs,)
    n_pooled: int = 0  # rare categories, whose labels the model does not keep

    @property
    def missing(self) -> bool:
        """Whether this is the range of missing values."""
        return self.high is None and self.categories is None


def ranges_of(schema: Schema, term: Term) -> list[Range]:
    """The ranges of a term of one feature, in order, without those that are empty and score 0.

    Neighbouring bins of equal score are joined. Categories with no order have no neighbours.
    """
    [feature], [edges] = term.features, term.edges
    words = ColumnWords(schema, feature, edges)
    bounds = [-math.inf, *edges.tolist(), math.inf]
    matters = (term.sizes > 0) | term.scores.any(axis=1)
    all_bins = np.arange(len(term.sizes))
    starts = all_bins if words.nominal and not words.labels_are_hidden else term.range_starts()

    def describe(bins: Integers) -> Range:
        labels = low = high = None
        if words.missing_bin not in bins and (labels := words.labels(bins)) is None:
            low, high = bounds[bins[0]], bounds[bins[-1] + 1]
        size, totals = float(term.sizes[bins].sum()), term.totals[bins].sum(axis=0)
        n_pooled = 0 if words.labels_are_hidden else words.n_pooled(bins)
        scores = term.scores[bins[0]]
        return Range(words.condition(bins), low, high, labels, size, totals, scores, n_pooled)

    ranges = [describe(bins) for bins in np.split(all_bins, starts[1:]) if matters[bins].any()]
    return sorted(ranges, key=_by_label) if words.nominal else ranges


def _by_label(item: Range) -> tuple[bool, bool, bool, bool, Label]:
    """Numbers, then text with "9 years" before "10 years", groups, the pool, and missing."""
    labels = item.categories or ()
    first = labels[0] if labels else ""
    if isinstance(first, str):
        first = re.sub("[0-9]+", lambda digits: digits[0].zfill(20), first)
    return item.missing, not labels, len(labels) > 1, isinstance(first, str), first
