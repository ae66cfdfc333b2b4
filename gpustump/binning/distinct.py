"""The distinct values of features in all of a table's rows, however rare."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.counts import starts_run, without_missing
from gpustump.inputs.arrays import Array, Floats, Integers, ParallelMap, starts_of, to_host
from gpustump.inputs.table import SparseTable, Table, row_slices

_BLOCK_CELLS = 1 << 20
_FEWEST_BLOCK_ROWS = 1 << 14
_DEVICE_BLOCK_CELLS = 1 << 27


class Distinct(NamedTuple):
    """Every feature's rising values, end to end. NaN is not among them."""

    values: NDArray[Any]
    starts: Integers  # (features + 1,)


def lowest_values(
    features: Integers,
    most: int,
    table: Table,
    rows: Integers | None,
    weights: Floats | None,
    parallel: ParallelMap,
) -> list[NDArray[Any]]:
    """A `Question` for the `most` lowest distinct values of some features of a dense table."""

    def within(span: slice) -> slice | Integers:
        return span if rows is None else rows[slice(*rows.searchsorted((span.start, span.stop)))]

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
            parts = [_on_device(block[:, place]) for block in blocks for place in places.tolist()]
    by_feature = (parts[place :: len(features)] for place in range(len(features)))
    return [_sorted_set(np.concatenate(own))[:most] for own in by_feature]


def sparse_distinct(table: SparseTable, rows: Integers | None) -> Distinct:
    """Every feature's values in `rows` (None for all), with zero if some row has no entry."""
    return _small_counts(table, rows) or _by_sorting(table, rows)


def _sorted_set(values: NDArray[Any]) -> NDArray[Any]:
    values.sort()
    values = without_missing(values)
    return values[starts_run(values)]


def _on_device(column: Array) -> NDArray[Any]:
    bits = np.sort(column.view(f"i{column.itemsize}"))  # CuPy would flush subnormals to zero.
    return to_host(bits[starts_run(bits)]).view(column.dtype)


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
