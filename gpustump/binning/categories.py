"""Learning a column's categories: which are pooled as rare, and which share a bin.

The model will fit each bin to the same rows that chose its categories. So categories are parted
only where they differ by clearly more than chance, and a column of noise becomes a single bin.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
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

MOST_CATEGORY_BINS = MAX_BINS - 2
"""One more bin is left empty, and one is for missing values."""

MOST_SCORED_CATEGORIES = 65_000
"""With `min_frequency`. A category's number must fit in two bytes."""

_WELL_FILLED = 20  # rows
_FEWEST_IDS = 5
_SINGLES_AMONG_IDS = 0.75  # the share of an ID column's labels that are in only one row, at least

# Surprises (see `_surprises`) average 1 by chance.
_CLEAR_MEAN_SURPRISE = 1.5
_CLEAR_SURPRISE = 30.0
_NO_VARIANCE = 1e-12  # as a share of the mean square; less is rounding error

AskOutcomes: TypeAlias = Callable[[Sequence[Label]], OutcomeSums]
"""Sums the outcomes of these labels. It takes a pass over the rows, which few columns need."""


def keep_categories(
    counts: LabelCounts, max_bins: int, min_frequency: int | None, is_only_column: bool
) -> Categories:
    """A bin for each category with no order that is not rare, however many bins that makes."""
    counts = plain_counts(counts)
    # Bins follow the rows rather than the labels, so that no tie depends on a name.
    seen = np.flatnonzero(counts.n_rows)
    counts = counts.select(seen[np.argsort(counts.firsts[seen])])

    sizes = _sizes(counts, min_frequency or _WELL_FILLED)
    if min_frequency is None:
        kept = _is_kept(sizes, min(max_bins, MOST_CATEGORY_BINS), is_only_column)
    else:
        kept = sizes >= min_frequency
        kept[np.argsort(-sizes, kind="stable")[MOST_SCORED_CATEGORIES:]] = False
    labels = tuple(counts.labels[place] for place in np.flatnonzero(kept).tolist())
    pool = None if kept.all() else pool_of(counts, kept, labels)
    return Categories(labels, tuple(range(len(labels))), False, pool, blank_is_missing=True)


def group_if_needed(
    categories: Categories,
    counts: LabelCounts,
    max_bins: int,
    min_leaf: int | None,
    ask_outcomes: AskOutcomes,
) -> Categories:
    """Those of like outcome share a bin, if there are too many, or one is too small for a leaf."""
    counts = plain_counts(counts)
    n_bins = min(max_bins, MOST_CATEGORY_BINS) - (categories.pool is not None)
    min_leaf = min_leaf if min_leaf and min_leaf > 1 else 0
    counts = counts.select(np.flatnonzero(counts.n_rows))
    too_small = (_sizes(counts, _WELL_FILLED) >= _WELL_FILLED) & (counts.weights < min_leaf)
    if not categories.labels or (len(categories.labels) <= n_bins and not too_small.any()):
        return categories
    bins = _group_by_outcome(ask_outcomes(categories.labels), n_bins, min_leaf)
    return replace(categories, bins=tuple(bins.tolist()))


def learn_levels(counts: LabelCounts, max_bins: int, keeps_levels: bool) -> Categories:
    """The bins of ordered categories. If there are too many, neighbours share one."""
    counts = plain_counts(counts)
    limit = min(max_bins, MOST_CATEGORY_BINS)
    seen = np.flatnonzero(counts.n_rows)
    bins = np.arange(len(seen))
    if len(seen) > limit:
        bins = quantile_cuts(counts.weights[seen], limit).searchsorted(bins)
    if keeps_levels and len(seen):
        bins = bins[np.maximum(np.cumsum(counts.n_rows > 0) - 1, 0)]
        seen = np.arange(len(bins))
    labels = tuple(counts.labels[place] for place in seen.tolist())
    return Categories(labels, tuple(bins.tolist()), True, blank_is_missing=True)


def plain_counts(counts: LabelCounts) -> LabelCounts:
    """The counts by plain labels, without the blank ones, which stand for missing values."""
    counts = counts.regroup(as_labelled(Labelled(np.arange(len(counts.labels)), counts.labels)))
    return counts.select(np.flatnonzero([not is_blank(label) for label in counts.labels]))


