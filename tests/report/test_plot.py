import io
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from gpustump import AdaBoostClassifier, AdditiveRegressor
from tests.support.cards import KINDS, fitted

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("agg")

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


@pytest.fixture(autouse=True)
def _close_figures():
    from matplotlib import pyplot

    yield
    pyplot.close("all")


def fit(X, y, rounds=20):
    return AdaBoostClassifier(rounds, backend="numpy").fit(X, y)


def drawn_text(figure):
    """Every text of the figure, once it has been drawn."""
    figure.savefig(io.BytesIO(), dpi=40)
    return {text.get_text() for text in figure.findobj(matplotlib.text.Text)}


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


@pytest.fixture(scope="module")
def loans():
    random, n = np.random.default_rng(0), 400
    X = pd.DataFrame(
        {
            "home": random.choice(["own", "rent"], n, p=[0.8, 0.2]),
            "years": np.where(random.random(n) < 0.1, np.nan, random.binomial(4, 0.5, n)),
            "unused": 0,
        }
    )
    merit = X["years"].fillna(0) + (X["home"] == "own") + random.normal(size=n)
    y = np.where(merit > 2.5, "safe", "risky")
    return X, y, fit(X, y)


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    return X, fit(X[:300], y[:300], rounds=15)


def test_a_step_function_is_drawn_over_the_training_distribution(loans):
    X, _, model = loans
    figure = model.plot()
    assert figure.get_suptitle() == "A high score means 'safe'"
    assert [axes.get_title().split()[0] for axes in figure.axes] == ["years", "home"]
    _, line, missing = figure.axes[0].lines
    years = pd.DataFrame({"home": "own", "years": [0, 1, 2, 3, 4, np.nan], "unused": 0})
    drawn = line.get_ydata()[np.searchsorted(line.get_xdata(), range(5)) - 1]
    expected = model.contributions(years)[:, 1]
    np.testing.assert_array_equal([*drawn, missing.get_ydata()[0]], expected)
    heights, bounds, _ = figure.axes[0].patches[0].get_data()
    counts = X["years"].value_counts().sort_index()
    np.testing.assert_allclose(heights / heights.sum(), counts / counts.sum())
    np.testing.assert_array_equal(bounds, np.arange(6) - 0.5)


def test_each_category_has_its_score_and_its_share(loans):
    X, _, model = loans
    (axes,) = model.plot(features="home").axes
    assert ticks(axes.xaxis) == ["own", "rent"]
    scores = [segment[0, 1] for segment in axes.collections[0].get_segments()]
    homes = X[:2].assign(home=["own", "rent"])
    np.testing.assert_array_equal(scores, model.contributions(homes)[:, 0])
    own, rent = (bar.get_height() for bar in axes.patches[:2])
    assert own / (own + rent) == pytest.approx((X["home"] == "own").mean())


def test_the_error_by_round(loans):
    X, y, model = loans
    (alone,) = model.plot("error").axes
    np.testing.assert_array_equal(alone.lines[0].get_ydata(), model.estimator_errors_)
    measured, _ = model.plot("error", X, y).axes
    errors = [np.mean(predicted != y) for predicted in model.staged_predict(X)]
    np.testing.assert_allclose(measured.lines[0].get_xydata(), np.c_[1:21, errors])


def test_a_rows_bars_lead_from_the_average_to_its_score(digits):
    X, model = digits
    row, label = X[3:4], int(model.predict(X[3:4])[0])
    figure = model.plot("contributions", row)
    bars = figure.axes[0].patches
    own = model.contributions(row)[0, :, label]
    largest = np.argsort(-np.abs(own))[:10]
    np.testing.assert_allclose([bar.get_width() for bar in bars[:10]], own[largest])
    assert ticks(figure.axes[0].yaxis)[0] == f"x[{largest[0]}] = {row[0, largest[0]]:g}"
    assert bars[0].get_x() == pytest.approx(model.intercept_[label])
    end = bars[-1].get_x() + bars[-1].get_width()
    assert end == pytest.approx(model.decision_function(row)[0, label])
    assert figure.get_suptitle().endswith(f"of {label} is {model.predict_proba(row).max():.1%}")


def test_a_rows_new_and_missing_values_are_named(loans):
    row = pd.DataFrame({"home": ["boat"], "years": [np.nan], "unused": [0]})
    with pytest.warns(UserWarning, match="'boat'"):
        figure = loans[-1].plot("contributions", row, features=["home", "years"])
    assert ticks(figure.axes[0].yaxis) == ["home is a new category", "years is missing"]


