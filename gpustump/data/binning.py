"""Choosing each feature's bin edges.

A numeric feature with at most `max_bins` distinct values gets a bin for each. Any other gets the
weighted quantiles of a sample of the rows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Floats, Integers, ParallelMap, starts_of
from gpustump.data.distinct import Distinct, dense_distinct, sparse_distinct, starts_run
from gpustump.data.edges import Edges
from gpustump.data.quantiles import even_cuts, quantile_cuts
from gpustump.data.sample import SAMPLE_ROWS, Tickets, spread
from gpustump.data.schema import Schema
from gpustump.data.table import SparseTable, Table

_GROUP_SIZES = 4, 32  # the fewest and most features that a thread takes at a time
_FEWEST_PARALLEL_CELLS = 1 << 18

Known: TypeAlias = dict[int, NDArray[Any]]
"""Some of the values of several features, rising."""

Question: TypeAlias = Callable[[Table, Integers | None, Floats | None, ParallelMap], Any]
"""Summarises some rising rows of a table (None for all), given their weights (None for 1)."""

AskPartitions: TypeAlias = Callable[[Question], list[Any]]
"""Puts a question to each partition that has training rows, in the order of the table."""


class _Tally(NamedTuple):
    """Distinct values in the sample, rising, and the integer weight of each."""

    values: NDArray[Any]
    weights: Integers


class _Gaps(NamedTuple):
    """The values on either side of each edge."""

    lower: NDArray[Any]
    upper: NDArray[Any]


def find_edges(
    table: Table,
    schema: Schema,
    rows: Integers | None,
    tickets: Tickets,
    max_bins: int,
    parallel: ParallelMap,
) -> Edges:
    """Edges from the table's `rows` (None for all), which hold `tickets`."""
    n_rows = table.n_rows if rows is None else len(rows)
    places, weights = tickets.holders(draw_for_edges(tickets.before(np.array([n_rows])).item()))
    sampled = places if rows is None else rows[places]
    if isinstance(table, SparseTable):
        distinct = sparse_distinct(table, rows)
        seen = _sparse_tally(table, distinct, sampled, _as_integers(weights), max_bins)
        return _edges_among(distinct, seen, max_bins)

    def ask_whole_table(question: Question) -> list[Any]:
        return [question(table, rows, tickets.weights, parallel)]

    ask = None if len(sampled) == n_rows else ask_whole_table
    return edges_from_sample(table, schema, sampled, weights, ask, max_bins, parallel)


def draw_for_edges(n_tickets: int) -> Integers:
    """The tickets of the training rows whose quantiles are the edges."""
    return spread(n_tickets, SAMPLE_ROWS)


def edges_from_sample(
    table: Table,
    schema: Schema,
    sampled: Integers,
    weights: Floats | None,
    ask: AskPartitions | None,
    max_bins: int,
    parallel: ParallelMap,
) -> Edges:
    """Edges from the `sampled` rows of a dense table, which have these weights.

    `ask` reaches the rows that the sample missed. It is None if the sample is all the rows.
    """
    counts = _as_integers(weights)
    numeric = np.array([f for f in range(table.n_features) if f not in schema.categories], np.int64)
    summaries = _summarise_sample(table, numeric, sampled, counts, max_bins, parallel)
    gaps, tallies = {}, {}
    for feature, summary in zip(numeric.tolist(), summaries, strict=True):
        if isinstance(summary, _Gaps):
            gaps[feature] = summary
        elif ask is None:
            gaps[feature] = _Gaps(summary.values[:-1], summary.values[1:])
        else:
            tallies[feature] = summary
    found = _edges_of_gaps(gaps)
    if ask is not None and tallies:
        found |= _edges_from_all_rows(tallies, ask, max_bins)
    found |= {feature: categories.edges() for feature, categories in schema.categories.items()}
    return Edges.join([found[feature] for feature in range(table.n_features)])


