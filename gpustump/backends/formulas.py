"""The arithmetic of the additive fit. NumPy runs it on arrays, and Numba compiles it.

It uses only + - x and /, so that every backend rounds alike. additive.cu repeats it.
"""

from typing import Any

import numpy as np

LARGEST_EXPONENT = 60.0
LARGEST_DERIVATIVE = 2.0**46


def exp(x: Any) -> Any:
    """e^x to about nine digits: a short series for a 256th of x, squared eight times."""
    small = np.minimum(np.maximum(x, -LARGEST_EXPONENT), LARGEST_EXPONENT) * (1 / 256)
    series = 1.0 + small * (1 / 8)
    for divisor in range(7, 0, -1):
        series = 1.0 + small * (1 / divisor) * series
    for _ in range(8):
        series = series * series
    return series


def softmax(scores: Any) -> Any:
    """The chances of (classes, ...) scores. It adds the classes in order, as the kernels do."""
    shares = exp(scores - scores.max(axis=0))
    return shares / shares.cumsum(axis=0)[-1]


def weighted(gradient: Any, hessian: Any, weight: Any) -> tuple[Any, Any]:
    """A row's derivatives times its weight, as whole numbers."""
    gradient = np.minimum(np.maximum(gradient * weight, -LARGEST_DERIVATIVE), LARGEST_DERIVATIVE)
    return np.rint(gradient), np.ceil(np.minimum(hessian * weight, LARGEST_DERIVATIVE))


def split_gain(
    gradient: Any, hessian: Any, all_gradient: Any, all_hessian: Any, smoothing: Any
) -> Any:
    """The sum of G^2 / (H + smoothing) over a branch and over the other cells, in one division."""
    inside, outside = hessian + smoothing, (all_hessian - hessian) + smoothing
    rest = all_gradient - gradient
    return (gradient * gradient * outside + rest * rest * inside) / (inside * outside)


def newton_step(gradient: Any, hessian: Any, smoothing: Any) -> Any:
    """The output that lowers a branch's loss most."""
    return gradient / (hessian + smoothing)
