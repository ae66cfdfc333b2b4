"""The lines of an edited scorecard, and the bins that each of them covers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from gpustump.data.arrays import Floats, Integers
from gpustump.data.own_bins import cut_at, edge_at
from gpustump.data.special import bounds
from gpustump.model.editing_bins import MOST_EDGES
from gpustump.model.features import Features

ROUNDING = 1e-12
"""Numbers this close, relative to their size, were the same before a spreadsheet rounded them."""


@dataclass(frozen=True)
class Interval:
    """The numbers with `low < x <= high`. If the two are equal, that one special value."""

    low: float
    high: float


@dataclass(frozen=True)
class Group:
    """Categories, by their places among the labels. With none, all that have no other line."""

    places: frozenset[int]


Values: TypeAlias = Interval | Group | None  # None stands for the missing values.


@dataclass(frozen=True, eq=False)
class Line:
    """One output's score for some values of a feature or a pair. The base has no values."""

    name: str  # for messages
    output: int
    values: dict[int, Values]  # by feature
    score: float
    log_factor: float | None = None  # what a card of factors says of the same score


class NumberBins:
    """The bins that some lines make of a numeric feature."""

    def __init__(
        self, features: Features, feature: int, old_edges: Floats, lines: Iterable[Line]
    ) -> None:
        self._schema, self._feature = features.schema, feature
        self._name = features.schema.name(feature)
        self._codes = np.array(features.special_values(feature), float)
        code_edges = np.array([bounds(code) for code in self._codes.tolist()]).ravel()
        # The values that a cut point may have been before it was rounded, likeliest first.
        self._known = [self._codes, np.setdiff1d(old_edges, code_edges)]
        given = {line.values[feature] for line in lines}
        ends = {x for own in given if isinstance(own, Interval) for x in (own.low, own.high)}
        self._unrounded = {end: self._unround(end) for end in ends}

        cuts = set(self._unrounded.values()) - {-np.inf, np.inf, *self._codes.tolist()}
        if Interval(-np.inf, -np.inf) in given:
            cuts.add(-np.inf)
        self.edges: Floats = np.union1d(np.array(list(cuts), float), code_edges)
        if len(self.edges) > MOST_EDGES:
            raise ValueError(
                f"the lines of column {self._name!r} have {len(self.edges):,} cut points, and the "
                f"limit is {MOST_EDGES}; join some of them"
            )
        self._code_bins = self.edges.searchsorted(self._codes)

    def bins(self, values: Values, line: Line) -> Integers:
        """The bins that hold these values of a line. A range leaves out the special values."""
        if not isinstance(values, Interval):
            return np.array([len(self.edges) + 1])
        low, high = self._unrounded[values.low], self._unrounded[values.high]
        if high == -np.inf == low:
            return np.array([0])
        if low == high and low in self._codes:
            return self._code_bins[self._codes == low]
        if low >= high:
            raise ValueError(
                f"{line.name} has low {low!r} and high {high!r}; low must be below high, unless "
                f"both are one of the special values of column {self._name!r}"
            )
        first, last = self.edges.searchsorted(low, "right"), self.edges.searchsorted(high)
        return np.setdiff1d(np.arange(first, last + 1), self._code_bins)

    def in_words(self, one_bin: int) -> str:
        """A bin, with every digit."""
        if one_bin > len(self.edges):
            return f"missing values of {self._name!r}"
        if one_bin in self._code_bins:
            return f"{self._name!r} = {self._codes[self._code_bins == one_bin][0]:.15g}"
        ends = np.r_[-np.inf, self.edges, np.inf][one_bin : one_bin + 2]
        unit = self._schema.units.get(self._feature, "number")
        low, high = (cut_at(end, unit) for end in ends.tolist())
        return f"{low:.15g} < {self._name!r} <= {high:.15g}"

    def _unround(self, value: float) -> float:
        """The special value or old edge that a line's end stands for, or else its new edge."""
        if not np.isfinite(value):
            return value
        for code in self._codes.tolist():
            low, high = bounds(code)
            if low <= value <= high:
                return code
        edge = edge_at(self._schema, self._feature, value)
        for known in self._known:
            with np.errstate(over="ignore"):
                distances = np.minimum(np.abs(known - value), np.abs(known - edge))
            if distances.min(initial=np.inf) <= ROUNDING * abs(value):
                return float(known[distances.argmin()])
        return edge


class CategoryBins:
    """The bins of a categorical feature, in which no line parts labels that share a bin."""

    def __init__(self, features: Features, feature: int) -> None:
        self._name = features.schema.name(feature)
        self._categories = features.schema.categories[feature]
        self._bin_of_label = np.array(self._categories.bins, np.int64)
        self.edges = self._categories.edges()

    def bins(self, values: Values, line: Line) -> Integers:
        """The bins that hold these values of a line. Labels that no line lists come later."""
        if not isinstance(values, Group):
            return np.array([len(self.edges) + 1])
        if not values.places:
            return np.array([self._categories.unseen_bin])
        return np.unique(self._bin_of_label[list(values.places)])

    def in_words(self, one_bin: int) -> str:
        """A bin, by its first label."""
        if one_bin > len(self.edges):
            return f"missing values of {self._name!r}"
        if one_bin not in self._categories.bins:
            return f"the other categories of {self._name!r}"
        label = self._categories.labels[self._categories.bins.index(one_bin)]
        return f"category {label!r} of {self._name!r}"
