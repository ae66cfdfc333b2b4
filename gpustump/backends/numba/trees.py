"""Compiled loops for a tree: adding up and dividing its rows, and moving rows down it."""

from typing import Any

import numpy as np
from numba import boolean, int64, uint64

from gpustump.backends.numba.compiler import compiled, inlined, readable
from gpustump.backends.numba.intrinsics import prefetch
from gpustump.backends.numpy import trees as numpy_trees
from gpustump.backends.trees import FIRST_CATEGORY, MISSING, Routes, Runs
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Array, Bytes, Flags, Integers, starts_of

_BLOCK_ROWS, _TILE = 8192, 32  # A tile is the features whose histograms stay in cache together.
_AHEAD = 12  # A run's rows lie scattered, so each is fetched this many rows early.

_INTEGERS = readable(np.int64, 1)
_BYTES = readable(np.uint8, 2)
_RUNS = (_INTEGERS,) * 4  # order, weights, starts and sizes

_BATCH_ROWS = 256


class DenseTreeRows(numpy_trees.DenseTreeRows):
    def _add(self, runs: Runs, sums: Integers) -> None:
        add = compiled(add_dense, _BYTES, _INTEGERS, *_RUNS, int64[:, ::1])
        add(self._by_row, self._offsets, self._order, self._weights, runs.starts, runs.sizes, sums)

    def divide(
        self, runs: Runs, features: Integers, branch_of_bin: Bytes, n_branches: Integers
    ) -> Runs:
        first_parts = starts_of(n_branches)
        part_sizes = np.zeros(first_parts[-1], np.int64)
        new_order = np.empty(runs.sizes.sum(), np.int64)
        inputs = _BYTES, *(_INTEGERS,) * 4, _BYTES, _INTEGERS
        divide = compiled(divide_dense, *inputs, int64[::1], int64[::1])
        rows = self._by_row, self._order, runs.starts, runs.sizes
        divide(*rows, features, branch_of_bin, first_parts, part_sizes, new_order)
        self._order = new_order
        return Runs.end_to_end(part_sizes)


class SparseTreeRows(numpy_trees.SparseTreeRows):
    def _add(self, runs: Runs, sums: Integers) -> None:
        add = compiled(add_sparse, _INTEGERS, readable(np.uint32, 1), *_RUNS, int64[:, ::1])
        table = self._row_starts, self._cells
        add(*table, self._order, self._weights, runs.starts, runs.sizes, sums)


class NumbaDescent:
    """The routes, as `follow_routes` takes them."""

    def __init__(self, routes: Routes, dtype: np.dtype[Any], columns: Integers) -> None:
        flags = readable(np.bool_, 1)
        inputs = readable(dtype, 2, "A"), _INTEGERS, readable(dtype, 1), _INTEGERS, flags, flags
        self._kernel = compiled(follow_routes, *inputs, boolean[::1], int64[::1])
        self._tables = (
            columns.take(routes.places).astype(np.int64, copy=False),
            routes.thresholds.comparable_to(dtype),
            routes.following,
            routes.categorical,
            routes.forking,
        )
        self.saw_missing = np.zeros(len(routes.nodes), bool)

    def follow(self, block: Array) -> Array:
        slots = np.zeros(len(block), np.int64)
        self._kernel(block, *self._tables, self.saw_missing, slots)
        return slots


def add_dense(
    by_row: Bytes,
    offsets: Integers,
    order: Integers,
    weights: Integers,
    starts: Integers,
    sizes: Integers,
    sums: Integers,
) -> None:
    """Add each row's weight to sums[run, bin], for its bin of every feature."""
    n_features = by_row.shape[1]
    for run in range(len(starts)):
        stop = starts[run] + sizes[run]
        for start in range(starts[run], stop, _BLOCK_ROWS):
            rows = order[start : min(start + _BLOCK_ROWS, stop)]
            for first in range(0, n_features, _TILE):
                tile = uint64(first), uint64(min(first + _TILE, n_features))
                _add_tile(by_row, offsets, rows, weights, tile, sums[run])


