"""Moving rows down a tree: by a compiled loop, or by array operations on NumPy and CuPy alike."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gpustump.backends.seam import Backend
from gpustump.backends.tree_rows import Runs
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import (
    Array,
    Bytes,
    Flags,
    Floats,
    Integers,
    namespace,
    starts_of,
    to_host,
)
from gpustump.inputs.table import Table, row_slices
from gpustump.model.history import NO_BRANCH
from gpustump.model.tree import Tree

# A node's exits. A categorical feature has one more for each of its bins, from FIRST_CATEGORY on.
LOW, HIGH, MISSING, FIRST_CATEGORY = range(4)


@dataclass(frozen=True, eq=False)
class Routes:
    """Each node has a slot for each of its exits, and a row at a node is at the first of them.

    A slot holds where a row goes next. A row that goes no further is sent back to where it is.
    """

    used: Integers  # the features that are read, rising
    depth: int
    following: Integers  # (slots,)
    nodes: Integers  # (slots,)
    places: Integers  # (slots,), of the node's feature in `used`
    thresholds: Edges  # one per slot
    categorical: Flags  # (slots,)
    forking: Flags  # (slots,)


_laid_out: WeakKeyDictionary[Tree, Routes] = WeakKeyDictionary()


def routes_of(tree: Tree) -> Routes:
    """A tree's routes. They are laid out once, however often it predicts."""
    if tree not in _laid_out:
        _laid_out[tree] = _lay_out(tree)
    return _laid_out[tree]


def _lay_out(tree: Tree) -> Routes:
    n_nodes, edges = len(tree.counts), tree.features.edges
    forks = np.array([fork.node for fork in tree.forks], np.int64)
    features = np.array([fork.feature for fork in tree.forks], np.int64)
    first_children = np.array([fork.children.start for fork in tree.forks], np.int64)
    branches = np.concatenate([np.empty(0, np.uint8), *(fork.branch_of_bin for fork in tree.forks)])
    tables = Runs.end_to_end(np.diff(edges.offsets)[features])  # each fork's part of `branches`
    categorical = np.isin(features, list(tree.features.schema.categories))

    n_categories = np.where(categorical, tables.sizes - 1, 0)
    n_exits = np.full(n_nodes, FIRST_CATEGORY)
    n_exits[forks] += n_categories
    first_slots, nodes = starts_of(n_exits)[:-1], np.arange(n_nodes).repeat(n_exits)

    # The branch that each slot stands for, and from that the node that it leads to.
    slot_branches = np.full(len(nodes), NO_BRANCH)
    fork_slots = first_slots[forks]
    slot_branches[fork_slots + LOW] = 0
    slot_branches[fork_slots + HIGH] = 1
    slot_branches[fork_slots + MISSING] = branches[tables.starts + tables.sizes - 1]
    _, category_slots = Runs(fork_slots + FIRST_CATEGORY, n_categories).places()
    _, category_bins = Runs(tables.starts, n_categories).places()
    slot_branches[category_slots] = branches[category_bins]

    def by_slot(by_fork: Array, at_leaves: object) -> Array:
        by_node = np.full(n_nodes, at_leaves, by_fork.dtype)
        by_node[forks] = by_fork
        return by_node[nodes]

    next_nodes = np.where(
        slot_branches == NO_BRANCH, nodes, by_slot(first_children, 0) + slot_branches
    )
    used = np.unique(features) if tree.forks else np.zeros(1, np.int64)
    thresholds = np.where(categorical, np.inf, _thresholds(edges, features, branches, tables))
    return Routes(
        used,
        tree.depth,
        following=first_slots[next_nodes],
        nodes=nodes,
        places=by_slot(used.searchsorted(features), 0),
        thresholds=Edges.join([by_slot(thresholds, np.inf)]),
        categorical=by_slot(categorical, False),
        forking=by_slot(np.ones(len(forks), bool), False),
    )


def _thresholds(edges: Edges, features: Integers, branches: Bytes, tables: Runs) -> Floats:
    """For each fork, the edge above the bins that take its first branch. Infinity if all do."""
    is_low = branches == 0
    is_low[tables.starts + tables.sizes - 1] = False  # the bins for missing values
    n_low = np.add.reduceat(is_low, tables.starts, dtype=np.uint8).astype(np.int64)
    places = edges.starts[features] + n_low - 1
    has_edge = places < edges.starts[features + 1]
    thresholds = np.full(len(features), np.inf)
    thresholds[has_edge] = edges.values[places[has_edge]]
    return thresholds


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
