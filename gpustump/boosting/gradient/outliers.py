"""Warning when one row's target drowns out all the other rows."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpustump.boosting.gradient.losses import Loss
from gpustump.boosting.gradient.scaling import Scaling
from gpustump.data.dataset import Dataset
from gpustump.data.partition import Partition
from gpustump.data.warning import warn

_FEWEST_ROWS = 100
_DOMINANT_SHARE = 0.9


class _Losses(NamedTuple):
    """Of one partition, before any stump."""

    largest: float
    total: float
    worst_target: float


def warn_of_a_dominant_row(dataset: Dataset, loss: Loss, scaling: Scaling) -> None:
    """No bag can predict such a row while holding it out, so the fit stops at once."""
    if dataset.has_classes or dataset.totals.n_rows < _FEWEST_ROWS:
        return
    parts = dataset.partitions.ask_partitions(partial(_first_losses, loss=loss, scaling=scaling))
    worst, total = max(parts), sum(part.total for part in parts)
    if total > 0 and worst.largest > _DOMINANT_SHARE * total:
        warn(
            f"one row, whose y is {worst.worst_target:g}, has {worst.largest / total:.0%} of the "
            "loss, so the model may learn little from the others; correct or cap that value, or "
            "fit the logarithm of y"
        )


def _first_losses(partition: Partition, loss: Loss, scaling: Scaling) -> _Losses:
    if partition.n_training_rows == 0:
        return _Losses(0.0, 0.0, 0.0)
    training = partition.in_training
    values, offset = training(partition.values), training(partition.offset)
    targets = scaling.targets(values, training(partition.labels.codes), offset)
    losses = loss.of_rows(targets, scaling.first_scores(len(values), offset))
    if partition.weights is not None:
        losses *= training(partition.weights)
    row = np.argmax(losses)
    return _Losses(float(losses[row]), float(losses.sum()), float(values[row]))
