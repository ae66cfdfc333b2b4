"""AdaBoost, over any backend."""

from collections.abc import Generator, Sequence
from contextlib import closing
from enum import Enum, auto

import numpy as np

from gpustump.backends.interface import Scanner
from gpustump.boosting.adaboost.factors import plan_update
from gpustump.boosting.adaboost.monotone import MonotoneSteps
from gpustump.boosting.adaboost.rules import Rule
from gpustump.boosting.adaboost.start import Start
from gpustump.boosting.splits import TOLERANCE, Choice, Cut, SplitSearch
from gpustump.data.arrays import Floats
from gpustump.model.history import Stump

_CONSTANT_SHARE = 0.9
"""The constant stump wins with this share of the best split's edge. Otherwise the base rate
would ride on a split that isolates a single row."""

_CANCELLING_RATE = 2.0
"""At this learning rate a stump goes as far beyond its best weight as it started short of it, so
the next round would only undo it."""


class Ending(Enum):
    """Why a booster has stopped."""

    PERFECT = auto()  # A stump made no mistake.
    EXHAUSTED = auto()  # No stump does better than chance.
    OVERSHOT = auto()  # The learning rate is too high to lower the loss.


class Booster:
    """One class against the rest. It first replays `earlier`, the stumps of a previous fit."""

    def __init__(
        self, index: int, start: Start, search: SplitSearch, rule: Rule, earlier: Sequence[Stump]
    ) -> None:
        self.stumps: list[Stump] = []
        self.scales = start.scales(index)
        self.ending: Ending | None = None
        self._index = index
        self._weights = start.weights
        self._sizes = start.histograms[index]
        self._offsets = start.offsets.tolist()
        self._search = search
        self._rule = rule
        self._earlier = iter(earlier)
        directions = search.candidates.directions
        self._steps = None if directions is None else MonotoneSteps(directions, start.offsets)
        self._whole = Cut.of(0, np.zeros(self._offsets[1], np.uint8))

    def advance(self, scanner: Scanner, costs: Floats) -> Stump | None:
        """Play one round, and return its stump if one is kept."""
        if stump := next(self._earlier, None):
            cut, sums = self._recall(scanner, stump)
            self._normalise(sums)
        else:
            cut, sums = self._choose(scanner, costs)
            feature = None if cut is self._whole else cut.feature
            stump = self._rule.fit_stump(feature, cut.branch_of_bin, self._normalise(sums))
            if self._steps is not None:
                stump = self._steps.limit(stump)
        self.ending = self.ending or self._reweight(stump, cut, sums)
        if self.ending and self.ending is not Ending.PERFECT and self.stumps:
            return None  # It would not lower the loss, and the model has a stump already.
        self.stumps.append(stump)
        if self._steps is not None:
            self._steps.add(stump, scanner)
        return stump

    def _choose(self, scanner: Scanner, costs: Floats) -> tuple[Cut, list[list[int]]]:
        """The best split, unless the constant stump does nearly as well."""
        split = self._search.best(scanner, self._index, costs)
        cut, cost, sums = split or self._no_split(scanner)
        negatives, positives = sum(sums[0]), sum(sums[1])
        negative, positive = negatives * self.scales[0], positives * self.scales[1]
        chance = (negative + positive) / 2
        split_edge = chance - cost
        constant_edge = chance - self._rule.branch_cost(negative, positive)
        if split_edge <= TOLERANCE and constant_edge <= TOLERANCE:
            self.ending = Ending.EXHAUSTED
        elif constant_edge + TOLERANCE < _CONSTANT_SHARE * split_edge:
            return cut, sums
        return self._whole, [[negatives], [positives]]

    def _no_split(self, scanner: Scanner) -> Choice:
        histogram = scanner.profile(self._index, 0).histogram
        return Choice(self._whole, np.inf, self._whole.sums(histogram))

    def _recall(self, scanner: Scanner, stump: Stump) -> tuple[Cut, list[list[int]]]:
        cut = self._whole if stump.feature is None else Cut.of(stump.feature, stump.branch_of_bin)
        return cut, cut.sums(scanner.profile(self._index, cut.feature).histogram)

    def _normalise(self, sums: list[list[int]]) -> tuple[tuple[float, ...], ...]:
        """The true weights by [label][branch]. The scales were a forecast, and are set right."""
        negatives, positives = sums
        negative, positive = self.scales
        total = sum(negatives) * negative + sum(positives) * positive
        self.scales = [negative := negative / total, positive := positive / total]
        return tuple(map(negative.__mul__, negatives)), tuple(map(positive.__mul__, positives))

    def _reweight(self, stump: Stump, cut: Cut, sums: list[list[int]]) -> Ending | None:
        """Make the stump's mistakes heavier, or say why boosting cannot go on."""
        if stump.error == 0:
            return Ending.PERFECT
        if self._rule.learning_rate >= _CANCELLING_RATE:
            return Ending.OVERSHOT
        start, stop = self._offsets[cut.feature], self._offsets[cut.feature + 1]
        update = plan_update(stump, sums, cut.sums(self._sizes[:, start:stop]), self.scales)
        if update is None:
            return Ending.OVERSHOT
        factors, self.scales = update
        self._weights.reweight(self._index, cut.feature, factors)
        return None


def boost(
    boosters: Sequence[Booster], scanner: Scanner, n_rounds: int
) -> Generator[list[Stump | None], None, None]:
    """Yield each round's stumps, one per booster, with None for a booster that has ended."""
    with closing(scanner):
        for _ in range(n_rounds):
            costs = scanner.scan([booster.scales for booster in boosters])
            stumps = [
                None if booster.ending else booster.advance(scanner, costs[index])
                for index, booster in enumerate(boosters)
            ]
            if not any(stumps):
                return
            yield stumps
