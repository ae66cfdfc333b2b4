"""A model in words: its stumps and trees, and each feature's bins."""

import datetime
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.own_bins import cut_at
from gpustump.inputs.arrays import Bytes, Floats, Integers
from gpustump.inputs.columns import Label, Unit
from gpustump.inputs.schema import Schema
from gpustump.messages import printable
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.history import History, Stump
from gpustump.model.tree import Tree, class_shares, gini_weights

_MOST_LABELS_SHOWN = 8
_MOST_LABELS_IN_FULL = 255
_LAST_TIME = 6e10  # seconds, within the years that datetime has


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


def feature_name(schema: Schema, feature: int) -> str:
    """What a feature is called in a rule."""
    return f"x[{feature}]" if schema.names is None else schema.names[feature]


def term_name(schema: Schema, features: Sequence[int]) -> str:
    """What a feature or a pair is called."""
    return " & ".join(feature_name(schema, feature) for feature in features)


def figure_of(value: float | None, sign: str = "") -> str:
    """Four digits of a number of any size."""
    if value is None or math.isnan(value):
        return ""
    return f"{value:{sign},.0f}" if 999.5 <= abs(value) < 1e15 else f"{value:{sign}#.4g}"


class ColumnWords:
    """Puts sets of one feature's bins into words."""

    def __init__(
        self, schema: Schema, feature: int, edges: Floats, special_values: Sequence[float] = ()
    ) -> None:
        self.name = feature_name(schema, feature)
        self.missing_bin = len(edges) + 1
        self.codes = {int(edges.searchsorted(code)): code for code in special_values}  # by bin
        # Bin i is from bounds[i] to bounds[i + 1]. A special value stands for the edges around it.
        self.bounds: list[float] = [-math.inf, *edges.tolist(), math.inf]
        for own, code in self.codes.items():
            self.bounds[own] = self.bounds[own + 1] = code
        self._categories = schema.categories.get(feature)
        self._label_bins = np.array(self._categories.bins if self._categories else (), np.int64)
        self._unit = schema.units.get(feature, "number")
        self.nominal = self._categories is not None and not self._categories.ordered
        self.labels_are_hidden = bool(self._categories and self._categories.n_hidden_bins)

    @classmethod
    def of(cls, features: Features, feature: int, edges: Floats | None = None) -> "ColumnWords":
        """The words for the bins that some edges make, by default the feature's own."""
        edges = features.edges[feature] if edges is None else edges
        return cls(features.schema, feature, edges, features.special_values(feature))

    def n_pooled(self, bins: Integers) -> int:
        """How many rare categories are in these bins."""
        categories = self._categories
        if categories is None or categories.pool is None or categories.unseen_bin not in bins:
            return 0
        return categories.pool.n_categories

    def labels(self, bins: Integers) -> tuple[Label, ...] | None:
        """The categories in these bins, in their own order or else sorted."""
        if self._categories is None:
            return None
        wanted = np.bincount(bins, minlength=self.missing_bin + 1)[self._label_bins]
        labels = [self._categories.labels[place] for place in wanted.nonzero()[0].tolist()]
        return tuple(
            sorted(labels, key=lambda x: (isinstance(x, str), x)) if self.nominal else labels
        )

    def threshold(self, branch_bins: Sequence[Integers]) -> Any:
        """The highest value that takes the first of these branches, if values take both."""
        present = [self._in_order(bins) for bins in branch_bins]
        if self.nominal or not all(map(len, present)):
            return None
        labels = self.labels(present[0])
        return self.cut(present[0][-1] + 1) if labels is None else labels[-1]

    def condition(self, bins: Integers) -> str:
        """The rows in these bins. Those that have a place in an order must be neighbours."""
        present = self._in_order(bins)
        parts = [self._values(present)] if len(present) else []
        if codes := [self._code(code) for own, code in self.codes.items() if own in bins]:
            parts.append(self._among(codes))
        if not parts:
            return f"{self.name} is missing"
        return " or ".join([*parts, "missing"] if self.missing_bin in bins else parts)

    def range(self, bins: Integers) -> str:
        """As `condition`, for a line of a scorecard, where ordered categories make a range."""
        labels = None if self.labels_are_hidden or self.missing_bin in bins else self.labels(bins)
        if labels == () and not self.n_pooled(bins):
            return f"{self.name} is a new category"
        if labels and len(labels) > 1 and not self.nominal:
            return f"{labels[0]} <= {self.name} <= {labels[-1]}"
        return self.condition(bins)

    def in_full(self, bins: Integers) -> str | None:
        """A group of categories that `range` cuts short, unless it is too long to print."""
        labels = self.labels(bins) if self.nominal and not self.n_pooled(bins) else None
        if labels is None or not _MOST_LABELS_SHOWN < len(labels) <= _MOST_LABELS_IN_FULL:
            return None
        return f"{self.name} in {{{', '.join(map(str, labels))}}}"

    def _in_order(self, bins: Integers) -> Integers:
        present = bins[bins != self.missing_bin]
        return present[~np.isin(present, list(self.codes))] if self.codes else present

    def _values(self, bins: Integers) -> str:
        if self.labels_are_hidden:
            return f"{self.name} is present"
        if (labels := self.labels(bins)) is not None:
            if not self.n_pooled(bins):
                return self._among(labels)
            return f"{self._among(labels)} or rare" if labels else f"{self.name} is rare"
        low = self.bound(bins[0]) if bins[0] > 0 else None
        high = self.bound(bins[-1] + 1) if bins[-1] + 1 < self.missing_bin else None
        if low is None and high is None:
            return f"{self.name} is {'any other value' if self.codes else 'present'}"
        if high is None:
            return f"{self.name} > {low}"
        below = f"{self.name} {'<' if bins[-1] + 1 in self.codes else '<='} {high}"
        return below if low is None else f"{low} < {below}"

    def _among(self, labels: Sequence[Label]) -> str:
        if len(labels) == 1:
            return f"{self.name} = {labels[0]}"
        shown = ", ".join(map(str, labels[:_MOST_LABELS_SHOWN]))
        more = len(labels) - _MOST_LABELS_SHOWN
        return f"{self.name} in {{{shown}{f' and {more:,} more' if more > 0 else ''}}}"

    def _code(self, value: float) -> str:
        if self._unit != "number" and abs(value) < _LAST_TIME:
            return _time_in_words(value, self._unit)
        return f"{value:.15g}"

    def cut(self, index: int) -> float:
        """The number at which this bin starts, and the one before it ends."""
        if index in self.codes or index - 1 in self.codes:
            return self.bounds[index]
        return cut_at(self.bounds[index], self._unit)

    def bound(self, index: int) -> str:
        """`cut` in few digits, but enough to tell it from those beside it."""
        value = self.cut(index)
        if index in self.codes or index - 1 in self.codes:
            return self._code(value)
        if self._unit != "number" and abs(value) < _LAST_TIME:
            return _time_in_words(value, self._unit)
        beside = self.cut(index - 1), self.cut(index + 1)
        gap = min((abs(edge - value) for edge in beside if edge != value), default=math.inf)
        # Six digits would not tell 20180130 from 20180131, so the whole part is always shown.
        fewest = len(str(int(abs(value)))) + 2 if 1e4 <= abs(value) < 1e16 else 6
        texts = (f"{value:.{digits}g}" for digits in range(fewest, 17))
        return next((text for text in texts if abs(float(text) - value) < gap / 4), repr(value))


def _time_in_words(value: float, unit: Unit) -> str:
    span = datetime.timedelta(seconds=value)
    if unit == "duration":
        return str(span)
    return str(datetime.datetime(1970, 1, 1) + span).removesuffix(" 00:00:00")
