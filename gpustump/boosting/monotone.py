"""Monotone constraints, which hold for the sum of the stumps and not for each one.

An early stump often overshoots. So where a threshold already has a step, a later stump may go the
other way, as long as it takes back no more than that step.
"""

from collections.abc import Mapping

import numpy as np

from gpustump.backends.interface import Scanner
from gpustump.data.arrays import Floats, Integers
from gpustump.model.stump import Stump

_ROUNDING = 1e-12  # A step this small, relative to the scores, is what two stumps failed to cancel.


def threshold_directions(directions: Mapping[int, int], offsets: Integers) -> Integers | None:
    """The direction of the threshold above each bin, from the directions of some features."""
    if not directions:
        return None
    by_bin = np.zeros(offsets[-1], np.int64)
    for feature, direction in directions.items():
        # Above the last two bins lie the split of present from missing, and nothing.
        by_bin[offsets[feature] : offsets[feature + 1] - 2] = direction
    return by_bin


class MonotoneSteps:
    """The size of the step that the stumps so far make at each constrained threshold."""

    def __init__(self, directions: Integers, offsets: Integers) -> None:
        self._directions = directions
        self._offsets = offsets
        self._steps = np.zeros(len(directions))

    def limit(self, stump: Stump) -> Stump:
        """The stump, made lighter if it would otherwise reverse a step."""
        if stump.feature is None:
            return stump
        threshold, rise = self._rise(stump, stump.feature)
        step = float(self._steps[threshold])
        if step + rise >= 0:
            return stump
        return stump._replace(weight=stump.weight * step / -rise)

    def add(self, stump: Stump, scanner: Scanner) -> None:
        """Count a stump, and tell the scanner whether its threshold may now go either way."""
        if stump.feature is None:
            return
        threshold, rise = self._rise(stump, stump.feature)
        if rise == 0:
            return
        step = self._steps[threshold] + rise
        if abs(step) <= _ROUNDING * abs(rise):
            step = 0.0
        self._steps[threshold] = step
        scanner.constrain(threshold, 0 if step > 0 else int(self._directions[threshold]))

    def _rise(self, stump: Stump, feature: int) -> tuple[int, float]:
        """The bin below the stump's threshold, and how far it moves the score the allowed way."""
        n_left = np.count_nonzero(stump.branch_of_bin[:-1] == 0)
        threshold = int(self._offsets[feature]) + max(int(n_left) - 1, 0)
        change = stump.weight * (stump.outputs[1] - stump.outputs[0])
        return threshold, int(self._directions[threshold]) * change


def exactly_monotone(scores: Floats, direction: int) -> Floats:
    """The scores of a run of bins, less the tiny steps left where stumps cancel."""
    rises = np.diff(scores) * direction
    starts_step = np.append(True, rises > _ROUNDING * np.abs(scores).max())
    return scores[starts_step][np.cumsum(starts_step) - 1]


def trend(counts: Floats) -> float:
    """How clearly label 1's share rises over some bins, in standard errors, from (2, bins) counts.

    This is the rank-sum test.
    """
    total = float(counts.sum())
    if not counts.sum(axis=1).all():
        return 0.0
    shares = counts.sum(axis=0) / total
    ranks = shares.cumsum() - shares / 2 - 0.5
    rate = counts[1].sum() / total
    variance = rate * (1 - rate) * (shares * ranks**2).sum()
    covariance = (counts[1] / total * ranks).sum()
    return float(covariance * np.sqrt(total) / np.sqrt(variance)) if variance > 0 else 0.0
