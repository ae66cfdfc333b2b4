"""The two forms of AdaBoost: what a stump outputs, and how much it counts."""

import math
from typing import NamedTuple

from gpustump.backends.interface import StumpCriterion
from gpustump.backends.portable import portable
from gpustump.boosting.adaboost.branches import Branches
from gpustump.boosting.splits import TOLERANCE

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
