"""Dealing a sample's rows into folds, so that probabilities can be fitted to held-out scores.

A row of weight n is dealt as n rows, in an order that depends only on what the rows hold. So a
table of counts gets the same folds as the rows that it counts, in whatever order.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.interface import Bins
from gpustump.boosting.adaboost.sample import class_sample_size
from gpustump.boosting.by_class import RowsByClass
from gpustump.data.arrays import Flags, Floats
from gpustump.data.totals import ClassTotals
from gpustump.model.features import Features

N_FOLDS = 3

_ROWS_PER_ROUND = 25  # With this many rows of a class for each round, training scores will do.
_MOST_RARE_ROWS = 5000
_THINNEST = 2  # A class is thinly sampled if it has more rows than this for each one drawn.
_ROWS_FOR_ONE_FOLD = 200  # outside the largest class
_MOST_REPEATS = 10_000  # of one row, which keeps a class's total within what NumPy can deal


def overfitted_boosters(totals: ClassTotals, n_rounds: list[int]) -> Flags:
    """Which boosters ran so many rounds, for their rarer label, that training scores mislead."""
    sums = totals.weights()
    own = sums[totals.scored_classes]
    rarer = np.minimum(own, sums.sum() - own)
    # A fold of a much smaller sample would overfit more than the model does.
    limit = min(_MOST_RARE_ROWS, _THINNEST * class_sample_size(totals))
    return rarer < np.minimum(_ROWS_PER_ROUND * np.array(n_rounds), limit)


def count_folds(totals: ClassTotals) -> int:
    """How many of the folds to hold out in turn. One is enough if it has many rows."""
    sums = totals.weights()
    return 1 if sums.sum() - sums.max() >= _ROWS_FOR_ONE_FOLD else N_FOLDS


def deal(sample: RowsByClass, bins: Bins, features: Features, totals: ClassTotals) -> Floats:
    """The weight that each row of the sample has in each fold, (folds, rows)."""
    assert sample.weights is not None
    keys = bins.sum_by_row(_bin_values(features))  # These are equal only for equal rows.
    is_whole = totals.sizes <= class_sample_size(totals)
    folds = np.empty((N_FOLDS, len(keys)))
    for code, (start, stop) in enumerate(pairwise(sample.bounds.tolist())):
        weights = sample.weights[start:stop]
        # A row that stands for others which were not drawn is still only one row.
        repeats = (
            np.rint(weights).clip(1, _MOST_REPEATS) if is_whole[code] else np.ones(stop - start)
        )
        _, group_of_row = np.unique(keys[start:stop], return_inverse=True)
        group_sizes = np.bincount(group_of_row, repeats).clip(max=_MOST_REPEATS).astype(np.int64)
        shares = _deal_groups(group_sizes) / group_sizes
        folds[:, start:stop] = shares[:, group_of_row] * weights
    return folds


def training_rows(
    sample: RowsByClass, folds: Floats, fold: int, totals: ClassTotals
) -> RowsByClass:
    """The rows of the sample that train the model which is tested on one fold.

    Two kinds of class train with all their rows. One has a single row. The other is only thinly
    sampled, so a missing row would stand for many that the real model has seen.
    """
    assert sample.weights is not None
    weights = np.delete(folds, fold, axis=0).sum(axis=0)
    is_emptied = np.add.reduceat(weights, sample.bounds[:-1]) == 0
    is_thin = totals.sizes > _THINNEST * class_sample_size(totals)
    weights = np.where((is_emptied | is_thin)[sample.codes()], sample.weights, weights)
    renumbered = replace(sample, rows=np.arange(len(weights)), weights=weights)
    return renumbered.select(np.flatnonzero(weights))


def _deal_groups(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many rows of each group of identical rows go to each fold, (folds, groups)."""
    random = np.random.default_rng(0)
    dealt = []
    for n_folds_left in range(N_FOLDS, 0, -1):
        n_rows = -(-int(sizes.sum()) // n_folds_left)
        dealt.append(random.multivariate_hypergeometric(sizes, n_rows))
        sizes = sizes - dealt[-1]
    return np.array(dealt)


def _bin_values(features: Features) -> NDArray[np.uint64]:
    """A random number for each bin. A bin that holds no row, or every row, uses up none."""
    offsets, sizes = features.edges.offsets, features.sizes
    occupied = sizes > 0
    varies = np.add.reduceat(occupied, offsets[:-1]) > 1
    order = np.arange(len(sizes))
    for feature in np.flatnonzero(features.schema.nominal()).tolist():
        # Categories are numbered as the rows meet them, so put them in order of their counts.
        own = features.edges.bins(feature)
        order[own] = own.start + np.lexsort(features.counts[:, own].round(6))
    order = order[(occupied & varies.repeat(np.diff(offsets)))[order]]
    values = np.zeros(len(sizes), np.uint64)
    values[order] = np.random.default_rng(0).integers(2**64, size=len(order), dtype=np.uint64)
    return values
