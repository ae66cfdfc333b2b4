"""Learning a column's categories: which are pooled as rare, and which share a bin.

The model will fit each bin to the same rows that chose its categories. So categories are parted
only where they differ by clearly more than chance, and a column of noise becomes a single bin.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from gpustump.binning.cuts import quantile_cuts
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Flags, Floats, Integers
from gpustump.inputs.categories import (
    FEW_CATEGORIES,
    Categories,
    Pool,
    Vocabulary,
    is_blank,
)
from gpustump.inputs.columns import Label, Labelled, as_labelled
from gpustump.inputs.summary import LabelCounts, OutcomeSums

# Surprises (see `_surprises`) average 1 by chance.
_CLEAR_MEAN_SURPRISE = 1.5
_CLEAR_SURPRISE = 30.0
_NO_VARIANCE = 1e-12  # as a share of the mean square; less is rounding error


@dataclass(frozen=True, eq=False)
class _Halves:
    """A way to divide a group, and by how much it lowers the squared error."""

    gain: float
    low: Integers
    high: Integers


def group_by_outcome(tally: OutcomeSums, n_bins: int, min_leaf: float) -> Integers:
    """Each label's bin. Bins weigh at least `min_leaf`, and are in the order of their labels."""
    # Labels whose own outcomes say too little move as one block. Each other label is a block.
    blocks = _in_order_of_appearance(np.where(_is_reliable(tally), np.arange(len(tally.sums)), -1))
    groups = _divide(tally.regroup(blocks), n_bins, min_leaf)[blocks]
    return _in_order_of_appearance(_set_large_apart(groups, tally.weights, n_bins, min_leaf))


def _deviations(tally: OutcomeSums) -> Floats:
    """Each label's mean outcomes less those of all the labels, (labels, outcome columns)."""
    return tally.sums / tally.weights[:, None] - tally.sums.sum(axis=0) / tally.weights.sum()


def _surprises(tally: OutcomeSums) -> Floats:
    """Each label's squared deviation, as a multiple of what chance gives a label of its weight."""
    total = tally.weights.sum()
    mean_square = tally.squares.sum() / total
    variance = mean_square - np.square(tally.sums.sum(axis=0) / total).sum()
    if variance <= _NO_VARIANCE * mean_square:
        return np.zeros(len(tally.weights))
    return tally.weights * np.square(_deviations(tally)).sum(axis=1) / variance


def _is_reliable(tally: OutcomeSums) -> Flags:
    """Whether a label's own mean predicts its new rows better than the overall mean does.

    It does when the labels truly differ by more than the noise in a mean of that many rows.
    """
    surprises = _surprises(tally)
    # The variance between the labels' true means, as a share of the variance between rows.
    true_variance = (surprises.sum() - (len(surprises) - 1)) / tally.weights.sum()
    return (tally.weights * true_variance >= 1) | (surprises > _CLEAR_SURPRISE)


def _divide(tally: OutcomeSums, n_groups: int, min_leaf: float) -> Integers:
    """Each label's group. Starting from one group, always halve the one that gains the most."""
    groups = np.zeros(len(tally.weights), np.int64)
    waiting = _ways_to_halve(tally, np.arange(len(groups)), min_leaf)
    for new_group in range(1, n_groups):
        if not waiting:
            break
        best = max(waiting, key=lambda halves: halves.gain)
        waiting.remove(best)
        groups[best.high] = new_group
        waiting += _ways_to_halve(tally, best.low, min_leaf)
        waiting += _ways_to_halve(tally, best.high, min_leaf)
    return groups


def _ways_to_halve(tally: OutcomeSums, members: Integers, min_leaf: float) -> list[_Halves]:
    """The best threshold on the outcome column in which the members differ most, or nothing."""
    own = tally.select(members)
    if len(members) < 2 or not _clearly_differ(own):
        return []
    deviations = _deviations(own)
    excesses = own.weights[:, None] * deviations
    column = (excesses * deviations).sum(axis=0).argmax()
    order = deviations[:, column].argsort(kind="stable")

    low_weights = own.weights[order].cumsum()[:-1]
    high_weights = own.weights.sum() - low_weights
    low_excesses = excesses[order].cumsum(axis=0)[:-1]
    gains = np.square(low_excesses / low_weights[:, None]).sum(axis=1)
    gains *= low_weights * (own.weights.sum() / high_weights)
    gains[np.minimum(low_weights, high_weights) < min_leaf] = 0
    if gains.max() == 0:
        return []
    n_low = int(gains.argmax()) + 1
    return [_Halves(float(gains.max()), members[order[:n_low]], members[order[n_low:]])]


def _clearly_differ(tally: OutcomeSums) -> bool:
    surprises = _surprises(tally)
    freedom = len(surprises) - 1
    standard_error = math.sqrt(2 / freedom)
    on_average = surprises.sum() / freedom > _CLEAR_MEAN_SURPRISE + 2 * standard_error
    return bool(on_average or surprises.max() > _CLEAR_SURPRISE)


