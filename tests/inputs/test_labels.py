"""Labels of any hashable kind, from any container."""

import datetime as dt
import enum
from collections import namedtuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpustump.inputs.labels import read_labels
from tests.support.models import fingerprint, fit, small_table

X, Y = small_table()
Colour = enum.Enum("Colour", {"BLUE": "blue", "RED": "red"}, type=str)
Shape = enum.Enum("Shape", ["ROUND", "SQUARE"])
Pair = namedtuple("Pair", "a b")


def polars_series(labels):
    return pytest.importorskip("polars").Series(labels)


CONTAINERS = {
    "list": list,
    "array": np.array,
    "objects": lambda labels: np.array(labels, object),
    "pandas": pd.Series,
    "pandas array": pd.array,
    "pandas nullable": lambda labels: pd.Series(labels).convert_dtypes(),
    "pandas arrow": lambda labels: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(labels))),
    "pandas category": lambda labels: pd.Series(labels, dtype="category"),
    "pandas index": pd.Index,
    "arrow": pa.array,
    "arrow dictionary": lambda labels: pa.array(labels).dictionary_encode(),
    "arrow chunks": lambda labels: pa.chunked_array([labels[:9], labels[9:]]),
    "polars": polars_series,
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("classes", [[False, True], [-1, 1], [2.0, 7.0], ["no", "yes"]], ids=str)
def test_every_container_of_labels_gives_the_same_model(classes, container):
    y = CONTAINERS[container]([classes[code] for code in Y])
    model, expected = fit(X, y), fit(X, Y)
    assert model.classes_.tolist() == classes
    assert fingerprint(model) == fingerprint(expected)
    assert model.score(X, y) == expected.score(X, Y)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("classes", [[False, True], [-1, 1], ["no", "yes"]], ids=str)
def test_a_missing_label_is_found_in_every_container(classes, container):
    labels = [None if row == 13 else classes[code] for row, code in enumerate(Y)]
    with pytest.raises(ValueError, match=r"missing label.*row 13"):
        fit(X, CONTAINERS[container](labels))


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_of_weights_gives_the_same_model(container):
    weights = [row % 3 for row in range(len(Y))]
    model = fit(X, Y, CONTAINERS[container](weights))
    assert fingerprint(model) == fingerprint(fit(X, Y, np.array(weights, float)))


@pytest.mark.parametrize(
    "classes",
    [
        [(0, "a"), (1, "b")],
        [Pair(0, 1), Pair(1, 0)],
        [frozenset(), frozenset("a")],
        [b"a", b"b"],
        ["1", 1],
        [dt.date(2020, 1, 1), dt.date(2021, 1, 1)],
        [2**70, 2**70 + 1],
        [-1, 2**63 + 1],
        list(Colour),
        list(Shape),
    ],
    ids=str,
)
def test_predictions_are_the_labels_that_were_given(classes):
    y = [classes[code] for code in (0, 0, 1, 1)]
    model = fit([[0], [1], [2], [3]], y)
    predicted = model.predict([[0], [1], [2], [3]]).tolist()
    assert [(label, type(label)) for label in predicted] == [(label, type(label)) for label in y]
    assert model.score([[0], [1], [2], [3]], y) == 1


def test_nan_among_text_labels_is_not_a_class():
    with pytest.raises(ValueError, match=r"missing label.*row 2"):
        read_labels([*np.array(["a", "b"]), np.nan], 3)
    with pytest.warns(match="column-vector"), pytest.raises(ValueError, match="missing label"):
        read_labels([["a"], ["b"], [np.nan]], 3)


@pytest.mark.parametrize("dtype", ["i1", "i8", "u8", "f4", "U3", "T", object])
@pytest.mark.parametrize("n_common", [1, 2, 5])
@pytest.mark.parametrize("rare", [-1, 1, 99])
def test_a_class_in_one_row_of_many_is_found(rare, n_common, dtype):
    y = np.arange(50_000) % n_common * 2
    y[31_007] = rare
    y = y.astype(dtype)
    labels = read_labels(y, len(y))
    assert labels.classes.tolist() == sorted(set(y.tolist()))
    assert_array_equal(labels.classes[labels.codes], y)
