"""How many rows each class has, and what they weigh, whatever their order or division."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Array, Floats, Integers, namespace
from gpustump.data.labels import Labels, scored_classes
from gpustump.data.table import row_slices

_FINEST_EXPONENT = -1074  # Every float64 is a whole multiple of two to this power.
_BLOCK_BITS, _DEVICE_BLOCK_BITS = 15, 24


def exact_sums(values: Floats, codes: NDArray[Any], n_codes: int) -> list[int]:
    """The sum of the finite values that have each code, as a multiple of the smallest float64."""
    sums = [0] * n_codes
    for block, digits, shift in _digits(values):
        for code, total in enumerate(np.bincount(codes[block], digits).tolist()):
            sums[code] += int(total) << shift
    return sums


def exact_sum(values: Array) -> int:
    """`exact_sums` of all the values together. They may be on a GPU."""
    return sum(int(digits.sum()) << shift for _, digits, shift in _digits(values))


def _digits(values: Array) -> Iterator[tuple[slice, Array, int]]:
    """Take the leading bits off each block of values, until none are left.

    Yields them as whole numbers so narrow that they add up without rounding, and with them the
    shift that makes multiples of the smallest float64.
    """
    block_bits = _BLOCK_BITS if namespace(values) is np else _DEVICE_BLOCK_BITS
    for block in row_slices(len(values), 1, 1 << block_bits):
        rest = values[block]
        while (largest := float(np.abs(rest).max())) > 0:
            exponent = max(math.frexp(largest)[1] - (53 - block_bits), _FINEST_EXPONENT)
            unit = math.ldexp(1.0, exponent)
            with np.errstate(under="ignore"):
                digits = np.trunc(rest / unit)
                rest = rest - digits * unit
            yield block, digits, exponent - _FINEST_EXPONENT


def rounded(exact: int) -> float:
    """The float nearest to an exact sum."""
    try:
        return exact / (1 << -_FINEST_EXPONENT)
    except OverflowError:
        return math.inf


def count_classes(codes: NDArray[Any], n_classes: int) -> Integers:
    """The rows of each class."""
    if n_classes > 2:
        return np.bincount(codes, minlength=n_classes)
    n_second = np.count_nonzero(codes)  # This is many times as fast.
    return np.array([len(codes) - n_second, n_second][:n_classes])


@dataclass(frozen=True, eq=False)
class ClassTotals:
    """The rows whose weight is above zero, by class. A target of numbers counts as one class."""

    classes: NDArray[Any]
    sizes: Integers  # rows of each class
    sums: list[int]  # of each class's weights, from `exact_sums`
    heaviest: float

    @classmethod
    def of(cls, labels: Labels, weights: Floats | None) -> "ClassTotals":
        """Count some rows. Weights of None are all 1."""
        classes, codes = labels.classes, labels.codes
        if weights is None:
            sizes = count_classes(codes, len(classes))
            return cls(classes, sizes, [size << -_FINEST_EXPONENT for size in sizes.tolist()], 1.0)
        sizes = count_classes(codes if weights.all() else codes[weights > 0], len(classes))
        sums = exact_sums(weights, codes, len(classes))
        return cls(classes, sizes, sums, float(weights.max(initial=0)))

    @classmethod
    def merge(cls, parts: Sequence["ClassTotals"]) -> "ClassTotals":
        """The totals of several partitions, which list the same classes."""
        sizes = np.sum([part.sizes for part in parts], axis=0)
        sums = [sum(own) for own in zip(*(part.sums for part in parts), strict=True)]
        return cls(parts[0].classes, sizes, sums, max(part.heaviest for part in parts))

    @property
    def n_rows(self) -> int:
        """The rows of all classes."""
        return int(self.sizes.sum())

    @property
    def scored_classes(self) -> range:
        """The classes that get a score of their own."""
        return scored_classes(len(self.classes))

    def require_two_classes(self) -> None:
        """Raise unless there is something to tell apart."""
        if len(present := self.classes[self.sizes > 0].tolist()) < 2:
            raise ValueError(
                f"y has only one class ({present[0]!r}) among the rows whose weight is above "
                "zero; a classifier needs rows of at least two"
            )

    def total(self) -> float:
        """The weight of all rows."""
        return rounded(sum(self.sums))

    def weights(self) -> Floats:
        """Each class's total weight."""
        return np.array([rounded(exact) for exact in self.sums])
