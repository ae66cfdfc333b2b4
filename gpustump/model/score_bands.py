"""How the training rows' scores were spread, which a later change is measured against."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpustump.inputs.arrays import Floats
from gpustump.model.term import FEWEST_ROWS, Term

N_BANDS = 10

BANDED_ROWS = 2**13
"""A sample of this many adds about 0.001 to a stability index."""

_SLACK = 0.1  # A cut may move by this share of a group, to be a rounder number.


@dataclass(frozen=True, eq=False)
class ScoreBands:
    """About the tenths of each output's score, without any offset. A cut starts a band."""

    cuts: Floats  # (outputs, bands - 1); tied scores make fewer bands, and leave infinite cuts
    shares: Floats  # (outputs, bands), of the training weight
    # Once the model has been edited, the bands are still of the score that these two add up to.
    fitted_intercept: Floats | None = None
    fitted_terms: Sequence[Term] = ()

    @classmethod
    def of(cls, scores: Floats, weights: Floats | None) -> "ScoreBands":
        """The bands of these (rows, outputs) scores."""
        n_rows, n_outputs = scores.shape
        weights = np.ones(n_rows) if weights is None else weights
        cuts, shares = np.full((n_outputs, N_BANDS - 1), np.inf), np.zeros((n_outputs, N_BANDS))
        for output, own in enumerate(scores.T):
            found = round_cuts(own, weights, min(N_BANDS, n_rows // FEWEST_ROWS))
            cuts[output, : len(found)] = found
            shares[output] = np.bincount(found.searchsorted(own, "right"), weights, N_BANDS)
        return cls(cuts, shares / shares.sum(axis=1, keepdims=True))


def round_cuts(values: Floats, weights: Floats, n_groups: int) -> Floats:
    """Round numbers that divide the values into groups of about equal weight.

    A value that equals a cut is above it. Equal values stay together, so there may be fewer groups.
    """
    order = np.argsort(values)
    values, shares = values[order], weights[order].cumsum() / weights.sum()
    targets = (np.arange(1, n_groups)[:, None] + [-_SLACK, _SLACK]) / n_groups
    cuts = []
    for low, high in values[shares.searchsorted(targets)].tolist():
        if low == high == values[-1]:
            low = values[max(values.searchsorted(high) - 1, 0)]
        elif low == high:
            high = values[values.searchsorted(low, "right")]
        if -math.inf < low < high < math.inf:
            cuts.append(_roundest(float(low), float(high)))
    # Both sides of a large tie may have been cut, which can leave a sliver beside it.
    shares_below = np.r_[0, shares[values.searchsorted(np.unique(cuts)) - 1]]
    return np.unique(cuts)[np.diff(shares_below) > 2 * _SLACK / max(n_groups, 1)]


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits that is above `low`, and at most `high`."""
    first = -math.ceil(math.log10(max(abs(low), abs(high))))
    middle = low / 2 + high / 2
    rounded = (round(x, digits) for digits in range(first, first + 17) for x in (middle, high))
    return next((number + 0.0 for number in rounded if low < number <= high), high)
