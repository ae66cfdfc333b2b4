"""The root of a tree: all the training rows, counted by class and bin."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.by_class import RowsByClass, unit_for
from gpustump.inputs.arrays import Floats, Integers
from gpustump.model.features import Features


@dataclass(frozen=True, eq=False)
class Root:
    """Weights are stored as integers, so that their sums are the same on every backend."""

    classes: NDArray[Any]
    features: Features
    units: Floats  # (classes,), the stored weight of a row whose sample weight is 1
    sums: Integers  # (classes, bins), of stored weights

    @classmethod
    def from_counts(cls, classes: NDArray[Any], features: Features) -> "Root":
        """The root whose rows `features` has counted."""
        units = class_units(features.class_sizes)
        sums = np.ceil(features.counts * units[:, None]).astype(np.int64)
        return cls(classes, features, units, sums)


def class_units(class_weights: Floats) -> Floats:
    """For each class, the unit that makes the most of an int64."""
    return np.array([unit_for(total) for total in class_weights])


def stored_weights(rows: RowsByClass, units: Floats) -> Integers:
    """Each row's weight in its class's unit. It is rounded up, so no row is too light to count."""
    class_sizes = np.diff(rows.bounds)
    if rows.weights is None:
        return units.astype(np.int64).repeat(class_sizes)
    return np.maximum(1, np.ceil(rows.weights * units.repeat(class_sizes)).astype(np.int64))
