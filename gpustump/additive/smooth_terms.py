"""A term of the smooth half, and the family with which it shares what is learned of its size."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import isotonic_regression

from gpustump.additive.priors import Posterior, Prior
from gpustump.additive.shapes import Shape
from gpustump.additive.stumps import Grid
from gpustump.inputs.arrays import Flags, Floats

_FIRST_CHANCE_OF_NOTHING = 0.25
_STALE = 0.1  # the change in a hessian, as a share of it
_LEAST_HESSIAN = 1e-9  # as a share of the mean


class Family:
    """The chances that a term is nothing, and that it has each shape at each variance."""

    def __init__(self, n_shapes: int, variances: Floats) -> None:
        self.variances = variances
        n_options = n_shapes * len(variances)
        others = np.full(n_options, (1 - _FIRST_CHANCE_OF_NOTHING) / n_options)
        self.chances = self._first_chances = np.append(_FIRST_CHANCE_OF_NOTHING, others)

    def weigh(self, evidence: Floats) -> Floats:
        """A term's own chances, from the (..., shapes * variances) evidence of its rows."""
        of_nothing = np.zeros((*evidence.shape[:-1], 1))
        logs = np.concatenate([of_nothing, evidence], axis=-1) + np.log(self.chances)
        chances = np.exp(logs - logs.max(axis=-1, keepdims=True))
        return chances / chances.sum(axis=-1, keepdims=True)

    def learn(self, chances: Floats) -> None:
        """Take the mean of these terms' chances, spread a little over neighbouring variances."""
        total = chances.sum(axis=0)
        by_shape = total[1:].reshape(-1, len(self.variances))
        padded = np.hstack([by_shape[:, :1], by_shape, by_shape[:, -1:]])
        total[1:] = (padded[:, :-2] / 4 + by_shape / 2 + padded[:, 2:] / 4).ravel()
        self.chances = (total + self._first_chances) / (len(chances) + 1)


class SmoothTerm:
    """Its outputs are fitted apart from each other. Its scores also hold a constant.

    Attributes
    ----------
    chances
        (outputs, options), as `Family.weigh` gave them at the last visit.
    signal
        The sum of its squared scores, in units of the noise in them.
    last_step
        The same for the step of its last visit.
    freedom
        About how many degrees of freedom it uses up.
    evidence
        That for its likeliest shape and variance, over all the outputs.
    """

    def __init__(
        self,
        grid: Grid,
        shapes: Sequence[Shape],
        family: Family,
        direction: int = 0,
        design_effect: float = 1.0,
        level_runs: Sequence[slice] = (),
        is_heard: Flags | bool = True,
    ) -> None:
        """The cells in each of `level_runs` share one score. Only cells that are heard count."""
        self._is_heard = is_heard
        self.grid, self.family, self.design_effect = grid, family, design_effect
        self._shapes, self._direction, self._level_runs = shapes, direction, level_runs
        self.chances = np.tile(family.chances, (len(grid.scores), 1))
        self.signal = self.last_step = self.freedom = self.evidence = 0.0
        self.hessians = np.zeros(grid.scores.shape[:2])
        self._priors: list[list[Prior]] = []
        self._posteriors: list[list[Posterior]] = []

    def visit(self, gradients: Floats, hessians: Floats, noise: float) -> Floats:
        """The step to the posterior mean. All three arrays are (outputs, cells).

        It keeps its earlier hessians, and the work that was done on them, until they are stale.
        """
        gradients, hessians = gradients * self._is_heard, hessians * self._is_heard
        floored = hessians + _LEAST_HESSIAN * hessians.mean()
        if self._is_stale(gradients, floored):
            self.hessians = floored
            self._priors = [[shape(own) for shape in self._shapes] for own in self.hessians]
        present, hessians, old = hessians, self.hessians, self.grid.scores[..., 0]
        pulls = gradients + hessians * old
        constants = pulls.sum(axis=1, keepdims=True) / hessians.sum(axis=1, keepdims=True)
        pulls -= constants * hessians

        self._posteriors = [
            [prior.posterior(own_pulls, noise, self.family.variances) for prior in priors]
            for own_pulls, priors in zip(pulls, self._priors, strict=True)
        ]
        evidence = np.array([[each.evidence for each in own] for own in self._posteriors])
        evidence = evidence.reshape(len(pulls), -1)
        self.chances = self.family.weigh(evidence)
        scores = self._means()
        for run in self._level_runs:
            shares = hessians[:, run] / hessians[:, run].sum(axis=1, keepdims=True)
            scores[:, run] = (shares * scores[:, run]).sum(axis=1, keepdims=True)
        if self._direction:
            ordered, rises = slice(self.grid.axes[0].n_ordered), self._direction > 0
            weights = hessians[0, ordered]
            allowed = isotonic_regression(scores[0, ordered], weights=weights, increasing=rises)
            scores[0, ordered] = allowed.x

        self.evidence = float(evidence.sum(axis=0).max())
        self.signal = float((hessians * np.square(scores)).sum()) / noise
        self.freedom = max(0.0, float((scores * pulls).sum()) / noise - self.signal)
        step = scores + constants - old
        self.last_step = float((hessians * np.square(step)).sum()) / noise
        # Where the hessians have grown since they were kept, the whole step would go too far.
        return step * hessians / np.maximum(present, hessians)

    def variances(self) -> Floats:
        """The posterior variance of each score, (outputs, cells)."""
        squares = [
            sum(each.mean_square(chances) for each, chances in own) for own in self._with_chances()
        ]
        return np.maximum(np.array(squares) - np.square(self._means()), 0)

    def _is_stale(self, gradients: Floats, hessians: Floats) -> bool:
        """Whether the hessians have changed, in the cells that have most to gain."""
        gains = np.square(gradients) / hessians
        changes = np.abs(hessians - self.hessians) / hessians
        return bool(np.vdot(gains, changes) >= _STALE * gains.sum())

    def _means(self) -> Floats:
        return np.array(
            [sum(each.mean(chances) for each, chances in own) for own in self._with_chances()]
        )

    def _with_chances(self) -> list[list[tuple[Posterior, Floats]]]:
        """For each output and shape, the posterior and its chances at each variance."""
        by_shape = self.chances[:, 1:].reshape(len(self.chances), len(self._shapes), -1)
        by_output = zip(self._posteriors, by_shape, strict=True)
        return [list(zip(*own, strict=True)) for own in by_output]
