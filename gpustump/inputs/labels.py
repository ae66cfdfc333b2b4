"""The target: which class each row belongs to, and how many rows each class has.

Weights are added up exactly, as integers, so that no total depends on the order of the rows.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import DataConversionWarning

from gpustump.inputs.arrays import (
    Array,
    Floats,
    Integers,
    as_array,
    device_of,
    moved,
    namespace,
    to_host,
)
from gpustump.inputs.columns import Labelled, factorize_objects, is_number
from gpustump.inputs.source import is_labelled, labels_of
from gpustump.inputs.table import row_slices
from gpustump.messages import warn

MAX_CLASSES = 1000

_SAMPLE_ROWS = 4096
_NUMBERS_AND_ROWS = (int, float, np.bool_, np.number, list, np.ndarray)

_FINEST_EXPONENT = -1074  # Every float64 is a whole multiple of two to this power.
_BLOCK_BITS, _DEVICE_BLOCK_BITS = 15, 24


@dataclass(frozen=True, eq=False)
class Labels:
    """Row i is of class `classes[codes[i]]`. The classes are sorted."""

    classes: NDArray[Any]
    codes: NDArray[np.integer[Any]]

    def recode(self, classes: NDArray[Any], name: str) -> "Labels":
        """The same labels, numbered by a fitted model's classes."""
        code_of = {label: code for code, label in enumerate(classes.tolist())}
        if unknown := [label for label in self.classes.tolist() if label not in code_of]:
            raise ValueError(
                f"{name} has labels that were not in the training rows: {unknown[:10]}"
            )
        codes = np.array([code_of[label] for label in self.classes.tolist()], np.uint16)
        return self.renumbered(classes, codes)

    def renumbered(self, classes: NDArray[Any], new_codes: NDArray[np.uint16]) -> "Labels":
        """The labels once class c has become `classes[new_codes[c]]`."""
        return Labels(classes, moved(new_codes, namespace(self.codes))[self.codes])


@dataclass(frozen=True, eq=False)
class ClassTotals:
    """The rows whose weight is above zero, by class. A target of numbers counts as one class."""

    classes: NDArray[Any]
    sizes: Integers  # rows of each class
    sums: list[int]  # of each class's weights, from `exact_sums`
    heaviest: float

    @classmethod
    def of(cls, labels: Labels, weights: Floats | None) -> "ClassTotals":
        """Count some rows. Weights of None are all 1."""
        classes, codes = labels.classes, labels.codes
        if weights is None:
            sizes = count_classes(codes, len(classes))
            return cls(classes, sizes, [size << -_FINEST_EXPONENT for size in sizes.tolist()], 1.0)
        sizes = count_classes(codes if weights.all() else codes[weights > 0], len(classes))
        sums = exact_sums(weights, codes, len(classes))
        return cls(classes, sizes, sums, float(weights.max()) if len(weights) else 0.0)

    @classmethod
    def merge(cls, parts: Sequence["ClassTotals"]) -> "ClassTotals":
        """The totals of several partitions, which list the same classes."""
        sizes = np.sum([part.sizes for part in parts], axis=0)
        sums = [sum(own) for own in zip(*(part.sums for part in parts), strict=True)]
        return cls(parts[0].classes, sizes, sums, max(part.heaviest for part in parts))

    @property
    def n_rows(self) -> int:
        """The rows of all classes."""
        return int(self.sizes.sum())

    @property
    def scored_classes(self) -> range:
        """The classes that get a score of their own."""
        return scored_classes(len(self.classes))

    def require_two_classes(self) -> None:
        """Raise unless there is something to tell apart."""
        if len(present := self.classes[self.sizes > 0].tolist()) < 2:
            raise ValueError(
                f"y has only one class ({present[0]!r}) among the rows whose weight is above "
                "zero; a classifier needs rows of at least two"
            )

    def total(self) -> float:
        """The weight of all rows."""
        return rounded(sum(self.sums))

    def weights(self) -> Floats:
        """Each class's total weight."""
        return np.array([rounded(exact) for exact in self.sums])


