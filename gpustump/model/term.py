"""A term: a table of scores over the bins of one feature, or of two.

A term also keeps its training rows' outcomes. Those of small bins are pooled, so that a saved model
does not give away the outcome of one row.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gpustump.inputs.arrays import Floats, Integers
from gpustump.inputs.labels import scored_classes

LARGEST_SCORE = 1e200
"""Far above any fitted figure, and low enough that no sum of scores can overflow."""

FEWEST_ROWS = 5
"""A bin with fewer rows is small."""

# A bin is never divided, so a group can fall short of this by all but one of a small bin's rows.
_GROUP_ROWS = 2 * (FEWEST_ROWS - 1)


@dataclass(frozen=True, eq=False)
class Term:
    """Each table has an axis for each feature, so a bin of a pair is one bin of each.

    A value's bin is the number of its feature's edges below it, and one more bin, the last, is for
    missing values. A category's value is its bin in `Categories`.
    """

    features: tuple[int, ...]
    edges: tuple[Floats, ...]  # of each feature
    scores: Floats  # (bins..., outputs)
    sizes: Floats  # (bins...), the training weight in each bin
    totals: Floats  # (bins..., outputs), that weight times the mean outcome: a class's, or y
    standard_errors: Floats | None = None  # as `scores`, if they are known
    exposures: Floats | None = None  # for a model of rates, as `sizes`: weight times exposure
    reference_errors: Floats | None = None  # those of `scores` less the largest line's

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
        term = self.with_errors(lambda errors: errors[..., outputs])
        return replace(term, scores=self.scores[..., outputs], totals=self.totals[..., outputs])

    def times(self, multiple: float) -> "Term":
        """The same term in other units."""
        term = self.with_errors(lambda errors: errors * abs(multiple))
        return replace(term, scores=self.scores * multiple)

    def with_errors(self, convert: Callable[[Floats], Floats | None]) -> "Term":
        """The same term, with a function of each table of standard errors that it has."""
        errors, reference_errors = (
            None if own is None else convert(own)
            for own in (self.standard_errors, self.reference_errors)
        )
        return replace(self, standard_errors=errors, reference_errors=reference_errors)

    def with_sums(self, convert: Callable[[Floats], Floats]) -> "Term":
        """The same term, with a function of each of its sums over the training rows."""
        sizes, totals = convert(self.sizes), convert(self.totals)
        exposures = None if self.exposures is None else convert(self.exposures)
        return replace(self, sizes=sizes, totals=totals, exposures=exposures)

    def joined(self) -> "Term":
        """The same function with one bin for each run of neighbours that score alike."""
        term, edges, scores = self, [], self.scores
        for axis, own_edges in enumerate(self.edges):
            starts = _run_starts(self.scores, axis)
            edges.append(own_edges[starts[1:-1] - 1])
            scores = scores.take(starts, axis)
            term = term.with_sums(partial(np.add.reduceat, indices=starts, axis=axis))
        return replace(term.with_errors(lambda _: None), edges=tuple(edges), scores=scores)


class Sums(NamedTuple):
    """Of the rows in each bin, as they were counted. All but the first are weighted."""

    n_rows: Floats
    counts: Floats  # (classes, bins)
    target_sums: Floats | None  # for a target of numbers
    exposures: Floats | None  # for a model of rates

    @property
    def sizes(self) -> Floats:
        """The counts of all classes together."""
        return self.counts.sum(axis=0)

    def take(self, bins: Integers) -> "Sums":
        """These bins, in this order."""
        return Sums(*(None if sums is None else sums[..., bins] for sums in self))  # type: ignore[arg-type]

    def pooled(self, offsets: Integers) -> "Sums":
        """The same, with the targets of small bins pooled between each two `offsets`."""
        if self.target_sums is None:
            return self
        return self._replace(target_sums=self._pool(self.target_sums[None], offsets)[0])

    def pair(self, features: tuple[int, ...], edges: tuple[Floats, ...]) -> Term:
        """The pair with these bins, row by row. It has pooled outcomes, and no scores yet."""
        totals = self.counts[scored_classes(len(self.counts))]
        if self.target_sums is not None:
            totals = self.target_sums[None]
        totals = self._pool(totals, np.array([0, len(self.n_rows)]))
        flat = Term(features, edges, np.empty(0), self.sizes, totals.T, exposures=self.exposures)
        shape = [len(own) + 2 for own in edges]
        return flat.with_sums(lambda by_bin: by_bin.reshape(*shape, *by_bin.shape[1:]))

    def _pool(self, totals: Floats, offsets: Integers) -> Floats:
        divisors = self.sizes if self.exposures is None else self.exposures
        return pool_small_bins(totals, divisors, self.n_rows, offsets)


def pool_small_bins(totals: Floats, weights: Floats, n_rows: Floats, offsets: Integers) -> Floats:
    """The (outcomes, bins) totals, with each small bin given the mean outcome of its group.

    The bins of a term lie between two `offsets`. Each term's totals still add up as they did.
    """
    groups = _groups(n_rows.astype(np.int64), offsets)
    is_pooled = np.bincount(groups)[groups] > 1
    groups, weights = groups[is_pooled], weights[is_pooled]
    group_weights = np.bincount(groups, weights)[groups]
    shares = np.divide(weights, group_weights, out=np.zeros(len(weights)), where=weights > 0)
    pooled = totals.copy()
    for own in pooled:
        own[is_pooled] = np.bincount(groups, own[is_pooled])[groups] * shares
    return pooled


def _run_starts(scores: Floats, axis: int) -> Integers:
    """The first bin of each run of neighbours that score alike. Missing values stand alone."""
    by_bin = scores.swapaxes(axis, 0).reshape(scores.shape[axis], -1)
    starts_run = np.ones(len(by_bin), bool)
    starts_run[1:-1] = (by_bin[1:-1] != by_bin[:-2]).any(axis=1)
    return np.flatnonzero(starts_run)


def _groups(n_rows: Integers, offsets: Integers) -> Integers:
    """A number for each bin. Small bins share theirs with the nearest other small ones.

    If a term has too few of them for a group, they join its largest bin.
    """
    n_bins, starts = len(n_rows), offsets[:-1]
    terms = np.repeat(np.arange(len(starts)), np.diff(offsets))
    small_rows = np.where(n_rows < FEWEST_ROWS, n_rows, 0)
    rows_before = np.cumsum(small_rows) - small_rows
    rows_before -= rows_before[starts][terms]
    n_groups = (np.add.reduceat(small_rows, starts) // _GROUP_ROWS)[terms]

    places = np.minimum(rows_before // _GROUP_ROWS, n_groups - 1)  # The last takes what is left.
    largest = np.lexsort((-n_rows, terms))[starts]
    shared = np.where(n_groups > 0, n_bins + starts[terms] + places, largest[terms])
    return np.where(small_rows > 0, shared, np.arange(n_bins))
