"""The training rows' weights and outcomes, added up by label.

An outcome is a few numbers per row: for classes, a 1 in the column of the row's class. Every sum
is exact, so neither the order of the rows nor their division into partitions can change it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Floats, Integers
from gpustump.data.census import Census
from gpustump.data.columns import Label, Labelled
from gpustump.data.examples import Examples
from gpustump.data.vocabulary import Vocabulary

_WEIGHT_BITS = 51  # float64 has 53, which leaves room for rounding every weight up.


@dataclass(frozen=True, eq=False)
class OutcomeTally:
    """Weighted sums over the rows of each label."""

    weights: Floats  # (labels,)
    sums: Floats  # (labels, outcome columns)
    squares: Floats  # (labels,), of all the outcome columns together

    @classmethod
    def merge(cls, parts: Sequence["OutcomeTally"]) -> "OutcomeTally":
        """The tally of a table, from those of its parts, which list the same labels."""
        return cls(
            np.sum([part.weights for part in parts], axis=0),
            np.sum([part.sums for part in parts], axis=0),
            np.sum([part.squares for part in parts], axis=0),
        )

    def select(self, places: Integers) -> "OutcomeTally":
        """The tally of some of the labels."""
        return OutcomeTally(self.weights[places], self.sums[places], self.squares[places])

    def regroup(self, groups: Integers) -> "OutcomeTally":
        """The tally once label i has become `groups[i]`."""
        sums = np.zeros((groups.max() + 1, self.sums.shape[1]))
        np.add.at(sums, groups, self.sums)
        weights = np.bincount(groups, self.weights).astype(np.float64)
        squares = np.bincount(groups, self.squares).astype(np.float64)
        return OutcomeTally(weights, sums, squares)


class Outcomes(Protocol):
    """What learning the columns asks of the training rows, whatever the kind of target.

    `codes` has a label's number for every row of the table, or -1 for none.
    """

    @property
    def rows(self) -> Integers | None:
        """The rising training rows, or None if they are all of the table's."""

    def weigh(self, codes: NDArray[np.integer[Any]], n_labels: int) -> Floats | None:
        """The weight of each label, or None if every row's is 1."""

    def tally(self, codes: NDArray[np.integer[Any]], n_labels: int) -> OutcomeTally:
        """The weight and the outcomes of each label."""


class ClassOutcomes:
    """The `Outcomes` of examples in a table of `n_rows`. `whole` counts those of all partitions."""

    def __init__(self, examples: Examples, n_rows: int, whole: Census) -> None:
        self.rows = examples.in_table_order(n_rows)
        self._examples = examples
        self._whole = whole

    @cached_property
    def _weights(self) -> Floats | None:
        """The weights as multiples of a unit so large that no sum of them is rounded."""
        if self._examples.weights is None:
            return None
        _, exponent = math.frexp(self._whole.total())
        unit = math.ldexp(1.0, exponent - _WEIGHT_BITS)
        return np.ceil(self._examples.weights / unit) * unit

    def weigh(self, codes: NDArray[np.integer[Any]], n_labels: int) -> Floats | None:
        return None if self._weights is None else self._add_up(codes, n_labels, slice(None))

    def tally(self, codes: NDArray[np.integer[Any]], n_labels: int) -> OutcomeTally:
        classes = [slice(start, stop) for start, stop in pairwise(self._examples.bounds.tolist())]
        sums = np.column_stack([self._add_up(codes, n_labels, own) for own in classes])
        weights = sums.sum(axis=1)
        return OutcomeTally(weights, sums, squares=weights)

    def _add_up(self, codes: NDArray[np.integer[Any]], n_labels: int, places: slice) -> Floats:
        slots = np.add(codes[self._examples.rows[places]], 1, dtype=np.intp)
        weights = None if self._weights is None else self._weights[places]
        return np.bincount(slots, weights, n_labels + 1)[1:].astype(np.float64)


def tally_outcomes(column: Labelled, outcomes: Outcomes, labels: Sequence[Label]) -> OutcomeTally:
    """The outcomes of the rows that match each of these labels. The column's labels are plain."""
    vocabulary = Vocabulary(labels)
    found = [vocabulary.find(label) for label in column.labels]
    places = np.array([-1 if place is None else place for place in [*found, None]])
    return outcomes.tally(places.take(column.codes), len(labels))
