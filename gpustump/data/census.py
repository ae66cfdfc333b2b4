"""How many rows each class has, and what they weigh, whatever their order or division."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Floats, Integers

_FINEST_EXPONENT = -1074  # Every float64 is a whole multiple of two to this power.
_BLOCK_BITS = 15
_DIGIT_BITS = 53 - _BLOCK_BITS  # A block of whole numbers this wide adds up without rounding.


def exact_sum(weights: Floats) -> int:
    """The sum of finite weights of at least 0, as a multiple of the smallest float64.

    Each pass takes the leading bits off a block of weights, until none are left.
    """
    total = 0
    for start in range(0, len(weights), 1 << _BLOCK_BITS):
        rest = weights[start : start + (1 << _BLOCK_BITS)]
        while (largest := rest.max()) > 0:
            exponent = max(math.frexp(largest)[1] - _DIGIT_BITS, _FINEST_EXPONENT)
            unit = math.ldexp(1.0, exponent)
            with np.errstate(under="ignore"):
                digits = np.floor(rest / unit)
                total += int(digits.sum()) << (exponent - _FINEST_EXPONENT)
                rest = rest - digits * unit
    return total


def _rounded(exact: int) -> float:
    try:
        return exact / (1 << -_FINEST_EXPONENT)
    except OverflowError:
        return math.inf


@dataclass(frozen=True, eq=False)
class Census:
    """The classes of some rows. The censuses of a table's parts add up to that of the whole."""

    classes: NDArray[Any]
    sizes: Integers  # rows of each class
    sums: list[int]  # of each class's weights, from `exact_sum`
    heaviest: float

    @classmethod
    def of(cls, classes: NDArray[Any], bounds: Integers, weights: Floats | None) -> "Census":
        """Count rows that are sorted by class. Weights of None are all 1."""
        sizes = np.diff(bounds)
        if weights is None:
            return cls(classes, sizes, [size << -_FINEST_EXPONENT for size in sizes.tolist()], 1.0)
        sums = [exact_sum(weights[start:stop]) for start, stop in pairwise(bounds.tolist())]
        return cls(classes, sizes, sums, float(weights.max(initial=0)))

    @classmethod
    def merge(cls, parts: Sequence["Census"]) -> "Census":
        """The census of several parts, which list the same classes."""
        sizes = np.sum([part.sizes for part in parts], axis=0)
        sums = [sum(own) for own in zip(*(part.sums for part in parts), strict=True)]
        return cls(parts[0].classes, sizes, sums, max(part.heaviest for part in parts))

    @property
    def n_rows(self) -> int:
        """The rows of all classes."""
        return int(self.sizes.sum())

    @property
    def n_boosters(self) -> int:
        """One for each class against the rest; two classes need only one."""
        return 1 if len(self.classes) == 2 else len(self.classes)

    def require_two_classes(self) -> None:
        """Raise unless there is something to tell apart."""
        if len(present := self.classes[self.sizes > 0].tolist()) < 2:
            raise ValueError(
                f"y has only one class ({present[0]!r}) among the rows whose weight is above "
                "zero; a classifier needs rows of at least two"
            )

    def total(self) -> float:
        """The weight of all rows."""
        return _rounded(sum(self.sums))

    def class_weights(self) -> Floats:
        """Each class's total weight."""
        return np.array([_rounded(exact) for exact in self.sums])
