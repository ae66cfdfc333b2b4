"""The losses: what each one asks of a target, and how it is measured."""

from dataclasses import dataclass

import numpy as np

from gpustump.backends.formulas import LARGEST_EXPONENT
from gpustump.backends.gradient import Family
from gpustump.inputs.arrays import Floats
from gpustump.model.link import Link, log_sigmoid

REGRESSION_LOSSES = ("squared_error", "poisson", "gamma", "tweedie")

_LEAST_TARGET = 1e-6  # as a share of the mean


@dataclass(frozen=True)
class Loss:
    """`power` is Tweedie's: the variance of y grows as its mean to this power."""

    name: str
    family: Family
    power: float = 0.0

    @classmethod
    def for_classes(cls, n_classes: int) -> "Loss":
        """The log loss."""
        return cls("log_loss", Family.LOGISTIC if n_classes == 2 else Family.SOFTMAX)

    @classmethod
    def for_numbers(cls, name: str, tweedie_power: float) -> "Loss":
        """One of `REGRESSION_LOSSES`."""
        if name == "squared_error":
            return cls(name, Family.SQUARED)
        power = {"poisson": 1.0, "gamma": 2.0}.get(name, float(tweedie_power))
        return cls(name, Family.TWEEDIE, power)

    @property
    def link(self) -> Link:
        """What a score means."""
        return {
            Family.SQUARED: Link("identity"),
            Family.LOGISTIC: Link("sigmoid"),
            Family.SOFTMAX: Link("softmax"),
            Family.TWEEDIE: Link("log"),
        }[self.family]

    def check_target(self, values: Floats, name: str) -> None:
        """Raise if the loss has no meaning for one of these numbers."""
        if self.family != Family.TWEEDIE:
            return
        wrong = values <= 0 if self.power == 2 else values < 0
        if wrong.any():
            row = int(wrong.argmax())
            needs = "above 0" if self.power == 2 else "of at least 0"
            raise ValueError(
                f"{name} is {values[row]:g} at row {row}, and loss={self.name!r} needs numbers "
                f"{needs}; correct such rows, or choose another loss"
            )

    def reachable(self, targets: Floats) -> Floats:
        """Targets whose mean is 1, with each zero raised a little if the loss needs that.

        Near the power 2, lowering the score of a group of zeros gains the same again and again.
        Boosting would do nothing else.
        """
        return np.where(targets == 0, _LEAST_TARGET, targets) if self.power > 1 else targets

    def of_rows(self, targets: Floats, scores: Floats) -> Floats:
        """Each row's loss, from its (outputs, rows) scores. It is 0 for a perfect prediction."""
        if self.family == Family.SQUARED:
            return np.square(targets - scores[0])
        if self.family == Family.LOGISTIC:
            return -log_sigmoid((2 * targets - 1) * scores[0])
        if self.family == Family.SOFTMAX:
            below_top = scores - scores.max(axis=0)
            own = below_top[targets.astype(np.intp), np.arange(len(targets))]
            # Unlike `sum`, this adds the classes in one order however many rows there are.
            return np.log(np.exp(below_top).cumsum(axis=0)[-1]) - own
        logs = scores[0].clip(-LARGEST_EXPONENT, LARGEST_EXPONENT)
        return _half_deviance(targets, logs, self.power)


def _half_deviance(targets: Floats, logs: Floats, power: float) -> Floats:
    """Tweedie's, for predictions with these logarithms."""
    if power == 1:
        log_targets = np.log(np.where(targets > 0, targets, 1.0))
        return np.exp(logs) - targets + targets * (log_targets - logs)
    if power == 2:
        return targets * np.exp(-logs) - 1 + logs - np.log(targets)
    low, high = 1 - power, 2 - power
    fitted = np.exp(high * logs) / high - targets * np.exp(low * logs) / low
    return fitted + targets**high / (low * high)
