"""The two forms of AdaBoost: what a stump outputs, and how much it counts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from gpustump.backends.interface import Criterion
from gpustump.boosting.splits import TOLERANCE
from gpustump.data.arrays import Bytes
from gpustump.model.history import Stump

SMALLEST_ERROR = 2.0**-62
"""What a perfect stump's error counts as: less than the integer histograms can tell from zero."""


def _vote(negative: float, positive: float) -> float:
    return 1.0 if positive > negative + TOLERANCE else -1.0


def _log_odds_weight(error: float) -> float:
    if error >= 0.5:
        return 0.0
    if error < SMALLEST_ERROR:
        error = SMALLEST_ERROR
    return 0.5 * math.log((1 - error) / error)


class Rule(ABC):
    """Turns the weight of each label in each branch into a stump."""

    criterion: ClassVar[Criterion]
    smoothing = 0.0

    def __init__(self, learning_rate: float, n_rows: float) -> None:
        self.learning_rate = learning_rate
        self.n_rows = n_rows

    @abstractmethod
    def default_min_leaf(self) -> float:
        """The fewest rows in a branch, where the user has not said."""

    @abstractmethod
    def branch_cost(self, negative: float, positive: float) -> float:
        """The criterion, for one branch."""

    def fit_stump(
        self, feature: int | None, branch_of_bin: Bytes, weights: Sequence[Sequence[float]]
    ) -> Stump:
        """The stump for branches with `weights[label][branch]`, which sum to 1.

        Each branch votes for its heavier label, and the stump counts for more the less it errs.
        """
        negatives, positives = weights
        error = sum(map(min, negatives, positives))
        votes = tuple(map(_vote, negatives, positives))
        weight = self.learning_rate * _log_odds_weight(error)
        return Stump(feature, branch_of_bin, weights, votes, weight, error)


class Discrete(Rule):
    """Freund and Schapire's form: each branch votes -1 or +1."""

    criterion = Criterion.ERROR

    def default_min_leaf(self) -> float:
        return 1

    def branch_cost(self, negative: float, positive: float) -> float:
        return negative if negative < positive else positive


class Real(Rule):
    """Schapire and Singer's form: each branch outputs half its smoothed log odds."""

    criterion = Criterion.EXPONENTIAL

    def __init__(self, learning_rate: float, n_rows: float) -> None:
        super().__init__(learning_rate, n_rows)
        self.smoothing = max(2 / n_rows, SMALLEST_ERROR)

    def default_min_leaf(self) -> float:
        # The criterion favours tiny pure branches.
        return min(20, max(1, math.floor(self.n_rows / 25 + 1e-9)))

    def branch_cost(self, negative: float, positive: float) -> float:
        return math.sqrt(negative * positive)

    def fit_stump(
        self, feature: int | None, branch_of_bin: Bytes, weights: Sequence[Sequence[float]]
    ) -> Stump:
        negatives, positives = weights
        error = sum(map(min, negatives, positives))
        if error == 0:  # A perfect stump ends the fit, so it votes with full confidence.
            return super().fit_stump(feature, branch_of_bin, weights)
        outputs = tuple(map(self._half_log_odds, negatives, positives))
        return Stump(feature, branch_of_bin, weights, outputs, self.learning_rate, error)

    def _half_log_odds(self, negative: float, positive: float) -> float:
        return 0.5 * math.log((positive + self.smoothing) / (negative + self.smoothing))


RULES: dict[str, type[Rule]] = {"discrete": Discrete, "real": Real}
