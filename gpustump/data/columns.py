"""One column as the user gave it: numbers, or labels."""

import datetime
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Array

Unit: TypeAlias = Literal["number", "date", "duration"]
Label: TypeAlias = str | int | float | bool

_NUMBER_TYPES = (Real, Decimal, np.bool_)
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9, "ps": 10**12, "fs": 10**15}


@dataclass(frozen=True, eq=False)
class Numbers:
    """NaN is missing. Dates are seconds since 1970 in UTC, and durations are seconds."""

    values: Array
    unit: Unit = "number"


@dataclass(frozen=True, eq=False)
class Labelled:
    """Each row is `labels[code]`, or missing where its code is -1."""

    codes: NDArray[np.integer[Any]]
    labels: Sequence[Any]
    declared: bool = False  # Its type says that it is categorical.
    ordered: bool = False  # and that `labels` are in rising order


Column: TypeAlias = Numbers | Labelled


def is_missing(value: object) -> bool:
    """Whether this is None, a NaN, a NaT or pandas' NA."""
    return value is None or (value == value) is not True and (value == value) is not np.True_


def is_number(value: object) -> bool:
    """Whether this is a real number of any type. NumPy counts its durations as integers."""
    return isinstance(value, _NUMBER_TYPES) and not isinstance(value, np.timedelta64)


def factorize(values: Sequence[Hashable]) -> Labelled:
    """Number the distinct values in order of appearance."""
    code_of = dict.fromkeys(values, -1)
    labels = [value for value in code_of if not is_missing(value)]
    code_of.update(zip(labels, range(len(labels)), strict=True))
    return Labelled(np.fromiter(map(code_of.__getitem__, values), np.intp, len(values)), labels)


def from_array(values: NDArray[Any]) -> Column:
    """Read a one-dimensional NumPy array of any type."""
    if values.dtype.kind in "biuf":
        return Numbers(values)
    if values.dtype.kind in "Mm":
        return _seconds(values)
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported; pass the real and imaginary parts apart")
    cells = values.tolist()
    try:
        return settle(factorize(cells))
    except TypeError:
        for cell in cells:
            if not isinstance(cell, Hashable):
                raise TypeError(
                    f"a cell holds a {type(cell).__name__}; every cell of the argument must be "
                    "a string, a number, a date or missing"
                ) from None
        raise


def settle(column: Labelled) -> Column:
    """The column as numbers if its labels are all numbers, all dates or all durations."""
    labels = column.labels
    if all(map(is_number, labels)):
        known = Numbers(np.array(labels, np.float64))
    elif all(isinstance(label, datetime.date | np.datetime64) for label in labels):
        known = _seconds(np.array([_datetime64(label) for label in labels]))
    elif all(isinstance(label, datetime.timedelta | np.timedelta64) for label in labels):
        known = _seconds(np.array([np.timedelta64(_exact(label)) for label in labels]))
    else:
        return column
    return Numbers(np.append(known.values, np.nan)[column.codes], known.unit)


def plain_label(label: Any) -> Label:
    """A category's label as a plain Python value, so that it is the same from every library."""
    if is_number(label):
        label = label.item() if isinstance(label, np.generic) else label
        return label if isinstance(label, int) else float(label)
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)


def _exact(moment: Any) -> Any:
    """pandas' scalars hold nanoseconds, which NumPy would drop as it reads their base class."""
    return moment.to_numpy() if hasattr(moment, "to_numpy") else moment


def _datetime64(moment: Any) -> np.datetime64:
    moment = _exact(moment)
    if getattr(moment, "tzinfo", None) is not None:
        moment = moment.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(moment)


def _seconds(values: NDArray[Any]) -> Numbers:
    """The same instant gives the same float in every unit."""
    kind = values.dtype.kind
    tick, _ = np.datetime_data(values.dtype)
    if tick not in _TICKS_PER_SECOND:
        tick = "s"
    per_second = _TICKS_PER_SECOND.get(tick, 1)
    whole, rest = np.divmod(values.astype(f"{kind}8[{tick}]").view(np.int64), per_second)
    seconds = np.where(np.isnat(values), np.nan, whole + rest / per_second)
    return Numbers(seconds, "date" if kind == "M" else "duration")
