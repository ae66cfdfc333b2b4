"""The training rows' weights and outcomes, added up by label.

An outcome is a few numbers per row: a 1 in the column of the row's class, or else the row's number.
Every sum is exact, so neither the order of the rows nor their partitioning can change it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Floats, Integers
from gpustump.data.columns import Label, Labelled
from gpustump.data.labels import Labels
from gpustump.data.vocabulary import Vocabulary

_WEIGHT_BITS = 51  # float64 has 53, which leaves room for rounding every weight up.


@dataclass(frozen=True, eq=False)
class OutcomeSums:
    """Weighted sums over the rows of each label."""

    weights: Floats  # (labels,)
    sums: Floats  # (labels, outcome columns)
    squares: Floats  # (labels,), of all the outcome columns together

    @classmethod
    def merge(cls, parts: Sequence["OutcomeSums"]) -> "OutcomeSums":
        """The sums of a table, from those of its parts, which list the same labels."""
        return cls(
            np.sum([part.weights for part in parts], axis=0),
            np.sum([part.sums for part in parts], axis=0),
            np.sum([part.squares for part in parts], axis=0),
        )

    def select(self, places: Integers) -> "OutcomeSums":
        """The sums of some of the labels."""
        return OutcomeSums(self.weights[places], self.sums[places], self.squares[places])

    def regroup(self, groups: Integers) -> "OutcomeSums":
        """The sums once label i has become `groups[i]`."""
        sums = np.zeros((groups.max() + 1, self.sums.shape[1]))
        np.add.at(sums, groups, self.sums)
        weights = np.bincount(groups, self.weights).astype(np.float64)
        squares = np.bincount(groups, self.squares).astype(np.float64)
        return OutcomeSums(weights, sums, squares)


class NumberRange(NamedTuple):
    """The lowest and highest of some numbers."""

    low: float
    high: float

    @classmethod
    def of(cls, values: Floats) -> "NumberRange":
        """The range of an array, which may be empty."""
        return cls(float(values.min(initial=math.inf)), float(values.max(initial=-math.inf)))

    @classmethod
    def merge(cls, parts: Sequence["NumberRange"]) -> "NumberRange":
        """The range that covers these."""
        return cls(min(part.low for part in parts), max(part.high for part in parts))

    def share(self, values: Floats) -> Floats:
        """How far along the range each value is, from 0 to 1."""
        width = self.high / 2 - self.low / 2
        return np.clip((values / 2 - self.low / 2) / (width or 1.0), 0, 1)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The target and the weight of every row of a partition.

    In its methods, `codes` has the number of a column's label for every row, or -1 for none.
    """

    labels: Labels
    values: Floats | None  # a target of numbers
    span: NumberRange | None  # of those numbers in all partitions
    rows: Integers | None  # those whose weight is above zero, or None for all
    weights: Floats | None
    total_weight: float  # of all partitions

    def weigh(self, codes: NDArray[np.integer[Any]], n_labels: int) -> Floats | None:
        """The weight of each label, or None if every row's is 1."""
        return None if self.weights is None else self._add_up(codes, n_labels, self.weights)

    def add_up(self, codes: NDArray[np.integer[Any]], n_labels: int) -> OutcomeSums:
        """The weight and the outcomes of each label."""
        if (weights := self.weights) is None:
            weights = np.zeros(len(codes))
            weights[slice(None) if self.rows is None else self.rows] = 1
        totals = self._add_up(codes, n_labels, weights)
        if self.values is not None and self.span is not None:
            shares = self.span.share(self.values)
            sums = self._add_up(codes, n_labels, weights * shares)
            squares = self._add_up(codes, n_labels, weights * shares**2)
            return OutcomeSums(totals, sums[:, None], squares)
        n_classes = len(self.labels.classes)
        cells = np.where(codes < 0, -1, codes.astype(np.intp) * n_classes + self.labels.codes)
        sums = self._add_up(cells, n_labels * n_classes, weights)
        return OutcomeSums(totals, sums.reshape(n_labels, n_classes), squares=totals)

    def _add_up(self, codes: NDArray[np.integer[Any]], n_codes: int, values: Floats) -> Floats:
        """The values are first rounded up to a unit so large that no sum of them is rounded."""
        _, exponent = math.frexp(self.total_weight)
        unit = math.ldexp(1.0, exponent - _WEIGHT_BITS)
        slots = np.add(codes, 1, dtype=np.intp)
        sums = np.bincount(slots, np.ceil(values / unit), n_codes + 1)[1:]
        return sums.astype(np.float64) * unit


def sum_outcomes(column: Labelled, outcomes: Outcomes, labels: Sequence[Label]) -> OutcomeSums:
    """The outcomes of the rows that match each of these labels. The column's labels are plain."""
    vocabulary = Vocabulary(labels)
    found = [vocabulary.find(label) for label in column.labels]
    places = np.array([-1 if place is None else place for place in [*found, None]])
    return outcomes.add_up(places.take(column.codes), len(labels))
