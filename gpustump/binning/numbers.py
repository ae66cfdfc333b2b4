"""Choosing each feature's bin edges.

A numeric feature with at most `max_bins` distinct values gets a bin for each. For any other, a
sample of the rows is tallied, its tails are replaced by those of all the rows, and `choose_cuts`
divides the result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.cuts import (
    ValueCounts,
    choose_cuts,
    round_weights,
    sparse_tallies,
    weight_unit,
)
from gpustump.binning.distinct import Distinct, dense_distinct, sparse_distinct
from gpustump.binning.edges import Edges
from gpustump.binning.tails import Limits, TableTails, Tails, find_tails
from gpustump.inputs.arrays import Floats, Integers, ParallelMap, starts_of
from gpustump.inputs.partition import Question
from gpustump.inputs.sample import SAMPLE_ROWS, Portions, spread
from gpustump.inputs.schema import Schema
from gpustump.inputs.table import SparseTable, Table

_GROUP_SIZES = 4, 32  # the fewest and most features that a thread takes at a time
_FEWEST_PARALLEL_CELLS = 1 << 18

AskPartitions: TypeAlias = Callable[[Question], list[Any]]
"""Puts a question to each partition that has training rows, in the order of the table."""


@dataclass(frozen=True, eq=False)
class _SampledRows:
    """The sample's rows in a table, and their weights (None for 1) in multiples of `unit`."""

    rows: Integers
    weights: Floats | None
    unit: float

    @classmethod
    def of(cls, rows: Integers, weights: Floats | None) -> "_SampledRows":
        unit = weight_unit(weights)
        return cls(rows, round_weights(weights, unit), unit)


