"""Growing a greedy tree: the choice of a split, repeated in every branch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpustump.backends.interface import Span
from gpustump.boosting.nodes import Division, Ground, Histogram, NodeSearch
from gpustump.boosting.start import Binned
from gpustump.data.arrays import Floats, Integers, starts_of
from gpustump.model.tree import Fork, Tree

_BATCH_CELLS = 1 << 19  # of the histograms that one call to the backend fills
_CACHED_COLUMNS = 256


class _Node(NamedTuple):
    """A node that is still to be split."""

    number: int
    depth: int
    rows: Integers  # rising places among the examples, and so sorted by class
    histogram: Histogram


class _Family(NamedTuple):
    """A node just split, with at least one child that is to be split in turn."""

    parent: _Node
    first_child: int
    rows: list[Integers]  # of each child
    growing: list[int]  # the branches whose children are to be split
    counted: list[int]  # the branches whose rows the backend must add up


def grow_tree(binned: Binned, ground: Ground, max_depth: int | None) -> Tree:
    """Split every node that is impure, has a candidate, and is less than `max_depth` deep."""
    return _Growth(binned, ground, max_depth or math.inf).run()


class _Growth:
    def __init__(self, binned: Binned, ground: Ground, max_depth: float) -> None:
        self._bins, self._examples = binned.bins, binned.examples
        self._ground = ground
        self._max_depth = max_depth
        self._batch = max(1, _BATCH_CELLS // ground.root.sums.size)
        self._column = lru_cache(_CACHED_COLUMNS)(
            lambda feature: np.ascontiguousarray(binned.bins.column(feature))
        )
        self._forks: list[Fork] = []
        self._counts: list[Floats] = [ground.features.class_sizes]

    def run(self) -> Tree:
        # Taking the newest nodes first keeps few histograms alive, and taking several at once
        # shares the cost of calling the backend.
        waiting = [_Node(0, 0, np.arange(len(self._examples.rows)), self._ground.root)]
        while waiting:
            waiting, batch = waiting[: -self._batch], waiting[-self._batch :]
            families = [family for node in batch if (family := self._split(node))]
            sums = self._add_up([family.rows[b] for family in families for b in family.counted])
            for family in families:
                waiting += _children(family, sums)
        counts = np.array(self._counts)
        return Tree(self._examples.classes, self._ground.features, self._forks, counts)

    def _split(self, node: _Node) -> _Family | None:
        """Record the node's best split, if it has one."""
        histogram = node.histogram.narrowed()
        division = NodeSearch(self._ground, histogram).best() if len(histogram.features) else None
        if division is None:
            return None
        feature, branch_of_bin, counts = division
        first_child = len(self._counts)
        children = range(first_child, first_child + len(counts))
        self._forks.append(Fork(node.number, feature, branch_of_bin, children))
        self._counts.extend(counts)

        growing = ((counts > 0).sum(axis=1) > 1).nonzero()[0].tolist()
        if node.depth + 1 >= self._max_depth or not growing:
            return None
        rows = self._partition(node.rows, division)
        # The largest child's histogram is its parent's less its siblings'.
        largest = max(range(len(rows)), key=lambda branch: len(rows[branch]))
        counted = [b for b in range(len(rows)) if b != largest] if largest in growing else growing
        return _Family(node._replace(histogram=histogram), first_child, rows, growing, counted)

    def _partition(self, rows: Integers, division: Division) -> list[Integers]:
        branches = division.branch_of_bin.take(self._column(division.feature).take(rows))
        if len(division.counts) == 2:
            return [rows.compress(branches == branch) for branch in range(2)]
        return np.split(rows[branches.argsort(kind="stable")], np.bincount(branches).cumsum()[:-1])

    def _add_up(self, groups: Sequence[Integers]) -> Iterator[Integers]:
        """Yield the sums[class, bin] of each group of rows."""
        weights, n_classes = self._examples.weights, len(self._ground.units)
        for start in range(0, len(groups), self._batch):
            batch = groups[start : start + self._batch]
            lengths = np.diff([rows.searchsorted(self._examples.bounds) for rows in batch]).ravel()
            units = np.tile(self._ground.units, len(batch))
            if len(lengths) % 2:
                lengths, units = np.append(lengths, 0), np.append(units, 1.0)
            # A booster has two labels, so it serves two runs of rows that have one class each.
            bounds = starts_of(lengths).tolist()
            spans = [
                Span(first, middle, last, last)
                for (first, last), middle in zip(pairwise(bounds[::2]), bounds[1::2], strict=True)
            ]
            rows = np.concatenate(batch)
            own_weights = None if weights is None else weights[rows]
            sums = (
                self._bins.take(rows).weigh(spans, own_weights, units.reshape(-1, 2)).histograms()
            )
            by_run = sums.reshape(len(lengths), -1)[: len(batch) * n_classes]
            yield from by_run.reshape(len(batch), n_classes, -1)


def _children(family: _Family, sums: Iterator[Integers]) -> Iterator[_Node]:
    """The children that are to be split. `sums` yields those of the counted branches."""
    parent = family.parent
    counted = {branch: parent.histogram.within(next(sums)) for branch in family.counted}
    for branch in family.growing:
        if (histogram := counted.get(branch)) is None:
            rest = parent.histogram.sums - sum(sibling.sums for sibling in counted.values())
            histogram = replace(parent.histogram, sums=rest)
        yield _Node(family.first_child + branch, parent.depth + 1, family.rows[branch], histogram)
