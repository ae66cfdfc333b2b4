"""A feature's distinct values in some rows, and how much each weighs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.inputs.arrays import Array, Floats, Integers
from gpustump.inputs.table import SparseTable

_WEIGHT_BITS = 20  # which leaves a float64 room to add up 2^32 rows


@dataclass(frozen=True, eq=False)
class ValueCounts:
    """Distinct values, rising, and their running weight. NaN is not among them."""

    values: NDArray[Any]
    running: NDArray[Any]  # (values + 1,): value i weighs running[i + 1] - running[i]

    @classmethod
    def of(cls, values: NDArray[Any], weights: NDArray[Any] | None) -> "ValueCounts":
        """Count rows that have these weights (None for 1). It may sort `values` in place."""
        if weights is None:
            values.sort()
            return cls._of_sorted(values, None)
        order = values.argsort()
        return cls._of_sorted(values[order], weights[order])

    @classmethod
    def _of_sorted(cls, values: NDArray[Any], weights: NDArray[Any] | None) -> "ValueCounts":
        values = without_missing(values)
        starts = starts_run(values, closed=True)
        distinct, rows_before = values[starts[:-1]], starts.nonzero()[0]
        if weights is None:
            return cls(distinct, rows_before)
        return cls(distinct, np.concatenate(([0], weights.cumsum()))[rows_before])

    @classmethod
    def merge(cls, parts: Sequence["ValueCounts"]) -> "ValueCounts":
        """The counts of several parts together."""
        values = np.concatenate([part.values for part in parts])
        weights = np.concatenate([part.weights() for part in parts])
        order = values.argsort(kind="stable")  # This sort merges the runs that are already sorted.
        return cls._of_sorted(values[order], weights[order])

    def __len__(self) -> int:
        return len(self.values)

    def weights(self) -> NDArray[Any]:
        """The weight of each value."""
        return self.running[1:] - self.running[:-1]

    def as_float64(self) -> "ValueCounts":
        """The same counts, for arithmetic that must not depend on the table's type."""
        return ValueCounts(np.asarray(self.values, float), np.asarray(self.running, float))

    def section(self, first: int, stop: int) -> "ValueCounts":
        """The values from index `first` up to `stop`. Its running weight does not start at 0."""
        return ValueCounts(self.values[first:stop], self.running[first : stop + 1])


def weight_step(sample_weights: Floats | None) -> float:
    """A power of two that is about a millionth of the heaviest weight in the sample."""
    heaviest = 1.0 if sample_weights is None else sample_weights.max()
    return float(np.ldexp(1.0, np.frexp(heaviest)[1] - _WEIGHT_BITS))


def round_weights(weights: Floats | None, step: float) -> Floats | None:
    """Round up to multiples of `step`, so that sums are exact, and the same in any order."""
    if weights is None:
        return None
    with np.errstate(under="ignore"):
        return np.maximum(np.ceil(weights / step), 1) * step


def count_sparse(
    table: SparseTable, features: Integers, rows: Integers | None, weights: Floats | None
) -> Iterator[ValueCounts]:
    """Count each feature's values in `rows` (None for all), which have these rounded weights."""
    matrix = table.matrix if rows is None else table.matrix[rows]
    columns = matrix[:, features].tocsc()
    if weights is None:
        weights = np.ones(columns.shape[0])
    total = weights.sum()
    for first, stop in pairwise(columns.indptr.tolist()):
        values = columns.data[first:stop].astype(table.dtype)
        stored_weights = weights[columns.indices[first:stop]]
        if len(values) < len(weights):  # One zero stands for all the rows that have no entry.
            values = np.append(values, table.dtype.type(0))
            stored_weights = np.append(stored_weights, total - stored_weights.sum())
        yield ValueCounts.of(values, stored_weights)


def starts_run(values: Array, closed: bool = False) -> Array:
    """Which sorted values differ from the one before. If `closed`, one more flag marks the end."""
    starts = np.ones_like(values, dtype=bool, shape=(len(values) + closed,))
    np.not_equal(values[1:], values[:-1], out=starts[1 : len(values)])
    return starts


def without_missing(values: NDArray[Any]) -> NDArray[Any]:
    """Sorted floats without their NaNs, which come last."""
    return values[: values.searchsorted(values.dtype.type(np.nan))]
