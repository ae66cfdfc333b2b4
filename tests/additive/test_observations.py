"""Copies of a row are one observation, and a count is many. Neither spoils the held-out loss."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import log_loss

from gpustump import AdditiveClassifier, AdditiveRegressor


def draw(n_rows, seed, n_columns=4):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_columns))
    return X, random.random(n_rows) < expit(1.5 * X[:, 0])


@pytest.mark.parametrize("as_table", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("copying", ["repeated", "bootstrap", "oversampled"])
def test_copied_rows_are_not_memorised(copying, as_table):
    (X, y), (X_test, y_test) = draw(500, 0), draw(3000, 1)
    rows = {
        "repeated": np.arange(500).repeat(4),
        "bootstrap": np.random.default_rng(0).integers(500, size=500),
        "oversampled": np.arange(500).repeat(1 + y),
    }[copying]
    chances = AdditiveClassifier().fit(as_table(X[rows]), y[rows]).predict_proba(X_test)
    shift = np.log(2) if copying == "oversampled" else 0
    assert log_loss(y_test, chances) < log_loss(y_test, expit(1.5 * X_test[:, 0] + shift)) + 0.05


def test_copies_with_gaps_and_a_target_of_noise_give_a_flat_model():
    X, _ = draw(300, 0)
    X[::3, 1] = np.nan
    y = np.random.default_rng(1).normal(size=300)
    assert AdditiveRegressor().fit(X.repeat(5, axis=0), y.repeat(5)).predict(X).std() < 0.25


def test_a_lookup_table_is_still_learnt():
    codes, prices = np.arange(60).repeat(30), np.random.default_rng(0).normal(size=60)
    model = AdditiveRegressor().fit(codes[:, None], prices[codes])
    assert_allclose(model.predict(np.arange(60)[:, None]), prices, atol=0.05)


def test_a_price_list_with_its_products_details_is_still_learnt():
    random = np.random.default_rng(0)
    products = np.column_stack([np.arange(60), random.normal(size=(60, 3))])
    prices = random.normal(size=60)
    model = AdditiveRegressor(categorical_features=[0], interactions=0)
    model.fit(products.repeat(30, axis=0), prices.repeat(30))
    assert_allclose(model.predict(products), prices, atol=0.05)


@pytest.mark.parametrize(("n_columns", "n_rows"), [(1, 5000), (2, 5000), (4, 110_000)])
def test_copies_are_found_with_any_columns_and_at_any_size(n_columns, n_rows):
    (X, y), (X_test, y_test) = draw(1000, 0, n_columns), draw(5000, 1, n_columns)
    rows = np.arange(n_rows) % 1000
    models = AdditiveClassifier().fit(X[rows], y[rows]), AdditiveClassifier().fit(X, y)
    copied, plain = (log_loss(y_test, model.predict_proba(X_test)) for model in models)
    assert copied == pytest.approx(plain, rel=0.02)


def test_a_rare_class_that_is_oversampled_in_a_large_table_is_not_memorised():
    X, _ = draw(40_000, 0)
    is_rare = np.arange(len(X)) < 100
    rows = np.arange(len(X)).repeat(np.where(is_rare, 100, 1))
    assert AdditiveClassifier().fit(X[rows], is_rare[rows]).decision_function(X).std() < 0.3


def test_copies_are_told_by_a_continuous_target_where_the_columns_have_few_values():
    random = np.random.default_rng(0)
    X, y = random.integers(5, size=(1000, 4)), random.normal(size=1000)
    assert AdditiveRegressor().fit(X.repeat(20, axis=0), y.repeat(20)).predict(X).std() < 0.1


def loans(n_rows=20_000):
    """Three columns of a few values, and each row's true score."""
    grade, term, region = np.random.default_rng(0).integers([7, 2, 3], size=(n_rows, 3)).T
    X = pd.DataFrame({"grade": np.array(list("ABCDEFG"))[grade], "term": term, "region": region})
    return X, 0.4 * grade + 0.5 * term - 2


def grouped(X, **outcomes):
    return X.assign(**outcomes).value_counts(sort=False).reset_index()


@pytest.mark.parametrize("columns", [["grade"], ["grade", "term", "region"]])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("drops_a_column", [False, True])
def test_a_table_of_counts_is_fitted_as_its_rows_are(columns, n_classes, drops_a_column):
    (X, scores), random = loans(), np.random.default_rng(1)
    y = np.digitize(scores + random.logistic(size=len(X)), [0, 1][: n_classes - 1])
    X = X[columns]
    table = grouped(X, y=y, year=random.integers(3, size=len(X)) * drops_a_column)
    counted = AdditiveClassifier().fit(table[columns], table["y"], table["count"])
    expected = log_loss(y, AdditiveClassifier().fit(X, y).predict_proba(X))
    assert log_loss(y, counted.predict_proba(X)) == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize("as_table", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("size", [1, 1e9])
def test_large_counts_give_each_grade_its_own_share(as_table, size):
    bad = np.arange(1, 8) * 1000
    X, y = as_table(np.tile(np.arange(7.0), 2)[:, None]), np.arange(14) < 7
    model = AdditiveClassifier().fit(X, y, size * np.append(bad, 10_000 - bad))
    assert_allclose(model.predict_proba(X)[:7, 1], bad / 10_000, atol=0.01)


def test_counts_of_claims_with_offsets_give_the_true_rates():
    (X, scores), random = loans(), np.random.default_rng(1)
    years = random.choice([0.5, 1], len(X))
    table = grouped(X, claims=random.poisson(years * np.exp(scores)), offset=np.log(years))
    model = AdditiveRegressor(loss="poisson")
    model.fit(table[X.columns], table["claims"], table["count"], offset=table["offset"])
    assert_allclose(model.predict(X), np.exp(scores), rtol=0.15)


def test_a_mean_or_a_total_for_each_category_is_learnt():
    zones, rates = pd.DataFrame({"zone": list("abcde")}), np.array([0.1, 0.3, 0.2, 0.5, 0.05])
    years = np.array([4000, 1000, 2500, 600, 9000])
    means = AdditiveRegressor().fit(zones, rates, years)
    totals = AdditiveRegressor(loss="poisson").fit(zones, rates * years, offset=np.log(years))
    assert_allclose([means.predict(zones), totals.predict(zones)], [rates, rates], rtol=0.02)


def test_counts_of_noise_give_a_flat_model():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(30, size=(5000, 2)), columns=["a", "b"])
    table = grouped(X, y=random.random(len(X)) < 0.5)
    model = AdditiveClassifier().fit(table[["a", "b"]], table["y"], table["count"])
    assert model.decision_function(X).std() < 0.06


