"""The stored form of AdaBoost's stumps."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from gpustump.data.arrays import starts_of
from gpustump.export.format.features import read_splits, write_splits
from gpustump.export.format.numbers import FLOAT, read_count, read_numbers, require, write_numbers
from gpustump.model.features import Features
from gpustump.model.history import MAX_ROUNDS, History, Stump

_LARGEST = 1e90  # A weight times an output is then far below the largest score.


def write_history(history: History) -> dict[str, Any]:
    """The shift, and each output's stumps."""
    boosters = [_write_stumps(stumps) for stumps in history.stumps]
    return {"shift": write_numbers(history.shift, FLOAT), "boosters": boosters}


def read_history(record: Mapping[str, Any], features: Features, n_outputs: int) -> History:
    """The history that `write_history` was given."""
    require(len(record["boosters"]) == n_outputs, "the boosters do not match the classes")
    stumps = [_read_stumps(booster, features) for booster in record["boosters"]]
    shift = read_numbers(record, "shift", FLOAT, (n_outputs,), -_LARGEST, _LARGEST)
    return History(stumps, shift)


def _write_stumps(stumps: Sequence[Stump]) -> dict[str, Any]:
    shares = [[x for stump in stumps for x in stump.class_weights[label]] for label in range(2)]
    return {
        **write_splits(stumps),
        "weights": write_numbers([stump.weight for stump in stumps], FLOAT),
        "errors": write_numbers([stump.error for stump in stumps], FLOAT),
        "outputs": write_numbers([x for stump in stumps for x in stump.outputs], FLOAT),
        "class_weights": write_numbers(shares, FLOAT),
    }


def _read_stumps(record: Mapping[str, Any], features: Features) -> list[Stump]:
    read_count(record, "n_splits", 1, MAX_ROUNDS)
    splits = read_splits(record, features)
    weights = read_numbers(record, "weights", FLOAT, (len(splits),), 0, _LARGEST).tolist()
    errors = read_numbers(record, "errors", FLOAT, (len(splits),), 0, 1).tolist()
    starts = starts_of([split.n_branches for split in splits]).tolist()
    outputs = read_numbers(record, "outputs", FLOAT, (starts[-1],), -_LARGEST, _LARGEST)
    shares = read_numbers(record, "class_weights", FLOAT, (2, starts[-1]), 0, _LARGEST)
    negatives, positives, votes = map(tuple, [*shares.tolist(), outputs.tolist()])
    places = (slice(*bounds) for bounds in pairwise(starts))
    return [
        Stump(feature, table, (negatives[own], positives[own]), votes[own], weight, error)
        for (feature, table, _), own, weight, error in zip(
            splits, places, weights, errors, strict=True
        )
    ]