def test_pooled_and_unused_columns_are_drawn_without_their_labels():
    X = pd.DataFrame(
        {"shop": ["big"] * 30 + [f"rare {i}" for i in range(30)], "idle": [*"ab"] * 30}
    )
    X["level"] = pd.Categorical(X["idle"], ordered=True)
    model = AdaBoostClassifier(backend="numpy").fit(X, X["shop"] == "big")
    panels = model.plot(features=list(X)).axes
    assert [ticks(axes.xaxis) for axes in panels] == [["big", "(30 rare)"], ["(any)"], ["(any)"]]
    bars = ticks(model.plot("contributions", X[-1:], features=list(X)).axes[0].yaxis)
    assert bars == ["shop is a rare category", "idle is present", "level is present"]


def test_a_row_on_a_gpu_is_drawn(cupy, digits):
    X, model = digits
    on_gpu, on_host = (model.plot("contributions", x) for x in (cupy.asarray(X[:1]), X[:1]))
    assert ticks(on_gpu.axes[0].yaxis) == ticks(on_host.axes[0].yaxis)


def test_of_many_classes_some_are_drawn_and_named(digits):
    _, model = digits
    assert "6 of 10 classes" in model.plot(features=[20]).get_suptitle()
    legend = model.plot("error", classes=[7, 2]).legends[0]
    assert [text.get_text() for text in legend.get_texts()] == ["7", "2"]
    assert model.plot(classes=7, features=[20]).get_suptitle() == "A high score means 7"


def test_dollar_signs_are_not_mathematics():
    bad = r"$\nosuch{$"  # As mathematics this raises an error when it is drawn.
    X = pd.DataFrame({bad: [bad, "b", "c"] * 2})
    model = fit(X, [bad, "_b", "c"] * 2)
    assert {bad, repr(bad), "'_b'"} <= drawn_text(model.plot())
    assert repr(bad) in drawn_text(model.plot("error"))
    assert f"{bad} = {bad}" in drawn_text(model.plot("contributions", X[:1]))


@pytest.mark.parametrize(
    ("values", "expected", "cell"),
    [
        (pd.to_datetime(["2019", "2020", "2022", "2023"]), "2020", "2019-01-01"),
        (pd.date_range("2020", periods=4, freq="16h"), "Jan-02", "2020-01-01"),
        (pd.to_timedelta([1, 2, 3, 4], "D"), "days", "1 day, 0:00:00"),
        ([-np.inf, 0, 1, np.inf], "x > 0.5", "-inf"),
        ([-1.7e308, -1e308, 1e308, 1.7e308], "x > 0", "-1.7e+308"),
        ([0, 5e-324, 1e-300, 1e-200], "x > 5e-301", "0"),
        ([1, 1, np.nan, np.nan], "(missing)", "1"),
        (pd.Categorical(list("abcd"), ordered=True), "c to d", "a"),
    ],
)
def test_every_kind_of_column_gets_a_readable_axis(values, expected, cell):
    X = pd.DataFrame({"x": values})
    model = fit(X, [0, 0, 1, 1])
    assert expected in drawn_text(model.plot())
    assert ticks(model.plot("contributions", X[:1]).axes[0].yaxis) == [f"x = {cell}"]


@pytest.mark.parametrize(("spread", "scale"), [(0.3, "linear"), (3, "symlog")])
def test_only_a_skewed_feature_gets_a_logarithmic_axis(spread, scale):
    X = np.random.default_rng(0).lognormal(0, spread, (500, 1))
    assert fit(X, X[:, 0] > 1).plot().axes[0].get_xscale() == scale


def test_of_many_categories_those_that_move_the_scores_most_are_drawn():
    towns = np.repeat([f"t{i}" for i in range(50)], np.arange(20, 70))
    (axes,) = fit(pd.DataFrame({"town": towns}), towns == "t0").plot().axes
    assert ticks(axes.xaxis) == ["t0", *(f"t{i}" for i in range(15, 50))]
    assert axes.get_xlabel() == "the 36 of 50 that matter most"


def test_a_model_with_no_split_says_so():
    with pytest.warns(UserWarning, match="nothing could be learnt"):
        model = fit([[0]] * 4, [0, 1, 1, 1])
    assert "No feature changes the score." in drawn_text(model.plot())
    title = "Score +0.549: the probability of 1 is 75.0%"
    assert title in drawn_text(model.plot("contributions", [[0]]))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (["pie"], {}, "call plot()"),
        ([np.zeros((2, 64))], {}, "call plot()"),
        (["contributions"], {}, "call plot()"),
        (["error", np.zeros((2, 64))], {}, "call plot()"),
        (["contributions", np.zeros((2, 64))], {}, "2 rows; pass one"),
        (["contributions", np.zeros((1, 64))], {"classes": [1, 2]}, "one class at a time"),
        ([], {"classes": "cat"}, "got 'cat'"),
        ([], {"classes": range(10)}, "1 to 6 of the classes"),
        ([], {"features": range(64)}, "60 at most"),
    ],
)
def test_bad_arguments_are_refused(digits, arguments, keywords, message):
    with pytest.raises(ValueError, match=message):
        digits[1].plot(*arguments, **keywords)


