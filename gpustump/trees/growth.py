"""Growing a greedy tree, one level at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from scipy.special import gammaln

from gpustump.backends.trees import Runs, TreeRows
from gpustump.inputs.arrays import Flags, Floats, Integers, starts_of
from gpustump.model.tree import Fork, Tree
from gpustump.trees.search import BestSplits, Histograms, NodeSearch, Root, SplitRules

_FEWEST_LEAVES = 9

_BATCH_BINS = 1 << 18  # in all the histograms of the nodes that are searched together


@dataclass(frozen=True, eq=False)
class TreeTable:
    """The rows that a tree is grown on, sorted by class."""

    root: Root
    rows: TreeRows
    class_runs: Runs
    backend: str  # its name


@dataclass(frozen=True, eq=False)
class _Level:
    """The nodes of one depth that may be split. Each has a run of rows for each of its classes."""

    runs: Runs
    nodes: Integers  # (runs,), rising
    classes: Integers  # (runs,), rising within a node


def grow_tree(training: TreeTable, rules: SplitRules, max_depth: int | None) -> Tree:
    """Split every node that is impure, has a candidate, and is less than `max_depth` deep."""
    root, rows = training.root, training.rows
    offsets, classes = root.features.edges.offsets, np.arange(len(root.classes))
    level = _Level(training.class_runs, np.zeros_like(classes), classes)
    forks: list[Fork] = []
    counts = [root.features.class_sizes[None]]
    n_nodes = 1
    for depth in count(1):
        splits = _best_splits(level, training, rules, offsets, is_root=depth == 1)
        first_children = n_nodes + starts_of(splits.n_branches)
        forks += _forks(splits, first_children, offsets)
        counts.append(splits.counts)
        n_nodes = int(first_children[-1])

        is_impure = np.count_nonzero(splits.counts, axis=1) > 1
        if depth == max_depth or not is_impure.any():
            break
        level = _next_level(level, rows, splits, first_children, is_impure)
    return Tree(root.classes, root.features, forks, np.concatenate(counts))


def _best_splits(
    level: _Level, training: TreeTable, rules: SplitRules, offsets: Integers, is_root: bool
) -> BestSplits:
    """The best split of each of the level's nodes that has one."""
    found = []
    for run_numbers in _batches(level, offsets[-1]):
        sums = (
            training.root.sums[run_numbers]
            if is_root
            else _add_up(level, training.rows, run_numbers)
        )
        search = NodeSearch(rules, Histograms.of(level.classes[run_numbers], sums, offsets))
        splits = search.splits(search.best_by_node())
        found.append(replace(splits, nodes=level.nodes[run_numbers[0, splits.nodes]]))
    return BestSplits.join(found)


def _batches(level: _Level, n_bins: int) -> Iterator[Integers]:
    """The runs of each batch of nodes, (ranks, nodes), with -1 where a node has fewer classes.

    A batch shares the cost of calling NumPy. Nodes with about as many classes go together.
    """
    _, first_runs, n_classes = np.unique(level.nodes, return_index=True, return_counts=True)
    waiting = np.argsort(-n_classes, kind="stable")
    while len(waiting):
        ranks = np.arange(n_classes[waiting[0]])[:, None]
        size = max(1, _BATCH_BINS // (len(ranks) * n_bins))
        batch, waiting = waiting[:size], waiting[size:]
        yield np.where(ranks < n_classes[batch], first_runs[batch] + ranks, -1)


def _add_up(level: _Level, rows: TreeRows, run_numbers: Integers) -> Integers:
    """The stored weights of a batch, (ranks, nodes, bins)."""
    numbers = run_numbers.ravel()
    runs = level.runs[numbers]
    runs.sizes[numbers < 0] = 0
    return rows.add_up(runs).reshape(*run_numbers.shape, -1)


def _forks(splits: BestSplits, first_children: Integers, offsets: Integers) -> list[Fork]:
    nodes, features = splits.nodes.tolist(), splits.features.tolist()
    n_bins = (offsets[splits.features + 1] - offsets[splits.features]).tolist()
    bounds = first_children.tolist()
    return [
        Fork(
            nodes[split],
            features[split],
            splits.branch_of_bin[split, : n_bins[split]],
            range(bounds[split], bounds[split + 1]),
        )
        for split in range(len(nodes))
    ]


def _next_level(
    level: _Level, rows: TreeRows, splits: BestSplits, first_children: Integers, is_impure: Flags
) -> _Level:
    """Divide the rows of the nodes that were split, and keep those of the impure children."""
    first_runs = level.nodes.searchsorted(splits.nodes)
    n_runs = level.nodes.searchsorted(splits.nodes, "right") - first_runs
    split_of_parent, parents = Runs(first_runs, n_runs).places()
    n_branches = splits.n_branches[split_of_parent]
    features, tables = splits.features[split_of_parent], splits.branch_of_bin[split_of_parent]
    parts = rows.divide(level.runs[parents], features, tables, n_branches)

    parent_of_part, nodes = Runs(first_children[split_of_parent], n_branches).places()
    is_kept = is_impure[nodes - first_children[0]] & (parts.sizes > 0)
    kept = np.flatnonzero(is_kept)
    kept = kept[nodes[kept].argsort(kind="stable")]
    return _Level(parts[kept], nodes[kept], level.classes[parents[parent_of_part[kept]]])


def is_large(tree: Tree) -> bool:
    """A tree of a few leaves is left as a reader would work it out by hand."""
    n_leaves = len(tree.counts) - len(tree.forks)
    return n_leaves >= _FEWEST_LEAVES


def prune(tree: Tree) -> Tree:
    """Make a leaf of each node whose subtree fits its rows too little better to repay its splits.

    Fit is the log marginal likelihood of the leaves' classes, and a split costs the log of the
    number of splits that it was chosen from. Children are judged before their parents, so a split
    that gains nothing itself stays if those below it do.
    """
    evidence = _log_marginal_likelihoods(tree.counts)
    split_cost = math.log(len(tree.features.sizes))
    worth_splitting = set()
    for fork in reversed(tree.forks):
        if (if_split := evidence[fork.children].sum() - split_cost) > evidence[fork.node]:
            evidence[fork.node] = if_split
            worth_splitting.add(fork.node)

    forks, new_numbers = [], {0: 0}
    for fork in tree.forks:
        if fork.node in new_numbers and fork.node in worth_splitting:
            children = range(len(new_numbers), len(new_numbers) + len(fork.children))
            new_numbers.update(zip(fork.children, children, strict=True))
            forks.append(fork._replace(node=new_numbers[fork.node], children=children))
    return Tree(tree.classes, tree.features, forks, tree.counts[list(new_numbers)])


def _log_marginal_likelihoods(counts: Floats) -> Floats:
    """For each node, under a Dirichlet prior of one row with the root's class shares."""
    prior = counts[0] / counts[0].sum()
    by_class = gammaln(counts + prior) - gammaln(prior)
    return by_class.sum(axis=1) - gammaln(counts.sum(axis=1) + 1)
