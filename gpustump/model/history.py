"""The stumps that AdaBoost chose, round by round, and the terms that they add up to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpustump.inputs.arrays import Bytes, Floats
from gpustump.model.features import Features
from gpustump.model.term import Term

MAX_ROUNDS = 1_000_000

NO_BRANCH = 255
"""In place of a branch, for a bin that held no training rows."""


class Stump(NamedTuple):
    """One round's stump. It adds `weight * outputs[branch]` to a row's score."""

    feature: int | None  # None for the constant stump, which has one branch
    branch_of_bin: Bytes
    class_weights: Sequence[Sequence[float]]  # [label][branch], summing to 1
    outputs: Sequence[float]
    weight: float
    error: float

    def bin_scores(self) -> Floats:
        """What the stump adds for each bin. The values for empty bins mean nothing."""
        return np.array([self.weight * x for x in self.outputs]).take(
            self.branch_of_bin, mode="clip"
        )


@dataclass(frozen=True, eq=False)
class History:
    """How a model came about. Its score is the sum of the stumps, plus the shift."""

    stumps: Sequence[Sequence[Stump]]  # [output][round]; an output may have ended early
    shift: Floats  # (outputs,), from calibration and class weights

    @property
    def n_rounds(self) -> int:
        """The rounds of the output that ran longest."""
        return max(map(len, self.stumps))


def add_up(features: Features, stumps: Sequence[Sequence[Stump]]) -> tuple[list[Term], Floats]:
    """The terms and the intercept that each output's stumps make.

    A term's scores are centred on their training mean, and are zero for an empty bin.
    """
    intercept = np.zeros(len(stumps))
    sums: dict[int, Floats] = {}
    for output, own_stumps in enumerate(stumps):
        for stump in own_stumps:
            if stump.feature is None:
                intercept[output] += stump.weight * stump.outputs[0]
                continue
            if stump.feature not in sums:
                sums[stump.feature] = np.zeros((len(stumps), len(stump.branch_of_bin)))
            sums[stump.feature][output] += stump.bin_scores()
    terms = []
    for feature, scores in sorted(sums.items()):
        sizes = features.sizes[features.edges.bins(feature)]
        mean = (scores * (sizes / sizes.sum())).sum(axis=1)
        intercept += mean
        terms.append(features.term(feature, np.where(sizes[:, None] > 0, scores.T - mean, 0.0)))
    return terms, intercept
