"""Where a batch of rounds writes its stumps, as plain numbers, and how they become `Stump`s."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpustump.adaboost.rules import Branches
from gpustump.backends.branching import WHOLE, Branchings
from gpustump.backends.portable import Numbers, portable
from gpustump.backends.rows import Candidate, WeightedRows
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


def read_stumps(
    record: Record, n_stumps: int, branchings: Branchings
) -> Iterator[tuple[int, Stump]]:
    """Each of the first stumps on record, after the booster that made it."""
    *stump_fields, negatives, positives, outputs = record
    by_stump = [_first(field, n_stumps) for field in stump_fields]
    all_branches = sum(_first(record.n_branches, n_stumps))
    negatives, positives = _first(negatives, all_branches), _first(positives, all_branches)
    outputs = _first(outputs, all_branches)
    stop = 0
    for booster, feature, number, weight, error, n_branches in zip(*by_stump, strict=True):
        start, stop = stop, stop + n_branches
        branch_of_bin = branchings.of(feature, number).branch_of_bin
        class_weights = negatives[start:stop], positives[start:stop]
        if number == WHOLE:
            feature = None
        stump = Stump(feature, branch_of_bin, class_weights, outputs[start:stop], weight, error)
        yield booster, stump


def _first(numbers: Numbers, count: int) -> tuple[Any, ...]:
    """The first of some numbers, as Python's own."""
    return tuple(np.asarray(numbers[:count]).tolist())
