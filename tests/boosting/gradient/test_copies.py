"""Copies of a row are held out together, so that they do not pass for signal."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import log_loss

from gpustump import AdditiveClassifier, AdditiveRegressor


def draw(n_rows, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 4))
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
