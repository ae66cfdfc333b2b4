"""A stump as a table: a branch for each bin of one feature, and an output for each branch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpustump.data.arrays import Bytes, Floats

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
