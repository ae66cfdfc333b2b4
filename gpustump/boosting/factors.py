"""AdaBoost's weight update, arranged so that most rows need not be touched.

A row's true weight is its stored weight times a scale that its whole label shares. So the factor
that most of a label's rows need can go into the scale, leaving those rows a factor of 1.
"""

import math
from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

import numpy as np

from gpustump.data.arrays import Floats
from gpustump.model.stump import Stump

# Each label's stored total stays in this range: far above the rounding of single rows to
# integers, and safely inside int64.
_LOWEST_TOTAL, _HIGHEST_TOTAL = 2.0**54, 2.0**61
_USUAL_EXPONENT = 58

_LARGEST_STEP = 300.0  # exp(2 * this) times a total still fits float64
_LARGEST_NORMALISER = math.exp(1e-9)


class Update(NamedTuple):
    """How to carry out one round's update."""

    factors: Floats  # (labels, bins), for the stored weights
    scales: list[float]  # per label, which make the true weights sum to 1 afterwards


def unit_for(total: float) -> float:
    """The power of two that brings a total into the usual range."""
    return math.ldexp(1.0, _USUAL_EXPONENT - math.frexp(total)[1])


def plan_update(
    stump: Stump, sums: list[list[int]], sizes: list[list[int]], scales: list[float]
) -> Update | None:
    """The update for a stump, or None if it would raise the exponential loss.

    `sums[label][branch]` is the stored weight now, and `sizes` is in proportion to the rows.
    """
    if stump.weight * max(map(abs, stump.outputs)) > _LARGEST_STEP:
        return None
    table, new_scales, normaliser = [], [], 0.0
    for label, step in enumerate((stump.weight, -stump.weight)):
        factors = [math.exp(step * output) for output in stump.outputs]
        total = sum(map(mul, factors, sums[label]))
        shared = _most_shared(factors, sizes[label])
        if not _LOWEST_TOTAL <= total / shared <= _HIGHEST_TOTAL:
            shared /= unit_for(total / shared)
        table.append([factor / shared for factor in factors])
        new_scales.append(scales[label] * shared)
        normaliser += scales[label] * total
    if normaliser > _LARGEST_NORMALISER:
        return None
    by_bin = np.array(table).take(stump.branch_of_bin, axis=1, mode="clip")
    return Update(by_bin, [new_scales[0] / normaliser, new_scales[1] / normaliser])


def _most_shared(factors: list[float], sizes: Sequence[int]) -> float:
    if len(factors) == 2:
        return factors[sizes[1] > sizes[0]]
    rows = dict.fromkeys(factors, 0)
    for factor, size in zip(factors, sizes, strict=True):
        rows[factor] += size
    return max(rows, key=rows.__getitem__)
