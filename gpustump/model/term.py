"""A term: a table of scores over the bins of one feature, or of two."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from gpustump.data.arrays import Floats, Integers

LARGEST_SCORE = 1e200
"""Far above any fitted figure, and low enough that no sum of scores can overflow."""


@dataclass(frozen=True, eq=False)
class Term:
    """Each table has an axis of bins for each feature. A cell is one bin of each.

    A value's bin is the number of its feature's edges below it, and one more bin, the last, is for
    missing values. A category's value is its bin in `Categories`.
    """

    features: tuple[int, ...]
    edges: tuple[Floats, ...]  # of each feature
    scores: Floats  # (bins..., outputs)
    sizes: Floats  # (bins...), the training weight in each cell
    totals: Floats  # (bins..., outputs), that weight times the mean outcome: a class's, or y
    spread: Floats | None = None  # as `scores`: their standard deviation over the bags
    exposures: Floats | None = None  # for a model of rates, as `sizes`: weight times exposure

    @property
    def is_pair(self) -> bool:
        """Whether the term has two features."""
        return len(self.features) == 2

    @cached_property
    def mean_sizes(self) -> Floats:
        """The mean absolute score over the training rows, (outputs,)."""
        shares = self.sizes.ravel() / self.sizes.sum()
        return (np.abs(self.scores.reshape(len(shares), -1).T) * shares).sum(axis=1)

    def for_outputs(self, outputs: list[int]) -> "Term":
        """The same term with only some of its outputs."""
        spread = None if self.spread is None else self.spread[..., outputs]
        scores, totals = self.scores[..., outputs], self.totals[..., outputs]
        return replace(self, scores=scores, totals=totals, spread=spread)

    def with_sums(self, convert: Callable[[Floats], Floats]) -> "Term":
        """The same term, with a function of each of its sums over the training rows."""
        sizes, totals = convert(self.sizes), convert(self.totals)
        exposures = None if self.exposures is None else convert(self.exposures)
        return replace(self, sizes=sizes, totals=totals, exposures=exposures)

    def range_starts(self, axis: int = 0) -> Integers:
        """The first bin of each run of neighbours that score alike. Missing values stand alone."""
        by_bin = self.scores.swapaxes(axis, 0)
        by_bin = by_bin.reshape(len(by_bin), -1)
        starts_range = np.ones(len(by_bin), bool)
        starts_range[1:-1] = (by_bin[1:-1] != by_bin[:-2]).any(axis=1)
        return np.flatnonzero(starts_range)

    def joined(self) -> "Term":
        """The same function with one bin for each such run, and so the fewest edges."""
        term, edges, scores = self, [], self.scores
        for axis, own_edges in enumerate(self.edges):
            starts = self.range_starts(axis)
            edges.append(own_edges[starts[1:-1] - 1])
            scores = scores.take(starts, axis)
            term = term.with_sums(partial(np.add.reduceat, indices=starts, axis=axis))
        return replace(term, edges=tuple(edges), scores=scores, spread=None)
