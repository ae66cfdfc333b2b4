"""One feature's bins in words."""

import datetime
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpustump.binning.own_bins import cut_at
from gpustump.inputs.arrays import Floats, Integers
from gpustump.inputs.columns import Label, Unit
from gpustump.inputs.schema import Schema
from gpustump.model.features import Features

_MOST_LABELS_SHOWN = 8
_MOST_LABELS_IN_FULL = 255
_LAST_TIME = 6e10  # seconds, within the years that datetime has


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
