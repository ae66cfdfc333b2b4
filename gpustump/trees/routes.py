"""A tree's forks as flat tables, in the form that rows descend."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from gpustump.backends.tree_rows import Runs
from gpustump.data.arrays import Array, Bytes, Flags, Floats, Integers, starts_of
from gpustump.data.edges import Edges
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
