"""A value equal to a round cut point is below it, as float32 or float64, wherever it is scored."""

import datetime

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from gpustump import AdaBoostClassifier, AdditiveRegressor

TENTHS = np.tile(np.arange(-10, 11), 20)
CUTS = [-7, -1, 3, 7]  # in tenths; float32 rounds -0.7 and 0.3 up, and the others down
STEPS = np.searchsorted(CUTS, TENTHS).astype(float)
QUICK = {"n_bags": 2, "max_rounds": 300, "backend": "numpy", "interactions": 0}


def tenths(kind):
    """Multiplying gives 0.7000000000000001, where dividing gives 0.7."""
    values = TENTHS * 0.1 if kind == "product" else (TENTHS / 10).astype(kind)
    return pd.DataFrame({"id": range(len(TENTHS)), "x": values})


def card(source, kind):
    X, cuts = tenths(kind)[["x"]], [cut / 10 for cut in CUTS]
    if source == "bins":
        return AdditiveRegressor(bins={"x": cuts}, **QUICK).fit(X, STEPS)
    if source == "simplify":
        return AdditiveRegressor(**QUICK).fit(X, STEPS).simplify(X, STEPS, max_lines=5)
    model = AdditiveRegressor(bins={"x": [-0.75, 0, 0.25, 0.5]}, **QUICK).fit(X, STEPS)
    frame = model.scorecard().to_frame()
    frame.loc[2:, "low"] = frame.loc[1:4, "high"] = cuts
    return model.with_scorecard(frame)


@pytest.fixture(
    scope="module",
    params=[(s, kind) for s in ("bins", "simplify", "edit") for kind in ("float32", "float64")],
    ids="-".join,
)
def model(request):
    return card(*request.param)


def by_hand(model):
    """Whole tenths are compared exactly."""
    base, *lines = model.scorecard()
    highs = [round(line.high * 10, 6) for line in lines]
    return base.score + np.array([line.score for line in lines])[np.searchsorted(highs, TENTHS)]


@pytest.mark.parametrize("kind", ["float32", "float64", "product"])
def test_python_and_sql_score_as_the_card_reads(model, kind, database):
    X = tenths(kind)
    assert model.predict(X) == pytest.approx(by_hand(model))
    database.load(X)
    rows = sorted(database.connection.execute(model.to_sql("t", keep="id")).fetchall())
    assert [row[-1] for row in rows] == pytest.approx(by_hand(model))


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_onnx_scores_as_the_card_reads(model, kind):
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(model.to_onnx().SerializeToString())
    [column] = session.get_inputs()
    values = tenths(kind)["x"].to_numpy(np.float64).reshape(-1, *column.shape[1:])
    assert session.run(None, {column.name: values})[0].ravel() == pytest.approx(by_hand(model))


def test_the_cuts_stay_round_and_survive_round_trips(model, tmp_path):
    assert model.bins_ == {"x": [-0.7, -0.1, 0.3, 0.7]}
    assert [line.high for line in model.scorecard()[1:]] == [-0.7, -0.1, 0.3, 0.7, np.inf]
    assert model.scorecard()[3].condition == "-0.1 < x <= 0.3"
    model.scorecard().to_csv(tmp_path / "card.csv")
    X = pd.concat([tenths("float32"), tenths("product")])
    for table in model.scorecard().to_frame(), tmp_path / "card.csv":
        assert np.array_equal(model.with_scorecard(table).predict(X), model.predict(X))
    refitted = clone(model).set_params(bins=model.bins_).fit(tenths("float32")[["x"]], STEPS)
    assert refitted.bins_ == model.bins_


def test_a_cut_moved_to_an_edge_that_the_card_did_not_show():
    X = pd.DataFrame({"x": [0.25, 0.35, 0.65] * 10})
    model = AdaBoostClassifier(backend="numpy").fit(X, X["x"] > 0.5)
    frame = model.scorecard().to_frame()
    frame.loc[1, "high"] = frame.loc[2, "low"] = 0.3
    assert not model.with_scorecard(frame).predict(tenths("float32"))[TENTHS == 3].any()


@pytest.mark.parametrize("cuts", [np.float32([0.3, 0.7]), np.array([3, 7]) * 0.1])
def test_cuts_that_are_float32_or_computed(cuts):
    model = AdditiveRegressor(bins={"x": cuts}, **QUICK).fit(tenths("float64")[["x"]], STEPS)
    for kind in "float32", "float64":
        lines = np.unique(model.predict(tenths(kind)), return_inverse=True)[1]
        assert np.array_equal(lines, np.searchsorted([3, 7], TENTHS))


@pytest.mark.parametrize("code", [-0.1, 0.3, np.float32(0.7)])
def test_a_special_value_that_is_also_a_cut(code):
    is_code = round(code * 10) == TENTHS
    model = AdaBoostClassifier(bins={"x": [code]}, special_values={"x": [code]}, backend="numpy")
    model.fit(tenths("float32")[["x"]], is_code)
    for kind in "float32", "float64":
        assert np.array_equal(model.predict(tenths(kind)), is_code)


@pytest.mark.parametrize(
    ("cut", "step"),
    [
        (30_000_000_000, 1),
        (1_000_000.0, 0.01),
        (2_000_000.1, 0.01),
        (datetime.datetime(2024, 3, 1), datetime.timedelta(milliseconds=1)),
        (datetime.timedelta(seconds=86_400.1), datetime.timedelta(microseconds=1)),
    ],
)
def test_large_numbers_and_times_are_cut_exactly(cut, step):
    X, y = pd.DataFrame({"x": [cut, cut + step] * 10}), [0, 1] * 10
    model = AdaBoostClassifier(bins={"x": [cut]}, backend="numpy").fit(X, y)
    assert model.predict(X).tolist() == y
    assert model.bins_ == {"x": [cut]}
