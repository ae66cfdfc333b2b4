"""Which categories share a bin, when they cannot all have their own: those of like outcome.

The model will fit each bin to the same rows that chose its categories. So categories are parted
only where they differ by clearly more than chance, and a column of noise becomes a single bin.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpustump.data.arrays import Flags, Floats, Integers
from gpustump.data.outcomes import OutcomeSums

# Surprises (see `_surprises`) average 1 by chance.
_CLEAR_MEAN_SURPRISE = 1.5
_CLEAR_SURPRISE = 30.0
_NO_VARIANCE = 1e-12  # as a share of the mean square; less is rounding error


@dataclass(frozen=True, eq=False)
class _Halves:
    """A way to divide a group, and by how much it lowers the squared error."""

    gain: float
    low: Integers
    high: Integers


def group_by_outcome(tally: OutcomeSums, n_bins: int, min_leaf: float) -> Integers:
    """Each label's bin. Bins weigh at least `min_leaf`, and are in the order of their labels."""
    # Labels whose own outcomes say too little move as one block. Each other label is a block.
    blocks = _in_order_of_appearance(np.where(_is_reliable(tally), np.arange(len(tally.sums)), -1))
    groups = _divide(tally.regroup(blocks), n_bins, min_leaf)[blocks]
    return _in_order_of_appearance(_set_large_apart(groups, tally.weights, n_bins, min_leaf))


def _deviations(tally: OutcomeSums) -> Floats:
    """Each label's mean outcomes less those of all the labels, (labels, outcome columns)."""
    return tally.sums / tally.weights[:, None] - tally.sums.sum(axis=0) / tally.weights.sum()


def _surprises(tally: OutcomeSums) -> Floats:
    """Each label's squared deviation, as a multiple of what chance gives a label of its weight."""
    total = tally.weights.sum()
    mean_square = tally.squares.sum() / total
    variance = mean_square - np.square(tally.sums.sum(axis=0) / total).sum()
    if variance <= _NO_VARIANCE * mean_square:
        return np.zeros(len(tally.weights))
    return tally.weights * np.square(_deviations(tally)).sum(axis=1) / variance


def _is_reliable(tally: OutcomeSums) -> Flags:
    """Whether a label's own mean predicts its new rows better than the overall mean does.

    It does when the labels truly differ by more than the noise in a mean of that many rows.
    """
    surprises = _surprises(tally)
    # The variance between the labels' true means, as a share of the variance between rows.
    true_variance = (surprises.sum() - (len(surprises) - 1)) / tally.weights.sum()
    return (tally.weights * true_variance >= 1) | (surprises > _CLEAR_SURPRISE)


def _divide(tally: OutcomeSums, n_groups: int, min_leaf: float) -> Integers:
    """Each label's group. Starting from one group, always halve the one that gains the most."""
    groups = np.zeros(len(tally.weights), np.int64)
    waiting = _ways_to_halve(tally, np.arange(len(groups)), min_leaf)
    for new_group in range(1, n_groups):
        if not waiting:
            break
        best = max(waiting, key=lambda halves: halves.gain)
        waiting.remove(best)
        groups[best.high] = new_group
        waiting += _ways_to_halve(tally, best.low, min_leaf)
        waiting += _ways_to_halve(tally, best.high, min_leaf)
    return groups


def _ways_to_halve(tally: OutcomeSums, members: Integers, min_leaf: float) -> list[_Halves]:
    """The best threshold on the outcome column in which the members differ most, or nothing."""
    own = tally.select(members)
    if len(members) < 2 or not _clearly_differ(own):
        return []
    deviations = _deviations(own)
    excesses = own.weights[:, None] * deviations
    column = (excesses * deviations).sum(axis=0).argmax()
    order = deviations[:, column].argsort(kind="stable")

    low_weights = own.weights[order].cumsum()[:-1]
    high_weights = own.weights.sum() - low_weights
    low_excesses = excesses[order].cumsum(axis=0)[:-1]
    gains = np.square(low_excesses / low_weights[:, None]).sum(axis=1)
    gains *= low_weights * (own.weights.sum() / high_weights)
    gains[np.minimum(low_weights, high_weights) < min_leaf] = 0
    if gains.max() == 0:
        return []
    n_low = int(gains.argmax()) + 1
    return [_Halves(float(gains.max()), members[order[:n_low]], members[order[n_low:]])]


def _clearly_differ(tally: OutcomeSums) -> bool:
    surprises = _surprises(tally)
    freedom = len(surprises) - 1
    standard_error = math.sqrt(2 / freedom)
    on_average = surprises.sum() / freedom > _CLEAR_MEAN_SURPRISE + 2 * standard_error
    return bool(on_average or surprises.max() > _CLEAR_SURPRISE)


def _set_large_apart(groups: Integers, weights: Floats, n_bins: int, min_leaf: float) -> Integers:
    """Give spare bins to large labels, whose effects may differ once other columns are known."""
    large = min_leaf if len(weights) <= n_bins else max(min_leaf, weights.sum() / n_bins)
    groups, group_weights = groups.copy(), np.bincount(groups, weights)
    n_groups = len(group_weights)
    for label in np.argsort(-weights, kind="stable").tolist():
        if n_groups == n_bins or weights[label] < large:
            break
        rest = group_weights[groups[label]] - weights[label]
        if rest > 0 and rest >= min_leaf:
            group_weights[groups[label]] = rest
            groups[label] = n_groups
            n_groups += 1
    return groups


def _in_order_of_appearance(groups: Integers) -> Integers:
    """The same groups, numbered from 0 as they first appear."""
    _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[places]
