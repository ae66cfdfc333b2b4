"""AdaBoost's weight update, arranged so that most rows need not be touched.

A row's true weight is its stored weight times a scale that its whole label shares. So the factor
that most of a label's rows need can go into the scale, leaving those rows a factor of 1.
"""

import math
from collections.abc import Sequence
from operator import mul

import numpy as np

from gpustump.data.arrays import Floats
from gpustump.model.history import Stump

# Each label's stored total stays in this range: far above the rounding of single rows to
# integers, and safely inside int64.
_LOWEST_TOTAL, _HIGHEST_TOTAL = 2.0**54, 2.0**61
_USUAL_EXPONENT = 58

_LARGEST_STEP = 300.0  # exp(2 * this) times a total still fits float64
_LARGEST_NORMALISER = math.exp(1e-9)


def unit_for(total: float) -> float:
    """The power of two that brings a total into the usual range."""
    return math.ldexp(1.0, _USUAL_EXPONENT - math.frexp(total)[1])


def plan_update(
    stump: Stump, sums: list[list[int]], sizes: list[list[int]], scales: Sequence[float]
) -> tuple[Floats, list[float]] | None:
    """A stump's factors by [label, bin], and the scales that then make the weights sum to 1.

    `sums[label][branch]` is the stored weight now, and `sizes` is in proportion to the rows.
    Returns None if the stump would raise the exponential loss.
    """
    weight, outputs = stump.weight, stump.outputs
    if weight * max(map(abs, outputs)) > _LARGEST_STEP:
        return None
    negative, total0, shared0 = _plan_label(weight, outputs, sums[0], sizes[0])
    positive, total1, shared1 = _plan_label(-weight, outputs, sums[1], sizes[1])
    normaliser = scales[0] * total0 + scales[1] * total1
    if normaliser > _LARGEST_NORMALISER:
        return None
    factors = np.array((negative, positive)).take(stump.branch_of_bin, 1, mode="clip")
    return factors, [scales[0] * shared0 / normaliser, scales[1] * shared1 / normaliser]


def _plan_label(
    step: float, outputs: Sequence[float], sums: list[int], sizes: list[int]
) -> tuple[Sequence[float], float, float]:
    """One label's factor per branch, its total after the update, and what its scale takes over."""
    if len(outputs) == 2:  # Nearly every stump, and three times as quick without the loops.
        left, right = math.exp(step * outputs[0]), math.exp(step * outputs[1])
        total = left * sums[0] + right * sums[1]
        shared = _in_range(right if sizes[1] > sizes[0] else left, total)
        return (left / shared, right / shared), total, shared
    factors = [math.exp(step * output) for output in outputs]
    total = sum(map(mul, factors, sums))
    rows = dict.fromkeys(factors, 0)
    for factor, size in zip(factors, sizes, strict=True):
        rows[factor] += size
    shared = _in_range(max(rows, key=rows.__getitem__), total)
    return [factor / shared for factor in factors], total, shared


def _in_range(shared: float, total: float) -> float:
    """The shared factor, times a power of two if the stored total would leave its range."""
    stored = total / shared
    return shared if _LOWEST_TOTAL <= stored <= _HIGHEST_TOTAL else shared / unit_for(stored)
