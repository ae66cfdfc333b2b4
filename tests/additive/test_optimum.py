"""Where the best additive model is known, the estimators find it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn import linear_model
from sklearn.preprocessing import OneHotEncoder

from gpustump import AdditiveClassifier, AdditiveRegressor
from tests.support import naive_additive

LOSSES = ["squared_error", "logistic", "softmax", "poisson", "gamma", "tweedie"]


def draw(loss, n_rows):
    """Three columns of a few values, and a target with an effect of each."""
    random = np.random.default_rng(0)
    X = random.integers([3, 4, 5], size=(n_rows, 3))
    effects = random.normal(scale=0.5, size=(3, 3, 5))
    scores = sum(effects[:, column, X[:, column]] for column in range(3))
    mean = np.exp(scores[0])
    targets = {
        "squared_error": scores[0] + random.normal(size=n_rows),
        "logistic": random.random(n_rows) < expit(scores[0]),
        "softmax": (scores + random.gumbel(size=scores.shape)).argmax(axis=0),
        "poisson": random.poisson(mean),
        "gamma": random.gamma(2, mean),
        "tweedie": random.poisson(mean) * random.gamma(4, 0.25, n_rows),
    }
    return X, targets[loss]


def fit_to_the_end(loss, X, y, weights=None, **parameters):
    """With the training rows as validation rows, the stumps stop only once they converge."""
    parameters |= {"smoothness": 0, "interactions": 0, "n_bags": 1, "backend": "numba"}
    if loss in ("logistic", "softmax"):
        model = AdditiveClassifier(**parameters)
    else:
        model = AdditiveRegressor(loss=loss, **parameters)
    model.fit(X, y, weights, X_val=X, y_val=y, sample_weight_val=weights)
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_table_of_categories_gets_the_generalised_linear_model(loss):
    X, y = draw(loss, 4000)
    weights = np.random.default_rng(1).random(len(y))
    if loss in ("logistic", "softmax"):
        glm = linear_model.LogisticRegression(C=1e9, tol=1e-8, solver="newton-cg")
    elif loss == "squared_error":
        glm = linear_model.LinearRegression()
    else:
        power = {"poisson": 1, "tweedie": 1.5, "gamma": 2}[loss]
        glm = linear_model.TweedieRegressor(power=power, alpha=0, solver="newton-cholesky")
    dummies = OneHotEncoder(drop="first", sparse_output=False).fit_transform(X)
    expected = getattr(glm.fit(dummies, y, weights), "predict_proba", glm.predict)(dummies)
    found = fit_to_the_end(loss, pd.DataFrame(X, dtype="category"), y, weights)
    assert_allclose(found, expected, rtol=0.02, atol=0.005)


@pytest.mark.parametrize("loss", LOSSES)
def test_ordered_columns_get_what_plain_boosting_converges_to(loss):
    X, y = draw(loss, 1000)
    scores = naive_additive.boost(X, y, loss, 150, n_outputs=3 if loss == "softmax" else 1)
    expected = {
        "squared_error": scores[0],
        "logistic": expit([-scores[0], scores[0]]).T,
        "softmax": softmax(scores, axis=0).T,
    }.get(loss, np.exp(scores[0]))
    assert_allclose(fit_to_the_end(loss, X, y), expected, rtol=0.03, atol=0.015)


def test_an_offset_is_an_exposure():
    random = np.random.default_rng(0)
    X, years = random.integers(2, size=(20_000, 1)), random.uniform(0.1, 1, 20_000)
    years *= 1 + 9 * X[:, 0]
    claims = random.poisson(years * np.where(X[:, 0], 0.1, 0.3))
    model = AdditiveRegressor(loss="poisson").fit(X, claims, offset=np.log(years))
    rates = np.bincount(X[:, 0], claims) / np.bincount(X[:, 0], years)
    assert_allclose(model.predict([[0], [1]]), rates, rtol=0.02)
    assert model.predict(X, offset=np.log(years)).sum() == pytest.approx(claims.sum(), rel=0.01)


def test_an_offset_takes_the_place_of_a_known_effect():
    random = np.random.default_rng(0)
    X = random.normal(size=(5000, 1))
    known, noise = 3 * X[:, 0], random.logistic(size=5000)
    classifier = AdditiveClassifier().fit(X, known + noise > 2, offset=known)
    regressor = AdditiveRegressor().fit(X, known + noise - 2, offset=known)
    for score in (classifier.decision_function, regressor.predict):
        assert_allclose(score(X, offset=known), known - 2, atol=0.3)
