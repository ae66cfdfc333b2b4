"""What a round works out for its stump: its outputs, its weight, and the rows' factors.

A row's true weight is its stored weight times a scale that its whole label shares. So the factor
that most of a label's rows need can go into the scale, leaving those rows a factor of 1.
"""

import math
from typing import NamedTuple

import numpy as np

from gpustump.backends.adaboost import StumpCriterion
from gpustump.backends.by_class import unit_for
from gpustump.backends.portable import Numbers, commonest, portable
from gpustump.backends.rounds import WeightedRows
from gpustump.backends.splits import TOLERANCE

# Each label's stored total stays in this range: far above the rounding of single rows to
# integers, and safely inside int64.
_LOWEST_TOTAL, _HIGHEST_TOTAL = 2.0**54, 2.0**61

_LARGEST_STEP = 300.0  # exp(2 * this) times a total still fits float64
_LARGEST_NORMALISER = math.exp(1e-9)

SMALLEST_ERROR = 2.0**-62
"""What a perfect stump's error counts as: less than the integer histograms can tell from zero."""


class Rule(NamedTuple):
    """How the weight of each label in each branch becomes a stump.

    In Freund and Schapire's discrete form, each branch votes -1 or +1. In Schapire and Singer's
    real form, it outputs half its smoothed log odds.
    """

    is_real: bool
    learning_rate: float
    smoothing: float

    @classmethod
    def of(cls, algorithm: str, learning_rate: float, n_rows: float) -> "Rule":
        """The rule for "discrete" or "real"."""
        is_real = algorithm == "real"
        smoothing = max(2 / n_rows, SMALLEST_ERROR) if is_real else 0.0
        return cls(is_real, float(learning_rate), smoothing)

    @property
    def criterion(self) -> StumpCriterion:
        """What the best split has least of."""
        return StumpCriterion.EXPONENTIAL if self.is_real else StumpCriterion.ERROR

    def default_min_leaf(self, n_rows: float) -> int:
        """The fewest rows in a branch, where the user has not said."""
        if not self.is_real:
            return 1
        # The exponential criterion favours tiny pure branches.
        return min(20, max(1, math.floor(n_rows / 25 + 1e-9)))


class Branches(NamedTuple):
    """Room for the branches of one stump, which every round overwrites."""

    sums: Numbers  # [label][branch]: the stored weight
    sizes: Numbers  # [label][branch]: the stored weight before the first round
    weights: Numbers  # [label][branch]: the true weight, which sums to 1
    outputs: Numbers  # [branch]
    factors: Numbers  # [label][branch]: what the stored weights are to be multiplied by

    @classmethod
    def empty(cls, rows: WeightedRows, most_branches: int) -> "Branches":
        """Room for a stump with up to this many branches."""
        integers, floats = np.zeros((2, most_branches), np.int64), np.zeros((2, most_branches))
        return cls(
            sums=rows.to_numbers(integers),
            sizes=rows.to_numbers(integers),
            weights=rows.to_numbers(floats),
            outputs=rows.to_numbers(floats[0]),
            factors=rows.to_numbers(floats),
        )


@portable
def branch_cost(rule: Rule, negative: float, positive: float) -> float:
    """The criterion, for one branch."""
    return math.sqrt(negative * positive) if rule.is_real else min(negative, positive)


@portable
def fit_stump(rule: Rule, branches: Branches, n_branches: int) -> tuple[float, float]:
    """Write each branch's output, and return the stump's weight and its error."""
    negatives, positives, outputs = branches.weights[0], branches.weights[1], branches.outputs
    error = 0.0
    for branch in range(n_branches):
        negative, positive = negatives[branch], positives[branch]
        error += negative if negative < positive else positive

    # A perfect stump ends the fit, so in either form it votes with full confidence.
    if rule.is_real and error > 0:
        for branch in range(n_branches):
            odds = (positives[branch] + rule.smoothing) / (negatives[branch] + rule.smoothing)
            outputs[branch] = 0.5 * math.log(odds)
        return rule.learning_rate, error

    # Each branch votes for its heavier label, and the stump counts for more the less it errs.
    for branch in range(n_branches):
        outputs[branch] = 1.0 if positives[branch] > negatives[branch] + TOLERANCE else -1.0
    if error >= 0.5:
        return 0.0, error
    counted_error = max(error, SMALLEST_ERROR)
    return rule.learning_rate * (0.5 * math.log((1 - counted_error) / counted_error)), error


@portable
def label_totals(branches: Branches, n_branches: int) -> tuple[int, int]:
    """The stored weight of each label."""
    negative_sums, positive_sums = branches.sums[0], branches.sums[1]
    negative = positive = 0
    for branch in range(n_branches):
        negative += negative_sums[branch]
        positive += positive_sums[branch]
    return negative, positive


@portable
def normalise(branches: Branches, n_branches: int, scales: Numbers) -> None:
    """Rescale so that the true weights sum to 1, and write them.

    The previous round only estimated the total, since it could not know how rows would round.
    """
    negative, positive = label_totals(branches, n_branches)
    total = negative * scales[0] + positive * scales[1]
    for label in range(2):
        scales[label] /= total
        sums, weights = branches.sums[label], branches.weights[label]
        for branch in range(n_branches):
            weights[branch] = sums[branch] * scales[label]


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
