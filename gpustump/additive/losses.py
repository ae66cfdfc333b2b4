"""The losses. Each is one class here, and its derivatives are repeated in additive.cu.

`derivatives` may use only + - x /, comparisons and `formulas.exp`, so that every backend rounds
alike. NumPy runs it on arrays, and Numba compiles it.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpustump.backends.formulas import LARGEST_EXPONENT, exp
from gpustump.inputs.arrays import Array, Floats, namespace
from gpustump.model.link import Link, log_sigmoid

REGRESSION_LOSSES = ("squared_error", "poisson", "gamma", "tweedie", "quantile")

_LEAST_TARGET = 1e-6  # as a share of the mean

# For quantiles, in units of the targets' usual distance from their quantile, or less with ties:
_CORNER_WIDTH = 0.2
_FAR_RESIDUAL = 2.0
_FAR_TARGET = 10.0


@dataclass(frozen=True)
class Loss:
    """What a fit minimises. `power` is Tweedie's: y's variance grows as its mean to this power."""

    name: str
    power: float = 0.0

    link: ClassVar[Link]
    cuda_number: ClassVar[int]
    damping: ClassVar[int] = 1  # how many times the true hessian `derivatives` gives

    @staticmethod
    def for_classes(n_classes: int) -> "Loss":
        """The log loss."""
        return Logistic("log_loss") if n_classes == 2 else Softmax("log_loss")

    @staticmethod
    def for_numbers(name: str, tweedie_power: float, quantile: float) -> "Loss":
        """One of `REGRESSION_LOSSES`."""
        if name == "squared_error":
            return SquaredError(name)
        if name == "quantile":
            return Pinball(name, quantile=float(quantile))
        return Tweedie(name, {"poisson": 1.0, "gamma": 2.0}.get(name, float(tweedie_power)))

    @property
    def parameter(self) -> float:
        """What `derivatives` needs to know of this loss."""
        return self.power

    @staticmethod
    def derivatives(target: Any, score: Any, parameter: float) -> tuple[Any, Any]:
        """The gradient of the loss's negative, which points the way to go, and the hessian."""
        raise NotImplementedError

    def of_rows(self, targets: Array, scores: Array) -> Array:
        """Each row's loss, from its (outputs, rows) scores. It is 0 for a perfect prediction."""
        raise NotImplementedError

    def check_target(self, values: Floats, name: str) -> None:
        """Raise if the loss has no meaning for one of these numbers."""

    def reachable(self, targets: Floats) -> Floats:
        """The targets to fit, in place of some whose mean is 1."""
        return targets


class SquaredError(Loss):
    """Half the squared error."""

    link = Link("identity")
    cuda_number = 0

    @staticmethod
    def derivatives(target: Any, score: Any, parameter: float) -> tuple[Any, Any]:
        return target - score, 1.0

    def of_rows(self, targets: Array, scores: Array) -> Array:
        return np.square(targets - scores[0]) / 2


class Logistic(Loss):
    """The log loss of a target that is 0 or 1."""

    link = Link("sigmoid")
    cuda_number = 1

    @staticmethod
    def derivatives(target: Any, score: Any, parameter: float) -> tuple[Any, Any]:
        probability = 1.0 / (1.0 + exp(-score))
        return target - probability, probability * (1.0 - probability)

    def of_rows(self, targets: Array, scores: Array) -> Array:
        return -log_sigmoid((2 * targets - 1) * scores[0])


class Softmax(Loss):
    """The log loss of more than two classes."""

    link = Link("softmax")
    cuda_number = 2
    damping = 2

    @staticmethod
    def derivatives(target: Any, score: Any, parameter: float) -> tuple[Any, Any]:
        """With this link, `target` is 1 for a row of the output's class, and `score` its chance.

        The hessian is doubled because every class moves at once, each as if the others did not.
        """
        return target - score, 2.0 * score * (1.0 - score)

    def of_rows(self, targets: Array, scores: Array) -> Array:
        below_top = scores - scores.max(axis=0)
        own = below_top[targets.astype(np.intp), namespace(targets).arange(len(targets))]
        # Unlike `sum`, this adds the classes in one order however many rows there are.
        return np.log(np.exp(below_top).cumsum(axis=0)[-1]) - own


class Tweedie(Loss):
    """Half of Tweedie's deviance, which at the power 1 is Poisson's, and at 2 is gamma's."""

    link = Link("log")
    cuda_number = 3

    @staticmethod
    def derivatives(target: Any, score: Any, parameter: float) -> tuple[Any, Any]:
        observed = target * exp((1.0 - parameter) * score)
        expected = exp((2.0 - parameter) * score)
        return observed - expected, (parameter - 1.0) * observed + (2.0 - parameter) * expected

    def of_rows(self, targets: Array, scores: Array) -> Array:
        logs = scores[0].clip(-LARGEST_EXPONENT, LARGEST_EXPONENT)
        if self.power == 1:
            log_targets = np.log(targets + (targets == 0))
            return np.exp(logs) - targets + targets * (log_targets - logs)
        if self.power == 2:
            return targets * np.exp(-logs) - 1 + logs - np.log(targets)
        low, high = 1 - self.power, 2 - self.power
        fitted = np.exp(high * logs) / high - targets * np.exp(low * logs) / low
        return fitted + targets**high / (low * high)

    def check_target(self, values: Floats, name: str) -> None:
        wrong = values <= 0 if self.power == 2 else values < 0
        if wrong.any():
            row = int(wrong.argmax())
            needs = "above 0" if self.power == 2 else "of at least 0"
            raise ValueError(
                f"{name} is {float(values[row]):g} at row {row}, and loss={self.name!r} needs "
                f"numbers {needs}; correct such rows, or choose another loss"
            )

    def reachable(self, targets: Floats) -> Floats:
        """Each zero is raised a little.

        Near the power 2, lowering the score of a group of zeros gains the same again and again.
        Boosting would do nothing else.
        """
        return np.where(targets == 0, _LEAST_TARGET, targets) if self.power > 1 else targets


@dataclass(frozen=True)
class Pinball(Loss):
    """The absolute error, times `quantile` where the score is too low, and the rest where too high.

    It has no curvature, so it is fitted by iteratively reweighted least squares.
    """

    quantile: float = 0.5

    link = Link("identity")
    cuda_number = 4
    damping = 2

    @property
    def parameter(self) -> float:
        return self.quantile

    @staticmethod
    def derivatives(target: Any, score: Any, parameter: float) -> tuple[Any, Any]:
        """Those of a parabola that lies above the loss, whose corner is rounded a little.

        A far target pulls as a nearer one does. With no hessian, its cell would seem to gain a lot.
        """
        residual = target - score
        slope = np.abs(parameter - 1.0 * (residual < 0.0))
        far = _FAR_RESIDUAL * (1.0 + np.abs(score))  # A score that is far out may go on faster.
        residual = np.minimum(np.maximum(residual, -far), far)
        hessian = slope / (_CORNER_WIDTH + np.abs(residual))
        return hessian * residual, hessian

    def of_rows(self, targets: Array, scores: Array) -> Array:
        """A far target's loss is lowered by a constant, or it would drown out the other rows'.

        So it is negative if the score is far too.
        """
        reach = np.maximum(np.abs(scores[0]), _FAR_TARGET)
        targets = targets.clip(-reach, reach)
        excess = targets - targets.clip(-_FAR_TARGET, _FAR_TARGET)
        return self._of_residuals(targets - scores[0]) - self._of_residuals(excess)

    def _of_residuals(self, residuals: Array) -> Array:
        return residuals * (self.quantile - (residuals < 0))
