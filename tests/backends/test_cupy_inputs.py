"""Rows that are given on the card stay there, and get the model that they would on the host."""

import sys
from collections import defaultdict
from contextlib import contextmanager

import numpy as np
import pytest
from sklearn.base import clone

from gpustump import (
    AdaBoostClassifier,
    AdditiveClassifier,
    AdditiveRegressor,
    GreedyTreeClassifier,
)
from gpustump.export.format.models import write_model

FEW_ROWS, MANY_ROWS = 4000, 16_000
ADABOOST = AdaBoostClassifier(3, max_bins=8)
STOPPED = AdaBoostClassifier(3, max_bins=8, early_stopping=True)
CLASSIFIER = AdditiveClassifier(max_rounds=4, max_bins=8, interactions=0, n_bags=1)


def regressor(loss):
    return AdditiveRegressor(loss=loss, max_rounds=4, max_bins=8, interactions=0, n_bags=1)


def columns_of(n_rows):
    """A table, with targets and other values for its rows. One column is mostly a few values."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 2)).astype(np.float32)
    X[:, 1] = np.where(random.random(n_rows) < 0.01, X[:, 1] * 9, X[:, 1] > 0)
    signal = X[:, 0] + random.normal(size=n_rows)
    return {
        "X": X,
        "two": signal > 0,
        "rare": signal >= np.sort(signal)[-30],
        "three": np.digitize(signal, [-1, 1]) * 10,
        "number": signal.astype(np.float32),
        "count": random.poisson(np.exp(signal / 3)),
        "weight": random.lognormal(0, 1.5, n_rows) * (random.random(n_rows) < 0.9),
        "offset": random.normal(0, 0.3, n_rows),
        "group": random.integers(50, size=n_rows),
    }


WEIGHTED = {"sample_weight": "weight"}
FITS = {
    "adaboost": (ADABOOST, {"y": "two"}),
    "adaboost, weighted": (ADABOOST, {"y": "three", **WEIGHTED}),
    "adaboost, calibrated on folds": (ADABOOST, {"y": "rare"}),
    "adaboost, held out": (STOPPED, {"y": "two", **WEIGHTED}),
    "adaboost, validated": (STOPPED, {"y": "two", "X_val": "X", "y_val": "two"}),
    "classifier": (clone(CLASSIFIER).set_params(interactions=[(0, 1)]), {"y": "two"}),
    "classifier, groups": (CLASSIFIER, {"y": "three", "groups": "group", **WEIGHTED}),
    "regressor": (regressor("squared_error"), {"y": "number", "offset": "offset"}),
    "poisson": (regressor("poisson"), {"y": "count", "offset": "offset", **WEIGHTED}),
    "quantile": (regressor("quantile"), {"y": "number"}),
}


def arguments(names, n_rows, convert):
    columns = columns_of(n_rows)
    return {name: convert(columns[column]) for name, column in {"X": "X", **names}.items()}


def fitted(model, backend, given):
    return write_model(clone(model).set_params(backend=backend).fit(**given).model_)


@pytest.fixture
def small_samples(monkeypatch):
    """Every sample's cap is lowered, so that a few thousand rows are a large table."""
    for module in (
        "adaboost.sample",
        "additive.observations",
        "binning.dataset",
        "binning.numbers",
    ):
        monkeypatch.setattr(f"gpustump.{module}.SAMPLE_ROWS", 256)
    monkeypatch.setattr("gpustump.inputs.labels._SAMPLE_ROWS", 256)
    monkeypatch.setattr("gpustump.binning.rare_values._TAIL_VALUES", 4)


@contextmanager
def host_arrays():
    """Gives the size of the largest NumPy array that each of the package's functions ends with."""
    largest = defaultdict(int)

    def note(frame, event, result):
        if event == "return" and frame.f_globals.get("__name__", "").startswith("gpustump"):
            name = frame.f_code.co_qualname
            for value in (result, *frame.f_locals.values()):
                if isinstance(value, np.ndarray):
                    largest[name] = max(largest[name], value.size)

    sys.setprofile(note)
    try:
        yield largest
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("fit", FITS)
def test_the_host_holds_no_more_for_more_rows(cupy, small_samples, fit):
    model, names = FITS[fit]
    sizes = {}
    for n_rows in (FEW_ROWS, MANY_ROWS):
        given = arguments(names, n_rows, cupy.asarray)
        with host_arrays() as sizes[n_rows]:
            found = fitted(model, "auto", given)
    few, many = sizes.values()
    # Small arrays vary with the model. One with a place for each held-out row is not small.
    assert not [name for name, size in many.items() if size > max(2 * few[name], MANY_ROWS / 20)]
    assert found == fitted(model, "numpy", arguments(names, MANY_ROWS, np.asarray))


@pytest.mark.emulator
@pytest.mark.parametrize("fit", FITS)
def test_no_more_crosses_the_bus_for_more_rows(cupy, small_samples, fit):
    from tests.support.emulator import card

    def traffic(n_rows):
        model, names = FITS[fit]
        given = arguments(names, n_rows, cupy.asarray)
        card.reset_counters()
        fitted(model, "auto", given)
        return np.array([card.bytes_to_host, card.bytes_to_device, card.kernel_launches])

    to_host, to_device, launches = traffic(MANY_ROWS) - traffic(FEW_ROWS)
    # Folds and sweeps vary a little with the rows, and each pass has its own small tables.
    allowed = (MANY_ROWS - FEW_ROWS) / 4 + 5000 * max(launches, 0)
    assert to_host < allowed
    assert to_device < allowed


