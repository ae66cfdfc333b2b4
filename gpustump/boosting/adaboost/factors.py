"""AdaBoost's weight update, arranged so that most rows need not be touched.

A row's true weight is its stored weight times a scale that its whole label shares. So the factor
that most of a label's rows need can go into the scale, leaving those rows a factor of 1.
"""

import math

from gpustump.backends.portable import Numbers, commonest, portable
from gpustump.boosting.adaboost.branches import Branches

# Each label's stored total stays in this range: far above the rounding of single rows to
# integers, and safely inside int64.
_LOWEST_TOTAL, _HIGHEST_TOTAL = 2.0**54, 2.0**61
_USUAL_EXPONENT = 58

_LARGEST_STEP = 300.0  # exp(2 * this) times a total still fits float64
_LARGEST_NORMALISER = math.exp(1e-9)


@portable
def unit_for(total: float) -> float:
    """The power of two that brings a total into the usual range."""
    return math.ldexp(1.0, _USUAL_EXPONENT - math.frexp(total)[1])


@portable
def plan_update(branches: Branches, n_branches: int, weight: float, scales: Numbers) -> bool:
    """Write a stump's factors, and the scales that will then make the true weights sum to 1.

    Returns False, and leaves the scales alone, if the stump would raise the exponential loss.
    """
    for branch in range(n_branches):
        if weight * abs(branches.outputs[branch]) > _LARGEST_STEP:
            return False
    negative_total, negative_shared = _plan_label(branches, n_branches, 0, weight)
    positive_total, positive_shared = _plan_label(branches, n_branches, 1, -weight)
    normaliser = scales[0] * negative_total + scales[1] * positive_total
    if normaliser > _LARGEST_NORMALISER:
        return False
    scales[0] = scales[0] * negative_shared / normaliser
    scales[1] = scales[1] * positive_shared / normaliser
    return True


@portable
def _plan_label(
    branches: Branches, n_branches: int, label: int, step: float
) -> tuple[float, float]:
    """Write one label's factors. Return its total after the update, and what its scale takes."""
    factors, sums, outputs = branches.factors[label], branches.sums[label], branches.outputs
    total = 0.0
    for branch in range(n_branches):
        factors[branch] = math.exp(step * outputs[branch])
        total += factors[branch] * sums[branch]

    shared = commonest(factors, branches.sizes[label], n_branches)
    stored_total = total / shared
    if not _LOWEST_TOTAL <= stored_total <= _HIGHEST_TOTAL:
        shared /= unit_for(stored_total)
    for branch in range(n_branches):
        factors[branch] /= shared
    return total, shared
