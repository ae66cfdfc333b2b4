"""Where a batch of rounds writes its stumps, as plain numbers, and how they become `Stump`s."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpustump.backends.branching import WHOLE, Branchings
from gpustump.backends.portable import Numbers, portable
from gpustump.backends.rows import Candidate, WeightedRows
from gpustump.boosting.adaboost.branches import Branches
from gpustump.model.history import Stump


class Record(NamedTuple):
    """Some stumps, in the order that they were made."""

    # By stump.
    boosters: Numbers
    features: Numbers
    numbers: Numbers  # of the candidate
    weights: Numbers
    errors: Numbers
    n_branches: Numbers
    # By branch, one stump after another.
    negatives: Numbers
    positives: Numbers
    outputs: Numbers

    @classmethod
    def empty(cls, rows: WeightedRows, n_stumps: int, most_branches: int) -> "Record":
        """Room for this many stumps."""
        integers, floats = np.zeros(n_stumps, np.int64), np.zeros(n_stumps)
        by_branch = np.zeros(n_stumps * most_branches)
        return cls(
            boosters=rows.to_numbers(integers),
            features=rows.to_numbers(integers),
            numbers=rows.to_numbers(integers),
            weights=rows.to_numbers(floats),
            errors=rows.to_numbers(floats),
            n_branches=rows.to_numbers(integers),
            negatives=rows.to_numbers(by_branch),
            positives=rows.to_numbers(by_branch),
            outputs=rows.to_numbers(by_branch),
        )

    @classmethod
    def join(cls, records: Sequence["Record"]) -> "Record":
        """The stumps of several copies, one after another."""
        return cls(*(np.concatenate(parts) for parts in zip(*records, strict=True)))

    def copy(self, n_stumps: int, first_booster: int) -> "Record":
        """The first stumps, in arrays of their own. Booster 0 becomes `first_booster`."""
        n_branches = np.array(self.n_branches[:n_stumps], np.int64)
        all_branches = int(n_branches.sum())
        return Record(
            boosters=np.array(self.boosters[:n_stumps], np.int64) + first_booster,
            features=np.array(self.features[:n_stumps], np.int64),
            numbers=np.array(self.numbers[:n_stumps], np.int64),
            weights=np.array(self.weights[:n_stumps]),
            errors=np.array(self.errors[:n_stumps]),
            n_branches=n_branches,
            negatives=np.array(self.negatives[:all_branches]),
            positives=np.array(self.positives[:all_branches]),
            outputs=np.array(self.outputs[:all_branches]),
        )


@portable
def write_stump(
    record: Record,
    place: int,
    first_branch: int,
    booster: int,
    split: Candidate,
    weight: float,
    error: float,
    branches: Branches,
) -> None:
    """Put a stump on record, after the `place` stumps and `first_branch` branches before it."""
    record.boosters[place] = booster
    record.features[place] = split.feature
    record.numbers[place] = split.number
    record.weights[place] = weight
    record.errors[place] = error
    record.n_branches[place] = split.n_branches
    negatives, positives = branches.weights[0], branches.weights[1]
    for branch in range(split.n_branches):
        record.negatives[first_branch + branch] = negatives[branch]
        record.positives[first_branch + branch] = positives[branch]
        record.outputs[first_branch + branch] = branches.outputs[branch]


def read_stumps(record: Record, branchings: Branchings) -> Iterator[tuple[int, Stump]]:
    """Each stump in a copy of a record, after the booster that made it."""
    *by_stump, negatives, positives, outputs = (tuple(cells.tolist()) for cells in record)
    stop = 0
    for booster, feature, number, weight, error, n_branches in zip(*by_stump, strict=True):
        start, stop = stop, stop + n_branches
        branch_of_bin = branchings.of(feature, number).branch_of_bin
        class_weights = negatives[start:stop], positives[start:stop]
        if number == WHOLE:
            feature = None
        stump = Stump(feature, branch_of_bin, class_weights, outputs[start:stop], weight, error)
        yield booster, stump