@inlined
def _add_tile(
    by_row: Bytes,
    offsets: Integers,
    rows: Integers,
    weights: Integers,
    tile: tuple[int, int],
    histogram: Integers,
) -> None:
    """Indices are unsigned, which spares the check for a negative one."""
    first, stop = tile
    # Where every feature has all its bins, as continuous ones do, no offset need be loaded.
    is_full = offsets[stop] - offsets[first] == MAX_BINS * (stop - first)
    tile_histogram = histogram[offsets[first] :]
    for place in range(len(rows)):
        upcoming = uint64(rows[min(place + _AHEAD, len(rows) - 1)])
        upcoming_cell = upcoming * uint64(by_row.shape[1])
        prefetch(weights, upcoming)
        prefetch(by_row, upcoming_cell + first)
        prefetch(by_row, upcoming_cell + stop - uint64(1))

        row = uint64(rows[place])
        weight = weights[row]
        if is_full:
            for member in range(stop - first):
                tile_histogram[uint64(MAX_BINS) * member + by_row[row, first + member]] += weight
        else:
            for feature in range(first, stop):
                histogram[uint64(offsets[feature]) + by_row[row, feature]] += weight


def add_sparse(
    row_starts: Integers,
    cells: Integers,
    order: Integers,
    weights: Integers,
    starts: Integers,
    sizes: Integers,
    sums: Integers,
) -> None:
    """Add each row's weight to sums[run, bin] for its stored entries, and to sums[run, -1]."""
    for run in range(len(starts)):
        histogram = sums[run]
        for place in range(starts[run], starts[run] + sizes[run]):
            row = order[place]
            weight = weights[row]
            for entry in range(uint64(row_starts[row]), uint64(row_starts[row + 1])):
                histogram[cells[entry]] += weight
            histogram[-1] += weight


def divide_dense(
    by_row: Bytes,
    order: Integers,
    starts: Integers,
    sizes: Integers,
    features: Integers,
    branch_of_bin: Bytes,
    first_parts: Integers,
    part_sizes: Integers,
    new_order: Integers,
) -> None:
    """Copy each run's rows to `new_order`, branch by branch, and count those of each branch.

    Run r's branches have the `part_sizes` from `first_parts[r]` to `first_parts[r + 1]`.
    """
    branches = np.empty(len(new_order), np.uint8)
    next_places = np.empty(branch_of_bin.shape[1], np.int64)
    n_placed = 0
    for run in range(len(starts)):
        rows = order[starts[run] : starts[run] + sizes[run]]
        column, table = by_row[:, features[run]], branch_of_bin[run]
        branch_sizes = part_sizes[first_parts[run] : first_parts[run + 1]]
        for place in range(len(rows)):
            branches[place] = table[column[uint64(rows[place])]]
        for place in range(len(rows)):
            branch_sizes[branches[place]] += 1

        for branch in range(len(branch_sizes)):
            next_places[branch] = n_placed
            n_placed += branch_sizes[branch]
        for place in range(len(rows)):
            branch = branches[place]
            new_order[uint64(next_places[branch])] = rows[place]
            next_places[branch] += 1


def follow_routes(
    block: Array,
    columns: Integers,
    thresholds: Array,
    following: Integers,
    categorical: Flags,
    forking: Flags,
    saw_missing: Flags,
    slots: Integers,
) -> None:
    """Move each row's slot on until it stops, and flag the slots that meet a missing value.

    A batch of rows takes each step together, so that their reads of memory overlap.
    """
    moving = np.empty(_BATCH_ROWS, np.int64)
    for first in range(0, len(block), _BATCH_ROWS):
        n_moving = min(_BATCH_ROWS, len(block) - first)
        for place in range(n_moving):
            moving[place] = first + place
        while n_moving:
            n_still_moving = 0
            for place in range(n_moving):
                # Unsigned indices spare the checks for negative ones.
                row = np.uint64(moving[place])
                slot = np.uint64(slots[row])
                value = block[row, np.uint64(columns[slot])]
                if np.isnan(value):
                    saw_missing[slot] = True
                    exit_number = MISSING
                elif categorical[slot]:
                    exit_number = FIRST_CATEGORY + int(value)
                else:
                    exit_number = int(value > thresholds[slot])
                next_slot = np.uint64(following[slot + np.uint64(exit_number)])
                slots[row] = next_slot
                moving[n_still_moving] = row
                n_still_moving += forking[next_slot] & (next_slot != slot)
            n_moving = n_still_moving
