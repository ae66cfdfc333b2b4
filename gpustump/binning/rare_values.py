"""The values that a sample would miss: rare ones, and each feature's lowest and highest.

For the tails, a small part of the sample gives each feature two limits. One pass compares every
cell with them, and counts the few that fall outside.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.cuts import ValueCounts, round_weights, starts_run, without_missing
from gpustump.inputs.arrays import (
    Array,
    Floats,
    Integers,
    ParallelMap,
    moved,
    namespace,
    starts_of,
    to_host,
)
from gpustump.inputs.table import SparseTable, Table, row_slices

_BLOCK_CELLS = 1 << 20
_FEWEST_BLOCK_ROWS = 1 << 14
_DEVICE_BLOCK_CELLS = 1 << 27


_TAIL_VALUES = 2048  # the most distinct values that are kept of each tail
_LIMIT_ROWS = 2048
_ROWS_BEYOND_LIMIT = 4  # of `_LIMIT_ROWS`, so that a tail is about 0.25% of the table
_DEVICE_TAIL_CELLS = 1 << 25
_LIMIT_BLOCK_CELLS = 1 << 22


class Distinct(NamedTuple):
    """Every feature's rising values, end to end. NaN is not among them."""

    values: NDArray[Any]
    starts: Integers  # (features + 1,)


def distinct_values(
    features: Integers,
    most: int,
    table: Table,
    rows: Integers | None,
    weights: Floats | None,
    parallel: ParallelMap,
) -> list[NDArray[Any]]:
    """A `Question` for the distinct values of some features of a dense table, or `most` of them."""
    rows = moved(rows, table.xp)

    def within(span: slice) -> slice | Integers:
        if rows is None:
            return span
        ends = np.searchsorted(rows, table.xp.array([span.start, span.stop]))
        return rows[slice(*ends.tolist())]

    def on_host(task: tuple[slice, slice]) -> list[NDArray[Any]]:
        span, group = task
        return [_sorted_set(column) for column in table.columns(features[group], within(span))]

    if table.device is None:
        groups = row_slices(len(features), _FEWEST_BLOCK_ROWS, _BLOCK_CELLS)
        spans = row_slices(table.n_rows, groups[0].stop, _BLOCK_CELLS)
        tasks = parallel(on_host, [(span, group) for span in spans for group in groups])
        parts = [part for task in tasks for part in task]
    else:
        narrow, places = table.narrow(features)
        blocks = (narrow.block(within(span)) for span in narrow.slices(_DEVICE_BLOCK_CELLS))
        with table.on_device():
            columns = (block[:, place] for block in blocks for place in places.tolist())
            parts = [_on_device(column, most) for column in columns]
    by_feature = (parts[place :: len(features)] for place in range(len(features)))
    return [_sorted_set(np.concatenate(own))[:most] for own in by_feature]


def sparse_distinct(table: SparseTable, rows: Integers | None) -> Distinct:
    """Every feature's values in `rows` (None for all), with zero if some row has no entry."""
    return _small_counts(table, rows) or _by_sorting(table, rows)


def _sorted_set(values: NDArray[Any]) -> NDArray[Any]:
    values.sort()
    values = without_missing(values)
    return values[starts_run(values)]


def _on_device(column: Array, most: int) -> NDArray[Any]:
    bits = np.sort(column.view(f"i{column.itemsize}"))  # CuPy would flush subnormals to zero.
    bits = bits[starts_run(bits) & ~np.isnan(bits.view(column.dtype))]
    return to_host(bits[: most + 1]).view(column.dtype)  # Two of them may be 0 and -0.


