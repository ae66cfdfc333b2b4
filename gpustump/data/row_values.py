"""The numbers that come with each row: its weight, its offset, or a target of numbers."""

from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from gpustump.data.arrays import Floats, as_array, to_host
from gpustump.data.warning import warn


def read_weights(sample_weight: Any, n_rows: int, name: str = "sample_weight") -> Floats | None:
    """Check the weights of a whole table, and return them as float64."""
    if sample_weight is None:
        return None
    weights = read_partition_weights(sample_weight, n_rows, name)
    with np.errstate(over="ignore"):
        check_total_weight(weights.sum(), name)
    return weights


def read_partition_weights(sample_weight: Any, n_rows: int, name: str) -> Floats:
    """`read_weights` for a part of a table, whose weights may all be zero."""
    weights = _one_per_row(_as_floats(sample_weight, name), n_rows, name, "weight")
    if not (weights.min() >= 0 and weights.max() < np.inf):
        row = int(np.argmin((weights >= 0) & (weights < np.inf)))
        fault = "NaN" if np.isnan(weights[row]) else "negative" if weights[row] < 0 else "infinite"
        raise ValueError(f"{name} is {fault} at row {row}; weights must be finite and at least 0")
    return weights


def check_total_weight(total: float, name: str) -> None:
    """Raise unless the sum of all the rows' weights is one to divide by."""
    if total == 0:
        raise ValueError(f"{name} is zero for every row; at least one weight must be above zero")
    if total == np.inf:
        raise ValueError(f"the sum of {name} overflows; divide all the weights by a constant")


def read_numbers(given: Any, n_rows: int, name: str) -> Floats:
    """A finite number for each row."""
    if given is None:
        raise ValueError(f"this requires {name} to be passed, but the target {name} is None")
    values = _as_floats(given, name)
    if values.shape[1:] == (1,):
        warn(
            f"A column-vector y was passed when a 1d array was expected; use {name}.ravel()",
            DataConversionWarning,
        )
        values = values[:, 0]
    values = _one_per_row(values, n_rows, name, "number")
    if not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        fault = "NaN" if np.isnan(values[row]) else "infinite"
        raise ValueError(f"{name} is {fault} at row {row}; correct such rows, or drop them")
    return values


def _as_floats(given: Any, name: str) -> Floats:
    try:
        values = to_host(as_array(given))
        if values.dtype.kind in "cMm":
            raise TypeError(f"it holds {values.dtype}")
        return values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error


def _one_per_row(values: Floats, n_rows: int, name: str, noun: str) -> Floats:
    if values.ndim == 0:
        return np.full(n_rows, values)
    if values.shape != (n_rows,):
        raise ValueError(
            f"{name} has shape {values.shape}; expected one {noun} per row, ({n_rows},)"
        )
    return values
