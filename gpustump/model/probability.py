"""From scores to probabilities. These work on NumPy and CuPy arrays alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Array, ParallelMap, namespace, to_host
from gpustump.data.device import device_of
from gpustump.data.table import row_slices

_LARGEST_LOG_ODDS = 700.0  # exp() of it, and its reciprocal, are still normal numbers
_NUDGE = 2.0**-49  # A few roundings, which keep the winner's probability strictly the highest.
_BLOCK_CELLS = 1 << 17  # A block's temporaries stay in cache.


def probabilities(scores: Array, scale: float) -> Array:
    """(rows, classes) from scores of shape (rows, boosters). Their argmax is `winners`."""
    with device_of(scores):
        return (_normalised_sigmoids if scores.shape[1] > 1 else _sigmoid_pair)(scores, scale)


def _sigmoid_pair(scores: Array, scale: float) -> Array:
    by_class = namespace(scores).empty((2, len(scores)))
    odds, total = by_class
    np.multiply(scores[:, 0], -scale, out=odds)
    odds -= np.multiply(scores[:, 0] > 0, _NUDGE, out=total)
    np.exp(np.minimum(odds, _LARGEST_LOG_ODDS, out=odds), out=odds)
    odds /= np.add(odds, 1.0, out=total)
    np.divide(1.0, total, out=total)
    return by_class.T


def _normalised_sigmoids(scores: Array, scale: float) -> Array:
    by_class = scores.T.copy()  # Reducing over a short last axis is slow.
    top = by_class.max(axis=0)
    # Dividing a row's sigmoids by exp(floor) keeps its largest from underflowing.
    floor = np.minimum(top * scale, 0.0)
    shares = by_class * -scale
    shares += floor
    np.exp(np.minimum(shares, _LARGEST_LOG_ODDS, out=shares), out=shares)
    shares += np.exp(floor)
    np.divide(np.where(by_class < top, 1 - _NUDGE, 1.0), shares, out=shares)
    # NumPy would sum a lone row pairwise, and so round it unlike the same row among others.
    shares /= shares.sum(axis=0) if len(scores) > 1 else shares.cumsum(axis=0)[-1]
    return shares.T


def log_probabilities(scores: Array, scale: float) -> Array:
    """The logarithms of `probabilities`, accurate even where those underflow."""
    with device_of(scores):
        log_odds = scores * scale
        if scores.shape[1] == 1:
            return log_sigmoid(np.concatenate((-log_odds, log_odds), axis=1))
        logs = log_sigmoid(log_odds)
        logs -= logs.max(axis=1, keepdims=True)
        return logs - np.log(np.exp(logs).sum(axis=1, keepdims=True))


def log_sigmoid(x: Array) -> Array:
    """ln(1 / (1 + exp(-x)))."""
    return np.minimum(x, 0.0) - np.log1p(np.exp(-np.abs(x)))


def winners(scores: Array) -> Array:
    """The index of each row's most likely class."""
    with device_of(scores):
        return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).view(np.uint8)


def likeliest(classes: NDArray[Any], scores: Array) -> NDArray[Any]:
    """The label of each row's most likely class, on the host."""
    return classes.take(to_host(winners(scores)))


def drop_single_booster(array: Array) -> Array:
    """The array without its last axis, if that has only the one booster of two classes."""
    return array[..., 0] if array.shape[-1] == 1 else array


def in_blocks(finish: Callable[[Array], Array], scores: Array, parallel: ParallelMap) -> Array:
    """`finish(scores)`, for any of the functions above, sharing a host array among threads."""
    if scores.size <= 2 * _BLOCK_CELLS or not isinstance(scores, np.ndarray):
        return finish(scores)
    like = finish(scores[:2])
    if np.may_share_memory(like, scores):  # A view takes no work.
        return finish(scores)
    result = np.empty_like(like, shape=(len(scores), *like.shape[1:]))

    def fill(rows: slice) -> None:
        result[rows] = finish(scores[rows])

    parallel(fill, row_slices(len(scores), scores.shape[1], _BLOCK_CELLS))
    return result
