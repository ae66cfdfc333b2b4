"""Each feature's lowest and highest values in all the rows, which a sample would miss.

A small part of the sample gives each feature two limits. One pass compares every cell with them,
and tallies the few that fall outside.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.cuts import ValueCounts, round_weights
from gpustump.binning.distinct import without_missing
from gpustump.inputs.arrays import (
    Array,
    Floats,
    Integers,
    ParallelMap,
    namespace,
    starts_of,
    to_host,
)
from gpustump.inputs.table import Table, row_slices

TAIL_VALUES = 2048
"""The most distinct values that are kept of each tail."""

_LIMIT_ROWS = 2048
_ROWS_BEYOND_LIMIT = 4  # of `_LIMIT_ROWS`, so that a tail is about 0.25% of the table
_BLOCK_CELLS = 1 << 20
_DEVICE_BLOCK_CELLS = 1 << 25
_LIMIT_BLOCK_CELLS = 1 << 22
_FIRST_STAGE_ROWS = 1 << 20
_STAGE_GROWTH = 4


@dataclass(frozen=True, eq=False)
class Limits:
    """A feature's tails are its values below `lower` and above `upper`."""

    features: Integers
    lower: Floats
    upper: Floats

    @classmethod
    def from_sample(cls, table: Table, features: Integers, sampled: Integers) -> "Limits":
        """Limits that only a few of the `sampled` rows lie beyond."""
        rows = sampled[:: max(1, len(sampled) // _LIMIT_ROWS)]
        excerpt = table.excerpt(rows)
        lower, upper = np.zeros((2, len(features)))
        for group in row_slices(len(features), len(rows), _LIMIT_BLOCK_CELLS):
            columns = excerpt.columns(features[group], slice(0, len(rows)))
            for place, column in enumerate(columns, group.start):
                column.sort()
                present = without_missing(column)
                if len(present):
                    depth = min(_ROWS_BEYOND_LIMIT, (len(present) - 1) // 2)
                    lower[place], upper[place] = present[depth], present[-1 - depth]
        return cls(features, lower, upper)


@dataclass(frozen=True, eq=False)
class Tails:
    """One feature's outermost values: at most `TAIL_VALUES` beyond each of its limits."""

    low: ValueCounts
    high: ValueCounts

    @classmethod
    def of(cls, tally: ValueCounts, lower: float, upper: float) -> "Tails":
        """The tails of a tally that has at least the values beyond these limits."""
        low_stop = int(tally.values.searchsorted(lower))
        high_first = int(tally.values.searchsorted(upper, "right"))
        return cls(
            tally.section(0, min(low_stop, TAIL_VALUES)),
            tally.section(max(high_first, len(tally) - TAIL_VALUES), len(tally)),
        )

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


@dataclass(frozen=True, eq=False)
class TableTails:
    """The tails of several features, in `n_rows` rows."""

    by_feature: list[Tails]
    n_rows: int

    @classmethod
    def merge(cls, parts: Sequence["TableTails"], limits: Limits) -> "TableTails":
        """The tails of a whole table, from those of its parts."""
        if len(parts) == 1:
            return parts[0]
        merged = []
        for place, (lower, upper) in enumerate(zip(limits.lower, limits.upper, strict=True)):
            own = [part.by_feature[place] for part in parts]
            tally = ValueCounts.merge([tails.low for tails in own] + [tails.high for tails in own])
            merged.append(Tails.of(tally, lower, upper))
        return cls(merged, sum(part.n_rows for part in parts))


def find_tails(
    limits: Limits,
    unit: float,
    table: Table,
    rows: Integers | None,
    weights: Floats | None,
    parallel: ParallelMap,
) -> TableTails:
    """The tails in `rows` (None for all) of a dense table. Weights are rounded up to `unit`.

    A long table is read in ever longer stages. Each skips the values that are already too far
    inside to be kept, so it collects about as few as the one before.
    """
    stage = slice(0, min(_FIRST_STAGE_ROWS, table.n_rows))
    found = _tails_in(stage, limits, unit, table, rows, weights, parallel)
    while stage.stop < table.n_rows:
        stage = slice(stage.stop, min(_STAGE_GROWTH * stage.stop, table.n_rows))
        wider = _widened(limits, found, table.dtype)
        more = _tails_in(stage, wider, unit, table, rows, weights, parallel)
        found = TableTails.merge([found, more], limits)
    return found


def _widened(limits: Limits, found: TableTails, dtype: np.dtype[Any]) -> Limits:
    """Move the limit of each full tail out, to just inside the innermost value that it keeps."""
    lower, upper = limits.lower.copy(), limits.upper.copy()
    infinity = dtype.type(np.inf)
    for place, tails in enumerate(found.by_feature):
        if len(tails.low) == TAIL_VALUES:
            lower[place] = np.nextafter(tails.low.values[-1], infinity)
        if len(tails.high) == TAIL_VALUES:
            upper[place] = np.nextafter(tails.high.values[0], -infinity)
    return Limits(limits.features, lower, upper)


def _tails_in(
    stage: slice,
    limits: Limits,
    unit: float,
    table: Table,
    rows: Integers | None,
    weights: Floats | None,
    parallel: ParallelMap,
) -> TableTails:
    """`find_tails` for one stretch of the table."""
    narrow, places = table.narrow(limits.features)
    cell_rows, columns, values = _cells_outside(narrow, stage, places, limits, parallel)
    n_rows = stage.stop - stage.start
    if rows is not None:
        n_rows = int(rows.searchsorted(stage.stop) - rows.searchsorted(stage.start))
        among_rows = rows.searchsorted(cell_rows).clip(max=len(rows) - 1)
        kept = rows[among_rows] == cell_rows
        cell_rows, columns, values = among_rows[kept], columns[kept], values[kept]

    # NumPy sorts narrow integers by counting, which is far quicker.
    order = columns.astype(np.min_scalar_type(narrow.n_features)).argsort(kind="stable")
    spans = list(pairwise(starts_of(np.bincount(columns, minlength=narrow.n_features)).tolist()))
    values = values[order]
    cell_weights = None if weights is None else round_weights(weights[cell_rows[order]], unit)

    by_feature = []
    for place, lower, upper in zip(places.tolist(), limits.lower, limits.upper, strict=True):
        own = slice(*spans[place])
        tally = ValueCounts.of(values[own], None if cell_weights is None else cell_weights[own])
        by_feature.append(Tails.of(tally, lower, upper))
    return TableTails(by_feature, n_rows)


def _cells_outside(
    table: Table, stage: slice, places: Integers, limits: Limits, parallel: ParallelMap
) -> tuple[Integers, Integers, NDArray[Any]]:
    """The row, column and value of each cell beyond the limits, whose columns are `places`."""
    lower = np.full(table.n_features, -np.inf, table.dtype)
    upper = np.full(table.n_features, np.inf, table.dtype)
    lower[places], upper[places] = _rounded_inwards(limits, table.dtype)
    height = table.slices(_BLOCK_CELLS if table.device is None else _DEVICE_BLOCK_CELLS)[0].stop

    flag = _flag_as_integers if table.device is not None and _near_zero(lower, upper) else _flag

    def search(first: int) -> tuple[Integers, Integers, NDArray[Any]]:
        with table.on_device():
            block = table.block(slice(first, min(first + height, stage.stop)))
            rows, columns = _places_of(flag(block, lower, upper))
            return to_host(rows) + first, to_host(columns), to_host(block[rows, columns])

    firsts = range(stage.start, stage.stop, height)
    found = parallel(search, firsts) if table.device is None else [search(row) for row in firsts]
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
