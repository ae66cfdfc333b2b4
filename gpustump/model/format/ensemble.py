"""The stored form of a boosted model."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import starts_of
from gpustump.model.ensemble import Additive, Ensemble
from gpustump.model.features import Features
from gpustump.model.format.features import read_splits, write_splits
from gpustump.model.format.numbers import FLOAT, read_count, read_numbers, require, write_numbers
from gpustump.model.stump import MAX_ROUNDS, Stump

_LARGEST = 1e100  # Far above any fitted figure, and low enough that no score can overflow.


def write_ensemble(model: Ensemble) -> dict[str, Any]:
    """All but the classes and the features."""
    no_scores, bin_scores = np.empty((0, len(model.stumps))), model.additive.bin_scores.values()
    return {
        "probability_scale": float(model.probability_scale),
        "shift": write_numbers(model.shift, FLOAT),
        "intercept": write_numbers(model.additive.intercept, FLOAT),
        "scores": write_numbers(np.concatenate([no_scores, *bin_scores]), FLOAT),
        "boosters": [_write_stumps(stumps) for stumps in model.stumps],
    }


def read_ensemble(record: Mapping[str, Any], classes: NDArray[Any], features: Features) -> Ensemble:
    """The model that `write_ensemble` was given."""
    n_boosters = 1 if len(classes) == 2 else len(classes)
    require(len(record["boosters"]) == n_boosters, "the boosters do not match the classes")
    stumps = [_read_stumps(booster, features) for booster in record["boosters"]]
    shift = read_numbers(record, "shift", FLOAT, (n_boosters,), -_LARGEST, _LARGEST)
    scale = record["probability_scale"]
    require(type(scale) is float and 0 < scale < _LARGEST, "probability_scale is out of range")
    additive = Additive.of(features, stumps).shifted(shift)
    if "scores" in record:
        used = list(additive.bin_scores)
        starts = starts_of(np.diff(features.edges.offsets)[used])
        scores = read_numbers(
            record, "scores", FLOAT, (starts[-1], n_boosters), -_LARGEST, _LARGEST
        )
        intercept = read_numbers(record, "intercept", FLOAT, (n_boosters,), -_LARGEST, _LARGEST)
        tables = np.split(scores, starts[1:])[:-1]
        additive = Additive(features, intercept, dict(zip(used, tables, strict=True)))
    return Ensemble(classes, stumps, shift, additive, scale)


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
