"""A fitted tree: the class weights at every node, and the forks between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustump.inputs.arrays import Bytes, Floats, Integers
from gpustump.model.features import Features

_TIE = 1e-12  # Shares this close differ only by the rounding of sample weights.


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

    @property
    def used_features(self) -> Integers:
        """The features that some fork reads, rising."""
        return np.array(sorted({fork.feature for fork in self.forks}), np.int64)

    def importances(self) -> Floats:
        """Each feature's share of the fall in Gini impurity."""
        impurities = gini_weights(self.counts)
        falls = np.zeros(self.features.schema.n_features)
        for fork in self.forks:
            falls[fork.feature] += max(0, impurities[fork.node] - impurities[fork.children].sum())
        return falls / (falls.sum() or 1.0)


def class_shares(counts: Floats) -> Floats:
    """Each row of class weights as shares. Those that tie for the lead are made exactly equal."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    most = shares.max(axis=1, keepdims=True)
    return np.where(shares >= most - _TIE, most, shares)


def gini_weights(counts: Floats) -> Floats:
    """For each row of class weights, its total times its Gini impurity."""
    return (counts * (1 - class_shares(counts))).sum(axis=1)
