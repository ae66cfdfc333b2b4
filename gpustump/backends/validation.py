"""What early stopping asks of the hardware: the loss of some rows after each of several rounds.

Every backend must stop at the same round, and no two libraries round exp and log alike. So those
are read from tables made on the host, and the rows' losses are added up as integers.

NumPy runs the formulas below on arrays, and Numba compiles them. validation.cu repeats them.
"""

from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpustump.backends.seam import Bins
from gpustump.inputs.arrays import Floats, Integers

TOTAL_WEIGHT = 2.0**52
"""What the rows' weights add up to. A loss is below 64, so the weighted sum fits in an int64."""

LARGEST_LOG_ODDS = 36.0  # Beyond this a probability is within rounding of 0 or 1.
POINTS_PER_UNIT = 256  # of log odds, in a table. A loss is then right to about 1e-6.
MANTISSA_POINTS = 1024
LOG_2 = 0.6931471805599453


class Tables(NamedTuple):
    """Three functions, each as (2, points): its values, and the rise from each to the next."""

    sigmoid: Floats
    log_loss: Floats  # -log(sigmoid)
    log: Floats  # of a mantissa, from 1 to 2


class LabelledRows(NamedTuple):
    """The rows to validate on."""

    bins: Bins
    codes: Integers  # each row's class
    weights: Floats  # which add up to TOTAL_WEIGHT
    n_boosters: int  # one for two classes, and otherwise one for each


class ValidationRows(Protocol):
    """Rows that keep each booster's running log odds, which start at zero."""

    def add_rounds(self, features: Integers, steps: Floats) -> Integers:
        """Add `steps[round, booster, bin]`, by a row's bin of `features[round, booster]`.

        Returns, on the host, the sum after each round of every row's loss times its weight,
        each rounded towards zero.
        """


@cache
def loss_tables() -> Tables:
    """The tables that every backend reads."""
    n_points = int(2 * LARGEST_LOG_ODDS * POINTS_PER_UNIT) + 1
    odds_against = np.exp(-np.linspace(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS, n_points))
    mantissas = np.linspace(1, 2, MANTISSA_POINTS + 1)
    functions = 1 / (1 + odds_against), np.log1p(odds_against), np.log(mantissas)
    return Tables(*(np.stack([own, np.diff(own, append=own[-1])]) for own in functions))


def interpolate(table: Floats, position: Any) -> Any:
    """The straight line between the table's points on either side of a position."""
    point = np.int64(position)
    return table[0][point] + (position - point) * table[1][point]


def position_of(log_odds: Any) -> Any:
    """Where to read the table of the sigmoid, or of the log loss."""
    bounded = np.minimum(np.maximum(log_odds, -LARGEST_LOG_ODDS), LARGEST_LOG_ODDS)
    return (bounded + LARGEST_LOG_ODDS) * POINTS_PER_UNIT


def logarithm(table: Floats, number: Any) -> Any:
    """The natural logarithm of (1 + fraction) x 2^exponent, which are read from its bits."""
    bits = np.float64(number).view(np.int64)
    exponent, fraction = (bits >> 52) - 1023, (bits & (2**52 - 1)) * 2.0**-52
    return interpolate(table, fraction * MANTISSA_POINTS) + exponent * LOG_2
