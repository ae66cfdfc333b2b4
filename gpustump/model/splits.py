"""Stumps and trees as people read them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gpustump.inputs.arrays import Bytes, Floats
from gpustump.inputs.columns import Label
from gpustump.messages import printable
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.history import History, Stump
from gpustump.model.tree import Tree, class_shares, gini_weights
from gpustump.model.words import ColumnWords


@dataclass(frozen=True)
class Branch:
    """One way out of a split.

    Attributes
    ----------
    condition : str
        The rows that take this branch, in words.
    categories : tuple or None
        The labels that take it, if the feature is categorical. Pooled ones are not among them.
    missing : bool
        Whether missing values take it.
    class_weights : tuple of float
        The weight of each class in it. In boosting these are the weights of -1 and +1 in that
        round, as shares of the total.
    output : float or label
        In boosting f(x), before the stump's weight; otherwise the class that it predicts.
    """

    condition: str
    categories: tuple[Label, ...] | None
    missing: bool
    class_weights: tuple[float, ...]
    output: Any


@dataclass(frozen=True, repr=False)
class Split:
    """A division of the rows by one feature. It prints as a rule.

    Attributes
    ----------
    feature : str, int or None
        The column's name, else its index. None for a constant.
    threshold : float, label or None
        The first branch has the values up to and including this one. It is in seconds for dates
        and durations, and is a label for an ordered categorical. None if there is no threshold.
    branches : tuple of Branch
    error : float
        The weighted error of predicting each branch's heavier class.
    """

    feature: str | int | None
    threshold: Any
    branches: tuple[Branch, ...]
    error: float
    signed: bool = False  # Outputs are scores, not classes.

    @property
    def rule(self) -> str:
        """Each branch's condition and output, in words."""
        style = "{}: {:+.3g}" if self.signed else "{}: {}"
        parts = [style.format(branch.condition, branch.output) for branch in self.branches]
        return printable("; ".join(parts))

    @property
    def gini(self) -> float:
        """The branches' Gini impurity, averaged by weight."""
        weights = np.array([branch.class_weights for branch in self.branches])
        return float(gini_weights(weights).sum() / weights.sum())

    def __repr__(self) -> str:
        return f"{self.rule} (error {self.error:.4g})"


_described: WeakKeyDictionary[AdditiveModel, list[list[Split]]] = WeakKeyDictionary()


def describe_classes(
    features: Features,
    classes: NDArray[Any],
    feature: int | None,
    branch_of_bin: Bytes,
    counts: Floats,
) -> Split:
    """A split whose branches each predict their heaviest class. `counts` is (branches, classes)."""
    winners = class_shares(counts).argmax(axis=1)
    error = float(counts[np.arange(len(classes)) != winners[:, None]].sum() / counts.sum())
    labels = classes[winners]
    outputs = list(labels) if labels.dtype.kind in "Mm" else labels.tolist()
    return describe(features, feature, branch_of_bin, counts.T.tolist(), outputs, error)


def describe_no_split(features: Features, classes: NDArray[Any]) -> Split:
    """Predicting the heaviest class for every row."""
    counts = features.class_sizes[None]
    return describe_classes(features, classes, None, np.empty(0, np.uint8), counts)


def describe_history(model: AdditiveModel, history: History) -> list[list[Split]]:
    """Each output's stumps. They are put into words once, however often a loop asks for them."""
    if model not in _described:
        _described[model] = [
            [describe_stump(model.features, stump) for stump in own] for own in history.stumps
        ]
    return _described[model]


def describe_stump(features: Features, stump: Stump) -> Split:
    """A boosting round's stump, for people."""
    parts = stump.feature, stump.branch_of_bin, stump.class_weights, stump.outputs, stump.error
    return describe(features, *parts, signed=True)


def describe(
    features: Features,
    feature: int | None,
    branch_of_bin: Bytes,
    class_weights: Sequence[Sequence[float]],
    outputs: Sequence[Any],
    error: float,
    signed: bool = False,
) -> Split:
    """Translate bins back to the user's values. `class_weights` is indexed [class][branch]."""
    weights = list(zip(*class_weights, strict=True))
    if feature is None:
        return Split(
            None, None, (Branch("always", None, True, weights[0], outputs[0]),), error, signed
        )
    column = ColumnWords.of(features, feature)
    stand_ins = features.stand_ins(feature)  # An empty range goes where its neighbour does.
    branch_of_bin = branch_of_bin[stand_ins]
    occupied = features.sizes[features.edges.bins(feature)][stand_ins] > 0
    bins = [np.flatnonzero((branch_of_bin == b) & occupied) for b in range(len(outputs))]
    branches = [
        Branch(column.condition(own), column.labels(own), column.missing_bin in own, *rest)
        for own, *rest in zip(bins, weights, outputs, strict=True)
    ]
    if column.nominal:
        branches.sort(key=lambda branch: (not branch.categories, branch.condition))
    return Split(
        features.schema.name(feature), column.threshold(bins), tuple(branches), error, signed
    )


def tree_splits(tree: Tree) -> list[Split]:
    """Every split: the root's first, and each after its parent's."""
    return [
        describe_classes(tree.features, tree.classes, feature, table, tree.counts[children])
        for _, feature, table, children in tree.forks
    ]


def tree_rules(tree: Tree) -> Iterator[str]:
    """A line for each node, indented under its parent."""
    forks = {fork.node: fork for fork in tree.forks}
    waiting = [(0, 0, "all rows")]
    while waiting:
        node, depth, condition = waiting.pop()
        yield printable(f"{'|  ' * depth}{condition}: {_outcome(tree, node)}")
        if node in forks:
            _, feature, table, children = forks[node]
            split = describe(tree.features, feature, table, [children], children, 0.0)
            waiting += [(b.output, depth + 1, b.condition) for b in reversed(split.branches)]


def _outcome(tree: Tree, node: int) -> str:
    counts, winner = tree.counts[node], tree.winners[node]
    right, total = (f"{round(float(x), 2):,.12g}" for x in (counts[winner], counts.sum()))
    return f"{tree.classes[winner]} ({right} of {total})"
