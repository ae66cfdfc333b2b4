"""Early stopping keeps the rounds up to the lowest validation log loss."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from gpustump import AdaBoostClassifier


def best_round(model, X, y, weights, patience):
    """Worked out from the stages of a model that did not stop."""
    losses = []
    for scores in model.staged_decision_function(X):
        scores = scores - model.model_.history.shift  # Calibration comes after the last round.
        sigmoids = expit(2 * (np.c_[-scores, scores] if scores.ndim == 1 else scores))
        own = sigmoids[np.arange(len(y)), y] / sigmoids.sum(axis=1)
        losses.append(np.average(-np.log(own), weights=weights))
        if len(losses) - 1 - np.argmin(losses) == patience:
            break
    return np.argmin(losses) + 1


@pytest.mark.filterwarnings("ignore:columns .* have missing values")
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("algorithm", ["discrete", "real"])
@pytest.mark.parametrize(("n_watched", "patience"), [(200, 1), (200, 30), (9000, 12)])
def test_the_model_is_cut_back_to_its_best_round(noisy, algorithm, n_classes, n_watched, patience):
    X, y = noisy(400, n_classes)
    X_val, y_val = noisy(n_watched, n_classes, seed=1)
    X_val[::5, 0] = np.nan
    weights = np.arange(n_watched) % 4 * (1 + y_val)
    plain = AdaBoostClassifier(80, algorithm=algorithm).fit(X, y)
    expected = best_round(plain, X_val, y_val, weights, patience)
    model = AdaBoostClassifier(
        80, algorithm=algorithm, early_stopping=True, n_iter_no_change=patience
    ).fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=weights)
    assert model.n_estimators_ == expected < 80
    shorter = plain.set_params(n_estimators=expected).fit(X, y)
    assert_array_equal(model.predict_proba(X), shorter.predict_proba(X))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_rows_in_a_range_that_training_left_empty_are_scored_as_the_model_scores_them(noisy):
    (X, y), (X_val, y_val) = noisy(400), noisy(400, seed=1)
    X_val[:, 0] += 100 * np.sign(X_val[:, 0])
    options = {"bins": {0: [-50, -1, 0, 1, 50]}, "algorithm": "real", "learning_rate": 0.3}
    expected = best_round(AdaBoostClassifier(80, **options).fit(X, y), X_val, y_val, None, 10)
    model = AdaBoostClassifier(80, early_stopping=True, n_iter_no_change=10, **options)
    assert model.fit(X, y, X_val=X_val, y_val=y_val).n_estimators_ == expected


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_so_are_rows_in_an_empty_range_beside_a_special_value(noisy):
    (X, y), (X_val, y_val) = noisy(400), noisy(400, seed=1)
    X[:, 0] = X[:, 0].round()
    options = {"special_values": {0: [0, 1]}, "algorithm": "real", "learning_rate": 0.3}
    expected = best_round(AdaBoostClassifier(80, **options).fit(X, y), X_val, y_val, None, 10)
    model = AdaBoostClassifier(80, early_stopping=True, n_iter_no_change=10, **options)
    assert model.fit(X, y, X_val=X_val, y_val=y_val).n_estimators_ == expected


def test_no_more_rounds_are_played_than_the_patience_asks(noisy, capsys):
    model = AdaBoostClassifier(1000, early_stopping=True, n_iter_no_change=7, verbose=True)
    model.fit(*noisy())
    assert f" {model.n_estimators_ + 7}/1000 " in capsys.readouterr().err.split("\r")[-1]


def test_every_backend_stops_at_the_same_round(backend, noisy):
    X, y = noisy(80)
    model = AdaBoostClassifier(early_stopping=True, n_iter_no_change=3, validation_fraction=0.3)
    expected = model.set_params(backend="numpy").fit(X, y).predict_proba(X)
    assert_array_equal(model.set_params(backend=backend).fit(X, y).predict_proba(X), expected)


def test_a_share_of_each_class_is_held_out_and_not_trained_on():
    X, y = np.arange(100)[:, None] // 90, np.arange(100) // 90
    model = AdaBoostClassifier(early_stopping=True, validation_fraction=0.2).fit(X, y)
    assert_allclose(
        [branch.class_weights for branch in model.stumps_[0].branches], np.diag([0.9, 0.1])
    )
    untouched = AdaBoostClassifier().fit(X[18:98], y[18:98])
    assert model.probability_scale_ == untouched.probability_scale_


def test_random_state_picks_the_rows_and_none_means_zero(noisy):
    X, y = noisy()
    unset, zero, one = (
        AdaBoostClassifier(10, early_stopping=True, random_state=seed).fit(X, y).predict_proba(X)
        for seed in (None, 0, 1)
    )
    assert_array_equal(unset, zero)
    assert not np.allclose(zero, one)


def test_validation_rows_may_lack_a_class(noisy):
    X, y = noisy(n_classes=3)
    X_val, y_val = X[y != 1], y[y != 1]
    model = AdaBoostClassifier(30, early_stopping=True).fit(X, y, X_val=X_val, y_val=y_val)
    plain = AdaBoostClassifier(30).fit(X, y)
    assert model.n_estimators_ == best_round(plain, X_val, y_val, None, 50)


@pytest.mark.parametrize(
    ("early_stopping", "given", "message"),
    [
        (False, {"X_val": [[0]], "y_val": [0]}, "early_stopping=True"),
        (True, {"y_val": [0]}, "need X_val"),
        (True, {"X_val": [[0]]}, "y_val is None"),
        (True, {"X_val": [[0]], "y_val": [7]}, r"y_val has labels .* \[7\]"),
        (True, {"X_val": [[0, 0]], "y_val": [0]}, "2 features"),
        (True, {"X_val": [[0]], "y_val": [0], "sample_weight_val": [-1]}, "weight_val is negative"),
        (True, {}, "too few rows"),
    ],
)
def test_bad_validation_rows_are_refused(early_stopping, given, message):
    with pytest.raises(ValueError, match=message):
        AdaBoostClassifier(early_stopping=early_stopping).fit([[0], [1]], [0, 1], **given)
