"""Keeping single rows' targets out of a model, which holds each cell's total for the scorecard."""

from typing import NamedTuple

import numpy as np

from gpustump.data.arrays import Floats, Integers
from gpustump.data.labels import scored_classes
from gpustump.model.term import Term

FEWEST_ROWS = 5

# A cell is never divided, so a group can fall short of this by all but one of a small cell's rows.
_GROUP_ROWS = 2 * (FEWEST_ROWS - 1)


class Sums(NamedTuple):
    """Of the rows in each cell, as they were counted. All but the first are weighted."""

    n_rows: Floats
    counts: Floats  # (classes, cells)
    target_sums: Floats | None  # for a target of numbers
    exposures: Floats | None  # for a model of rates

    @property
    def sizes(self) -> Floats:
        """The counts of all classes together."""
        return self.counts.sum(axis=0)

    def take(self, cells: Integers) -> "Sums":
        """These cells, in this order."""
        return Sums(*(None if sums is None else sums[..., cells] for sums in self))  # type: ignore[arg-type]

    def pooled(self, offsets: Integers) -> "Sums":
        """The same, with the targets of small cells pooled between each two `offsets`."""
        if self.target_sums is None:
            return self
        return self._replace(target_sums=self._pool(self.target_sums[None], offsets)[0])

    def pair(self, features: tuple[int, ...], edges: tuple[Floats, ...]) -> Term:
        """The pair with these cells, row by row. It has pooled outcomes, and no scores yet."""
        totals = self.counts[scored_classes(len(self.counts))]
        if self.target_sums is not None:
            totals = self.target_sums[None]
        totals = self._pool(totals, np.array([0, len(self.n_rows)]))
        flat = Term(features, edges, np.empty(0), self.sizes, totals.T, exposures=self.exposures)
        shape = [len(own) + 2 for own in edges]
        return flat.with_sums(lambda by_cell: by_cell.reshape(*shape, *by_cell.shape[1:]))

    def _pool(self, totals: Floats, offsets: Integers) -> Floats:
        divisors = self.sizes if self.exposures is None else self.exposures
        return pool_small_cells(totals, divisors, self.n_rows, offsets)


def pool_small_cells(totals: Floats, weights: Floats, n_rows: Floats, offsets: Integers) -> Floats:
    """The (outcomes, cells) totals, with each small cell given the mean outcome of its group.

    The cells of a term lie between two `offsets`. Each term's totals still add up as they did.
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


def _groups(n_rows: Integers, offsets: Integers) -> Integers:
    """A number for each cell. Small cells share theirs with the nearest other small ones.

    If a term has too few of them for a group, they join its largest cell.
    """
    n_cells, starts = len(n_rows), offsets[:-1]
    terms = np.repeat(np.arange(len(starts)), np.diff(offsets))
    small_rows = np.where(n_rows < FEWEST_ROWS, n_rows, 0)
    rows_before = np.cumsum(small_rows) - small_rows
    rows_before -= rows_before[starts][terms]
    n_groups = (np.add.reduceat(small_rows, starts) // _GROUP_ROWS)[terms]

    places = np.minimum(rows_before // _GROUP_ROWS, n_groups - 1)  # The last takes what is left.
    largest = np.lexsort((-n_rows, terms))[starts]
    shared = np.where(n_groups > 0, n_cells + starts[terms] + places, largest[terms])
    return np.where(small_rows > 0, shared, np.arange(n_cells))
