"""The numbers that come with each row: its weight, offset or exposure, or a target of numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from gpustump.inputs.arrays import Floats, as_array, as_float64, device_of, moved, namespace
from gpustump.messages import warn

_LARGEST_LOG_EXPOSURE = 300.0  # Sums of exposures must stay finite, and above 0.


@dataclass(frozen=True)
class FittedWith:
    """What came with a model's training rows. Its scores are wrong for rows that lack the same."""

    offset: bool = False  # whether any row had one
    weights: bool = False  # whether the rows' weights differed
    counts: bool = False  # whether an additive fit took the rows for counts
    weight_unit: float = 1.0  # the user's weight that a count of 1 stands for
    exposure: int | None = None  # the column that multiplies each prediction

    @property
    def has_any_offset(self) -> bool:
        """Whether the rows had an offset of their own, or one from an exposure."""
        return self.offset or self.exposure is not None


def read_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    """Check the weights of a whole table, and return them as float64."""
    if sample_weight is None:
        return None
    weights = read_partition_weights(sample_weight, n_rows, "sample_weight")
    with np.errstate(over="ignore"):
        check_total_weight(weights.sum(), "sample_weight")
    return weights


def read_partition_weights(sample_weight: Any, n_rows: int, name: str, xp: Any = np) -> Floats:
    """`read_weights` for a part of a table, whose weights may all be zero. An array of `xp`."""
    weights = _one_per_row(_as_floats(sample_weight, name, xp), n_rows, name, "weight")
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


def read_numbers(given: Any, n_rows: int, name: str, xp: Any = np) -> Floats:
    """A finite number for each row, as an array of `xp`."""
    if given is None:
        raise ValueError(f"this requires {name} to be passed, but the target {name} is None")
    values = _as_floats(given, name, xp)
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


def check_exposures(exposures: Floats, column: str | int, allow_zero: bool = False) -> None:
    """Raise unless every exposure is finite and above 0. Only a prediction may have one of 0."""
    is_valid = np.isfinite(exposures) & (exposures >= 0 if allow_zero else exposures > 0)
    if not is_valid.all():
        row = int(is_valid.argmin())
        value = "missing" if np.isnan(exposures[row]) else f"{exposures[row]:g}"
        raise ValueError(
            f"the exposure, column {column!r}, is {value} at row {row}; give every row a number "
            f"{'of at least' if allow_zero else 'above'} 0, or drop such rows"
        )


def exposures_of(offset: Floats) -> Floats:
    """The exposure that each offset stands for, under a log link."""
    return np.exp(offset.clip(-_LARGEST_LOG_EXPOSURE, _LARGEST_LOG_EXPOSURE))


def _as_floats(given: Any, name: str, xp: Any) -> Floats:
    try:
        values = as_array(given)
        if values.dtype.kind in "cMm":
            raise TypeError(f"it holds {values.dtype}")
        with device_of(values):
            floats = as_float64(values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error
    return moved(floats, xp)


def _one_per_row(values: Floats, n_rows: int, name: str, noun: str) -> Floats:
    if values.ndim == 0:
        return namespace(values).full(n_rows, float(values))
    if values.shape != (n_rows,):
        raise ValueError(
            f"{name} has shape {values.shape}; expected one {noun} per row, ({n_rows},)"
        )
    return values
