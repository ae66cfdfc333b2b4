"""The target: which class each row belongs to."""

import warnings
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import DataConversionWarning

from gpustump.data.arrays import as_array, to_host
from gpustump.data.columns import Labelled, factorize, is_number
from gpustump.data.frames import is_labelled, labels_of
from gpustump.data.sample import spread

MAX_CLASSES = 1000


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
        return Labels(classes, codes[self.codes])


def read_labels(y: Any, n_rows: int, name: str = "y") -> Labels:
    """Read labels of any hashable kind from any container."""
    if y is None:
        raise ValueError(f"this requires {name} to be passed, but the target {name} is None")
    series = nw.from_native(y, series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and is_labelled(series):
        _check_length((len(series),), n_rows, name)
        return _from_labelled(labels_of(series), name)
    values = series.to_numpy() if isinstance(series, nw.Series) else _to_array(y)
    if values.ndim == 2 and values.shape[1] == 1:
        warnings.warn(
            f"A column-vector y was passed when a 1d array was expected; use {name}.ravel()",
            DataConversionWarning,
            stacklevel=2,
        )
        values = values[:, 0]
    _check_length(values.shape, n_rows, name)
    if values.dtype == object:
        return _from_labelled(factorize(values.tolist()), name)
    return _from_sortable(values, name)


def _to_array(y: Any) -> NDArray[Any]:
    if isinstance(y, list | tuple):
        types = set(map(type, y))
        # NumPy would unpack tuples, and turn numbers into text if some labels are text.
        if tuple in types or (str in types and len(types) > 1):
            return np.fromiter(y, object, len(y))
    return to_host(as_array(y))


def _check_length(shape: tuple[int, ...], n_rows: int, name: str) -> None:
    if shape != (n_rows,):
        raise ValueError(
            f"{name} should be a 1d array with a label for each of the {n_rows} rows, "
            f"but has shape {shape}"
        )


def _from_sortable(values: NDArray[Any], name: str) -> Labels:
    # A sample usually shows every class, and two are told apart without sorting the rows.
    classes = np.unique(values[spread(len(values), 4096)])
    _check_classes(classes, values, name)
    if len(classes) == 2:
        second = values == classes[1]
        if np.count_nonzero(second) + np.count_nonzero(values == classes[0]) == len(values):
            return Labels(classes, second.view(np.uint8))
    classes = np.unique(values)
    _check_classes(classes, values, name)
    return Labels(classes, classes.searchsorted(values).astype(np.uint16))


def _from_labelled(column: Labelled, name: str) -> Labels:
    if column.codes.min() < 0:
        raise _missing_label(int(column.codes.argmin()), name)
    seen = np.flatnonzero(np.bincount(column.codes)).tolist()
    try:
        seen.sort(key=lambda code: column.labels[code])
    except TypeError:
        seen.sort(key=lambda code: repr(column.labels[code]))
    labels = [column.labels[code] for code in seen]
    classes = np.array(labels) if all(map(is_number, labels)) else np.fromiter(labels, object)
    _check_classes(classes, classes, name)
    rank = np.zeros(len(column.labels), np.uint16)
    rank[seen] = np.arange(len(seen))
    return Labels(classes, rank.take(column.codes))


def _check_classes(classes: NDArray[Any], values: NDArray[Any], name: str) -> None:
    if classes.dtype.kind in "fmM" and not np.isfinite(classes).all():
        raise _missing_label(int(np.isfinite(values).argmin()), name)
    if classes.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}")
    if classes.dtype.kind == "f" and len(fractions := classes[classes % 1 != 0]):
        raise ValueError(
            f"Unknown label type: {name} is continuous (it holds {fractions[0]}), and this is a "
            "classifier; give whole numbers or text as labels"
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"{name} has more than {MAX_CLASSES:,} classes, which is the limit; "
            "is it an ID or a measurement rather than a label?"
        )


def _missing_label(row: int, name: str) -> ValueError:
    return ValueError(
        f"{name} has a missing label (None, NaN or infinity) at row {row}; drop such rows or label them"
    )
