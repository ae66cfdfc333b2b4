"""Gaussian priors for a term's scores, and what the sums in its cells make of them.

Each cell has an `information` (its hessian over the noise) and a `pull`, which is that information
times the score that the cell would choose alone. A prior has a shape, and a variance that is not
known. So it is tried at every variance of a grid, and gives the evidence for each.

A constant is always free, so the pulls given here add up to 0. Evidence is a log likelihood, less
that of a term that is 0.
"""

from typing import Protocol

import numpy as np
from scipy.linalg.lapack import dpttrf, dpttrs

from gpustump.inputs.arrays import Floats


class Posterior(Protocol):
    """What one prior makes of a term's sums, at each variance of the grid."""

    evidence: Floats  # (variances,)

    def mean(self, chances: Floats) -> Floats:
        """The scores at each variance, times these chances, added up: (cells,)."""

    def mean_square(self, chances: Floats) -> Floats:
        """The same for their expected squares."""


class Prior(Protocol):
    """A shape of term, given the information in its cells. Its mean variance over the rows is 1."""

    def posterior(self, pulls: Floats, noise: float, variances: Floats) -> Posterior:
        """`pulls` and the prior's hessians are not yet divided by `noise`."""


class Chain:
    """Each cell is tied to its neighbours alone, so the precision is tridiagonal.

    The first cells follow a random walk, which is all the stumps of a column at once. The rest are
    independent. With no walk, that is an actuary's credibility.
    """

    def __init__(self, positions: Floats, shares: Floats, hessians: Floats) -> None:
        """`positions` are those of the walk's cells, and `shares` those of all cells' rows."""
        n_steps = max(len(positions) - 1, 0)
        self.hessians = hessians
        self.diagonal, self.beside = np.ones(len(shares)), np.zeros(len(shares))
        if n_steps:
            below = np.cumsum(shares[:n_steps]) / shares[: n_steps + 1].sum()
            steps = np.diff(positions)
            ties = (steps * below * (1 - below)).sum() / steps
            self.diagonal[: n_steps + 1] = np.append(ties, 0) + np.append(0, ties)
            self.diagonal[min(below.searchsorted(0.5), n_steps)] += 1  # The walk starts here.
            self.beside[:n_steps] = -ties
        self.log_determinant = np.log(dpttrf(self.diagonal, self.beside[:-1])[0]).sum()

    def posterior(self, pulls: Floats, noise: float, variances: Floats) -> Posterior:
        return _ChainPosterior(self, pulls / noise, self.hessians / noise, variances)


class _ChainPosterior:
    """The systems of all the variances lie end to end, and are solved as one."""

    def __init__(self, prior: Chain, pulls: Floats, information: Floats, variances: Floats) -> None:
        shape = len(variances), len(pulls)
        self._information = information
        self._diagonal = prior.diagonal / variances[:, None] + information
        self._beside = (prior.beside / variances[:, None]).ravel()[:-1]
        pivots, factors, _ = dpttrf(self._diagonal.ravel(), self._beside)
        sides = np.tile([pulls, information], len(variances)).T
        solved, self._of_constant = dpttrs(pivots, factors, sides)[0].T.reshape(2, *shape)
        self._pivots = pivots.reshape(shape)

        # What the scores leave of the pulls, and of the information, goes to the free constant.
        total = information.sum()
        self._left = np.maximum(total - self._of_constant @ information, 1e-12 * total)
        constants = -(solved @ information) / self._left
        self._means = solved + constants[:, None] * (1 - self._of_constant)
        log_precisions = np.log(self._pivots).sum(axis=1) + np.log(self._left / total)
        log_prior_precisions = prior.log_determinant - len(pulls) * np.log(variances)
        self.evidence = (self._means @ pulls - log_precisions + log_prior_precisions) / 2

    def mean(self, chances: Floats) -> Floats:
        return chances @ self._means

    def mean_square(self, chances: Floats) -> Floats:
        backward = dpttrf(self._diagonal.ravel()[::-1], self._beside[::-1])[0][::-1]
        of_scores = 1 / (self._pivots + backward.reshape(self._pivots.shape) - self._diagonal)
        of_constant = np.square(1 - self._of_constant) / self._left[:, None]
        # The mean over the rows belongs to the intercept, and so does its variance.
        variances = of_scores + of_constant - 1 / self._information.sum()
        return chances @ (np.maximum(variances, 0) + np.square(self._means))


class Basis:
    """A sum of a few shapes, each with an independent coefficient."""

    def __init__(self, shapes: Floats, hessians: Floats) -> None:
        """`shapes` is (cells, shapes), and each is already as large as its coefficient's spread."""
        self._shapes = shapes
        self._means = hessians @ shapes / hessians.sum()
        scaled = (shapes - self._means) * np.sqrt(hessians)[:, None]
        hessians, self._directions = np.linalg.eigh(scaled.T @ scaled)
        self.hessians = np.maximum(hessians, 0)  # of the directions, which are independent

    def posterior(self, pulls: Floats, noise: float, variances: Floats) -> Posterior:
        along = pulls @ self._shapes @ self._directions
        return _BasisPosterior(self, along / noise, self.hessians / noise, variances)

    def scores(self, along: Floats) -> Floats:
        """The cells' scores, from coefficients along the directions."""
        coefficients = self._directions @ along
        return self._shapes @ coefficients - self._means @ coefficients


class _BasisPosterior:
    def __init__(self, prior: Basis, pulls: Floats, information: Floats, variances: Floats) -> None:
        self._prior, self._pulls = prior, pulls
        self._variances, self.evidence = shrink(pulls, information, variances)

    def mean(self, chances: Floats) -> Floats:
        return self._prior.scores(chances @ self._variances * self._pulls)

    def mean_square(self, chances: Floats) -> Floats:
        directions = self._prior.scores(np.eye(len(self._pulls)))
        means = directions @ (self._variances * self._pulls).T
        return np.square(directions) @ (chances @ self._variances) + np.square(means) @ chances


def shrink(pulls: Floats, information: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """For independent coefficients: their posterior variances, and the evidence for them all.

    From (..., coefficients) arrays, these are (..., variances, coefficients) and (..., variances).
    """
    ratios = 1 + variances[:, None] * information[..., None, :]
    posterior_variances = variances[:, None] / ratios
    gains = np.square(pulls)[..., None, :] * posterior_variances
    return posterior_variances, (gains - np.log(ratios)).sum(axis=-1) / 2
