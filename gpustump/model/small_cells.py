"""Keeping single rows' targets out of a model, which holds each cell's total for the scorecard."""

import numpy as np

from gpustump.data.arrays import Floats, Integers

FEWEST_ROWS = 5

# A cell is never divided, so a group can fall short of this by all but one of a small cell's rows.
_GROUP_ROWS = 2 * (FEWEST_ROWS - 1)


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
