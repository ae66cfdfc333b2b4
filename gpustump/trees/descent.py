"""Moving rows down a tree: by a compiled loop, or by array operations on NumPy and CuPy alike."""

from typing import Any

import numpy as np

from gpustump.backends.interface import Backend
from gpustump.data.arrays import Array, Flags, Integers, namespace, to_host
from gpustump.data.table import Table, row_slices
from gpustump.trees.routes import FIRST_CATEGORY, MISSING, Routes

_HOST_ROWS = 1 << 14  # A level's arrays then stay in cache.
_HOST_CELLS, _DEVICE_CELLS = 1 << 23, 1 << 26
_LEVELS_BETWEEN_SIFTS = 8


def descend(
    routes: Routes, table: Table, columns: Integers, backend: Backend
) -> tuple[Array, Flags]:
    """The node where each row ends, and which of `routes.used` a fork found a value missing in.

    `columns` says where in the table each of `routes.used` is.
    """
    xp = np if table.device is None else namespace(table.block(slice(0, 1)))
    descent: _CompiledDescent | _ArrayDescent
    if backend.name == "numba":
        descent = _CompiledDescent(routes, table.dtype, columns)
    else:
        descent = _ArrayDescent(routes, xp, table.dtype, columns)
    nodes, ends = xp.asarray(routes.nodes), xp.empty(table.n_rows, np.int64)

    def follow(rows: slice) -> None:
        ends[rows] = nodes.take(descent.follow(table.block(rows)))

    if xp is np:
        cells = min(_HOST_CELLS, _HOST_ROWS * table.n_features)
        backend.threads.map(follow, row_slices(table.n_rows, table.n_features, cells))
    else:
        backend.threads.map(follow, table.slices(_DEVICE_CELLS), most=1)
    gaps = routes.places[to_host(descent.saw_missing) & routes.forking]
    return ends, np.bincount(gaps, minlength=len(routes.used)) > 0


class _CompiledDescent:
    """The routes, as Numba's loop takes them."""

    def __init__(self, routes: Routes, dtype: np.dtype[Any], columns: Integers) -> None:
        from gpustump.backends.numba.tree_descent import descent_kernel

        self._kernel = descent_kernel(dtype)
        self._tables = (
            columns.take(routes.places).astype(np.int64, copy=False),
            routes.thresholds.comparable_to(dtype),
            routes.following,
            routes.categorical,
            routes.forking,
        )
        self.saw_missing = np.zeros(len(routes.nodes), bool)

    def follow(self, block: Array) -> Array:
        """The slot where each row of a (rows, features) block ends."""
        slots = np.zeros(len(block), np.int64)
        self._kernel(block, *self._tables, self.saw_missing, slots)
        return slots


class _ArrayDescent:
    """The routes, where one table lives and in its float type. Rows move a level at a time."""

    def __init__(self, routes: Routes, xp: Any, dtype: np.dtype[Any], columns: Integers) -> None:
        self._xp = xp
        self._depth = routes.depth
        self._columns = xp.asarray(columns)
        self._following = xp.asarray(routes.following)
        self._places = xp.asarray(routes.places)
        self._slot_columns = self._columns.take(self._places)
        self._thresholds = _comparable(xp.asarray(routes.thresholds.comparable_to(dtype)))
        self._categorical = xp.asarray(routes.categorical) if routes.categorical.any() else None
        self.saw_missing = xp.zeros(len(routes.nodes), bool)

    def follow(self, block: Array) -> Array:
        """The slot where each row of a (rows, features) block ends."""
        cells, row_starts, slot_offsets = self._flattened(block)
        rows = self._xp.arange(len(block))
        ends = self._xp.zeros(len(block), np.int64)
        slots = ends.copy()
        for level in range(1, self._depth + 1):
            before = slots
            slots = self._step(slots, cells.take(row_starts + slot_offsets.take(slots)))
            if level % _LEVELS_BETWEEN_SIFTS == 0:  # Most rows end far above the deepest leaf.
                ends[rows] = slots
                moving = np.flatnonzero(slots != before)
                rows, slots = rows.take(moving), slots.take(moving)
                row_starts = row_starts.take(moving)
                if len(rows) == 0:
                    break
        if len(rows) == len(block):
            return slots
        ends[rows] = slots
        return ends

    def _flattened(self, block: Array) -> tuple[Array, Array, Array]:
        """The block as one array, in which a row's value is at its start plus its slot's offset."""
        rows = self._xp.arange(len(block))
        if block.flags.c_contiguous:
            return block.ravel(), rows * block.shape[1], self._slot_columns
        return block.T[self._columns].ravel(), rows, self._places * len(block)

    def _step(self, slots: Array, values: Array) -> Array:
        exits = _comparable(values) > self._thresholds.take(slots)
        if self._categorical is not None:
            exits = np.where(self._categorical.take(slots), FIRST_CATEGORY + values, exits)
        missing = np.isnan(values)
        if missing.any():
            self.saw_missing[slots[missing]] = True
            exits = np.where(missing, MISSING, exits)
        return self._following.take(slots + exits.astype(np.int64, copy=False))


def _comparable(values: Array) -> Array:
    """CuPy takes tiny float32 values for zero, so there they are compared by sign and magnitude."""
    if isinstance(values, np.ndarray) or values.dtype != np.float32:
        return values
    bits = values.view(np.int32)
    return np.where(bits < 0, -(bits & np.iinfo(np.int32).max), bits)
