"""Predicting with a tree: laying it out as routes, and moving rows down them."""

from weakref import WeakKeyDictionary

import numpy as np

from gpustump.backends.backend import Backend
from gpustump.backends.trees import FIRST_CATEGORY, HIGH, LOW, MISSING, Routes, Runs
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

_laid_out: WeakKeyDictionary[Tree, Routes] = WeakKeyDictionary()

_HOST_ROWS = 1 << 14  # A level's arrays then stay in cache.
_HOST_CELLS, _DEVICE_CELLS = 1 << 23, 1 << 26


def descend(
    routes: Routes, table: Table, columns: Integers, backend: Backend
) -> tuple[Array, Flags]:
    """The node where each row ends, and which of `routes.used` a fork found a value missing in.

    `columns` says where in the table each of `routes.used` is.
    """
    xp = np if table.device is None else namespace(table.block(slice(0, 1)))
    descent = backend.descent(routes, table.dtype, columns)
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
