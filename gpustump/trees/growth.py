"""Growing a greedy tree, one level at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from gpustump.backends.tree_rows import Runs, TreeRows
from gpustump.data.arrays import Flags, Integers, starts_of
from gpustump.model.tree import Fork, Tree
from gpustump.trees.histograms import Histograms
from gpustump.trees.root import Root
from gpustump.trees.search import BestSplits, NodeSearch, SplitRules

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
    known_sums: dict[int, Integers]  # by run, for those whose rows have been added up


def grow_tree(training: TreeTable, rules: SplitRules, max_depth: int | None) -> Tree:
    """Split every node that is impure, has a candidate, and is less than `max_depth` deep."""
    root, rows = training.root, training.rows
    offsets, classes = root.features.edges.offsets, np.arange(len(root.classes))
    level = _Level(training.class_runs, np.zeros_like(classes), classes, dict(enumerate(root.sums)))
    forks: list[Fork] = []
    counts = [root.features.class_sizes[None]]
    n_nodes = 1
    for depth in count(1):
        splits = _best_splits(level, rows, rules, offsets)
        first_children = n_nodes + starts_of(splits.n_branches)
        forks += _forks(splits, first_children, offsets)
        counts.append(splits.counts)
        n_nodes = int(first_children[-1])

        is_impure = np.count_nonzero(splits.counts, axis=1) > 1
        if depth == max_depth or not is_impure.any():
            break
        level = _next_level(level, rows, splits, first_children, is_impure)
    return Tree(root.classes, root.features, forks, np.concatenate(counts))


def _best_splits(level: _Level, rows: TreeRows, rules: SplitRules, offsets: Integers) -> BestSplits:
    """The best split of each of the level's nodes that has one."""
    found = []
    for run_numbers in _batches(level, offsets[-1]):
        sums = _add_up(level, rows, run_numbers)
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
    known_places = np.flatnonzero(np.isin(numbers, list(level.known_sums)))
    runs.sizes[numbers < 0] = 0
    runs.sizes[known_places] = 0
    sums = rows.add_up(runs)
    for place in known_places.tolist():
        sums[place] = level.known_sums[numbers[place]]

    # Keep the sums of long runs, for `_sums_by_subtraction`.
    for place in np.flatnonzero(runs.sizes >= 2 * rows.rows_worth_a_histogram).tolist():
        level.known_sums[int(numbers[place])] = sums[place].copy()
    return sums.reshape(*run_numbers.shape, -1)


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

    first_parts = starts_of(n_branches)
    families = [
        (level.known_sums[parents[place]], np.arange(first_parts[place], first_parts[place + 1]))
        for place in np.flatnonzero(np.isin(parents, list(level.known_sums))).tolist()
    ]
    part_sums = _sums_by_subtraction(rows, parts, is_kept, families)
    known_runs = np.flatnonzero(np.isin(kept, list(part_sums))).tolist()
    known_sums = {run: part_sums[kept[run]] for run in known_runs}
    return _Level(
        parts[kept], nodes[kept], level.classes[parents[parent_of_part[kept]]], known_sums
    )


def _sums_by_subtraction(
    rows: TreeRows, parts: Runs, is_kept: Flags, families: list[tuple[Integers, Integers]]
) -> dict[int, Integers]:
    """Spare adding up the largest part of a long run: its sums are the run's less the others'.

    A family is a run's sums and the numbers of its parts. Returns the sums of some parts.
    """
    found: dict[int, Integers] = {}
    for parent_sums, family in families:
        largest = family[parts.sizes[family].argmax()]
        if is_kept[largest] and parts.sizes[largest] >= len(family) * rows.rows_worth_a_histogram:
            others = family[family != largest]
            sums = rows.add_up(parts[others])
            found.update(zip(others.tolist(), sums, strict=True))
            found[int(largest)] = parent_sums - sums.sum(axis=0)
    return found
