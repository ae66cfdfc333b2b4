"""What turns a sum of stumps into a probability: the scale, and shifts of the intercept."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import logsumexp

from gpustump.inputs.arrays import Floats, Integers
from gpustump.inputs.labels import scored_classes
from gpustump.model.link import log_sigmoid

TEXTBOOK_SCALE = 2.0
"""In theory a score is half the log odds."""

_FAINTEST_LOG_ODDS = 1e-3  # The scale never makes a typical score count for less than this.
_CLEAR_GAIN = 3.0  # of log likelihood, which chance alone gives about once in 100 fits
_FEWEST_MISTAKES = 0.5
_DIGITS = 4  # More would depend on the order in which the rows were added up.


@dataclass(frozen=True, eq=False)
class Predictions:
    """The scores, classes and weights of some rows."""

    scores: Floats  # (boosters, rows)
    codes: Integers
    weights: Floats


class Calibration(NamedTuple):
    """A booster's log odds are `scale * score + intercepts[booster]`."""

    scale: float
    intercepts: Floats


def calibrate(rows: Predictions, largest_scale: float, prior: Floats | None) -> Calibration:
    """The scale with the least log loss.

    A small scale shrinks the base rate along with the rest of the score. So if the rows clearly
    call for it, part of `prior`, each booster's log odds in training, is added back.
    """
    best, loss = _minimise_loss(rows, largest_scale, np.zeros(len(rows.scores)))
    if prior is not None:
        shifted, shifted_loss = _minimise_loss(rows, largest_scale, prior)
        if (loss - shifted_loss) * rows.weights.sum() > _CLEAR_GAIN:
            best = shifted
    return Calibration(_rounded(_modest_scale(rows, best)), best.intercepts)


def _minimise_loss(
    rows: Predictions, largest_scale: float, prior: Floats
) -> tuple[Calibration, float]:
    """The best scale and share of `prior`, and the mean log loss that they leave."""
    shares = rows.weights / rows.weights.sum()
    typical = float((np.abs(rows.scores) * shares).mean(axis=0).sum()) or 1.0
    scores = rows.scores / typical  # Both parameters are then near 1.

    def loss_and_gradient(parameters: Floats) -> tuple[float, list[float]]:
        size, share = parameters
        losses, slopes = _log_losses(size * scores + share * prior[:, None], rows.codes)
        slopes *= shares
        gradient = [np.einsum("ij,ij->", slopes, scores), (slopes.sum(axis=1) * prior).sum()]
        return np.einsum("i,i->", losses, shares), gradient

    largest = largest_scale * typical
    bounds = [(min(_FAINTEST_LOG_ODDS, largest), largest), (0, 1)]
    first = [min(TEXTBOOK_SCALE * typical, 4.0), 0.0]
    # TNC calls no BLAS, whose threads make the other methods crawl on a busy machine.
    precision = {"ftol": 0, "xtol": 1e-7, "gtol": 1e-9, "scale": np.ones(2)}
    found = minimize(
        loss_and_gradient, first, method="TNC", jac=True, bounds=bounds, options=precision
    )
    size, share = found.x
    return Calibration(size / typical, _rounded(share) * prior), found.fun


def _log_losses(log_odds: Floats, codes: Integers) -> tuple[Floats, Floats]:
    """Each row's log loss, and its derivative by each of the (boosters, rows) log odds."""
    if len(log_odds) == 1:
        signs = 2.0 * codes - 1
        log_right = log_sigmoid(signs * log_odds)
        return -log_right[0], signs * np.expm1(log_right)
    own = codes, np.arange(len(codes))
    log_sigmoids = log_sigmoid(log_odds)
    logs = log_sigmoids - log_sigmoids.max(axis=0)
    errors = np.exp(logs)
    totals = errors.sum(axis=0)
    errors /= totals
    errors[own] -= 1
    return np.log(totals) - logs[own], errors * -np.expm1(log_sigmoids)


def _modest_scale(rows: Predictions, calibration: Calibration) -> float:
    """The scale, lowered if need be until half a mistake is expected among the rows.

    Otherwise a few rows that all happen to be right would make the model certain.
    """
    best, intercepts = calibration.scale, calibration.intercepts[:, None]

    def spare_mistakes(scale: float) -> float:
        losses, _ = _log_losses(scale * rows.scores + intercepts, rows.codes)
        return float((rows.weights * -np.expm1(-losses)).sum()) - _FEWEST_MISTAKES

    smallest = best * 1e-6
    if spare_mistakes(best) >= 0 or spare_mistakes(smallest) <= 0:
        return best
    return brentq(spare_mistakes, smallest, best)


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")


def prior_log_odds(class_sizes: Floats) -> Floats:
    """The log odds of each boosted class against the rest."""
    others = (~np.eye(len(class_sizes), dtype=bool) * class_sizes).sum(axis=1)
    return (np.log(class_sizes) - np.log(others))[scored_classes(len(class_sizes))]


def class_weight_shift(class_weights: Floats, class_sizes: Floats) -> Floats:
    """The log of each boosted class's weight over the mean weight of the other classes' rows."""
    others = ~np.eye(len(class_sizes), dtype=bool) * class_sizes
    logs = np.log(class_weights)
    means = logsumexp(logs, axis=1, b=others / others.sum(axis=1, keepdims=True))
    return (logs - means)[scored_classes(len(class_sizes))]
