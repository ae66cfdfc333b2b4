"""What `score` measures. Each partition is summed where it is, so a table may be on Dask."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from gpustump.inputs.arrays import Array, Floats, is_dask, to_host
from gpustump.inputs.labels import read_labels
from gpustump.inputs.partition import Inputs
from gpustump.inputs.row_values import check_total_weight, read_numbers, read_partition_weights

Predict: TypeAlias = Callable[..., Array]
"""Takes X and `offset`."""


def accuracy(predict: Predict, inputs: Inputs) -> float:
    """The share of the rows' weight that is given the right class."""
    weights, rights = _by_partition(_sum_rights, predict, inputs)
    return float(rights.sum() / weights.sum())


def r2(predict: Predict, inputs: Inputs) -> float:
    """One less the weighted squared error, as a share of that of predicting the mean."""
    weights, means, deviations, errors = _by_partition(_sum_squares, predict, inputs)
    between = (weights * np.square(means - np.average(means, weights=weights))).sum()
    if (variation := deviations.sum() + between) == 0:
        return float(errors.sum() == 0)
    return float(1 - errors.sum() / variation)


def _by_partition(
    add_up: Callable[[Predict, Inputs], tuple[float, ...]], predict: Predict, inputs: Inputs
) -> Floats:
    """(sums, partitions). The first sum is that of the weights."""
    if is_dask(inputs.X):
        from gpustump.cluster.scoring import ask_pieces

        answers = ask_pieces(partial(add_up, predict), inputs)
    else:
        answers = [add_up(predict, inputs)]
    sums = np.array(answers).T
    check_total_weight(sums[0].sum(), "sample_weight")
    return sums


def _sum_rights(predict: Predict, inputs: Inputs) -> tuple[float, ...]:
    """The weight of all the rows, and of those that are right."""
    predicted = predict(inputs.X, offset=inputs.offset)
    labels = read_labels(inputs.y, len(predicted))
    if (labels.classes.dtype.kind in "biuf") != (predicted.dtype.kind in "biuf"):
        labels.recode(np.unique(predicted), "y")  # Raises, naming labels of the wrong kind.
    weights = _weights(inputs.sample_weight, len(predicted))
    return weights.sum(), (weights * (labels.classes.take(labels.codes) == predicted)).sum()


def _sum_squares(predict: Predict, inputs: Inputs) -> tuple[float, ...]:
    """The weight, the mean of y, and the weighted squares of its deviations and of the errors."""
    predicted = to_host(predict(inputs.X, offset=inputs.offset))
    values = read_numbers(inputs.y, len(predicted), "y")
    weights = _weights(inputs.sample_weight, len(predicted))
    mean = (weights * values).sum() / (weights.sum() or 1)
    deviations, errors = values - mean, values - predicted
    return weights.sum(), mean, (weights * deviations**2).sum(), (weights * errors**2).sum()


def _weights(sample_weight: Any, n_rows: int) -> Floats:
    given = 1.0 if sample_weight is None else sample_weight
    return read_partition_weights(given, n_rows, "sample_weight")