def draw_for_edges(n_portions: int) -> Integers:
    """The portions of the training rows whose quantiles are the edges.

    A table too large to be read whole gives its tails from all rows, so half a sample is enough.
    """
    return spread(n_portions, SAMPLE_ROWS if n_portions <= SAMPLE_ROWS else SAMPLE_ROWS // 2)


def edges_from_sample(
    table: Table,
    schema: Schema,
    weights: Floats | None,
    ask: AskPartitions | None,
    max_bins: int,
    parallel: ParallelMap,
) -> Edges:
    """Edges from a sample of a dense table's rows, which have these weights.

    `ask` reaches the rows that the sample missed. It is None if the sample is all the rows.
    """
    edges = {feature: categories.edges() for feature, categories in schema.categories.items()}
    numeric = np.array([f for f in range(table.n_features) if f not in edges], np.int64)
    sample = _SampledRows.of(np.arange(table.n_rows), weights)

    def edges_of_whole(place: int, tally: ValueCounts) -> Floats:
        return _edges_of_whole(tally, max_bins)

    if ask is None or len(numeric) == 0:
        found = _map_sample(edges_of_whole, table, numeric, sample, parallel)
    else:
        found = _edges_beyond_sample(table, numeric, sample, ask, max_bins, parallel)
    edges.update(zip(numeric.tolist(), found, strict=True))
    return Edges.join([edges[feature] for feature in range(table.n_features)])


def _edges_beyond_sample(
    table: Table,
    features: Integers,
    sample: _SampledRows,
    ask: AskPartitions,
    max_bins: int,
    parallel: ParallelMap,
) -> list[Floats]:
    """Edges for the numeric features of a dense table that is larger than its sample."""
    limits = Limits.from_sample(table, features, sample.rows)
    tails = TableTails.merge(ask(partial(find_tails, limits, sample.unit)), limits)
    sampled_share = len(sample.rows) / tails.n_rows

    def edges_or_tally(place: int, sampled: ValueCounts) -> Floats | ValueCounts:
        if len(sampled) <= max_bins:
            return sampled
        tally = tails.by_feature[place].around(sampled, sampled_share)
        return _edges_at_cuts(tally, max_bins, sampled_share)

    found = _map_sample(edges_or_tally, table, features, sample, parallel)
    few_valued = {place: own for place, own in enumerate(found) if isinstance(own, ValueCounts)}
    if not few_valued:
        return found

    # These features may have a bin for each value, so look for rare values in every row.
    known = {int(features[place]): sampled.values for place, sampled in few_valued.items()}
    distinct = Distinct.union(ask(partial(_find_deciding_values, known, max_bins)))
    for index, (place, sampled) in enumerate(few_valued.items()):
        values = distinct[index]
        if len(values) <= max_bins:
            found[place] = _between(values[:-1], values[1:])
        else:
            tally = tails.by_feature[place].around(sampled, sampled_share)
            rare = _deciding_values(values, sampled.values, max_bins)
            tally = _with_rare_values(tally, rare, sampled_share)
            found[place] = _edges_at_cuts(tally, max_bins, sampled_share)
    return found


def _map_sample(
    work: Callable[[int, ValueCounts], Any],
    table: Table,
    features: Integers,
    sample: _SampledRows,
    parallel: ParallelMap,
) -> list[Any]:
    """Call `work` with each feature's place in `features` and its tally in the sample.

    Features are read a few at a time, so that their sample stays in the cache.
    """
    rows = slice(0, table.n_rows) if len(sample.rows) == table.n_rows else sample.rows
    fetched = None if table.device is None else table.columns(features, rows)
    # Threads gain from sorting together. The rest is many short calls, which they only hinder.
    one_at_a_time = Lock()

    def work_on(group: slice) -> list[Any]:
        columns = table.columns(features[group], rows) if fetched is None else fetched[group]
        tallies = [ValueCounts.of(column, sample.weights) for column in columns]
        with one_at_a_time:
            return [work(place, tally) for place, tally in enumerate(tallies, group.start)]

    fewest, most = _GROUP_SIZES
    size = min(max(fewest, len(features) // 8), most)
    size = max(size, _FEWEST_PARALLEL_CELLS // len(sample.rows))
    groups = [slice(first, first + size) for first in range(0, len(features), size)]
    return [result for group in parallel(work_on, groups) for result in group]


def sparse_edges(
    portion_limit: float,
    max_bins: int,
    table: Table,
    rows: Integers | None,
    weights: Floats | None,
    parallel: ParallelMap,
) -> Edges:
    """A `Question` for the edges that a sparse table would get if it were dense."""
    assert isinstance(table, SparseTable)
    portions = Portions(weights, portion_limit)
    n_portions = portions.before(np.array([table.n_rows if rows is None else len(rows)])).item()
    places, sampled_weights = portions.locate(draw_for_edges(n_portions))
    sample = _SampledRows.of(places if rows is None else rows[places], sampled_weights)

    # Most features have few values, and need no loop.
    distinct = sparse_distinct(table, rows)
    n_values = np.diff(distinct.starts)
    n_edges = np.clip(n_values, 1, max_bins) - 1
    edges = Edges(np.empty(n_edges.sum()), starts_of(n_edges))

    has_few = n_values <= max_bins
    ends_bin = np.repeat(has_few, n_values)
    ends_bin[distinct.starts[1:][n_values > 0] - 1] = False  # No edge follows the last value.
    lower = np.flatnonzero(ends_bin)
    midpoints = _between(distinct.values[lower], distinct.values[lower + 1])
    edges.values[np.repeat(has_few, n_edges)] = midpoints

    many_valued = np.flatnonzero(~has_few)
    if len(many_valued):
        found = _many_valued_sparse_edges(table, many_valued, rows, weights, sample, max_bins)
        edges.values[np.repeat(~has_few, n_edges)] = np.concatenate(found)
    return edges


def _many_valued_sparse_edges(
    table: SparseTable,
    features: Integers,
    rows: Integers | None,
    weights: Floats | None,
    sample: _SampledRows,
    max_bins: int,
) -> list[Floats]:
    """Edges for the features of a sparse table that have more values than bins."""
    wholes = sparse_tallies(table, features, rows, round_weights(weights, sample.unit))
    n_rows = table.n_rows if rows is None else len(rows)
    if len(sample.rows) == n_rows:
        return [_edges_of_whole(whole, max_bins) for whole in wholes]

    limits = Limits.from_sample(table, features, sample.rows)
    samples = sparse_tallies(table, features, sample.rows, sample.weights)
    sampled_share = len(sample.rows) / n_rows
    edges = []
    for place, (whole, sampled) in enumerate(zip(wholes, samples, strict=True)):
        tails = Tails.of(whole, limits.lower[place], limits.upper[place])
        tally = tails.around(sampled, sampled_share)
        if len(sampled) <= max_bins:
            rare = _deciding_values(whole.values, sampled.values, max_bins)
            tally = _with_rare_values(tally, rare, sampled_share)
        edges.append(_edges_at_cuts(tally, max_bins, sampled_share))
    return edges


def _find_deciding_values(
    known: dict[int, NDArray[Any]],
    max_bins: int,
    table: Table,
    rows: Integers | None,
    weights: Floats | None,
    parallel: ParallelMap,
) -> Distinct:
    """A `Question` for the `_deciding_values` of the features that `known` has the sample of."""
    distinct = dense_distinct(table, known, rows, parallel)
    numbered = enumerate(known.values())
    return Distinct.join([_deciding_values(distinct[i], own, max_bins) for i, own in numbered])


def _deciding_values(values: NDArray[Any], sampled: NDArray[Any], max_bins: int) -> NDArray[Any]:
    """A bounded few of a feature's rising values, among which are the `sampled` ones.

    The lowest `max_bins + 1` tell whether each value can have a bin. If not, the neighbours of the
    sampled values let an edge lie right beside those, so that "zero or not" is a possible split.
    """
    if len(values) <= max_bins:
        return values
    places = values.searchsorted(sampled)
    kept = np.zeros(len(values), bool)
    kept[: max_bins + 1] = True
    kept[places] = True
    kept[places[places > 0] - 1] = True
    kept[places[places < len(values) - 1] + 1] = True
    return values[kept]


def _with_rare_values(tally: ValueCounts, rare: NDArray[Any], sampled_share: float) -> ValueCounts:
    """Add the `rare` values that the tally lacks, each as one row of the table."""
    is_new = tally.values.searchsorted(rare) == tally.values.searchsorted(rare, "right")
    new = rare[is_new]
    return ValueCounts.merge([tally, ValueCounts(new, np.arange(len(new) + 1) * sampled_share)])


def _edges_of_whole(tally: ValueCounts, max_bins: int) -> Floats:
    """The edges of a feature that was tallied in every row."""
    if len(tally) <= max_bins:
        return _between(tally.values[:-1], tally.values[1:])
    tally = ValueCounts(tally.values.astype(np.float64), tally.running.astype(np.float64))
    return _edges_at_cuts(tally, max_bins, 1.0)


def _edges_at_cuts(tally: ValueCounts, max_bins: int, sampled_share: float) -> Floats:
    cuts = choose_cuts(tally, max_bins, sampled_share)
    return _between(tally.values[cuts], tally.values[cuts + 1])


def _between(lower: NDArray[Any], upper: NDArray[Any]) -> Floats:
    """Thresholds t with lower <= t < upper: the midpoint, wherever float64 has one."""
    lower, upper = np.asarray(lower, np.float64), np.asarray(upper, np.float64)
    with np.errstate(invalid="ignore", under="ignore"):
        middle = lower / 2 + upper / 2
    return np.where((lower <= middle) & (middle < upper), middle, lower) + 0.0
