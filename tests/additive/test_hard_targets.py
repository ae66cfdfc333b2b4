"""Bad input is named, and extreme input gives the right model."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpustump import AdditiveClassifier, AdditiveRegressor

pytestmark = pytest.mark.filterwarnings("error")

LOSSES = ["squared_error", "poisson", "gamma", "tweedie"]
X = np.arange(400)[:, None] % 4
Y = 1.0 + X[:, 0]


def changed(values, value):
    return np.where(np.arange(len(values)) == 5, value, values)


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"loss": "poisson"}, {"y": changed(Y, -1)}, "y is -1 at row 5.*at least 0"),
        ({"loss": "gamma"}, {"y": changed(Y, 0)}, "y is 0 at row 5.*above 0"),
        ({"loss": "poisson"}, {"y": 0 * Y}, "y is 0 in every row"),
        ({"loss": "poisson"}, {"X_val": X, "y_val": -Y}, "y_val is -1 at row 0"),
        ({}, {"y": changed(Y, np.nan)}, "y is NaN at row 5"),
        ({}, {"y": changed(Y, np.inf)}, "y is infinite at row 5"),
        ({}, {"y": changed(Y, 1e200)}, "y has numbers beyond"),
        ({}, {"y": ["a"] * 400}, "y must hold numbers"),
        ({}, {"offset": changed(Y, -np.inf)}, "offset is infinite at row 5"),
        ({}, {"offset": Y[:7]}, "offset has shape"),
        ({}, {"offset": Y, "X_val": X, "y_val": Y}, "offset and offset_val go together"),
        ({}, {"y_val": Y}, "need X_val and y_val"),
        ({}, {"groups": [1] * 400}, "only one group"),
        ({}, {"groups": [1, 2]}, "groups has 2 values"),
        ({"n_bags": 20}, {"X": X[:10], "y": Y[:10]}, "n_bags=20 is too many for 10 rows"),
        ({"n_bags": 65}, {}, "n_bags must be"),
        ({"loss": "tweedie", "tweedie_power": 3}, {}, "tweedie_power must be"),
    ],
)
def test_bad_input_is_named(parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        AdditiveRegressor(**parameters).fit(**{"X": X, "y": Y} | arguments)


def test_an_offset_needs_one_score():
    with pytest.raises(ValueError, match="offset needs a model with one score"):
        AdditiveClassifier().fit(X, X[:, 0], offset=Y)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("size", [1e-12, 1, 1e12])
def test_the_size_of_the_target_does_not_matter(loss, size):
    model = AdditiveRegressor(loss=loss).fit(X, Y * size)
    assert_allclose(model.predict(X[:4]) / size, [1, 2, 3, 4], rtol=1e-3)


def test_small_differences_in_a_large_target_are_fitted():
    assert_allclose(AdditiveRegressor().fit(X, Y + 1e12).predict(X[:4]) - 1e12, Y[:4], atol=0.01)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("n_rows", [1, 3, 400])
def test_a_constant_target_is_predicted(loss, n_rows):
    model = AdditiveRegressor(loss=loss).fit(X[:n_rows], np.full(n_rows, 0.1))
    assert_allclose(model.predict(X[:4]), 0.1, rtol=1e-6)
    assert not model.feature_importances_.any()


@pytest.mark.parametrize("loss", LOSSES)
def test_a_huge_outlier_leaves_predictions_within_the_targets(loss):
    with warnings.catch_warnings(action="ignore"):
        predicted = AdditiveRegressor(loss=loss).fit(X, changed(Y, 1e12)).predict(X)
    assert 0 <= predicted.min() <= predicted.max() <= 1e12 / 100


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("enormous", [[1e6], [1e6, 1e99]])
@pytest.mark.parametrize("copies", [1, 8])
def test_enormous_targets_are_named_and_left_out(loss, enormous, copies):
    random = np.random.default_rng(0)
    x, offset = random.uniform(-2, 2, (1000, 2)), random.random(1000)
    true = np.exp(x[:, 0]) + offset if loss == "squared_error" else np.exp(x[:, 0] + offset)
    y, rows = true.copy(), np.arange(1000 * copies) % 1000
    y[5 : 5 + len(enormous)] = enormous
    with pytest.warns(UserWarning, match="y is 1000000 at row 5"):
        model = AdditiveRegressor(loss=loss).fit(x[rows], y[rows], offset=offset[rows])
    assert np.abs(model.predict(x, offset=offset) / true - 1).mean() < 0.03


def test_an_enormous_negative_target_is_left_out_but_still_counted():
    y = changed(Y, -1e6)
    with pytest.warns(UserWarning, match="y is -1000000 at row 5"):
        model = AdditiveRegressor().fit(X, y)
    assert_allclose(model.predict(X[:4]), Y[:4], rtol=0.01)
    assert model.model_.features.target_sums.sum() == pytest.approx(y.sum(), rel=1e-4)


def test_a_few_claims_among_zeros_are_not_enormous():
    y = np.zeros(400)
    y[:6] = [1, 2, 3, 50, 700, 9000]
    assert AdditiveRegressor(loss="poisson").fit(X, y).predict(X).sum() > 0.9 * y.sum()


def test_real_heavy_tails_stay_balanced(real_table):
    policies = real_table("swedish_motorcycle")
    claims, offset = policies.pop("target"), np.log(policies.pop("exposure"))
    model = AdditiveRegressor(loss="tweedie").fit(policies, claims, offset=offset)
    assert model.predict(policies, offset=offset).sum() == pytest.approx(claims.sum(), rel=1e-3)


@pytest.mark.parametrize("power", [1.9, 1.99, 1.9999])
def test_a_zone_with_no_claims_hides_no_other_effect(power):
    random = np.random.default_rng(0)
    x = random.integers([5, 2], size=(4000, 2))
    y = random.poisson(1 + 2 * x[:, 1]) * (x[:, 0] != 2)
    model = AdditiveRegressor(loss="tweedie", tweedie_power=power, categorical_features=[0])
    predicted = model.fit(x, y).predict([[0, 0], [0, 1], [2, 1]])
    assert_allclose(predicted, [1, 3, 0], rtol=0.1, atol=0.01)


def test_a_rate_that_overshoots_is_warned_of():
    with pytest.warns(UserWarning, match="learning_rate=3 makes stumps overshoot"):
        AdditiveRegressor(learning_rate=3).fit(X, Y)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_skewed_amounts_add_up_to_the_actual_total(loss):
    random = np.random.default_rng(0)
    x, weights, offset = random.normal(size=(2000, 2)), random.random(2000), random.random(2000)
    amounts = np.exp(x[:, 0] + offset + 2 * random.normal(size=2000))
    model = AdditiveRegressor(loss=loss).fit(x, amounts, weights, offset=offset)
    assert weights @ model.predict(x, offset=offset) == pytest.approx(weights @ amounts, rel=1e-5)


def test_a_total_that_rests_on_one_row_does_not_move_the_others():
    offset, amounts = changed(0 * Y, 20), changed(Y, 4 * Y[5] * np.exp(20))
    model = AdditiveRegressor(loss="gamma").fit(X, amounts, offset=offset)
    assert_allclose(model.predict(X[:4]), Y[:4], rtol=0.1)


@pytest.mark.parametrize("n_rows", [2, 5, 30])
def test_a_tiny_table_gets_sound_probabilities(n_rows):
    chances = AdditiveClassifier().fit(X[:n_rows], X[:n_rows, 0] % 2).predict_proba(X)
    assert 0 < chances.min() <= chances.max() < 1


def test_separable_classes_are_separated_with_finite_scores():
    model = AdditiveClassifier().fit(X, X[:, 0] > 1)
    assert model.score(X, X[:, 0] > 1) == 1
    assert 3 < np.abs(model.decision_function(X)).min() < 50


def test_a_rare_sentinel_is_found():
    random = np.random.default_rng(0)
    x, is_rare = random.normal(size=(20_000, 1)), np.arange(20_000) % 1000 == 0
    x[is_rare] = -999
    assert np.array_equal(AdditiveClassifier().fit(x, is_rare).predict(x), is_rare)