@pytest.mark.emulator
def test_a_table_on_the_host_is_sorted_by_class_on_the_card(cupy, small_samples):
    from tests.support.emulator import card

    def bytes_to_device(n_rows):
        card.reset_counters()
        fitted(ADABOOST, "cupy", arguments({"y": "two"}, n_rows, np.asarray))
        return card.bytes_to_device

    growth = bytes_to_device(MANY_ROWS) - bytes_to_device(FEW_ROWS)
    assert round(growth / (MANY_ROWS - FEW_ROWS)) == 2 * 4 + 1  # two float32 cells, and a label


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_card_sends_only_the_tails_that_the_host_would_keep(
    cupy, monkeypatch, dtype, is_weighted
):
    monkeypatch.setattr("gpustump.binning.rare_values._TAIL_VALUES", 30)
    given = columns_of(40_000)
    x = given["X"][:, 0]
    with_ties = (x * 8).round()
    with_ends = np.select([x < -3.5, x > 3.5, np.abs(x) < 0.1], [-np.inf, np.inf, np.nan], x)
    with_zeros = np.where(x < -3.2, np.copysign(0, given["offset"]), x + 4)
    X = np.column_stack([x, with_ties, with_ends, with_zeros, x * 1e-42]).astype(dtype)
    rest = {"y": given["two"], "sample_weight": given["weight"] if is_weighted else None}
    model = AdaBoostClassifier(1)
    expected = fitted(model, "numpy", {"X": X, **rest})
    on_card = cupy.asarray(X)
    with host_arrays() as sizes:
        assert fitted(model, "numpy", {"X": on_card, **rest}) == expected
    assert 0 < sizes["find_tails"] <= 5 * 2 * 30


def with_copies(given):
    return {name: values[:150].repeat(3, axis=0) for name, values in given.items()}


def as_counts(given):
    cells = np.indices((5, 4, 2)).reshape(3, -1).T
    return {"X": cells[:, :2] * 1.0, "y": cells[:, 2], "sample_weight": 5 + 9 * cells.prod(axis=1)}


def with_rare_class(given):
    given["y"][1] = 7  # The sample of the labels skips this row.
    return given


def with_tiny_weights(given):
    return given | {"sample_weight": (given["sample_weight"] * 1e-40).astype(np.float32)}


def with_enormous_target(given):
    given["y"][5], given["sample_weight"][5] = 10**6, 1
    return given


SPECIAL = {"special_values": {0: [-9]}, "categorical_features": [1]}
AWKWARD_FITS = {
    "copies": (STOPPED, {"y": "two"}, with_copies),
    "copies, in bags": (clone(CLASSIFIER).set_params(n_bags=3), {"y": "two"}, with_copies),
    "counts": (STOPPED, {}, as_counts),
    "counts, in bags": (CLASSIFIER, {}, as_counts),
    "a rare class": (GreedyTreeClassifier(2), {"y": "three", **WEIGHTED}, with_rare_class),
    "subnormal weights": (ADABOOST, {"y": "two", **WEIGHTED}, with_tiny_weights),
    "an enormous target": (*FITS["poisson"], with_enormous_target),
    "special values": (clone(STOPPED).set_params(**SPECIAL), {"y": "two", **WEIGHTED}, dict),
    "exposure": (
        regressor("poisson").set_params(exposure=1),
        {"y": "count", **WEIGHTED},
        lambda given: given | {"X": np.exp(given["X"] / 9)},
    ),
}


@pytest.mark.filterwarnings("ignore:y is 1000000")
@pytest.mark.parametrize("fit", AWKWARD_FITS)
def test_the_model_does_not_depend_on_what_is_on_the_card(cupy, small_samples, fit):
    model, names, change = AWKWARD_FITS[fit]
    on_host = change(arguments(names, 1000, np.asarray))
    on_card = {name: cupy.asarray(values) for name, values in on_host.items()}
    expected = fitted(model, "numpy", on_host)
    assert fitted(model, "auto", on_card) == expected
    assert fitted(model, "numpy", on_card) == expected
    assert fitted(model, "cupy", on_card | {"X": on_host["X"]}) == expected
    assert fitted(model, "cupy", on_host | {"X": on_card["X"]}) == expected


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("y", np.nan, "y is NaN at row 7"),
        ("y", -2, "y is -2 at row 7"),
        ("sample_weight", -1, "sample_weight is negative at row 7"),
        ("offset", np.inf, "offset is infinite at row 7"),
    ],
)
def test_a_bad_value_on_the_card_is_named(cupy, name, value, message):
    given = arguments(FITS["poisson"][1], 50, lambda values: cupy.asarray(values, np.float64))
    given[name][7] = value
    with pytest.raises(ValueError, match=message):
        regressor("poisson").fit(**given)
