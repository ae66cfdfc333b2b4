"""Choosing the bin edges of numeric features.

A feature with at most `max_bins` distinct values gets a bin for each. For any other, the values in
a sample of the rows are counted, its tails are replaced by those of all the rows, and
`choose_cuts` divides the result.
"""

from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.cuts import ValueCounts, choose_cuts, count_sparse, round_weights, weight_step
from gpustump.binning.edges import Edges
from gpustump.binning.rare_values import Limits, Tails, distinct_values, find_tails, sparse_distinct
from gpustump.inputs.arrays import Floats, Integers, ParallelMap, starts_of
from gpustump.inputs.partition import Question
from gpustump.inputs.sample import SAMPLE_ROWS, spread
from gpustump.inputs.table import SparseTable, Table

_GROUP_SIZES = 4, 32  # the fewest and most features that a thread takes at a time
_FEWEST_PARALLEL_CELLS = 1 << 18

AskPartitions: TypeAlias = Callable[[Question], list[Any]]
"""Puts a question to each partition that has training rows, in the order of the table."""


class Sample(NamedTuple):
    """Some of a table's training rows, on the host."""

    table: Table
    weights: Floats | None  # None for 1
    n_training_rows: int  # of the whole table

    @property
    def share(self) -> float:
        """How much of the table this is. All of it is exactly 1."""
        return self.table.n_rows / self.n_training_rows


def draw_for_edges(n_rows: int) -> Integers:
    """Which of so many rows are in the sample.

    A table too large to be read whole gives its tails from all rows, so half a sample is enough.
    """
    return spread(n_rows, SAMPLE_ROWS if n_rows <= SAMPLE_ROWS else SAMPLE_ROWS // 2)


def dense_edges(
    sample: Sample, features: Integers, max_bins: int, ask: AskPartitions, parallel: ParallelMap
) -> list[Floats]:
    """The edges of some features of a dense table. `ask` reaches all of its rows."""
    if sample.share == 1 or len(features) == 0:
        return _map_counts(lambda _, own: _edges(own, max_bins, 1.0), sample, features, parallel)

    limits = Limits.from_sample(sample.table, features, sample.n_training_rows)
    by_partition = ask(partial(find_tails, limits, weight_step(sample.weights)))

    def edges_with_tails(place: int, sampled: ValueCounts) -> Floats:
        parts = [tails[place] for tails in by_partition]
        tails = Tails.merge(parts, limits.lower[place], limits.upper[place])
        return _edges(tails.around(sampled, sample.share), max_bins, sample.share)

    edges = _map_counts(edges_with_tails, sample, features, parallel)

    # A feature with bins to spare may have one for every value, so look for rare ones in all rows.
    if unfilled := [place for place, own in enumerate(edges) if len(own) + 1 < max_bins]:
        by_partition = ask(partial(distinct_values, features[unfilled], max_bins + 1))
        for place, *parts in zip(unfilled, *by_partition, strict=True):
            values = np.unique(np.concatenate(parts))
            if len(values) <= max_bins:
                edges[place] = _between(values[:-1], values[1:])
    return edges


def sparse_edges(
    sample: Sample,
    max_bins: int,
    table: Table,
    rows: Integers | None,
    weights: Floats | None,
    parallel: ParallelMap,
) -> Edges:
    """A `Question` for the edges that a sparse table would get if it were dense."""
    assert isinstance(table, SparseTable)
    values, starts = sparse_distinct(table, rows)
    n_values = np.diff(starts)

    # Most features have few values, and need no loop.
    has_few = n_values <= max_bins
    ends_bin = np.repeat(has_few, n_values)
    ends_bin[starts[1:][n_values > 0] - 1] = False  # No edge follows the last value.
    lower = np.flatnonzero(ends_bin)
    n_edges = np.where(has_few, np.maximum(n_values - 1, 0), 0)
    edges = Edges(_between(values[lower], values[lower + 1]), starts_of(n_edges))
    if has_few.all():
        return edges

    features, step = np.flatnonzero(~has_few), weight_step(sample.weights)
    counts = count_sparse(table, features, rows, round_weights(weights, step))
    if sample.share < 1:
        assert isinstance(sample.table, SparseTable)
        limits = Limits.from_sample(sample.table, features, sample.n_training_rows)
        tails = map(Tails.of, counts, limits.lower, limits.upper)
        sampled = count_sparse(sample.table, features, None, round_weights(sample.weights, step))
        counts = (own.around(rest, sample.share) for own, rest in zip(tails, sampled, strict=True))
    found = [_edges(own, max_bins, sample.share) for own in counts]
    return edges.replacing(dict(zip(features.tolist(), found, strict=True)))


def _map_counts(
    work: Callable[[int, ValueCounts], Floats],
    sample: Sample,
    features: Integers,
    parallel: ParallelMap,
) -> list[Floats]:
    """Call `work` with each feature's place in `features` and its counts in the sample.

    Features are read a few at a time, so that their sample stays in the cache.
    """
    n_rows = sample.table.n_rows
    weights = round_weights(sample.weights, weight_step(sample.weights))
    # Threads gain from sorting together. The rest is many short calls, which they only hinder.
    one_at_a_time = Lock()

    def work_on(group: slice) -> list[Floats]:
        columns = sample.table.columns(features[group], slice(0, n_rows))
        counts = [ValueCounts.of(column, weights) for column in columns]
        with one_at_a_time:
            return [work(place, own) for place, own in enumerate(counts, group.start)]

    fewest, most = _GROUP_SIZES
    size = min(max(fewest, len(features) // 8), most)
    size = max(size, _FEWEST_PARALLEL_CELLS // n_rows)
    groups = [slice(first, first + size) for first in range(0, len(features), size)]
    return [edges for group in parallel(work_on, groups) for edges in group]


def _edges(counts: ValueCounts, max_bins: int, sampled_share: float) -> Floats:
    """One feature's edges. The counts hold `sampled_share` of the table's weight."""
    if len(counts) <= max_bins:
        return _between(counts.values[:-1], counts.values[1:])
    counts = counts.as_float64()
    cuts = choose_cuts(counts, max_bins, sampled_share)
    return _between(counts.values[cuts], counts.values[cuts + 1])


def _between(lower: NDArray[Any], upper: NDArray[Any]) -> Floats:
    """Thresholds t with lower <= t < upper: the midpoint, wherever float64 has one."""
    lower, upper = np.asarray(lower, np.float64), np.asarray(upper, np.float64)
    with np.errstate(invalid="ignore", under="ignore"):
        middle = lower / 2 + upper / 2
    return np.where((lower <= middle) & (middle < upper), middle, lower) + 0.0