def _small_counts(table: SparseTable, rows: Integers | None) -> Distinct | None:
    """Flags and word counts are counted by (feature, value), with no transposing or sorting."""
    data = table.matrix.data
    head = data[:256]
    if not (np.array_equal(head, np.floor(head, dtype=np.float64)) and data.min(initial=0) >= 0):
        return None
    if float(data.max(initial=0)) * table.n_features > max(len(data) // 4, 1 << 21):
        return None
    width = int(data.max(initial=0)) + 1
    matrix = table.matrix if rows is None else table.matrix[rows]
    counts = np.zeros(table.n_features * width, np.int64)
    for entries in row_slices(matrix.nnz, 1, 1 << 16):
        slots = matrix.data[entries].astype(np.int64)
        if not np.array_equal(slots, matrix.data[entries]):
            return None
        slots += matrix.indices[entries] * np.int64(width)
        np.add.at(counts, slots, 1)
    by_feature = counts.reshape(-1, width)
    by_feature[:, 0] += matrix.shape[0] - by_feature.sum(axis=1)
    found = np.flatnonzero(counts > 0)
    return Distinct(found % width, found.searchsorted(np.arange(table.n_features + 1) * width))


def _by_sorting(table: SparseTable, rows: Integers | None) -> Distinct:
    values, starts = _columns_with_zero(table, rows)
    long = np.flatnonzero(np.diff(starts) > 1)
    for start, stop in zip(starts[long].tolist(), starts[long + 1].tolist(), strict=True):
        values[start:stop].sort()

    # Drop the repeats in place, a block of columns at a time.
    bounds = starts.searchsorted(np.arange(0, len(values), _BLOCK_CELLS))
    kept_starts = np.zeros_like(starts)
    for first, last in pairwise(np.union1d(bounds, table.n_features).tolist()):
        block, runs = values[starts[first] : starts[last]], starts[first : last + 1] - starts[first]
        keep = starts_run(block)
        keep[runs[:-1]] = True
        kept = np.flatnonzero(keep & (block == block))
        kept_starts[first : last + 1] = kept_starts[first] + kept.searchsorted(runs)
        values[kept_starts[first] : kept_starts[last]] = block.take(kept)
    return Distinct(values[: kept_starts[-1]], kept_starts)


def _columns_with_zero(table: SparseTable, rows: Integers | None) -> tuple[NDArray[Any], Integers]:
    """Each column's entries, and a zero if one of `rows` has none; and where each column starts."""
    columns = table.matrix.tocsc()
    values, starts = columns.data.astype(table.dtype, copy=False), columns.indptr
    n_absent = (table.n_rows if rows is None else len(rows)) - np.diff(starts).astype(np.int64)
    if rows is not None:
        is_left_out = np.ones(table.n_rows, bool)
        is_left_out[rows] = False
        left_out = np.flatnonzero(is_left_out[columns.indices])
        values[left_out] = np.nan
        n_absent += np.diff(left_out.searchsorted(starts))
    del columns
    return np.insert(values, starts[:-1][n_absent > 0], 0), starts + starts_of(n_absent > 0)


@dataclass(frozen=True, eq=False)
class Limits:
    """A feature's tails are its values below `lower` and above `upper`."""

    features: Integers
    lower: Floats
    upper: Floats

    @classmethod
    def from_sample(cls, sample: Table, features: Integers, n_rows: int) -> "Limits":
        """Limits that only a few rows of a sample lie beyond. The whole table has `n_rows`."""
        rows = np.arange(0, sample.n_rows, max(1, sample.n_rows // _LIMIT_ROWS))
        excerpt = sample.excerpt(rows)
        # In a very long table, a smaller share of the rows fills a tail several times over.
        n_beyond = min(_ROWS_BEYOND_LIMIT, 4 * _TAIL_VALUES * len(rows) // n_rows)
        lower, upper = np.zeros((2, len(features)))
        for group in row_slices(len(features), len(rows), _LIMIT_BLOCK_CELLS):
            columns = excerpt.columns(features[group], slice(0, len(rows)))
            for place, column in enumerate(columns, group.start):
                column.sort()
                present = without_missing(column)
                if len(present):
                    depth = min(n_beyond, (len(present) - 1) // 2)
                    lower[place], upper[place] = present[depth], present[-1 - depth]
        return cls(features, lower, upper)


@dataclass(frozen=True, eq=False)
class Tails:
    """One feature's outermost values: at most `_TAIL_VALUES` beyond each of its limits."""

    low: ValueCounts
    high: ValueCounts

    @classmethod
    def of(cls, counts: ValueCounts, lower: float, upper: float) -> "Tails":
        """The tails of counts that have at least the values beyond these limits."""
        low_stop = int(counts.values.searchsorted(lower))
        high_first = int(counts.values.searchsorted(upper, "right"))
        return cls(
            counts.section(0, min(low_stop, _TAIL_VALUES)),
            counts.section(max(high_first, len(counts) - _TAIL_VALUES), len(counts)),
        )

    @classmethod
    def merge(cls, parts: Sequence["Tails"], lower: float, upper: float) -> "Tails":
        """The tails of a whole table, from those of its parts."""
        if len(parts) == 1:
            return parts[0]
        both_ends = [tails.low for tails in parts] + [tails.high for tails in parts]
        return cls.of(ValueCounts.merge(both_ends), lower, upper)

    def around(self, sample: ValueCounts, sampled_share: float) -> ValueCounts:
        """The sample, with these tails in place of its own.

        `sampled_share` is the share of the table's rows that the sample holds. It scales the tails'
        weights down to the sample's.
        """
        low, high = self.low, self.high
        first = sample.values.searchsorted(low.values[-1], "right") if len(low) else 0
        stop = sample.values.searchsorted(high.values[0]) if len(high) else len(sample)
        middle = sample.section(int(first), int(stop))

        low_running = (low.running - low.running[0]) * sampled_share
        middle_running = middle.running + (low_running[-1] - middle.running[0])
        high_running = (high.running - high.running[0]) * sampled_share + middle_running[-1]
        return ValueCounts(
            np.concatenate((low.values, middle.values, high.values), dtype=np.float64),
            np.concatenate((low_running[:-1], middle_running, high_running[1:])),
        )


def find_tails(
    limits: Limits,
    step: float,
    table: Table,
    rows: Integers | None,
    weights: Floats | None,
    parallel: ParallelMap,
) -> list[Tails]:
    """A `Question` for the tails of a dense table's features. Weights are rounded up to `step`."""
    narrow, places = table.narrow(limits.features)
    cell_rows, columns, values = _cells_outside(narrow, places, limits, parallel)
    rows, weights = moved(rows, table.xp), moved(weights, table.xp)
    if rows is not None:
        among_rows = np.searchsorted(rows[:-1], cell_rows)
        kept = rows[among_rows] == cell_rows
        cell_rows, columns, values = among_rows[kept], columns[kept], values[kept]
    cell_weights = None if weights is None else round_weights(weights[cell_rows], step)
    if table.device is not None:
        columns, values, cell_weights = _fetch_outermost(columns, values, cell_weights)

    # NumPy sorts narrow integers by counting, which is far quicker.
    order = columns.astype(np.min_scalar_type(narrow.n_features)).argsort(kind="stable")
    spans = list(pairwise(starts_of(np.bincount(columns, minlength=narrow.n_features)).tolist()))
    values = values[order]
    cell_weights = None if cell_weights is None else cell_weights[order]

    by_feature = []
    for place, lower, upper in zip(places.tolist(), limits.lower, limits.upper, strict=True):
        own = slice(*spans[place])
        counts = ValueCounts.of(values[own], None if cell_weights is None else cell_weights[own])
        by_feature.append(Tails.of(counts, lower, upper))
    return by_feature


def _fetch_outermost(
    columns: Array, values: Array, weights: Array | None
) -> tuple[Integers, NDArray[Any], Floats | None]:
    """Join equal cells on their GPU, and bring the host only those that a tail has room for."""
    if len(values) == 0:
        return to_host(columns), to_host(values), None
    xp, keys = namespace(values), _as_ordered_integers(values)
    order = np.argsort(keys)
    order = order[np.argsort(columns[order], kind="stable")]
    is_first = starts_run(keys[order]) | starts_run(columns[order])
    # Without weights, CuPy's `bincount` would give every block of threads a copy of the totals.
    weights = xp.ones(len(order)) if weights is None else weights[order]
    totals = np.bincount(is_first.cumsum() - 1, weights)
    firsts = order[is_first]
    columns, values = columns[firsts], values[firsts]

    places = xp.arange(len(columns))
    n_below = places - np.searchsorted(columns, columns)
    n_above = np.searchsorted(columns, columns, "right") - 1 - places
    kept = np.flatnonzero(np.minimum(n_below, n_above) < _TAIL_VALUES)
    return to_host(columns[kept]), to_host(values[kept]), to_host(totals[kept])


def _cells_outside(
    table: Table, places: Integers, limits: Limits, parallel: ParallelMap
) -> tuple[Integers, Integers, NDArray[Any]]:
    """The row, column and value of each cell beyond the limits, whose columns are `places`."""
    lower = np.full(table.n_features, -np.inf, table.dtype)
    upper = np.full(table.n_features, np.inf, table.dtype)
    lower[places], upper[places] = _rounded_inwards(limits, table.dtype)
    flag = _flag_as_integers if table.device is not None and _near_zero(lower, upper) else _flag

    def search(span: slice) -> tuple[Integers, Integers, NDArray[Any]]:
        with table.on_device():
            block = table.block(span)
            rows, columns = _places_of(flag(block, lower, upper))
            return rows + span.start, columns, block[rows, columns]

    if table.device is None:
        found = parallel(search, table.slices(_BLOCK_CELLS))
    else:
        found = [search(span) for span in table.slices(_DEVICE_TAIL_CELLS)]
    rows, columns, values = zip(*found, strict=True)
    return np.concatenate(rows), np.concatenate(columns), np.concatenate(values)


def _rounded_inwards(limits: Limits, dtype: np.dtype[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The limits in `dtype`, which for one partition may be narrower than the sample's."""
    infinity = dtype.type(np.inf)
    with np.errstate(over="ignore", under="ignore"):
        lower, upper = limits.lower.astype(dtype), limits.upper.astype(dtype)
        lower = np.where(lower < limits.lower, np.nextafter(lower, infinity), lower)
        upper = np.where(upper > limits.upper, np.nextafter(upper, -infinity), upper)
    return lower, upper


def _flag(block: Array, lower: NDArray[Any], upper: NDArray[Any]) -> Array:
    """Which cells are outside their column's limits."""
    xp = namespace(block)
    outside = block < xp.asarray(lower)
    outside |= block > xp.asarray(upper)
    return outside


def _near_zero(lower: NDArray[Any], upper: NDArray[Any]) -> bool:
    """Whether a limit is so small that CuPy, which flushes subnormal floats to zero, could err."""
    return bool((np.abs([lower, upper]) < np.finfo(lower.dtype).smallest_normal).any())


def _flag_as_integers(block: Array, lower: NDArray[Any], upper: NDArray[Any]) -> Array:
    """A slower `_flag` that is right for subnormal floats too."""
    outside = _flag(*map(_as_ordered_integers, (block, lower, upper)))
    outside &= ~np.isnan(block)
    return outside


def _places_of(flags: Array) -> tuple[Array, Array]:
    """As `nonzero`. A flat search in the order of memory is many times quicker."""
    if not flags.flags.c_contiguous and flags.flags.f_contiguous:
        columns, rows = _places_of(flags.T)
        return rows, columns
    cells = np.flatnonzero(flags)
    return cells // flags.shape[1], cells % flags.shape[1]


def _as_ordered_integers(floats: Array) -> Array:
    """Integers that compare as these floats do."""
    bits = floats.view(f"i{floats.itemsize}")
    magnitudes = bits & np.iinfo(bits.dtype).max
    return np.where(bits < 0, -magnitudes, magnitudes)