def test_a_missing_matplotlib_names_the_extra(loans, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"\[plot\]"):
        loans[-1].plot()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_is_drawn(kind):
    X, y, model = fitted(kind)
    assert {"-999", "0"} <= drawn_text(model.plot(features=["debt", model.terms_[-1]]))
    assert drawn_text(model.plot("calibration", X, y))
    bars = model.plot("contributions", X[:1], features=model.terms_[-1:]).axes[0]
    assert ticks(bars.yaxis)[0].count(" & ") == (kind != "adaboost")


def test_a_heat_map_has_the_pairs_scores():
    X, _, model = fitted("log")
    axes, _ = model.plot(features=[("income", "home")]).axes
    assert (axes.get_xlabel(), ticks(axes.yaxis)) == ("income", ["boat", "own", "rent"])
    scores = model.contributions(X, features=[("income", "home")])
    assert set(scores.ravel()) <= set(axes.collections[0].get_array().ravel())


def test_a_heat_map_names_every_category_and_both_values_of_a_flag():
    random = np.random.default_rng(0)
    regions = [f"region {number}" for number in range(30)]
    shares = 0.9 ** np.arange(30)
    X = pd.DataFrame({"region": random.choice(regions, 5000, p=shares / shares.sum())})
    X["flag"] = random.random(5000) < 0.05
    y = X["flag"] * X["region"].isin(regions[::2]) + random.normal(0, 0.1, 5000)
    model = AdditiveRegressor(interactions=[("region", "flag")], smoothness=1, backend="numpy")
    figure = model.fit(X, y).plot(features=[("region", "flag")])
    axes = figure.axes[0]
    assert ticks(axes.xaxis) == regions
    assert ticks(axes.yaxis) == ["no (<= 0.5)", "yes (> 0.5)"]
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
    assert not any(map(type(boxes[0]).overlaps, boxes, boxes[1:]))


def test_the_band_is_two_standard_errors():
    model = fitted("binary")[-1]
    [band] = model.plot(features="income").axes[0].collections
    ranges = model.scorecard().to_frame().query("feature == 'income' and feature_2.isna()")[:-1]
    ends = [ranges["score"] + errors * ranges["standard_error"] for errors in (-2, 2)]
    heights = band.get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(np.unique(heights), np.unique(ends))


def test_a_log_link_is_drawn_in_factors():
    X, _, model = fitted("log")
    steps, _, key = model.plot(features=["income", ("income", "home")]).axes
    for axis in (steps.yaxis, key.yaxis, model.plot("contributions", X[:1]).axes[0].xaxis):
        assert len(ticks(axis)) >= 3
        np.testing.assert_allclose(list(map(float, ticks(axis))), np.exp(axis.get_ticklocs()))


def test_a_thin_tail_does_not_flatten_the_other_panels():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(0, 4, (2000, 3)), columns=["a", "b", "tail"])
    X.loc[:9, "tail"] = 9
    y = X["a"] + X["b"] / 2 + 100 * (X["tail"] == 9) + random.normal(size=2000)
    model = AdditiveRegressor(interactions=0, backend="numpy").fit(X, y)
    a, b, tail = model.plot(features=list(X)).axes
    assert a.get_ylim() == b.get_ylim()
    assert 3 < np.ptp(a.get_ylim()) < 6
    assert tail.get_ylim()[1] > model.contributions(X)[:, 2].max() > 50
    assert ["own scale" in axes.get_ylabel() for axes in (a, b, tail)] == [False, False, True]


def test_calibration_has_each_groups_mean_prediction_and_outcome():
    X, y, model = fitted("identity")
    predicted = model.predict(X)
    groups = pd.qcut(predicted, 10)
    expected = pd.DataFrame({"predicted": predicted, "y": y}).groupby(groups, observed=True).mean()
    drawn = model.plot("calibration", X, y).axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(drawn, expected)


def test_a_cut_point_beyond_the_training_rows_is_drawn(loans):
    model = loans[-1]
    frame = model.scorecard().to_frame()
    last = frame[frame["high"] == np.inf]
    frame.loc[last.index, "high"] = 50
    edited = model.with_scorecard(pd.concat([frame, last.assign(low=50, score=9)]))
    line = edited.plot(features="years").axes[0].lines[1]
    assert line.get_xydata()[-2].tolist() == [50, 9]
    assert (np.diff(line.get_xdata()) > 0).all()
