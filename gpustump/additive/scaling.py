"""Bringing any target to a scale near 1, and finding the score that boosting starts from."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpustump.additive.losses import Loss, Pinball
from gpustump.additive.quantiles import find_quantile, weigh_next_byte
from gpustump.backends import formulas
from gpustump.binning.dataset import Dataset
from gpustump.inputs.arrays import Floats, moved, to_host
from gpustump.inputs.hashing import hash_values, mix
from gpustump.inputs.labels import exact_sum, rounded
from gpustump.inputs.partition import Partition
from gpustump.inputs.summary import NumberRange
from gpustump.inputs.table import row_slices

_TOTAL_WEIGHT_BITS = 42  # This leaves sums of derivatives room below 2^53.
_LARGEST_VALUE = 1e150  # Squares and sums of targets and offsets must stay finite.
_NARROWEST = 0.02  # With a narrower corner, scores are too slow to leave a tie.
_TIE_BUCKETS = 4096
_CACHED_ROWS = 1 << 14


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

    def first_scores(self, n_rows: int, offset: Floats | None, xp: Any = np) -> Floats:
        """(outputs, rows), as an array of `xp`."""
        if offset is None or self.is_linear:
            offset = xp.zeros(n_rows)
        return moved(self.intercept, xp)[:, None] + offset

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
    offsets = range_of(dataset, offsets_of, "offset")
    if loss.link.name == "softmax":
        if offsets != (0, 0):
            raise ValueError("offset needs a model with one score: of numbers, or of two classes")
        return Scaling(np.log(dataset.totals.weights() / dataset.totals.total()))
    if loss.link.name == "sigmoid":
        negatives, positives = dataset.totals.weights()
        mean_offset = 0.0 if offsets == (0, 0) else weighted_mean(dataset, offsets_of)
        return Scaling(np.array([math.log(positives / negatives) - mean_offset]))

    if isinstance(loss, Pinball):
        range_of(dataset, values_less_offsets, "y")
        centre = _quantile_of(dataset, values_less_offsets, loss.quantile)
        scale = _quantile_of(dataset, partial(_distances, centre=centre), 0.5)
        scale = 1.0 if math.isnan(scale) else scale * _narrowing(dataset)
        return Scaling(np.zeros(1), centre, scale, is_linear=True)

    if loss.link.name == "identity":
        low, high = range_of(dataset, values_less_offsets, "y")
        centre = min(max(weighted_mean(dataset, values_less_offsets), low), high)
        width = (high - low) or 1.0
        variance = weighted_mean(dataset, partial(_squared_deviations, centre=centre, unit=width))
        scale = math.sqrt(variance) * width or width
        return Scaling(np.zeros(1), centre, scale, is_linear=True)

    range_of(dataset, values_of, "y")
    mean = weighted_mean(dataset, values_of)
    if mean == 0:
        raise ValueError(f"y is 0 in every row, and loss={loss.name!r} needs some that is above 0")
    exposure = weighted_mean(dataset, partial(relative_exposures, top=offsets.high))
    return Scaling(np.array([-math.log(exposure) - offsets.high]), 0.0, mean)


def weight_unit(dataset: Dataset) -> float:
    """What a weight of 1 counts for, where the kernels add up whole numbers."""
    return math.ldexp(1.0, _TOTAL_WEIGHT_BITS - math.frexp(dataset.totals.total())[1])


def weighted_mean(dataset: Dataset, read: Callable[[Partition], Floats]) -> float:
    """The weighted mean over all the training rows, whatever their order."""
    sums = dataset.partitions.ask_partitions(partial(_weighted_sum, read=read))
    return rounded(sum(sums)) / dataset.totals.total()


def _weighted_sum(partition: Partition, read: Callable[[Partition], Floats]) -> int:
    weights = partition.in_training(partition.weights)
    return exact_sum(read(partition) * (1.0 if weights is None else weights))


def _quantile_of(dataset: Dataset, read: Callable[[Partition], Floats], share: float) -> float:
    def weigh(prefix: bytes) -> Floats:
        question = partial(_weigh_partition, read=read, unit=weight_unit(dataset), prefix=prefix)
        return np.sum(dataset.partitions.ask_partitions(question), axis=0)

    return find_quantile(weigh, share)


def _weigh_partition(
    partition: Partition, read: Callable[[Partition], Floats], unit: float, prefix: bytes
) -> Floats:
    return weigh_next_byte(read(partition), partition.training_weights() * unit, prefix)


def _narrowing(dataset: Dataset) -> float:
    """What a quantile's scale, and so the loss's rounded corner, is multiplied by.

    A quantile that lies at a tie is missed by about the corner's width. But a narrow corner slows
    the fit, so it narrows only with each whole tenth of the weight that the commonest target has.
    """
    question = partial(_weigh_buckets, unit=weight_unit(dataset))
    weights = np.sum(dataset.partitions.ask_partitions(question), axis=0)
    tied_share = math.floor(10 * weights.max() / weights.sum()) / 10
    return max((1 - tied_share) ** 4, _NARROWEST)


def _weigh_buckets(partition: Partition, unit: float) -> Floats:
    """Equal targets fall in one bucket, and the rest spread thinly over all."""
    buckets = mix(hash_values(values_less_offsets(partition))) % _TIE_BUCKETS
    weights = np.ceil(partition.training_weights() * unit)
    return to_host(np.bincount(buckets.astype(np.intp), weights, _TIE_BUCKETS)).astype(np.float64)


def range_of(dataset: Dataset, read: Callable[[Partition], Floats], name: str) -> NumberRange:
    """The range over all the training rows. Numbers too large to work with are refused."""
    parts = dataset.partitions.ask_partitions(partial(_partition_range, read=read))
    low, high = found = NumberRange.merge(parts)
    if max(-low, high) > _LARGEST_VALUE:
        raise ValueError(f"{name} has numbers beyond {_LARGEST_VALUE:g}; divide it by a constant")
    return found


def _partition_range(partition: Partition, read: Callable[[Partition], Floats]) -> NumberRange:
    return NumberRange.of(read(partition))


def values_of(partition: Partition) -> Floats:
    """The training rows' targets."""
    return partition.in_training(partition.values)


def offsets_of(partition: Partition) -> Floats:
    """The training rows' offsets."""
    if partition.offset is None:
        return partition.xp.zeros(partition.n_training_rows)
    return partition.in_training(partition.offset)


def values_less_offsets(partition: Partition) -> Floats:
    """What a linear model has left to fit."""
    return values_of(partition) - offsets_of(partition)


def relative_exposures(partition: Partition, top: float) -> Floats:
    """The training rows' exposures, as shares of the one whose offset is `top`."""
    logs = offsets_of(partition) - top
    for block in row_slices(len(logs), 1, _CACHED_ROWS if partition.xp is np else len(logs)):
        logs[block] = formulas.exp(logs[block])  # A GPU's own `exp` would round otherwise.
    return logs


def _squared_deviations(partition: Partition, centre: float, unit: float) -> Floats:
    return np.square((values_less_offsets(partition) - centre) / unit)


def _distances(partition: Partition, centre: float) -> Floats:
    """Rows at the centre are left out, as NaN, since they may be the most."""
    distances = np.abs(values_less_offsets(partition) - centre)
    return np.where(distances > 0, distances, np.nan)