def _sizes(counts: LabelCounts, enough: int) -> Floats:
    """How many rows each label stands for. A weight counts as repeats, but not in an ID column."""
    heavy = counts.weights >= enough
    if len(heavy) > FEW_CATEGORIES and heavy.any():
        # In a table of counts a heavy label recurs, with each class and each value beside it.
        single = counts.n_rows == 1
        if min(single.mean(), single[heavy].mean()) > _SINGLES_AMONG_IDS:
            return counts.n_rows.astype(np.float64)
    return np.maximum(counts.n_rows, counts.weights)


def _is_kept(sizes: Floats, limit: int, is_only_column: bool) -> Flags:
    kept = sizes >= _WELL_FILLED
    if len(sizes) > FEW_CATEGORIES:
        return kept
    if len(sizes) >= _FEWEST_IDS and sizes.max() < 2 and not is_only_column:
        return kept  # These are the IDs of a very small table.
    n_largest = limit if len(sizes) <= limit else limit - 1
    kept[np.argsort(-sizes, kind="stable")[:n_largest]] = True
    return kept


def pool_of(counts: LabelCounts, kept: Flags, labels: Sequence[Label]) -> Pool | None:
    """The labels that are not kept. Another spelling of a kept one matches it, as in scoring."""
    vocabulary = Vocabulary(labels)
    rare = np.flatnonzero(~kept).tolist()
    pooled = [place for place in rare if vocabulary.find(counts.labels[place]) is None]
    if not pooled:
        return None
    # The rows to be scored may be like the weighted rows, or like the rows that they stand for.
    share_of_rows = counts.n_rows[pooled].sum() / counts.n_rows.sum()
    share_of_weight = counts.weights[pooled].sum() / counts.weights.sum()
    has_text = any(isinstance(counts.labels[place], str) for place in pooled)
    return Pool(len(pooled), float(max(share_of_rows, share_of_weight)), has_text)


@dataclass(frozen=True, eq=False)
class _Halves:
    """A way to divide a group, and by how much it lowers the squared error."""

    gain: float
    low: Integers
    high: Integers


def _group_by_outcome(outcomes: OutcomeSums, n_bins: int, min_leaf: float) -> Integers:
    """Each label's bin. Bins weigh at least `min_leaf`, and are in the order of their labels."""
    groups = _divide(outcomes, n_bins, min_leaf)
    return _in_order_of_appearance(_set_large_apart(groups, outcomes.weights, n_bins, min_leaf))


def _deviations(outcomes: OutcomeSums) -> Floats:
    """Each label's mean outcomes less those of all the labels, (labels, outcome columns)."""
    return (
        outcomes.sums / outcomes.weights[:, None]
        - outcomes.sums.sum(axis=0) / outcomes.weights.sum()
    )


def _surprises(outcomes: OutcomeSums) -> Floats:
    """Each label's squared deviation, as a multiple of what chance gives a label of its weight."""
    total = outcomes.weights.sum()
    mean_square = outcomes.squares.sum() / total
    variance = mean_square - np.square(outcomes.sums.sum(axis=0) / total).sum()
    if variance <= _NO_VARIANCE * mean_square:
        return np.zeros(len(outcomes.weights))
    return outcomes.weights * np.square(_deviations(outcomes)).sum(axis=1) / variance


def _divide(outcomes: OutcomeSums, n_groups: int, min_leaf: float) -> Integers:
    """Each label's group. Starting from one group, always halve the one that gains the most."""
    groups = np.zeros(len(outcomes.weights), np.int64)
    waiting = _ways_to_halve(outcomes, np.arange(len(groups)), min_leaf)
    for new_group in range(1, n_groups):
        if not waiting:
            break
        best = max(waiting, key=lambda halves: halves.gain)
        waiting.remove(best)
        groups[best.high] = new_group
        waiting += _ways_to_halve(outcomes, best.low, min_leaf)
        waiting += _ways_to_halve(outcomes, best.high, min_leaf)
    return groups


def _ways_to_halve(outcomes: OutcomeSums, members: Integers, min_leaf: float) -> list[_Halves]:
    """The best threshold on the outcome column in which the members differ most, or nothing."""
    own = outcomes.select(members)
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


def _clearly_differ(outcomes: OutcomeSums) -> bool:
    surprises = _surprises(outcomes)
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
