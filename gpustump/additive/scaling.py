"""Bringing any target to a scale near 1, and finding the score that boosting starts from."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpustump.additive.losses import Loss
from gpustump.binning.dataset import Dataset
from gpustump.inputs.arrays import Floats
from gpustump.inputs.labels import exact_sum, rounded
from gpustump.inputs.partition import Partition
from gpustump.inputs.row_values import exposures_of
from gpustump.inputs.summary import NumberRange

_LARGEST_VALUE = 1e150  # Squares and sums of targets and offsets must stay finite.


@dataclass(frozen=True, eq=False)
class Scaling:
    """Boosting fits `(y - centre) / scale`, starting from the score `intercept`."""

    intercept: Floats  # (outputs,)
    centre: float = 0.0
    scale: float = 1.0
    is_linear: bool = False  # whether scores are in the units of y

    def targets(self, values: Floats | None, codes: np.ndarray, offset: Floats | None) -> Floats:
        """What boosting fits. With scores in the units of y, the offset is simply taken off."""
        if values is None:
            return codes.astype(np.float64)
        if self.is_linear and offset is not None:
            values = values - offset
        return (values - self.centre) / self.scale

    def first_scores(self, n_rows: int, offset: Floats | None) -> Floats:
        """(outputs, rows)."""
        if offset is None or self.is_linear:
            return self.intercept[:, None].repeat(n_rows, axis=1)
        return self.intercept[:, None] + offset

    @property
    def score_unit(self) -> float:
        """What turns a term's fitted scores into the model's."""
        return self.scale if self.is_linear else 1.0

    @property
    def model_intercept(self) -> Floats:
        """`intercept`, in the units of the model."""
        if self.is_linear:
            return self.centre + self.intercept * self.scale
        return self.intercept + math.log(self.scale)


def find_scaling(dataset: Dataset, loss: Loss) -> Scaling:
    """The scaling under which the first scores are about the best constant."""
    offsets = _range(dataset, _offsets, "offset")
    if loss.link.name == "softmax":
        if offsets != (0, 0):
            raise ValueError("offset needs a model with one score: of numbers, or of two classes")
        return Scaling(np.log(dataset.totals.weights() / dataset.totals.total()))
    if loss.link.name == "sigmoid":
        negatives, positives = dataset.totals.weights()
        mean_offset = 0.0 if offsets == (0, 0) else _mean(dataset, _offsets)
        return Scaling(np.array([math.log(positives / negatives) - mean_offset]))

    if loss.link.name == "identity":
        low, high = _range(dataset, _less_offsets, "y")
        centre = min(max(_mean(dataset, _less_offsets), low), high)
        width = (high - low) or 1.0
        variance = _mean(dataset, partial(_squared_deviations, centre=centre, unit=width))
        scale = math.sqrt(variance) * width or width
        return Scaling(np.zeros(1), centre, scale, is_linear=True)

    _range(dataset, _values, "y")
    mean = _mean(dataset, _values)
    if mean == 0:
        raise ValueError(f"y is 0 in every row, and loss={loss.name!r} needs some that is above 0")
    exposure = _mean(dataset, partial(_exposures, top=offsets.high))
    return Scaling(np.array([-math.log(exposure) - offsets.high]), 0.0, mean)


@dataclass(frozen=True)
class OutcomeUnits:
    """The units in which y and the exposure are counted for the scorecard. Their means are 1."""

    centre: float = 0.0
    scale: float = 1.0
    exposure: float | None = None  # for a model of rates

    def outcomes(self, partition: Partition) -> Floats:
        """(outcomes, training rows): the class or y, and then any exposure."""
        if partition.values is None:
            return partition.in_training(partition.labels.codes).astype(np.float64)[None]
        values = (_values(partition) - self.centre) / self.scale
        if self.exposure is None:
            return values[None]
        return np.array([values, _users_exposures(partition) / self.exposure])


def find_outcome_units(dataset: Dataset, loss: Loss) -> OutcomeUnits:
    """Units that suit all the rows, tamed or not."""
    if dataset.has_classes:
        return OutcomeUnits()
    _range(dataset, _offsets, "offset")
    low, high = _range(dataset, _values, "y")
    centre = min(max(0.0, low), high)
    scale = _mean(dataset, partial(_distances, centre=centre)) or 1.0
    has_rates = loss.link.name == "log" and dataset.fitted_with.has_any_offset
    return OutcomeUnits(centre, scale, _mean(dataset, _users_exposures) if has_rates else None)


def _distances(partition: Partition, centre: float) -> Floats:
    return np.abs(_values(partition) - centre)


def _users_exposures(partition: Partition) -> Floats:
    return exposures_of(_offsets(partition))


def _mean(dataset: Dataset, values_of: Callable[[Partition], Floats]) -> float:
    """The weighted mean over all the training rows, whatever their order."""
    sums = dataset.partitions.ask_partitions(partial(_weighted_sum, values_of=values_of))
    return rounded(sum(sums)) / dataset.totals.total()


def _weighted_sum(partition: Partition, values_of: Callable[[Partition], Floats]) -> int:
    weights = partition.in_training(partition.weights)
    return exact_sum(values_of(partition) * (1.0 if weights is None else weights))


def _range(dataset: Dataset, values_of: Callable[[Partition], Floats], name: str) -> NumberRange:
    parts = dataset.partitions.ask_partitions(partial(_partition_range, values_of=values_of))
    low, high = found = NumberRange.merge(parts)
    if max(-low, high) > _LARGEST_VALUE:
        raise ValueError(f"{name} has numbers beyond {_LARGEST_VALUE:g}; divide it by a constant")
    return found


def _partition_range(partition: Partition, values_of: Callable[[Partition], Floats]) -> NumberRange:
    return NumberRange.of(values_of(partition))


def _values(partition: Partition) -> Floats:
    return partition.in_training(partition.values)


def _offsets(partition: Partition) -> Floats:
    if partition.offset is None:
        return np.zeros(partition.n_training_rows)
    return partition.in_training(partition.offset)


def _less_offsets(partition: Partition) -> Floats:
    return _values(partition) - _offsets(partition)


def _squared_deviations(partition: Partition, centre: float, unit: float) -> Floats:
    return np.square((_less_offsets(partition) - centre) / unit)


def _exposures(partition: Partition, top: float) -> Floats:
    return np.exp(_offsets(partition) - top)
