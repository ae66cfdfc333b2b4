"""Monotone constraints, which hold for the sum of the stumps and not for each one.

An early stump often overshoots. So where a threshold already has a step, a later stump may go the
other way, as long as it takes back no more than that step.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gpustump.backends.interface import Scanner
from gpustump.data.arrays import Integers
from gpustump.model.history import Stump
from gpustump.model.term import Term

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


def exactly_monotone(term: Term, direction: int) -> Term:
    """A constrained term, without the tiny steps that rounding leaves where stumps cancel."""
    present = np.flatnonzero(term.sizes[:-1])
    if direction == 0 or len(present) == 0:
        return term
    own = term.scores[present, 0]
    starts_step = np.append(True, np.diff(own) * direction > _ROUNDING * np.abs(own).max())
    scores = term.scores.copy()
    scores[present, 0] = own[starts_step][np.cumsum(starts_step) - 1]
    return replace(term, scores=scores)
