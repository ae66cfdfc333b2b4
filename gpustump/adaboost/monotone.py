"""Monotone constraints, which hold for the sum of the stumps and not for each one.

An early stump often overshoots. So where a threshold already has a step, a later stump may go the
other way, as long as it takes back no more than that step.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpustump.backends.adaboost import Candidate, WeightedRows
from gpustump.backends.portable import Numbers, portable
from gpustump.backends.splits import WHOLE
from gpustump.inputs.arrays import Integers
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


class MonotoneSteps(NamedTuple):
    """By bin, for the threshold above it. Both are empty if no feature is constrained."""

    directions: Numbers
    steps: Numbers  # how far the stumps so far move the score the allowed way

    @classmethod
    def start(cls, rows: WeightedRows) -> "MonotoneSteps":
        """The steps of no stumps."""
        directions = rows.branchings.candidates.directions
        if directions is None:
            directions = np.zeros(0, np.int64)
        return cls(rows.to_numbers(directions), rows.to_numbers(np.zeros(len(directions))))


@portable
def limit_weight(
    monotone: MonotoneSteps, split: Candidate, weight: float, outputs: Numbers
) -> float:
    """A stump's weight, made lighter if the stump would otherwise reverse a step."""
    rise = _rise(monotone, split, weight, outputs)
    if rise == 0:
        return weight
    step = monotone.steps[split.number // 2]
    return weight if step + rise >= 0 else weight * step / -rise


@portable
def add_step(
    monotone: MonotoneSteps, rows: WeightedRows, split: Candidate, weight: float, outputs: Numbers
) -> None:
    """Count a stump, and tell the rows whether its threshold may now go either way."""
    rise = _rise(monotone, split, weight, outputs)
    if rise == 0:
        return
    bin = split.number // 2
    step = monotone.steps[bin] + rise
    if abs(step) <= _ROUNDING * abs(rise):
        step = 0.0
    monotone.steps[bin] = step
    rows.constrain(bin, 0 if step > 0 else monotone.directions[bin])


@portable
def _rise(monotone: MonotoneSteps, split: Candidate, weight: float, outputs: Numbers) -> float:
    """How far a stump moves the score the allowed way. It is 0 where there is no constraint."""
    if len(monotone.directions) == 0 or split.number == WHOLE:
        return 0.0
    return monotone.directions[split.number // 2] * (weight * (outputs[1] - outputs[0]))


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
