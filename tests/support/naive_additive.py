"""Slow, obvious gradient boosting of stumps in float64. It shares no code with the package.

It has no bins, bags or sums by cell: every round tries every threshold on the rows themselves.
"""

import numpy as np
from scipy.special import expit, softmax


def derivatives(loss, y, scores, power=1.5, quantile=0.8):
    """Minus the gradient, and the hessian, for scores of shape (outputs, rows)."""
    if loss == "squared_error":
        return y - scores, np.ones_like(scores)
    if loss == "logistic":
        return y - expit(scores), expit(scores) * expit(-scores)
    if loss == "softmax":
        chances = softmax(scores, axis=0)
        return (y == np.arange(len(scores))[:, None]) - chances, 2 * chances * (1 - chances)
    if loss == "quantile":
        distance = np.minimum(abs(y - scores), 2 + 2 * abs(scores))
        pull = np.where(y < scores, quantile - 1, quantile)
        return pull * distance / (distance + 0.2), abs(pull) / (distance + 0.2)
    power = {"poisson": 1, "gamma": 2}.get(loss, power)
    mean = np.exp(scores)
    hessian = (power - 1) * y * mean ** (1 - power) + (2 - power) * mean ** (2 - power)
    return (y - mean) * mean ** (1 - power), hessian


def best_stump(masks, gradient, hessian, smoothing):
    """The gain of the best of these ways to part the rows, and its output for every row."""

    def step(rows):
        return gradient[rows].sum() / (hessian[rows].sum() + smoothing)

    def gain(rows):
        return gradient[rows].sum() * step(rows)

    gains = [gain(mask) + gain(~mask) - gain(slice(None)) for mask in masks]
    mask = masks[int(np.argmax(gains))]
    return max(gains), np.where(mask, step(mask), step(~mask))


def boost(X, y, loss, n_rounds, n_outputs=1):
    """The training rows' scores, (outputs, rows), after so many rounds."""
    masks = [column <= value for column in X.T for value in np.unique(column)[:-1]]
    scores = np.zeros((n_outputs, len(y)))
    for _ in range(n_rounds):
        for output, own in enumerate(zip(*derivatives(loss, y, scores), strict=True)):
            scores[output] += 0.5 * best_stump(masks, *own, smoothing=1.0)[1].clip(-1, 1)
    return scores
