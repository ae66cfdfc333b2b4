"""One feature's bins in words."""

import datetime
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpustump.data.arrays import Floats, Integers
from gpustump.data.columns import Label, Unit
from gpustump.data.schema import Schema

_MOST_LABELS_SHOWN = 8


def feature_name(schema: Schema, feature: int) -> str:
    """What a feature is called in a rule."""
    return f"x[{feature}]" if schema.names is None else schema.names[feature]


class ColumnWords:
    """Puts sets of one feature's bins into words."""

    def __init__(self, schema: Schema, feature: int, edges: Floats) -> None:
        self.name = feature_name(schema, feature)
        self.missing_bin = len(edges) + 1
        self._edges = edges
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
        wanted = np.bincount(bins, minlength=self.missing_bin + 1)[self._label_bins]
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
