"""Copies of a row are no new evidence, and a table of counts is the rows that it counts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

from gpustump import AdaBoostClassifier

STOPPING = {"algorithm": "real", "early_stopping": True}


def draw(n_rows, seed, n_values=None):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 6))
    if n_values is not None:
        X = (random.integers(n_values, size=(n_rows, 3)) / (n_values - 1) - 0.5) * 3
    return X, (X[:, :3].sum(axis=1) + random.logistic(size=n_rows) > 0).astype(int)


def loss(model, n_values=None):
    X, y = draw(3000, 99, n_values)
    return log_loss(y, model.predict_proba(X))


@pytest.mark.parametrize("options", [{}, STOPPING], ids=["calibration", "stopping"])
@pytest.mark.parametrize("n_copies", [10, 250])
def test_copied_rows_predict_about_as_well_as_the_rows_themselves(options, n_copies):
    X, y = draw(300, 0)
    once = AdaBoostClassifier(**options).fit(X, y)
    copied = AdaBoostClassifier(**options).fit(np.tile(X, (n_copies, 1)), np.tile(y, n_copies))
    assert loss(copied) < loss(once) + 0.1


def test_a_weight_is_calibrated_as_that_many_copies():
    X, y = draw(300, 0)
    weights = 1 + np.arange(300) % 7
    weighted = AdaBoostClassifier(50).fit(X, y, weights)
    copied = AdaBoostClassifier(50).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(weighted.predict_proba(X), copied.predict_proba(X))


def test_a_table_of_counts_stops_as_well_as_its_rows():
    X, y = draw(5000, 0, n_values=6)
    lines, counts = np.unique(np.c_[X, y], axis=0, return_counts=True)
    of_rows = AdaBoostClassifier(**STOPPING).fit(X, y)
    of_counts = AdaBoostClassifier(**STOPPING).fit(lines[:, :-1], lines[:, -1].astype(int), counts)
    assert loss(of_counts, 6) < loss(of_rows, 6) + 0.01


def test_categories_that_decide_the_class_are_not_taken_for_copies():
    shops = np.arange(100).repeat(20)
    X, y = np.c_[shops, shops // 10], shops * 7 % 3 == 0
    model = AdaBoostClassifier(categorical_features=[0, 1]).fit(X, y)
    assert log_loss(y, model.predict_proba(X)) < 0.05


@pytest.mark.parametrize("options", [{}, STOPPING], ids=["calibration", "stopping"])
@pytest.mark.parametrize("seed", range(8))
def test_blank_records_of_both_classes_in_a_bootstrap_keep_the_probabilities(options, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(4000, 4))
    X[random.random(4000) < 0.08] = np.nan
    y = 1.5 * np.nan_to_num(X[:, 0]) + random.logistic(size=4000) > 0
    drawn = random.integers(2000, size=2000)
    model = AdaBoostClassifier(random_state=seed, **options).fit(X[drawn], y[drawn])
    assert log_loss(y[2000:], model.predict_proba(X[2000:])) < 0.62