def _set_large_apart(groups: Integers, weights: Floats, n_bins: int, min_leaf: float) -> Integers:
    """Give spare bins to large labels, whose effects may differ once other columns are known."""
    large = min_leaf if len(weights) <= n_bins else max(min_leaf, weights.sum() / n_bins)
    groups, group_weights = groups.copy(), np.bincount(groups, weights)
    n_groups = len(group_weights)
    for label in np.argsort(-weights, kind="stable").tolist():
        if n_groups == n_bins or weights[label] < large:
            break
        rest = group_weights[groups[label]] - weights[label]
        if rest > 0 and rest >= min_leaf:
            group_weights[groups[label]] = rest
            groups[label] = n_groups
            n_groups += 1
    return groups


def _in_order_of_appearance(groups: Integers) -> Integers:
    """The same groups, numbered from 0 as they first appear."""
    _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[places]


MOST_CATEGORY_BINS = MAX_BINS - 2
"""One more bin is left empty, and one is for missing values."""

_WELL_FILLED = 20  # rows
_FEWEST_IDS = 5
_SINGLES_AMONG_IDS = 0.75  # the share of an ID column's labels that are in only one row, at least

AskOutcomes: TypeAlias = Callable[[Sequence[Label]], OutcomeSums]
"""Tallies the outcomes of these labels. It takes a pass over the rows, which few columns need."""


def learn_categories(
    tally: LabelCounts,
    ask_outcomes: AskOutcomes,
    max_bins: int,
    min_leaf: int | None,
    keeps_levels: bool,
    is_only_column: bool,
) -> Categories:
    """Give a bin to each plain label that some training row has."""
    tally = plain_tally(tally)
    limit = min(max_bins, MOST_CATEGORY_BINS)
    if tally.ordered:
        return _learn_levels(tally, limit, keeps_levels)

    # Bins follow the rows rather than the labels, so that no tie depends on a name.
    seen = np.flatnonzero(tally.counts)
    tally = tally.select(seen[np.argsort(tally.firsts[seen])])
    sizes = _sizes(tally)
    kept = _is_kept(sizes, limit, is_only_column)
    labels = tuple(tally.labels[place] for place in np.flatnonzero(kept).tolist())
    pool = None if kept.all() else pool_of(tally, kept, labels)

    n_bins = limit if pool is None else limit - 1
    min_leaf = min_leaf if min_leaf and min_leaf > 1 else 0
    too_small = (sizes >= _WELL_FILLED) & (tally.weights < min_leaf)
    if len(labels) > n_bins or too_small.any():
        bins = group_by_outcome(ask_outcomes(labels), n_bins, min_leaf)
    else:
        bins = np.arange(len(labels))
    return Categories(labels, tuple(bins.tolist()), False, pool, blank_is_missing=True)


def plain_tally(tally: LabelCounts) -> LabelCounts:
    """The tally by plain labels, without the blank ones, which stand for missing values."""
    tally = tally.regroup(as_labelled(Labelled(np.arange(len(tally.labels)), tally.labels)))
    return tally.select(np.flatnonzero([not is_blank(label) for label in tally.labels]))


def _learn_levels(tally: LabelCounts, limit: int, keeps_levels: bool) -> Categories:
    """Ordered categories, of which neighbours share a bin if there are too many."""
    seen = np.flatnonzero(tally.counts)
    bins = np.arange(len(seen))
    if len(seen) > limit:
        bins = quantile_cuts(tally.weights[seen], limit).searchsorted(bins)
    if keeps_levels and len(seen):
        bins = bins[np.maximum(np.cumsum(tally.counts > 0) - 1, 0)]
        seen = np.arange(len(bins))
    labels = tuple(tally.labels[place] for place in seen.tolist())
    return Categories(labels, tuple(bins.tolist()), True, blank_is_missing=True)


def _sizes(tally: LabelCounts) -> Floats:
    """How many rows each label stands for. A weight counts as repeats, but not in an ID column."""
    heavy = tally.weights >= _WELL_FILLED
    if len(heavy) > FEW_CATEGORIES and heavy.any():
        # In a table of counts a heavy label recurs, with each class and each value beside it.
        single = tally.counts == 1
        if min(single.mean(), single[heavy].mean()) > _SINGLES_AMONG_IDS:
            return tally.counts.astype(np.float64)
    return np.maximum(tally.counts, tally.weights)


def _is_kept(sizes: Floats, limit: int, is_only_column: bool) -> Flags:
    kept = sizes >= _WELL_FILLED
    if len(sizes) > FEW_CATEGORIES:
        return kept
    if len(sizes) >= _FEWEST_IDS and sizes.max() < 2 and not is_only_column:
        return kept  # These are the IDs of a very small table.
    n_largest = limit if len(sizes) <= limit else limit - 1
    kept[np.argsort(-sizes, kind="stable")[:n_largest]] = True
    return kept


def pool_of(tally: LabelCounts, kept: Flags, labels: Sequence[Label]) -> Pool | None:
    """The labels that are not kept. Another spelling of a kept one matches it, as in scoring."""
    vocabulary = Vocabulary(labels)
    rare = np.flatnonzero(~kept).tolist()
    pooled = [place for place in rare if vocabulary.find(tally.labels[place]) is None]
    if not pooled:
        return None
    # The rows to be scored may be like the weighted rows, or like the rows that they stand for.
    share_of_rows = tally.counts[pooled].sum() / tally.counts.sum()
    share_of_weight = tally.weights[pooled].sum() / tally.weights.sum()
    has_text = any(isinstance(tally.labels[place], str) for place in pooled)
    return Pool(len(pooled), float(max(share_of_rows, share_of_weight)), has_text)