def read_labels(y: Any, n_rows: int, name: str = "y", xp: Any = np) -> Labels:
    """Read labels of any hashable kind from any container. The codes are an array of `xp`."""
    labels = _labels_where_given(y, n_rows, name)
    return Labels(labels.classes, moved(labels.codes, xp))


def scored_classes(n_classes: int) -> range:
    """The classes that get a score of their own. Of two, the first's is minus the second's."""
    return range(1, 2) if n_classes == 2 else range(n_classes)


def merge_classes(parts: Sequence[NDArray[Any]], name: str) -> NDArray[Any]:
    """The classes of a target, from those of its parts."""
    if len(parts) == 1:
        return parts[0]
    if len({part.dtype.kind for part in parts}) > 1:  # NumPy would turn numbers into text.
        parts = [part.astype(object) for part in parts]
    labels = np.concatenate(parts)
    return read_labels(labels, len(labels), name).classes


def exact_sums(values: Floats, codes: NDArray[Any], n_codes: int) -> list[int]:
    """The sum of the finite values that have each code, as a multiple of the smallest float64."""
    sums = [0] * n_codes
    for block, digits, shift in _digits(values):
        for code, total in enumerate(_sum_by_code(digits, codes[block], n_codes)):
            sums[code] += int(total) << shift
    return sums


def exact_sum(values: Array) -> int:
    """`exact_sums` of all the values together. They may be on a GPU."""
    return sum(int(digits.sum()) << shift for _, digits, shift in _digits(values))


def rounded(exact: int) -> float:
    """The float nearest to an exact sum."""
    try:
        return exact / (1 << -_FINEST_EXPONENT)
    except OverflowError:
        return math.inf


def count_classes(codes: NDArray[Any], n_classes: int) -> Integers:
    """The rows of each class."""
    if n_classes > 2:
        return to_host(np.bincount(codes, minlength=n_classes))
    n_second = int(np.count_nonzero(codes))  # This is many times as fast.
    return np.array([len(codes) - n_second, n_second][:n_classes])


def _sum_by_code(digits: Array, codes: Array, n_codes: int) -> list[float]:
    if n_codes > 2:
        return np.bincount(codes, digits).tolist()
    second = float((digits * codes).sum())  # A GPU's threads would queue to add to just two sums.
    return [float(digits.sum()) - second, second][:n_codes]


def _labels_where_given(y: Any, n_rows: int, name: str) -> Labels:
    if y is None:
        raise ValueError(f"this requires {name} to be passed, but the target {name} is None")
    series = (
        None if type(y) is np.ndarray else nw.from_native(y, series_only=True, pass_through=True)
    )
    if isinstance(series, nw.Series) and is_labelled(series):
        _check_length((len(series),), n_rows, name)
        return _from_labelled(labels_of(series), name)
    values = series.to_numpy() if isinstance(series, nw.Series) else _to_array(y)
    if values.shape[1:] == (1,):
        warn(
            f"A column-vector y was passed when a 1d array was expected; use {name}.ravel()",
            DataConversionWarning,
        )
        values = values[:, 0]
    _check_length(values.shape, n_rows, name)
    if values.dtype.kind in "OT":
        return _from_labelled(factorize_objects(values.astype(object, copy=False)), name)
    return _from_sortable(values, name)


def _to_array(y: Any) -> Array:
    if not isinstance(y, list | tuple):
        return as_array(y)
    # NumPy would unpack tuples, turn numbers into text beside text, and round huge integers.
    types = set(map(type, y))
    if len(types) == 1 and types <= {str, np.str_, np.datetime64, np.timedelta64}:
        return np.array(y)
    if not all(issubclass(kind, _NUMBERS_AND_ROWS) for kind in types):
        return np.fromiter(y, object, len(y))
    values = np.array(y)
    is_changed = values.dtype.kind == "U" or (values.dtype.kind == "f" and types == {int})
    return np.array(y, object) if is_changed else values


