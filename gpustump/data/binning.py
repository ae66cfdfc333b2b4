"""Choosing each feature's bin edges.

A numeric feature with at most `max_bins` distinct values gets a bin for each. Any other gets the
weighted quantiles of a sample of the rows.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Array, Floats, Integers, starts_of, to_host
from gpustump.data.edges import Edges
from gpustump.data.quantiles import quantile_cuts
from gpustump.data.sample import SAMPLE_ROWS, spread
from gpustump.data.schema import Schema
from gpustump.data.table import SparseTable, Table

ParallelMap: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]

_GROUP = 16  # features whose float32 values share a cache line
_FEWEST_PARALLEL_CELLS = 1 << 17


class _Tally(NamedTuple):
    """A feature's distinct values in the sample, rising, and the integer weight of each."""

    values: NDArray[Any]
    weights: Integers


def find_edges(
    table: Table,
    schema: Schema,
    rows: Integers | None,
    weights: Floats | None,
    max_bins: int,
    parallel: ParallelMap,
) -> Edges:
    """Edges from the table's `rows` (None for all), whose weights are `weights[row]`."""
    n_rows = table.n_rows if rows is None else len(rows)
    sampled = spread(n_rows, SAMPLE_ROWS) if rows is None else rows[spread(n_rows, SAMPLE_ROWS)]
    counts = None if weights is None else _as_integers(weights[sampled])
    if isinstance(table, SparseTable):
        return _sparse_edges(table, rows, sampled, counts, max_bins)

    numeric = np.array([f for f in range(table.n_features) if f not in schema.categories], np.int64)
    narrow, positions = table.narrow(numeric)
    sample = to_host(narrow.block(slice(None) if len(sampled) == table.n_rows else sampled))

    def summarise(group: Integers) -> list[Floats | _Tally]:
        """Edges where the sample settles them, else the tally."""
        tallies = (_tally(column, counts) for column in _transposed(sample, group))
        whole = len(sampled) == n_rows
        return [
            _edges(tally, tally.values, max_bins)
            if whole or len(tally.values) > max_bins
            else tally
            for tally in tallies
        ]

    size = len(numeric) if sample.size < _FEWEST_PARALLEL_CELLS else min(_GROUP, len(numeric) // 8)
    groups = np.split(positions, range(max(1, size), len(numeric), max(1, size)))
    summaries = (summary for group in parallel(summarise, groups) for summary in group)
    found = dict(zip(numeric.tolist(), summaries, strict=True))
    unsettled = np.array(
        [f for f, summary in found.items() if isinstance(summary, _Tally)], np.int64
    )
    for feature, values in zip(
        unsettled, _all_values(table, unsettled, rows, parallel), strict=True
    ):
        found[feature] = _edges(found[feature], values, max_bins)
    found.update((feature, categories.edges()) for feature, categories in schema.categories.items())
    return Edges.join([found[feature] for feature in range(table.n_features)])


def _edges(tally: _Tally, all_values: NDArray[Any], max_bins: int) -> Floats:
    """One feature's edges. `all_values` is read only if the sample has few distinct values."""
    if len(tally.values) > max_bins:
        values, cuts = tally.values, quantile_cuts(tally.weights, max_bins)
    elif len(all_values) <= max_bins:
        return _between(all_values[:-1], all_values[1:])
    else:
        # The sample missed many rare values. End a bin at each value that it did see, and set
        # the heaviest apart on both sides, so that "zero or not" stays a possible split.
        values, cuts = all_values, all_values.searchsorted(tally.values)
        if len(cuts):
            cuts = np.union1d(cuts, cuts[tally.weights.argmax()] - 1)
        cuts = cuts[(cuts >= 0) & (cuts < len(values) - 1)][: max_bins - 1]
    return _between(values[cuts], values[cuts + 1])


def _between(lower: NDArray[Any], upper: NDArray[Any]) -> Floats:
    """Thresholds t with lower <= t < upper: the midpoint, wherever float64 has one."""
    lower, upper = lower.astype(np.float64), upper.astype(np.float64)
    with np.errstate(invalid="ignore", under="ignore"):
        middle = lower / 2 + upper / 2
    return np.where((lower <= middle) & (middle < upper), middle, lower) + 0.0


def _as_integers(weights: Floats) -> Integers:
    """Weights in the same proportions whose sums are exact, and so the same in any order."""
    _, exponent = np.frexp(weights.max())
    return np.ceil(np.ldexp(weights, 36 - exponent)).astype(np.int64)


def _tally(column: NDArray[Any], weights: Integers | None) -> _Tally:
    order = None if weights is None else column.argsort()
    values = np.sort(column) if order is None else column[order]
    values = values[: values.searchsorted(values.dtype.type(np.nan))]
    starts = np.flatnonzero(_starts_run(values))
    if weights is None or len(values) == 0:
        return _Tally(values[starts], np.diff(starts, append=len(values)))
    return _Tally(values[starts], np.add.reduceat(weights[order][: len(values)], starts))


def _starts_run(values: Array) -> Array:
    """Which of these sorted values differ from the one before."""
    starts = np.ones_like(values, dtype=bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


def _transposed(block: NDArray[Any], columns: Integers) -> Iterable[NDArray[Any]]:
    if len(columns) and block.strides[0] > block.strides[1]:
        # Gathering the columns first reads each cache line of the rows once.
        return block.take(columns, axis=1).T
    return (block[:, column] for column in columns)


def _all_values(
    table: Table, features: Integers, rows: Integers | None, parallel: ParallelMap
) -> list[NDArray[Any]]:
    """The distinct values of some features in all the rows, however rare."""
    if len(features) == 0:
        return []
    table, positions = table.narrow(features)
    bits = np.dtype(f"i{table.dtype.itemsize}")  # CuPy would flush float32 subnormals to zero.

    def distinct(span: slice) -> list[NDArray[Any]]:
        chosen = span if rows is None else rows[slice(*rows.searchsorted((span.start, span.stop)))]
        block = table.block(chosen)
        runs = (np.sort(block[:, position].view(bits)) for position in positions.tolist())
        return [to_host(run[_starts_run(run)]).view(table.dtype) for run in runs]

    if table.device is None:
        parts = parallel(distinct, table.slices(max(1 << 20, table.n_features << 13)))
    else:
        parts = [distinct(span) for span in table.slices(1 << 27)]
    return [_tally(np.concatenate(found), None).values for found in zip(*parts, strict=True)]


def _sparse_edges(
    table: SparseTable,
    rows: Integers | None,
    sampled: Integers,
    counts: Integers | None,
    max_bins: int,
) -> Edges:
    """The edges that the dense table would get, without a Python step for most features."""
    values, starts = _sparse_values(
        table.matrix if rows is None else table.matrix[rows], table.dtype
    )
    n_values = np.diff(starts)
    crowded = n_values > max_bins
    has_next = np.repeat(~crowded, n_values)
    has_next[starts[1:][n_values > 0] - 1] = False
    plain = _between(values[has_next], values[np.flatnonzero(has_next) + 1])

    sample = table.matrix[sampled].tocsc()
    counts = np.ones(len(sampled), np.int64) if counts is None else counts
    total = counts.sum()
    special = []
    for feature in np.flatnonzero(crowded).tolist():
        entries = slice(sample.indptr[feature], sample.indptr[feature + 1])
        column, weights = sample.data[entries].astype(table.dtype), counts[sample.indices[entries]]
        if len(column) < len(sampled):
            column, weights = np.append(column, 0), np.append(weights, total - weights.sum())
        all_values = values[starts[feature] : starts[feature + 1]]
        special.append(_edges(_tally(column, weights), all_values, max_bins))

    n_edges = np.maximum(n_values - 1, 0)
    n_edges[crowded] = [len(edges) for edges in special]
    edges, is_special = np.empty(n_edges.sum()), np.repeat(crowded, n_edges)
    edges[~is_special], edges[is_special] = plain, np.concatenate([np.empty(0), *special])
    return Edges(edges, starts_of(n_edges))


def _sparse_values(matrix: Any, dtype: np.dtype[Any]) -> tuple[NDArray[Any], Integers]:
    """Every column's distinct values, zero included, end to end; and where each column starts."""
    columns = matrix.tocsc()
    has_zero = np.diff(columns.indptr) < matrix.shape[0]
    starts = columns.indptr + starts_of(has_zero)
    values = np.insert(columns.data.astype(dtype, copy=False), columns.indptr[:-1][has_zero], 0)
    del columns
    for start, stop in pairwise(starts.tolist()):
        values[start:stop].sort()
    keep = _starts_run(values)
    keep[starts[:-1]] = True
    keep &= values == values
    dropped_before = np.flatnonzero(~keep).searchsorted(starts)
    return values[keep], starts - dropped_before
