"""The quantile loss: what it covers, and what it ignores."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import gamma, norm

from gpustump import AdditiveRegressor


def fanning_out(n_rows, seed=0):
    """The noise grows with column 1."""
    random = np.random.default_rng(seed)
    X = random.random((n_rows, 3))
    return X, true_quantile(X, random.random(n_rows))


def true_quantile(X, quantile):
    return 4 * X[:, 0] + (0.5 + 2 * X[:, 1]) * norm.ppf(quantile)


def regressor(quantile=0.5, **parameters):
    return AdditiveRegressor(loss="quantile", quantile=quantile, **parameters)


def mean_error(model, X, quantile):
    return np.abs(model.predict(X) - true_quantile(X, quantile)).mean()


@pytest.mark.parametrize("smoothness", [0, 0.5, 1])
@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_new_rows_are_covered_where_noise_is_low_and_where_it_is_high(quantile, smoothness):
    model = regressor(quantile, smoothness=smoothness).fit(*fanning_out(4000))
    X, y = fanning_out(20_000, seed=1)
    is_covered, is_noisy = y <= model.predict(X), X[:, 1] > 0.5
    assert is_covered.mean() == pytest.approx(quantile, abs=0.02)
    assert_allclose(
        [is_covered[is_noisy].mean(), is_covered[~is_noisy].mean()], quantile, atol=0.04
    )
    assert mean_error(model, X, quantile) < 0.25


def test_a_model_with_many_scores_for_its_rows_still_covers_new_rows():
    random = np.random.default_rng(0)
    X = random.integers(10, size=(21_000, 15))
    y = random.normal(size=(15, 10))[np.arange(15), X].sum(axis=1) + random.normal(size=len(X))
    model = regressor(0.9, categorical_features=list(range(15))).fit(X[:1000], y[:1000])
    assert np.mean(y[1000:] <= model.predict(X[1000:])) == pytest.approx(0.9, abs=0.035)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("smoothness", [0, 1])
@pytest.mark.parametrize(("n_outliers", "outlier"), [(1, 1e6), (200, 1e6), (200, -1e100)])
def test_the_median_ignores_outliers(n_outliers, outlier, smoothness):
    X, y = fanning_out(4000)
    y[:n_outliers] = outlier
    model = regressor(smoothness=smoothness).fit(X, y)
    assert mean_error(model, X, 0.5) < 0.25
    assert mean_error(model.simplify(X, y, max_lines=12), X, 0.5) < 0.3


@pytest.mark.parametrize("smoothness", [0, 0.5, 1])
def test_a_group_that_is_far_from_the_rest_is_no_outlier(smoothness):
    is_far = np.arange(2000) % 10 == 0
    X, y = is_far[:, None], 1000 * is_far + np.random.default_rng(0).normal(size=2000)
    model = regressor(smoothness=smoothness).fit(X, y)
    assert_allclose(model.predict([[False], [True]]), [0, 1000], atol=1)


@pytest.mark.parametrize("smoothness", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("quantile", "claim_rates"),
    [(0.5, [0.1, 0.2, 0.3]), (0.5, [0.1, 0.3, 0.7]), (0.9, [0.02, 0.05, 0.6])],
)
def test_a_quantile_that_lies_among_zeros_is_zero(quantile, claim_rates, smoothness):
    random, rates, sizes = np.random.default_rng(0), np.array(claim_rates), gamma(2, scale=500)
    groups = random.integers(3, size=5000)
    y = (random.random(5000) < rates[groups]) * sizes.rvs(5000, random_state=random)
    model = regressor(quantile, smoothness=smoothness).fit(groups[:, None], y)
    expected = sizes.isf(np.minimum((1 - quantile) / rates, 1))
    assert_allclose(model.predict([[0], [1], [2]]), expected, rtol=0.15, atol=5)


@pytest.mark.parametrize("quantile", [0.01, 0.3, 0.5, 0.9])
def test_with_nothing_to_learn_the_prediction_is_the_weighted_quantile(quantile):
    random = np.random.default_rng(0)
    X, y, weights = np.zeros((301, 1)), random.normal(size=301), random.uniform(1, 2, 301)
    expected = np.quantile(y, quantile, weights=weights, method="inverted_cdf")
    assert regressor(quantile).fit(X, y, weights).predict(X[:1]) == [expected]


@pytest.mark.parametrize("smoothness", [0, 0.5])
@pytest.mark.parametrize("y", [[3.0], [3.0] * 50])
def test_a_constant_target_is_predicted(y, smoothness):
    X = np.arange(len(y))[:, None]
    assert_allclose(regressor(0.9, smoothness=smoothness).fit(X, y).predict(X), 3)


def test_an_offset_is_added_to_the_quantile():
    X, y = fanning_out(2000)
    offset = 100 * X[:, 2]
    model = regressor(0.8).fit(X, y + offset, offset=offset)
    assert np.abs(model.predict(X, offset=offset) - offset - true_quantile(X, 0.8)).mean() < 0.25


def test_a_constraint_holds_against_the_rows():
    X, y = fanning_out(2000)
    model = regressor(0.1, monotonic_cst={0: 1, 1: 1}).fit(X, y)
    rising = np.column_stack([np.full(50, 0.5), np.linspace(0, 1, 50), np.full(50, 0.5)])
    assert (np.diff(model.predict(rising)) >= 0).all()
    assert np.mean(y <= model.predict(X)) == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("quantile", [0.1, 0.9])
def test_a_short_card_keeps_to_the_quantile(quantile):
    X, y = fanning_out(4000)
    short = regressor(quantile).fit(X, y).simplify(X, y, max_lines=12)
    assert np.mean(y <= short.predict(X)) == pytest.approx(quantile, abs=0.001)
    assert mean_error(short, X, quantile) < 0.35


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"quantile": 0.9}, "pass loss='quantile'"),
        ({"loss": "quantile", "quantile": 1}, "quantile must be a number above 0 and below 1"),
        ({"loss": "quantile", "exposure": 0}, "does not suit loss='quantile'"),
    ],
)
def test_parameters_that_do_not_go_together_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        AdditiveRegressor(**parameters).fit(*fanning_out(20))
