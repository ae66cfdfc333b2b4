"""Growing a greedy tree: the choice of a split, repeated in every branch."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from itertools import compress, count, pairwise
from typing import NamedTuple

import numpy as np

from gpustump.backends.interface import Span
from gpustump.data.arrays import Floats, Integers, starts_of
from gpustump.model.tree import Fork, Tree
from gpustump.trees.histograms import ClassSums
from gpustump.trees.nodes import BinnedRows, Division, Ground, NodeSearch

_BATCH_CELLS = 1 << 19  # of the histograms that one call to the backend fills
_CACHED_COLUMNS = 256


class _Node(NamedTuple):
    """A node that is still to be split."""

    number: int
    depth: int
    rows: Integers  # rising places among the examples, and so sorted by class
    sums: ClassSums


class _Family(NamedTuple):
    """A node just split, with at least one child that is to be split in turn."""

    parent: _Node
    first_child: int
    rows: list[Integers]  # of each child
    classes: list[list[int]]  # that each child has
    growing: list[int]  # the branches whose children are to be split
    counted: list[int]  # the branches whose rows the backend must add up


def grow_tree(binned: BinnedRows, ground: Ground, max_depth: int | None) -> Tree:
    """Split every node that is impure, has a candidate, and is less than `max_depth` deep."""
    return _Growth(binned, ground, max_depth or math.inf).run()


class _Growth:
    def __init__(self, binned: BinnedRows, ground: Ground, max_depth: float) -> None:
        self._bins, self._examples = binned.bins, binned.examples
        self._ground = ground
        self._max_depth = max_depth
        self._batch = max(1, _BATCH_CELLS // ground.root.sums.size)
        self._column = lru_cache(_CACHED_COLUMNS)(
            lambda feature: np.ascontiguousarray(binned.bins.column(feature))
        )
        self._forks: list[Fork] = []
        self._counts: list[Floats] = [ground.features.class_sizes[None]]
        self._n_nodes = 1

    def run(self) -> Tree:
        # Taking the newest nodes first keeps few histograms alive, and taking several at once
        # shares the cost of calling NumPy and the backend.
        root = dict(enumerate(self._ground.root.sums[:, 0]))
        waiting = [_Node(0, 0, np.arange(len(self._examples.rows)), root)]
        while waiting:
            waiting, batch = waiting[: -self._batch], waiting[-self._batch :]
            splits = (self._split(batch[place], split) for place, split in self._search(batch))
            families = list(filter(None, splits))
            sums = self._add_up([family.rows[b] for family in families for b in family.counted])
            for family in families:
                waiting += _children(family, sums)
        counts = np.concatenate(self._counts)
        return Tree(self._examples.classes, self._ground.features, self._forks, counts)

    def _search(self, nodes: Sequence[_Node]) -> list[tuple[int, Division]]:
        """The best split of each node that has one, with that node's place in the list."""
        strip = self._ground.root.for_nodes([node.sums for node in nodes]).narrowed()
        return NodeSearch(self._ground, strip).best() if len(strip.features) else []

    def _split(self, node: _Node, division: Division) -> _Family | None:
        """Record the node's split."""
        feature, branch_of_bin, counts = division
        children = range(self._n_nodes, self._n_nodes + len(counts))
        self._n_nodes = children.stop
        self._forks.append(Fork(node.number, feature, branch_of_bin, children))
        self._counts.append(counts)

        classes = [list(compress(count(), weights)) for weights in counts.tolist()]
        growing = [branch for branch, own in enumerate(classes) if len(own) > 1]
        if node.depth + 1 >= self._max_depth or not growing:
            return None
        rows = self._partition(node.rows, division)
        # The largest child's histogram is its parent's less its siblings'.
        largest = max(range(len(rows)), key=lambda branch: len(rows[branch]))
        counted = [b for b in range(len(rows)) if b != largest] if largest in growing else growing
        return _Family(node, children.start, rows, classes, growing, counted)

    def _partition(self, rows: Integers, division: Division) -> list[Integers]:
        branches = division.branch_of_bin.take(self._column(division.feature).take(rows))
        if len(division.counts) == 2:
            return [rows.compress(branches == 0), rows.compress(branches == 1)]
        rows, stops = rows[branches.argsort(kind="stable")], np.bincount(branches).cumsum().tolist()
        return [rows[start:stop] for start, stop in pairwise([0, *stops])]

    def _add_up(self, groups: Sequence[Integers]) -> Iterator[Integers]:
        """For each group of rows, yield the sums[bin] of each class that it has."""
        for start in range(0, len(groups), self._batch):
            batch = groups[start : start + self._batch]
            bounds = np.array([rows.searchsorted(self._examples.bounds) for rows in batch])
            lengths = bounds[:, 1:] - bounds[:, :-1]  # (groups, classes)
            runs = lengths.nonzero()
            units = self._ground.units[runs[1]]
            yield from self._weigh(np.concatenate(batch), lengths[runs], units)[: len(units)]

    def _weigh(self, rows: Integers, lengths: Integers, units: Floats) -> Integers:
        """The sums[run, bin] of consecutive runs of rows that have one class each."""
        if len(lengths) % 2:  # A booster has two labels, so it serves two runs.
            lengths, units = np.append(lengths, 0), np.append(units, 1.0)
        bounds = starts_of(lengths).tolist()
        spans = list(map(Span, bounds[::2], bounds[1::2], bounds[2::2], bounds[2::2]))
        weights = None if self._examples.weights is None else self._examples.weights[rows]
        sums = self._bins.take(rows).weigh(spans, weights, units.reshape(-1, 2)).histograms()
        return sums.reshape(len(lengths), -1)


def _children(family: _Family, sums: Iterator[Integers]) -> Iterator[_Node]:
    """The children that are to be split. `sums` yields the counted branches', class by class."""
    parent = family.parent
    counted = {b: {c: next(sums) for c in family.classes[b]} for b in family.counted}

    def rest(c: int) -> Integers:
        return reduce(np.subtract, [own[c] for own in counted.values() if c in own], parent.sums[c])

    for branch in family.growing:
        own = counted.get(branch) or {c: rest(c) for c in family.classes[branch]}
        yield _Node(family.first_child + branch, parent.depth + 1, family.rows[branch], own)
