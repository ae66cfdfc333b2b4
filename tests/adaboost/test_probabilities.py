"""Probabilities are honest on rows that the model has not seen."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn.metrics import log_loss

from gpustump import AdaBoostClassifier

ALGORITHMS = pytest.mark.parametrize("algorithm", ["discrete", "real"])


def logistic_rows(random, n_rows, strength, intercept=0.0):
    X = random.normal(size=(n_rows, 5))
    return X, random.logistic(size=n_rows) < intercept + strength * (1.5 * X[:, 0] + X[:, 1])


@ALGORITHMS
@pytest.mark.parametrize(("n_rows", "strength", "limit"), [(100, 1, 0.63), (300, 0.5, 0.675)])
def test_a_small_table_beats_the_base_rate(algorithm, n_rows, strength, limit):
    random, losses = np.random.default_rng(0), []
    X, y = logistic_rows(random, 3000, strength)
    for _ in range(6):
        model = AdaBoostClassifier(algorithm=algorithm)
        model.fit(*logistic_rows(random, n_rows, strength))
        losses.append(log_loss(y, model.predict_proba(X)))
    assert np.mean(losses) <= limit


@pytest.mark.parametrize(("n_rounds", "learning_rate"), [(300, 1), (100, 0.02)])
def test_a_small_table_gets_the_scale_that_suits_new_rows(n_rounds, learning_rate):
    random, ratios = np.random.default_rng(0), []
    X, y = logistic_rows(random, 5000, 1)
    for _ in range(20):
        model = AdaBoostClassifier(n_rounds, learning_rate=learning_rate)
        margins = model.fit(*logistic_rows(random, 600, 1)).decision_function(X) * (2 * y - 1)
        best = minimize_scalar(lambda scale, own=margins: np.logaddexp(0, -scale * own).sum())
        ratios.append(model.probability_scale_ / best.x)
    assert np.mean(ratios) == pytest.approx(1, abs=0.12)


@ALGORITHMS
def test_a_rare_event_in_noise_gets_its_base_rate(algorithm):
    random = np.random.default_rng(0)
    model = AdaBoostClassifier(algorithm=algorithm).fit(*logistic_rows(random, 40_000, 0, -6))
    chances = model.predict_proba(random.normal(size=(2000, 5)))[:, 1]
    assert_allclose(np.quantile(chances, [0.05, 0.95]), expit(-6), rtol=0.5)


def test_rare_classes_in_noise_get_their_base_rates():
    random, rates = np.random.default_rng(0), [0.85, 0.1, 0.05]
    X, y = random.normal(size=(600, 5)), random.choice(3, 600, p=rates)
    chances = AdaBoostClassifier().fit(X, y).predict_proba(random.normal(size=(2000, 5)))
    assert_allclose(chances.mean(axis=0), rates, atol=0.03)
    assert chances[:, 0].std() < 0.05


def test_noisy_categories_are_not_trusted():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"shop": random.integers(30, size=900).astype(str)}, dtype="category")
    model = AdaBoostClassifier().fit(X, random.random(900) < 0.5)
    assert model.predict_proba(X)[:, 1].std() < 0.05  # The shops' own rates spread by 0.09.


@ALGORITHMS
def test_separable_classes_leave_the_others_their_confidence(algorithm):
    def rows(random, n_rows):
        y = random.integers(22, size=n_rows)
        hint = (y == 21) ^ (random.random(n_rows) < 0.1)
        return np.column_stack([np.eye(21)[np.minimum(y, 20)], hint]), y

    random = np.random.default_rng(0)
    model = AdaBoostClassifier(50, algorithm=algorithm).fit(*rows(random, 1000))
    X, y = rows(random, 5000)
    confidence = model.predict_proba(X[y >= 20]).max(axis=1).mean()
    assert confidence == pytest.approx(model.score(X[y >= 20], y[y >= 20]), abs=0.07)


def test_rows_that_are_all_right_still_leave_half_a_mistake():
    X = np.arange(2).repeat(50)[:, None]
    model = AdaBoostClassifier().fit(X, X[:, 0])
    assert model.predict_proba([[1]])[0, 0] == pytest.approx(0.5 / 100, rel=0.01)


@pytest.mark.parametrize("learning_rate", [0.05, 1, 1.8])
def test_a_large_table_gets_the_scale_with_the_least_training_loss(learning_rate):
    X, y = logistic_rows(np.random.default_rng(0), 5000, 1)
    model = AdaBoostClassifier(30, learning_rate=learning_rate).fit(X, y)
    scores = model.decision_function(X)
    bounds = 0, 2 / min(1, learning_rate)
    best = minimize_scalar(lambda k: log_loss(y, expit(k * scores)), bounds=bounds)
    assert model.probability_scale_ == pytest.approx(best.x, rel=1e-3)
    assert_allclose(model.predict_proba(X)[:, 1], expit(model.probability_scale_ * scores))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_counts_get_the_probabilities_of_their_rows_in_any_order(n_classes, backend):
    random = np.random.default_rng(0)
    X, y = random.integers(4, size=(60, 3)), random.integers(n_classes, size=60)
    counts = random.integers(1, 4, 60)
    rows = random.permutation(np.arange(60).repeat(counts))
    model = AdaBoostClassifier(10, backend=backend)
    expected = model.fit(X, y, counts).predict_proba(X)
    assert model.probability_scale_ < 1.5  # The held-out rows have had their say.
    assert_allclose(model.fit(X[rows], y[rows]).predict_proba(X), expected, atol=1e-9)
    assert_allclose(model.fit(sparse.csr_array(X), y, counts).predict_proba(X), expected)


def test_a_class_of_one_row_is_fitted():
    X, y = np.arange(21)[:, None], [0] * 10 + [1] * 10 + [2]
    assert AdaBoostClassifier().fit(X, y).predict([[3], [14]]).tolist() == [0, 1]
