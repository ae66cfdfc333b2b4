"""From scores to probabilities or predictions. These work on NumPy and CuPy arrays alike."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpustump.inputs.arrays import Array, device_of, namespace, to_host

_LARGEST_LOG_ODDS = 700.0  # exp() of it, and its reciprocal, are still normal numbers
_NUDGE = 2.0**-49  # A few roundings, which keep the winner's probability strictly the highest.


@dataclass(frozen=True)
class Link:
    """What a score means. Its methods take scores of shape (rows, outputs).

    "identity": the prediction is the score.
    "log": the prediction is exp(score).
    "sigmoid": an output's probability is sigmoid(scale * score). Several are then normalised.
    "softmax": the probabilities are in proportion to exp(scale * score).
    """

    name: Literal["identity", "log", "sigmoid", "softmax"]
    scale: float = 1.0

    def predictions(self, scores: Array) -> Array:
        """Each row's predicted number."""
        with device_of(scores):
            return np.exp(scores[:, 0]) if self.name == "log" else scores[:, 0]

    def probabilities(self, scores: Array) -> Array:
        """(rows, classes). Their argmax is `winners`."""
        with device_of(scores):
            if self.name == "softmax":
                return _softmax(scores, self.scale)
            if scores.shape[1] == 1:
                return _sigmoid_pair(scores, self.scale)
            return _normalised_sigmoids(scores, self.scale)

    def log_probabilities(self, scores: Array) -> Array:
        """The logarithms of `probabilities`, accurate even where those underflow."""
        with device_of(scores):
            logs = scores * self.scale
            if scores.shape[1] == 1:
                return log_sigmoid(np.concatenate((-logs, logs), axis=1))
            if self.name == "sigmoid":
                logs = log_sigmoid(logs)
            logs -= logs.max(axis=1, keepdims=True)
            return logs - np.log(np.exp(logs).sum(axis=1, keepdims=True))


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
    return _normalised(shares)


def _softmax(scores: Array, scale: float) -> Array:
    by_class = scores.T.copy()
    top = by_class.max(axis=0)
    shares = np.exp((by_class - top) * scale)
    shares *= np.where(by_class < top, 1 - _NUDGE, 1.0)
    return _normalised(shares)


def _normalised(shares: Array) -> Array:
    """(rows, classes) that sum to 1, from (classes, rows), which it overwrites."""
    # NumPy would sum a lone row pairwise, and so round it unlike the same row among others.
    shares /= shares.sum(axis=0) if shares.shape[1] > 1 else shares.cumsum(axis=0)[-1]
    return shares.T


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


def drop_single_output(array: Array) -> Array:
    """The array without its last axis, if that has only one output."""
    return array[..., 0] if array.shape[-1] == 1 else array
