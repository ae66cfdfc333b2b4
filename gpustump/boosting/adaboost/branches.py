"""What a round works out for each branch of its stump."""

from typing import NamedTuple

import numpy as np

from gpustump.backends.portable import Numbers, portable
from gpustump.backends.rows import WeightedRows


class Branches(NamedTuple):
    """Room for the branches of one stump, which every round overwrites."""

    sums: Numbers  # [label][branch]: the stored weight
    sizes: Numbers  # [label][branch]: the stored weight before the first round
    weights: Numbers  # [label][branch]: the true weight, which sums to 1
    outputs: Numbers  # [branch]
    factors: Numbers  # [label][branch]: what the stored weights are to be multiplied by

    @classmethod
    def empty(cls, rows: WeightedRows, most_branches: int) -> "Branches":
        """Room for a stump with up to this many branches."""
        integers, floats = np.zeros((2, most_branches), np.int64), np.zeros((2, most_branches))
        return cls(
            sums=rows.to_numbers(integers),
            sizes=rows.to_numbers(integers),
            weights=rows.to_numbers(floats),
            outputs=rows.to_numbers(floats[0]),
            factors=rows.to_numbers(floats),
        )


@portable
def label_totals(branches: Branches, n_branches: int) -> tuple[int, int]:
    """The stored weight of each label."""
    negative_sums, positive_sums = branches.sums[0], branches.sums[1]
    negative = positive = 0
    for branch in range(n_branches):
        negative += negative_sums[branch]
        positive += positive_sums[branch]
    return negative, positive


@portable
def normalise(branches: Branches, n_branches: int, scales: Numbers) -> None:
    """Rescale so that the true weights sum to 1, and write them.

    The previous round only estimated the total, since it could not know how rows would round.
    """
    negative, positive = label_totals(branches, n_branches)
    total = negative * scales[0] + positive * scales[1]
    for label in range(2):
        scales[label] /= total
        sums, weights = branches.sums[label], branches.weights[label]
        for branch in range(n_branches):
            weights[branch] = sums[branch] * scales[label]
