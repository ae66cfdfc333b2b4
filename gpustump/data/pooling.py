"""Learning a column's categories: which labels are kept, and which are pooled as rare."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from gpustump.data.arrays import Flags, Floats
from gpustump.data.categories import Binning, Categories, Pool
from gpustump.data.columns import Label, Labelled, as_labelled
from gpustump.data.edges import MAX_BINS
from gpustump.data.grouping import group_by_outcome
from gpustump.data.label_counts import LabelCounts
from gpustump.data.outcomes import OutcomeSums
from gpustump.data.quantiles import quantile_cuts
from gpustump.data.vocabulary import Vocabulary, is_blank

FEW_CATEGORIES = 10
"""A column with no more than this keeps its rare categories."""

MOST_CATEGORY_BINS = MAX_BINS - 2
"""One more bin is left empty, and one is for missing values."""

_WELL_FILLED = 20  # rows
_FEWEST_IDS = 5
_SINGLES_AMONG_IDS = 0.75  # the share of an ID column's labels that are in only one row, at least

AskOutcomes: TypeAlias = Callable[[Sequence[Label]], OutcomeSums]
"""Tallies the outcomes of these labels. It takes a pass over the rows, which few columns need."""


def learn_categories(
    tally: LabelCounts, binning: Binning, ask_outcomes: AskOutcomes, is_only_column: bool
) -> Categories:
    """Give a bin to each plain label that some training row has."""
    tally = plain_tally(tally)
    limit = min(binning.max_bins, MOST_CATEGORY_BINS)
    if tally.ordered:
        return _learn_levels(tally, limit, binning.keeps_levels)

    # Bins follow the rows rather than the labels, so that no tie depends on a name.
    seen = np.flatnonzero(tally.counts)
    tally = tally.select(seen[np.argsort(tally.firsts[seen])])
    sizes = _sizes(tally)
    kept = _is_kept(sizes, limit, is_only_column)
    labels = tuple(tally.labels[place] for place in np.flatnonzero(kept).tolist())
    pool = None if kept.all() else pool_of(tally, kept, labels)

    n_bins = limit if pool is None else limit - 1
    min_leaf = binning.min_leaf if binning.min_leaf and binning.min_leaf > 1 else 0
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
