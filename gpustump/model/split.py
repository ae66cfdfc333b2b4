"""Splits as people read them."""

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Bytes, Floats, Integers
from gpustump.data.columns import Label, Unit
from gpustump.model.features import Features
from gpustump.model.printable import printable
from gpustump.model.stump import Stump

_MOST_LABELS_SHOWN = 8
_TIE = 1e-12  # Shares this close differ only by the rounding of sample weights.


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


def class_shares(counts: Floats) -> Floats:
    """Each row of class weights as shares. Those that tie for the lead are made exactly equal."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    most = shares.max(axis=1, keepdims=True)
    return np.where(shares >= most - _TIE, most, shares)


def gini_weights(counts: Floats) -> Floats:
    """For each row of class weights, its total times its Gini impurity."""
    return (counts * (1 - class_shares(counts))).sum(axis=1)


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
    column = ColumnWords(features, feature)
    bins = [np.flatnonzero((branch_of_bin == b) & column.occupied) for b in range(len(outputs))]
    branches = [
        Branch(column.condition(own), column.labels(own), column.missing_bin in own, *rest)
        for own, *rest in zip(bins, weights, outputs, strict=True)
    ]
    if column.nominal:
        branches.sort(key=lambda branch: (not branch.categories, branch.condition))
    return Split(
        features.schema.name(feature), column.threshold(bins), tuple(branches), error, signed
    )


class ColumnWords:
    """Puts sets of one feature's bins into words."""

    def __init__(self, features: Features, feature: int) -> None:
        schema = features.schema
        self.name = f"x[{feature}]" if schema.names is None else schema.names[feature]
        self.occupied = features.sizes[features.edges.bins(feature)] > 0
        self.missing_bin = len(self.occupied) - 1
        self._edges = features.edges[feature]
        self._categories = schema.categories.get(feature)
        self._label_bins = np.array(self._categories.bins if self._categories else (), np.int64)
        self._unit = schema.units.get(feature, "number")
        self.nominal = self._categories is not None and not self._categories.ordered
        self.labels_are_hidden = bool(self._categories and self._categories.n_hidden_bins)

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
        wanted = np.bincount(bins, minlength=len(self.occupied))[self._label_bins]
        labels = [self._categories.labels[place] for place in wanted.nonzero()[0].tolist()]
        return tuple(
            sorted(labels, key=lambda x: (isinstance(x, str), x)) if self.nominal else labels
        )

    def threshold(self, branch_bins: Sequence[Integers]) -> Any:
        """The highest value that takes the first of these branches, if values take both."""
        present = [bins[bins != self.missing_bin] for bins in branch_bins]
        if self.nominal or not all(map(len, present)):
            return None
        labels = self.labels(present[0])
        return float(self._edges[present[0][-1]]) if labels is None else labels[-1]

    def condition(self, bins: Integers) -> str:
        """The rows in these bins, which for an ordered feature are neighbours, or missing."""
        present = bins[bins != self.missing_bin]
        if len(present) == 0:
            return f"{self.name} is missing"
        return self._values(present) + (" or missing" if len(present) < len(bins) else "")

    def _values(self, bins: Integers) -> str:
        if self.labels_are_hidden:
            return f"{self.name} is present"
        if (labels := self.labels(bins)) is not None:
            if not self.n_pooled(bins):
                return self._among(labels)
            return f"{self._among(labels)} or rare" if labels else f"{self.name} is rare"
        low = self._edge(bins[0] - 1) if bins[0] > 0 else None
        high = self._edge(bins[-1]) if bins[-1] < len(self._edges) else None
        if high is None:
            return f"{self.name} is present" if low is None else f"{self.name} > {low}"
        return f"{self.name} <= {high}" if low is None else f"{low} < {self.name} <= {high}"

    def _among(self, labels: Sequence[Label]) -> str:
        if len(labels) == 1:
            return f"{self.name} = {labels[0]}"
        shown = ", ".join(map(str, labels[:_MOST_LABELS_SHOWN]))
        more = len(labels) - _MOST_LABELS_SHOWN
        return f"{self.name} in {{{shown}{f' and {more:,} more' if more > 0 else ''}}}"

    def _edge(self, index: int) -> str:
        """An edge in few digits, but enough to tell it from the edges beside it."""
        value = self._edges.item(index)
        if self._unit != "number" and abs(value) < 6e10:  # within the years that datetime has
            return _time_in_words(value, self._unit)
        beside = self._edges[max(0, index - 1) : index + 2].tolist()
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
