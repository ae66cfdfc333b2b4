"""A warm start equals one long fit, bit for bit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris

from gpustump import AdaBoostClassifier

pytestmark = pytest.mark.filterwarnings("ignore:.*(nothing could be learnt|is too high)")


def assert_equals_one_fit(steps, X, y, weights=None, **parameters):
    warm = AdaBoostClassifier(warm_start=True, **parameters)
    for n_rounds in steps:
        warm.set_params(n_estimators=n_rounds).fit(X, y, weights)
    cold = AdaBoostClassifier(steps[-1], **parameters).fit(X, y, weights)
    assert warm.stumps_ == cold.stumps_
    assert_array_equal(warm.estimator_weights_, cold.estimator_weights_)
    assert_array_equal(warm.predict_proba(X), cold.predict_proba(X))


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
@pytest.mark.parametrize(
    "option",
    [
        {},
        {"monotonic_cst": [-1, -1, 0, 1], "class_weight": "balanced"},
        {"early_stopping": True, "n_iter_no_change": 15},
        {"learning_rate": 2.5},
        {"min_samples_leaf": 40, "learning_rate": 0.2},
    ],
    ids=str,
)
def test_with_gaps_categories_and_weights(noisy, algorithm, option):
    X, y = noisy()
    X[:, 2] = (X[:, 0] + X[:, 2]).round()
    X[::4, 1:3] = np.nan
    parameters = {"algorithm": algorithm, "categorical_features": [2], **option}
    assert_equals_one_fit([1, 20, 20, 90], X, y, np.arange(300) % 5, **parameters)


def test_on_every_backend_with_a_class_that_has_ended(backend):
    X, y = load_iris(return_X_y=True)
    assert_equals_one_fit([2, 4], X[::3], y[::3], backend=backend)


@pytest.mark.parametrize("X", [[[0, 0], [0, 1], [1, 0], [1, 1]], [[5]] * 4])
def test_after_learning_nothing(X):
    assert_equals_one_fit([2, 5], X, [0, 1, 1, 0])


def test_earlier_stumps_are_kept_when_the_learning_rate_changes(noisy):
    model = AdaBoostClassifier(5, warm_start=True).fit(*noisy())
    before = model.estimator_weights_
    model.set_params(n_estimators=8, learning_rate=0.1).fit(*noisy())
    assert_array_equal(model.estimator_weights_[:5], before)
    errors = model.estimator_errors_[5:]
    assert model.estimator_weights_[5:] == pytest.approx(0.05 * np.log((1 - errors) / errors))


def test_what_cannot_be_carried_on_is_refused(noisy):
    X, y = noisy()
    model = AdaBoostClassifier(5, warm_start=True).fit(X, y)
    for changed in [(X[1:], y[1:]), (X, 1 - y), (X, y, 1 + y), (X[:, :3], y), (X + 1, y)]:
        with pytest.raises(ValueError, match="these differ; set warm_start=False"):
            model.fit(*changed)
    with pytest.raises(ValueError, match="break monotonic_cst for column 0"):
        model.set_params(monotonic_cst={0: -1}).fit(X, y)
    with pytest.raises(ValueError, match="below the 5 rounds already fitted"):
        model.set_params(n_estimators=4).fit(X, y)


def test_a_random_state_object_holds_out_the_same_rows_again(noisy):
    options = {"early_stopping": True, "warm_start": True}
    model = AdaBoostClassifier(3, random_state=np.random.RandomState(0), **options).fit(*noisy())
    whole = AdaBoostClassifier(9, random_state=0, **options).fit(*noisy())
    assert model.set_params(n_estimators=9).fit(*noisy()).stumps_ == whole.stumps_