def _check_length(shape: tuple[int, ...], n_rows: int, name: str) -> None:
    if shape != (n_rows,):
        raise ValueError(
            f"{name} should be a 1d array with a label for each of the {n_rows} rows, "
            f"but has shape {shape}"
        )


def _from_sortable(values: Array, name: str) -> Labels:
    """A sample usually shows every class, so the rows need no sorting."""
    with device_of(values):
        classes = np.unique(to_host(values[:: 1 + len(values) // _SAMPLE_ROWS]))
        if len(classes) == 2:
            second = values == classes[1]
            if ((values != classes[0]) == second).all():
                _check_classes(classes, values, name)
                return Labels(classes, second.view(np.uint8))
        while True:
            _check_classes(classes, values, name)
            known = moved(classes, namespace(values))
            codes: Array = np.searchsorted(known[:-1], values).astype(np.uint16)
            if not (missed := known.take(codes) != values).any():
                return Labels(classes, codes)
            classes = np.union1d(classes, to_host(np.unique(values[missed])))


def _from_labelled(column: Labelled, name: str) -> Labels:
    if column.codes.min() < 0:
        raise _missing_label(int(column.codes.argmin()), name)
    seen = np.flatnonzero(np.bincount(column.codes)).tolist()
    labels = [column.labels[code] for code in seen]
    if all(map(is_number, labels)):
        numbers = np.array(labels)
        if numbers.dtype != object and numbers.tolist() == labels:
            values = np.zeros(len(column.labels), numbers.dtype)
            values[seen] = numbers
            return _from_sortable(values.take(column.codes), name)
    _check_count(len(seen), name)
    try:
        seen.sort(key=lambda code: column.labels[code])
    except TypeError:
        seen.sort(key=lambda code: repr(column.labels[code]))
    classes = np.fromiter((column.labels[code] for code in seen), object)
    rank = np.zeros(len(column.labels), np.uint16)
    rank[seen] = np.arange(len(seen))
    return Labels(classes, rank.take(column.codes))


def _check_classes(classes: NDArray[Any], values: Array, name: str) -> None:
    if classes.dtype.kind in "fmM" and not np.isfinite(classes).all():
        raise _missing_label(int(np.isfinite(to_host(values)).argmin()), name)
    if classes.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}")
    if classes.dtype.kind == "f" and len(fractions := classes[classes % 1 != 0]):
        raise ValueError(
            f"Unknown label type: {name} is continuous (it holds {fractions[0]}), and this is a "
            "classifier; give whole numbers or text as labels"
        )
    _check_count(len(classes), name)


def _check_count(n_classes: int, name: str) -> None:
    if n_classes > MAX_CLASSES:
        raise ValueError(
            f"{name} has more than {MAX_CLASSES:,} classes, which is the limit; "
            "is it an ID or a measurement rather than a label?"
        )


def _missing_label(row: int, name: str) -> ValueError:
    return ValueError(
        f"{name} has a missing label (None, NaN or infinity) at row {row}; "
        "drop such rows or label them"
    )


def _digits(values: Array) -> Iterator[tuple[slice, Array, int]]:
    """Take the leading bits off each block of values, until none are left.

    Yields them as whole numbers so narrow that they add up without rounding, and with them the
    shift that makes multiples of the smallest float64.
    """
    block_bits = _BLOCK_BITS if namespace(values) is np else _DEVICE_BLOCK_BITS
    for block in row_slices(len(values), 1, 1 << block_bits):
        rest = values[block]
        while (largest := float(np.abs(rest).max())) > 0:
            exponent = max(math.frexp(largest)[1] - (53 - block_bits), _FINEST_EXPONENT)
            unit = math.ldexp(1.0, exponent)
            with np.errstate(under="ignore"):
                digits = np.trunc(rest / unit)
                rest = rest - digits * unit
            yield block, digits, exponent - _FINEST_EXPONENT
