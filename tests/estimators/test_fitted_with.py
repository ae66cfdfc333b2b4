"""A model remembers its exposure, and whether it had an offset or weights."""

import pickle
import sqlite3

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import cross_val_score

from gpustump import AdaBoostClassifier, AdditiveClassifier, AdditiveRegressor, load

POINTS = (600, 50, 20)


@pytest.fixture(scope="module")
def policies():
    """Claims come at 0.4 a year in the city, and at 0.2 in the country."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "area": random.choice(["city", "country"], 6000),
            "years": random.uniform(0.05, 1, 6000),
            "age": random.integers(18, 80, 6000),
        }
    )
    return X, random.poisson(X["years"] * np.where(X["area"] == "city", 0.4, 0.2))


@pytest.fixture(scope="module")
def with_exposure(policies):
    return AdditiveRegressor(loss="poisson", exposure="years").fit(*policies)


@pytest.fixture(scope="module")
def with_offset(policies):
    X, y = policies
    return AdditiveRegressor(loss="poisson").fit(features(X), y, offset=np.log(X["years"]))


def features(X):
    return X.drop(columns="years")


def reloaded(model, folder):
    model.save(folder / "model.json")
    return pickle.loads(pickle.dumps(load(folder / "model.json")))


def test_an_exposure_multiplies_each_prediction_and_is_no_feature(policies, with_exposure):
    X, y = policies
    predicted = with_exposure.predict(X)
    assert predicted.sum() == pytest.approx(y.sum(), rel=0.01)
    assert_allclose(with_exposure.predict(X.assign(years=3 * X["years"])), 3 * predicted)
    assert with_exposure.predict(X[:1].assign(years=0.0)) == 0
    assert with_exposure.terms_ == [("area",), ("age",)]
    assert len(with_exposure.term_importances_) == 2
    assert with_exposure.feature_importances_[1] == 0
    assert "years" not in with_exposure.bins_
    rates = np.exp(with_exposure.contributions(X).sum(axis=1) + with_exposure.intercept_)
    assert_allclose(rates * X["years"], predicted)


def test_an_exposure_is_kept_by_files_short_cards_and_edits(policies, with_exposure, tmp_path):
    X, y = policies
    short = with_exposure.simplify(X, y, max_lines=4)
    edited = short.with_scorecard(short.scorecard().to_frame())
    for model in (with_exposure, short, edited):
        loaded = reloaded(model, tmp_path)
        assert_array_equal(loaded.predict(X), model.predict(X))
        assert loaded.predict(X).sum() == pytest.approx(y.sum(), rel=0.01)
        assert str(loaded.scorecard()) == str(model.scorecard())


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, np.ndarray.tolist])
def test_an_exposure_is_given_by_index(policies, container, backend):
    X, y = policies
    table = X.assign(area=X["area"] == "city").to_numpy(float)[:1500]
    settings = {"loss": "poisson", "exposure": 1, "max_rounds": 20, "interactions": 0}
    model = AdditiveRegressor(backend=backend, **settings).fit(container(table), y[:1500])
    expected = AdditiveRegressor(backend="numpy", **settings).fit(container(table), y[:1500])
    assert_array_equal(model.predict(container(table)), expected.predict(table))
    assert_allclose(model.predict(table * [1, 2, 1]), 2 * model.predict(table))


def test_cross_validation_and_validation_rows_need_nothing_more(policies):
    X, y = policies
    model = AdditiveRegressor(loss="poisson", exposure="years")
    assert cross_val_score(model, X, y, cv=2).min() > 0.03
    model.fit(X[:4000], y[:4000], X_val=X[4000:][["age", "years", "area"]], y_val=y[4000:])
    rates = model.predict(pd.DataFrame({"area": ["city", "country"], "years": 1, "age": 40}))
    assert_allclose(rates, [0.4, 0.2], rtol=0.2)


def test_sql_and_onnx_read_the_exposure(policies, with_exposure):
    onnxruntime = pytest.importorskip("onnxruntime")
    X = policies[0][:50]
    database = sqlite3.connect(":memory:")
    X.to_sql("policies", database)
    scored = pd.read_sql(with_exposure.to_sql("policies"), database)
    database.close()
    assert_allclose(scored["prediction"], with_exposure.predict(X), rtol=1e-12)

    session = onnxruntime.InferenceSession(with_exposure.to_onnx().SerializeToString())
    columns = X.astype({"age": float, "area": object})
    feed = {port.name: columns[[port.name]].to_numpy() for port in session.get_inputs()}
    assert_allclose(session.run(["prediction"], feed)[0], with_exposure.predict(X), rtol=1e-12)


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"loss": "squared_error"}, {}, "pass loss='poisson'"),
        ({"exposure": "months"}, {}, "exposure has 'months', which is not a column"),
        ({"exposure": [1.0, 2.0]}, {}, "name or index of a column"),
        ({"exposure": "area"}, {}, "column 'area', must hold plain numbers"),
        ({"bins": {"years": [0.5]}}, {}, "the exposure; remove it from bins"),
        ({}, {"years": 0.0}, "column 'years', is 0 at row 0"),
        ({}, {"years": np.nan}, "column 'years', is missing at row 0"),
        ({"exposure": None, "tweedie_power": 1.7}, {}, "pass loss='tweedie'"),
        ({"exposure": None, "loss": "squared_error", "tweedie_power": 1.7}, {}, "no effect"),
    ],
)
def test_a_fit_that_makes_no_sense_is_refused(policies, settings, change, message):
    X, y = policies
    model = AdditiveRegressor(**{"loss": "poisson", "exposure": "years"} | settings)
    with pytest.raises(ValueError, match=message):
        model.fit(X.assign(**change), y)


def test_a_prediction_needs_its_exposure(policies, with_exposure):
    with pytest.raises(ValueError, match="'years', is -1 at row 0"):
        with_exposure.predict(policies[0].assign(years=-1))
    with pytest.raises(ValueError, match=r"lacks columns .*'years'"):
        with_exposure.predict(features(policies[0]))


def test_a_card_of_rates_gives_exposures_and_outcomes_for_each_unit(
    policies, with_exposure, with_offset
):
    X, y = policies
    offset = {"offset": np.log(X["years"])}
    cards = [
        with_exposure.scorecard(X=X, y=y),
        with_exposure.simplify(X, y).scorecard(X=X, y=y),
        with_offset.scorecard(X=features(X), y=y, **offset),
        with_offset.simplify(features(X), y, **offset).scorecard(X=features(X), y=y, **offset),
    ]
    in_city = X["area"] == "city"
    years, claims = X["years"][in_city].sum(), y[in_city].sum()
    for card in cards:
        city = card.to_frame().set_index("condition").loc["area = city"]
        assert city["count"] == pytest.approx(in_city.sum())
        assert [city["exposure"], city["new_exposure"]] == pytest.approx([years] * 2)
        assert [city["mean_outcome"], city["new_mean_outcome"]] == pytest.approx(
            [claims / years] * 2
        )
        assert city["predicted"] == pytest.approx(claims / years, rel=0.05)
        assert "outcome per unit" in str(card)


def test_the_calibration_plot_sorts_by_rate(policies, with_exposure):
    pytest.importorskip("matplotlib")
    [axes] = with_exposure.plot("calibration", *policies).axes
    predicted, actual = axes.containers[0].lines[0].get_data()
    assert 0.15 < predicted.min() < predicted.max() < 0.5
    # Tied predictions can leave one small group, whose outcome is mostly chance.
    in_the_city = predicted > 0.3
    assert np.median(actual[in_the_city]) == pytest.approx(0.4, rel=0.15)
    assert np.median(actual[~in_the_city]) == pytest.approx(0.2, rel=0.15)


def test_a_model_with_an_offset_is_not_judged_without_one(policies, with_offset, tmp_path):
    X, y, offset = features(policies[0]), policies[1], np.log(policies[0]["years"])
    classifier = AdditiveClassifier().fit(X, y > 0, offset=offset)
    for fitted, target in ((with_offset, y), (classifier, y > 0)):
        for model in (reloaded(fitted, tmp_path), fitted.simplify(X, target, offset=offset)):
            for method, arguments, keywords in [
                (model.simplify, (X, target), {}),
                (model.score, (X, target), {}),
                (model.scorecard, (), {"X": X, "y": target}),
                (model.plot, ("calibration", X, target), {}),
            ]:
                with pytest.raises(ValueError, match="pass offset, or offset=0"):
                    method(*arguments, **keywords)
            assert "offset" in str(model.scorecard())
            assert "offset" in model.to_sql("t")
            assert "offset" in model.to_onnx().doc_string
    errors = y - with_offset.predict(X, offset=offset)
    assert with_offset.score(X, y, offset=offset) == pytest.approx(1 - np.mean(errors**2) / y.var())
    assert with_offset.score(X, y, offset=0) < with_offset.score(X, y, offset=offset)
    assert "offset" not in str(with_offset.simplify(X, y, offset=0).scorecard())


def test_a_linear_models_card_shows_y_itself_whatever_the_offset(policies):
    X, y = policies
    base = AdditiveRegressor().fit(features(X), y, offset=X["years"] + 7).scorecard()[0]
    assert base.mean_outcome == pytest.approx(y.mean())


@pytest.mark.parametrize("estimator", [AdaBoostClassifier, AdditiveClassifier])
@pytest.mark.parametrize("scale", [1, 1e-6])
def test_a_weighted_model_counts_in_those_weights_and_needs_them_again(
    policies, estimator, scale, tmp_path
):
    X, y = features(policies[0]), policies[1] > 0
    weights = np.where(y, 1, 10) * scale
    model = reloaded(estimator().fit(X, y, weights), tmp_path)
    with pytest.raises(ValueError, match="pass sample_weight, or sample_weight=1"):
        model.simplify(X, y)
    short = model.simplify(X, y, weights)
    assert short.predict_proba(X)[:, 1].mean() == pytest.approx(
        np.average(y, weights=weights), rel=0.05
    )
    for card in (model.scorecard(), short.scorecard()):
        assert card[0].count == pytest.approx(weights.sum())
    assert model.simplify(X, y, 1).scorecard()[0].count == pytest.approx(len(y))


def test_equal_weights_and_an_offset_of_zero_are_none(policies):
    X, y = features(policies[0]), policies[1]
    model = AdditiveRegressor(max_rounds=10).fit(X, y, np.full(len(y), 2), offset=np.zeros(len(y)))
    assert model.simplify(X, y).score(X, y) > 0


def test_points_and_reasons_ask_which_outcome_is_good(policies, with_exposure, tmp_path):
    X, y = features(policies[0]), (policies[1] > 0).astype(int)
    model = AdditiveClassifier().fit(X, y)
    calls = [
        lambda: model.points(X, POINTS),
        lambda: model.reasons(X),
        lambda: model.to_sql("t", points=POINTS),
        lambda: model.to_sql("t", reasons=2),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="pass good=0 or good=1"):
            call()
    with pytest.raises(ValueError, match="pass good='low' or good='high'"):
        with_exposure.reasons(policies[0])

    signed = model.with_scorecard(model.scorecard(POINTS, good=0).to_frame())
    for other in (reloaded(signed, tmp_path), signed.with_scorecard(signed.scorecard().to_frame())):
        assert_allclose(other.points(X, POINTS), model.points(X, POINTS, good=0))
        assert_array_equal(other.reasons(X)[0], model.reasons(X, good=0)[0])
        assert "odds of class 0" in str(other.scorecard(POINTS))
    assert signed.simplify(X, y).reasons(X[X["area"] == "city"], 1)[0][0] == "area"
