"""A fitted tree: the class weights at every node, and the forks between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Bytes, Floats, Integers
from gpustump.model.features import Features
from gpustump.model.printable import printable
from gpustump.model.routes import Routes
from gpustump.model.split import Split, class_shares, describe, describe_classes, gini_weights


class Fork(NamedTuple):
    """The split of one node. A row whose bin has NO_BRANCH goes no further."""

    node: int
    feature: int
    branch_of_bin: Bytes
    children: range  # the node at the end of each branch


@dataclass(frozen=True, eq=False)
class Tree:
    """Node 0 is the root. The others are numbered in the order of the forks that lead to them."""

    classes: NDArray[Any]
    features: Features
    forks: Sequence[Fork]
    counts: Floats  # (nodes, classes); a row counts as many times as its sample weight

    @cached_property
    def shares(self) -> Floats:
        """The probability of each class at each node, (nodes, classes)."""
        return class_shares(self.counts)

    @cached_property
    def winners(self) -> Integers:
        """The class that each node predicts."""
        return self.shares.argmax(axis=1)

    @cached_property
    def depth(self) -> int:
        """The most forks between the root and a leaf."""
        depths = [0]
        for fork in self.forks:
            depths += [depths[fork.node] + 1] * len(fork.children)
        return max(depths)

    @cached_property
    def routes(self) -> Routes:
        """The forks, in the form that rows descend."""
        return Routes.of(self.features, self.forks, len(self.counts), self.depth)

    @cached_property
    def splits(self) -> list[Split]:
        """The forks, for people."""
        return [
            describe_classes(self.features, self.classes, feature, table, self.counts[children])
            for _, feature, table, children in self.forks
        ]

    def importances(self) -> Floats:
        """Each feature's share of the fall in Gini impurity."""
        impurities = gini_weights(self.counts)
        falls = np.zeros(self.features.schema.n_features)
        for fork in self.forks:
            falls[fork.feature] += max(0, impurities[fork.node] - impurities[fork.children].sum())
        return falls / (falls.sum() or 1.0)

    def rules(self) -> Iterator[str]:
        """A line for each node, indented under its parent."""
        forks = {fork.node: fork for fork in self.forks}
        waiting = [(0, 0, "all rows")]
        while waiting:
            node, depth, condition = waiting.pop()
            yield printable(f"{'|  ' * depth}{condition}: {self._outcome(node)}")
            if node in forks:
                _, feature, table, children = forks[node]
                split = describe(self.features, feature, table, [children], children, 0.0)
                waiting += [(b.output, depth + 1, b.condition) for b in reversed(split.branches)]

    def _outcome(self, node: int) -> str:
        counts, winner = self.counts[node], self.winners[node]
        right, total = (f"{round(float(x), 2):,.12g}" for x in (counts[winner], counts.sum()))
        return f"{self.classes[winner]} ({right} of {total})"
