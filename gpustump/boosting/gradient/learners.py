"""Boosting on one term's sums. No row is read: between refreshes the loss is a parabola."""

from typing import Protocol

import numpy as np
from scipy.optimize import isotonic_regression

from gpustump.backends.formulas import newton_step
from gpustump.backends.gradient import FitStumps, StumpRule, Stumps
from gpustump.boosting.gradient.grids import Grid
from gpustump.boosting.gradient.regions import RegionPool
from gpustump.data.arrays import Floats, Integers

_CATEGORY_SMOOTHING = 1.5  # times that of a threshold's branch


class Learner(Protocol):
    """Takes the stumps of one term."""

    grid: Grid

    def learn(self, sums: Floats, outputs: Integers, rule: StumpRule) -> list[Stumps]:
        """Each output's stumps, from (outputs, 2, cells, bags) sums, which may be overwritten."""

    def constrain(self, values: Floats, sums: Floats) -> Floats:
        """The nearest step to `values`, (outputs, cells, bags), that the term may take."""


class RegionLearner:
    """For a column with an order, or a pair: a stump parts one region from the other cells."""

    def __init__(self, grid: Grid, regions: RegionPool, fit_stumps: FitStumps) -> None:
        self.grid = grid
        self._regions, self._fit_stumps = regions, fit_stumps

    def learn(self, sums: Floats, outputs: Integers, rule: StumpRule) -> list[Stumps]:
        regions = self._regions.offer()
        return [self._fit_stumps(own, self.grid.shape, regions, rule) for own in sums]

    def constrain(self, values: Floats, sums: Floats) -> Floats:
        return values


class MonotoneLearner(RegionLearner):
    """For a constrained column. It is the sum of the stumps that must rise, not each stump."""

    def __init__(
        self, grid: Grid, regions: RegionPool, fit_stumps: FitStumps, direction: int
    ) -> None:
        super().__init__(grid, regions, fit_stumps)
        self._rises = direction > 0

    def learn(self, sums: Floats, outputs: Integers, rule: StumpRule) -> list[Stumps]:
        # The stumps aim for the best step that is allowed, so that none is spent on a barred one.
        gradients, hessians = sums[:, 0], sums[:, 1]
        gradients[...] = hessians * self.constrain(newton_step(gradients, hessians, 1.0), sums)
        return super().learn(sums, outputs, rule)

    def constrain(self, values: Floats, sums: Floats) -> Floats:
        ordered, values = slice(self.grid.axes[0].n_ordered), values.copy()
        for bag in range(values.shape[-1]):
            scores, weights = self.grid.scores[0, ordered, bag], sums[0, 1, ordered, bag] + 1
            wanted = scores + values[0, ordered, bag]
            allowed = isotonic_regression(wanted, weights=weights, increasing=self._rises).x
            values[0, ordered, bag] = allowed - scores
        return values


class CategoryLearner:
    """For a column with no order: a stump has a branch for each category."""

    def __init__(self, grid: Grid, counts: Floats, min_leaf: int) -> None:
        self.grid = grid
        self._is_large = (counts >= min_leaf)[:, None]
        # Many branches gain much from noise alone.
        self._priority = 1 / np.sqrt(self._is_large.sum())

    def learn(self, sums: Floats, outputs: Integers, rule: StumpRule) -> list[Stumps]:
        return [self._learn_output(gradients, hessians, rule) for gradients, hessians in sums]

    def constrain(self, values: Floats, sums: Floats) -> Floats:
        return values

    def _learn_output(self, gradients: Floats, hessians: Floats, rule: StumpRule) -> Stumps:
        values, gradients = np.zeros(gradients.shape), gradients * self._is_large
        n_rounds, next_gain = 0, 0.0
        while n_rounds < rule.most_stumps:
            best = newton_step(gradients, hessians, _CATEGORY_SMOOTHING * rule.smoothing)
            gains = (gradients * best).sum(axis=0) * self._priority
            next_gain = float(gains.max())
            if next_gain <= rule.least_gain:
                break
            stump = (rule.learning_rate * best).clip(-rule.largest_output, rule.largest_output)
            stump *= gains > rule.least_gain
            values += stump
            gradients -= stump * hessians
            n_rounds += 1
        return Stumps(values, n_rounds, next_gain)