def _values_near(
    known: Known,
    max_bins: int,
    table: Table,
    rows: Integers | None,
    weights: Floats | None,
    parallel: ParallelMap,
) -> Distinct:
    return needed_for_edges(dense_distinct(table, known, rows, parallel), known, max_bins)


def needed_for_edges(distinct: Distinct, known: Known, max_bins: int) -> Distinct:
    """A bounded few of the values in part of a table, whose union gives the edges that all would.

    Once a feature has more values than bins, its edges lie only beside the known ones.
    """

    def thin(place: int, values: NDArray[Any]) -> NDArray[Any]:
        beside = distinct[place].searchsorted(values)[:, None] + (-1, 0, 1)
        kept = np.append(beside, np.arange(max_bins + 1)).clip(0)
        return distinct[place][np.unique(kept[kept < len(distinct[place])])]

    return Distinct.join([thin(place, values) for place, values in enumerate(known.values())])


def _as_integers(weights: Floats | None) -> Integers | None:
    """Weights in the same proportions whose sums are exact, and so the same in any order."""
    if weights is None:
        return None
    _, exponent = np.frexp(weights.max())
    return np.ceil(np.ldexp(weights, 36 - exponent)).astype(np.int64)


def _summarise_sample(
    table: Table,
    features: Integers,
    sampled: Integers,
    counts: Integers | None,
    max_bins: int,
    parallel: ParallelMap,
) -> list[_Gaps | _Tally]:
    """Summarise the features a few at a time, so that their sample stays in the cache."""
    rows = slice(0, table.n_rows) if len(sampled) == table.n_rows else sampled
    fetched = None if table.device is None else table.columns(features, rows)

    def summarise(group: slice) -> list[_Gaps | _Tally]:
        columns = table.columns(features[group], rows) if fetched is None else fetched[group]
        return [_summarise(column, counts, max_bins) for column in columns]

    fewest, most = _GROUP_SIZES
    size = min(max(fewest, len(features) // 8), most)
    size = max(size, _FEWEST_PARALLEL_CELLS // len(sampled))
    groups = [slice(first, first + size) for first in range(0, len(features), size)]
    return [summary for group in parallel(summarise, groups) for summary in group]


def _summarise(values: NDArray[Any], weights: Integers | None, max_bins: int) -> _Gaps | _Tally:
    """A feature's quantiles, or its tally if it has too few values for that. Sorts `values`."""
    if weights is None:
        values.sort()
    else:
        order = values.argsort()
        values, weights = values[order], weights[order]
    values = values[: values.searchsorted(values.dtype.type(np.nan))]
    if weights is None and (cuts := even_cuts(values, max_bins)) is not None:
        lower = values[cuts]
        return _Gaps(lower, values[values.searchsorted(lower, "right")])

    bounds = np.flatnonzero(starts_run(values, closed=True))
    running = bounds if weights is None else starts_of(weights)[bounds]
    weights = running[1:] - running[:-1]
    if len(weights) <= max_bins:
        return _Tally(values[bounds[:-1]], weights)
    ends = bounds[quantile_cuts(weights, max_bins) + 1]
    return _Gaps(values[ends - 1], values[ends])


def _edges_of_gaps(gaps: dict[int, _Gaps]) -> dict[int, Floats]:
    if not gaps:
        return {}
    lowers, uppers = zip(*gaps.values(), strict=True)
    thresholds = _between(np.concatenate(lowers), np.concatenate(uppers))
    edges = Edges(thresholds, starts_of([len(lower) for lower in lowers]))
    return {feature: edges[place] for place, feature in enumerate(gaps)}


def _between(lower: NDArray[Any], upper: NDArray[Any]) -> Floats:
    """Thresholds t with lower <= t < upper: the midpoint, wherever float64 has one."""
    lower, upper = lower.astype(np.float64), upper.astype(np.float64)
    with np.errstate(invalid="ignore", under="ignore"):
        middle = lower / 2 + upper / 2
    return np.where((lower <= middle) & (middle < upper), middle, lower) + 0.0


def _edges_from_all_rows(
    tallies: dict[int, _Tally], ask: AskPartitions, max_bins: int
) -> dict[int, Floats]:
    """Edges for features with few values in the sample, which may have missed rare ones."""
    known = {feature: tally.values for feature, tally in tallies.items()}
    distinct = Distinct.union(ask(partial(_values_near, known, max_bins)))
    places = [distinct.find(place, values) for place, values in enumerate(known.values())]
    weights = [tally.weights for tally in tallies.values()]
    edges = _edges_among(
        distinct, _Tally(np.concatenate(places), np.concatenate(weights)), max_bins
    )
    return {feature: edges[place] for place, feature in enumerate(tallies)}


def _edges_among(distinct: Distinct, seen: _Tally, max_bins: int) -> Edges:
    """Edges for many features at once. `seen` tallies the sample by place in `distinct.values`."""
    starts, n_values = distinct.starts, np.diff(distinct.starts)
    seen_starts = seen.values.searchsorted(starts)
    n_seen = np.diff(seen_starts)

    # Where the sample missed many rare values, end a bin at each value that it did see, and set
    # the heaviest apart on both sides, so that "zero or not" stays a possible split.
    ends_bin = np.repeat(n_values <= max_bins, n_values)
    ends_bin[seen.values[np.repeat(n_seen <= max_bins, n_seen)]] = True
    heaviest = seen.values[_first_largest(seen.weights, seen_starts)]
    ends_bin[heaviest[n_seen[n_seen > 0] <= max_bins] - 1] = True
    ends_bin[starts[1:][n_values > 0] - 1] = False
    lower = np.flatnonzero(ends_bin)
    firsts = lower.searchsorted(starts)
    lower = lower[np.arange(len(lower)) - np.repeat(firsts[:-1], np.diff(firsts)) < max_bins - 1]

    lowers, uppers = [lower], [lower + 1]
    for feature in np.flatnonzero(n_seen > max_bins).tolist():
        first, stop = seen_starts[feature : feature + 2]
        cuts = first + quantile_cuts(seen.weights[first:stop], max_bins)
        lowers.append(seen.values[cuts])
        uppers.append(seen.values[cuts + 1])
    lower, upper = np.sort(np.concatenate(lowers)), np.sort(np.concatenate(uppers))
    return Edges(
        _between(distinct.values[lower], distinct.values[upper]), lower.searchsorted(starts)
    )


def _first_largest(weights: Integers, starts: Integers) -> Integers:
    """The place of the largest weight in each run that is not empty."""
    firsts = starts[:-1][np.diff(starts) > 0]
    largest = np.repeat(np.maximum.reduceat(weights, firsts), np.diff(firsts, append=len(weights)))
    places = np.flatnonzero(weights == largest)
    return places[places.searchsorted(firsts)]


def _sparse_tally(
    table: SparseTable,
    distinct: Distinct,
    sampled: Integers,
    counts: Integers | None,
    max_bins: int,
) -> _Tally:
    """The sample by place in `distinct.values`, for the features with more values than bins."""
    crowded = np.flatnonzero(np.diff(distinct.starts) > max_bins)
    if len(crowded) == 0:
        return _Tally(crowded, crowded)
    sample = table.matrix[sampled].tocsc()[:, crowded]
    counts = np.ones(len(sampled), np.int64) if counts is None else counts
    stored, firsts = counts[sample.indices], sample.indptr[:-1]
    # Each feature gains one entry, of zero, for all the rows in which it has none. The running
    # sum may wrap around, which leaves its differences right.
    weights = np.insert(stored, firsts, counts.sum() - np.diff(starts_of(stored)[sample.indptr]))
    values = np.insert(sample.data.astype(table.dtype), firsts, 0)
    columns = np.split(values, (firsts + np.arange(len(firsts)))[1:])
    places = np.concatenate(list(map(distinct.find, crowded.tolist(), columns)))
    present = (weights > 0) & (values == values)
    places, entry_place = np.unique(places[present], return_inverse=True)
    return _Tally(places, np.bincount(entry_place, weights[present]).astype(np.int64))
