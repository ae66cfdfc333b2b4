"""What turns a sum of stumps into a probability: the scale, and the shift for class weights."""

import numpy as np
from scipy.special import logsumexp

from gpustump.data.arrays import Floats
from gpustump.data.examples import Examples

_SMALLEST_SCALE = 1e-6
_MOST_STEPS = 100


def fit_scale(scores: Floats, sample: Examples, largest: float, smooth: bool) -> float:
    """The k in (0, largest] for which sigmoid(k x score) has the least log loss.

    `scores` is (sample rows, boosters). With `smooth`, the targets are Platt's: a label seen n
    times counts as (n + 1) / (n + 2) certain, which keeps k finite on separable data.
    """
    assert sample.weights is not None
    totals = sample.class_weights()
    boosted = np.arange(len(totals))[-scores.shape[1] :]
    own, rest = totals[boosted], np.maximum(totals.sum() - totals[boosted], 0)
    doubt = float(smooth)
    yes, no = 1 - doubt / (own + 2), doubt / (rest + 2)
    targets = np.where(boosted[:, None] == np.arange(len(totals)), yes[:, None], no[:, None])

    # With sigmoid(x) = (1 + tanh(x / 2)) / 2, each step is one pass of tanh over the scores.
    scores = np.ascontiguousarray(scores.T)
    weighted = scores * (sample.weights / totals.sum())
    aim = (np.add.reduceat(weighted, sample.bounds[:-1], axis=1) * (2 * targets - 1)).sum()
    fitted = np.empty_like(scores)
    low, high, scale = 0.0, np.inf, min(2.0, largest)
    for _ in range(_MOST_STEPS):
        np.tanh(np.multiply(scores, scale / 2, out=fitted), out=fitted)
        slope = np.einsum("ij,ij->", weighted, fitted) - aim
        if slope == 0 or (slope < 0 and scale == largest) or scale < _SMALLEST_SCALE / largest:
            break
        np.subtract(1, np.square(fitted, out=fitted), out=fitted)
        curvature = np.einsum("ij,ij,ij->", weighted, scores, fitted) / 2
        low, high = (low, scale) if slope > 0 else (scale, high)
        newton = min(largest, scale - slope / curvature) if curvature > 0 else np.nan
        if abs(newton - scale) <= 1e-6 * scale:  # Convergence is quadratic, so this is 1e-12.
            return float(newton)
        scale = newton if low < newton < high else (low + min(high, largest)) / 2
    return float(scale)


def class_weight_shift(class_weights: Floats, class_sizes: Floats, n_boosters: int) -> Floats:
    """The log of each boosted class's weight over the mean weight of the other classes' rows."""
    others = ~np.eye(len(class_sizes), dtype=bool) * class_sizes
    logs = np.log(class_weights)
    means = logsumexp(logs, axis=1, b=others / others.sum(axis=1, keepdims=True))
    return (logs - means)[-n_boosters:]
