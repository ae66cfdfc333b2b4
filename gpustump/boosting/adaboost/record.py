"""Where a batch of rounds writes its stumps, as plain numbers, and how they become `Stump`s."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpustump.backends.branching import WHOLE, Branchings
from gpustump.backends.portable import Numbers, portable
from gpustump.backends.rows import Candidate, WeightedRows
from gpustump.boosting.adaboost.branches import Branches
from gpustump.model.history import Stump


class Record(NamedTuple):
    """The stumps of one batch, in the order that they were made."""

    # By stump.
    boosters: Numbers
    features: Numbers
    numbers: Numbers  # of the candidate
    weights: Numbers
    errors: Numbers
    starts: Numbers  # where its branches start; one more says where the last stump's end
    # By branch, one stump after another.
    negatives: Numbers
    positives: Numbers
    outputs: Numbers

    @classmethod
    def empty(cls, rows: WeightedRows, n_stumps: int, most_branches: int) -> "Record":
        """Room for this many stumps."""
        integers, floats = np.zeros(n_stumps + 1, np.int64), np.zeros(n_stumps)
        by_branch = np.zeros(n_stumps * most_branches)
        return cls(
            boosters=rows.to_numbers(integers),
            features=rows.to_numbers(integers),
            numbers=rows.to_numbers(integers),
            weights=rows.to_numbers(floats),
            errors=rows.to_numbers(floats),
            starts=rows.to_numbers(integers),
            negatives=rows.to_numbers(by_branch),
            positives=rows.to_numbers(by_branch),
            outputs=rows.to_numbers(by_branch),
        )


@portable
def write_stump(
    record: Record,
    place: int,
    booster: int,
    split: Candidate,
    weight: float,
    error: float,
    branches: Branches,
) -> None:
    """Put a stump on record, after the `place` stumps that are there."""
    record.boosters[place] = booster
    record.features[place] = split.feature
    record.numbers[place] = split.number
    record.weights[place] = weight
    record.errors[place] = error
    start = record.starts[place]
    record.starts[place + 1] = start + split.n_branches
    negatives, positives = branches.weights[0], branches.weights[1]
    for branch in range(split.n_branches):
        record.negatives[start + branch] = negatives[branch]
        record.positives[start + branch] = positives[branch]
        record.outputs[start + branch] = branches.outputs[branch]


def read_stumps(
    record: Record, n_stumps: int, branchings: Branchings
) -> Iterator[tuple[int, Stump]]:
    """Each stump on record, after the booster that made it."""
    starts = _first(record.starts, n_stumps + 1)
    negatives = _first(record.negatives, starts[-1])
    positives = _first(record.positives, starts[-1])
    outputs = _first(record.outputs, starts[-1])
    columns = record.boosters, record.features, record.numbers, record.weights, record.errors
    by_stump = zip(*(_first(cells, n_stumps) for cells in columns), strict=True)
    for place, (booster, feature, number, weight, error) in enumerate(by_stump):
        own = slice(starts[place], starts[place + 1])
        branch_of_bin = branchings.of(feature, number).branch_of_bin
        class_weights = negatives[own], positives[own]
        if number == WHOLE:
            feature = None
        yield booster, Stump(feature, branch_of_bin, class_weights, outputs[own], weight, error)


def _first(cells: Numbers, count: int) -> tuple[Any, ...]:
    """The first cells, as Python's own numbers."""
    return tuple(cells[:count] if isinstance(cells, list) else cells[:count].tolist())
