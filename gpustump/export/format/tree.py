"""The stored form of a tree."""

from collections.abc import Mapping
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import starts_of
from gpustump.export.format.features import read_splits, write_splits
from gpustump.export.format.numbers import FLOAT, INTEGER, read_numbers, require, write_numbers
from gpustump.model.features import Features
from gpustump.model.tree import Fork, Tree


def write_tree(tree: Tree) -> dict[str, Any]:
    """All but the classes and the features."""
    return {
        **write_splits(tree.forks),
        "nodes": write_numbers([fork.node for fork in tree.forks], INTEGER),
        "counts": write_numbers(tree.counts, FLOAT),
    }


def read_tree(record: Mapping[str, Any], classes: NDArray[Any], features: Features) -> Tree:
    """The tree that `write_tree` was given."""
    splits = read_splits(record, features)
    first_children = 1 + starts_of([split.n_branches for split in splits])
    nodes = read_numbers(record, "nodes", INTEGER, (len(splits),), low=0)
    is_tree = (nodes < first_children[:-1]).all() and len(np.unique(nodes)) == len(nodes)
    require(is_tree, "the nodes do not form a tree")
    counts = read_numbers(record, "counts", FLOAT, (first_children[-1], len(classes)), low=0)
    require(counts.sum(axis=1).all(), "a node has no rows")

    forks = []
    all_children = starmap(range, pairwise(first_children.tolist()))
    for node, split, children in zip(nodes.tolist(), splits, all_children, strict=True):
        if split.feature is None:
            raise ValueError("a fork has no feature")
        forks.append(Fork(node, split.feature, split.branch_of_bin, children))
    return Tree(classes, features, forks, counts)