def test_the_smallest_branch_is_measured_in_counts():
    X, y, counts = [[0], [0], [1], [1]], [0, 1, 0, 1], [900, 100, 10, 90]
    fits = [AdditiveClassifier(min_samples_leaf=n).fit(X, y, counts) for n in (100, 101)]
    assert [model.predict([[1]]).item() for model in fits] == [1, 0]


@pytest.mark.parametrize("n_values", [5, 1000])
@pytest.mark.parametrize("repeats", [False, True])
def test_sampling_weights_are_not_taken_for_counts(n_values, repeats):
    random = np.random.default_rng(0)
    X, is_bad = random.integers(n_values, size=(1500, 5)), random.random(1500) < 0.5
    weights = np.where(is_bad, 1, 10)
    rows = np.arange(len(X)).repeat(weights if repeats else 1)
    model = AdditiveClassifier().fit(X[rows], is_bad[rows], None if repeats else weights)
    assert model.decision_function(X).std() < 0.15


def test_rows_that_are_partly_of_each_class_are_held_out_whole():
    X, _ = draw(1000, 0)
    shares = expit(X[:, 0] + np.random.default_rng(1).normal(size=1000))
    y, weights = np.arange(2000) < 1000, np.append(shares, 1 - shares)
    scores = AdditiveClassifier().fit(np.vstack([X, X]), y, weights).decision_function(X)
    assert np.corrcoef(scores, X[:, 0])[0, 1] > 0.97


@pytest.mark.parametrize("weight", [1e4, 1e15])
def test_one_enormous_weight_leaves_the_other_rows_fitted(weight):
    (X, y), (X_test, y_test) = draw(3000, 0), draw(5000, 1)
    model = AdditiveClassifier().fit(X, y, np.where(np.arange(3000) == 7, weight, 1))
    best = log_loss(y_test, expit(1.5 * X_test[:, 0]))
    assert log_loss(y_test, model.predict_proba(X_test)) < best + 0.02


def test_a_rare_class_keeps_its_large_weights():
    X, _ = draw(3000, 0)
    is_rare = np.arange(3000) < 5
    model = AdditiveClassifier(max_rounds=1).fit(X, is_rare, np.where(is_rare, 599, 1))
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.5, abs=0.1)


def test_counts_of_many_categories_keep_each_one():
    rates = np.linspace(0.05, 0.6, 16)
    X = pd.DataFrame({"school": np.repeat([f"school {n}" for n in range(16)], 2)})
    counts = 5000 * np.column_stack([1 - rates, rates]).ravel()
    model = AdditiveClassifier().fit(X, [0, 1] * 16, counts.round())
    np.testing.assert_allclose(model.predict_proba(X[::2])[:, 1], rates, atol=0.01)


def test_a_few_rare_categories_do_not_hide_that_a_table_is_of_counts():
    rates = np.r_[np.linspace(0.05, 0.6, 12), 0.5, 0.5]
    sizes = np.r_[[2000] * 12, 4, 4]
    X = pd.DataFrame({"school": np.repeat([f"school {n}" for n in range(14)], 2)})
    counts = sizes[:, None] * np.column_stack([1 - rates, rates])
    model = AdditiveClassifier().fit(X, [0, 1] * 14, counts.round().ravel())
    np.testing.assert_allclose(model.predict_proba(X[:24:2])[:, 1], rates[:12], atol=0.02)


def test_many_copies_of_a_few_rows_are_held_out_together():
    random = np.random.default_rng(0)
    X = random.normal(size=(7000, 4))
    y = X[:, 0] + X[:, 1] - 1 + random.logistic(size=7000) > 0
    rows = np.r_[np.arange(2000), np.tile(np.arange(300), 20)]
    copied = AdditiveClassifier().fit(X[rows], y[rows])
    weighted = AdditiveClassifier().fit(X[:2000], y[:2000], np.bincount(rows))
    losses = [log_loss(y[2000:], model.predict_proba(X[2000:])) for model in (copied, weighted)]
    assert losses[0] < 1.03 * losses[1]


def test_a_large_loss_is_left_out_of_the_factors_but_not_out_of_the_total():
    random = np.random.default_rng(0)
    X = random.integers(2, size=(2000, 1))
    y = random.gamma(2, 500 * (1 + X[:, 0]))
    y[0] = 30 * y.max()
    with pytest.warns(UserWarning, match="to keep the total"):
        model = AdditiveRegressor(loss="gamma").fit(X, y)
    low, high = model.predict([[0], [1]])
    assert high / low == pytest.approx(2, rel=0.1)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.01)
