"""Extreme weights and learning rates, and problems with little or nothing to learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris
from sklearn.metrics import log_loss

from gpustump import AdaBoostClassifier

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=["discrete", "real"])
def algorithm(request):
    return request.param


def assert_sound(model, X):
    assert np.isfinite(model.decision_function(X)).all()
    assert np.isfinite(model.predict_log_proba(X)).all()
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert model.feature_importances_.min() >= 0
    assert model.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize("learning_rate", [2, 3, 23, 1000])
def test_too_high_a_learning_rate_stops_with_a_warning(algorithm, learning_rate):
    X, y = load_iris(return_X_y=True)
    with pytest.warns(UserWarning, match=f"learning_rate={learning_rate} is too high"):
        model = AdaBoostClassifier(algorithm=algorithm, learning_rate=learning_rate).fit(X, y)
    assert_sound(model, X)
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize("largest", [1e-20, 1, 1e300])
def test_weights_may_span_300_orders_of_magnitude(algorithm, noisy, largest):
    X, y = noisy()
    weights = np.logspace(-300, 0, len(y)) * largest
    assert_sound(AdaBoostClassifier(algorithm=algorithm).fit(X, y, weights), X)


def test_5000_rounds_on_nearly_separable_rows_stay_finite(algorithm, noisy):
    X, _ = noisy(100)
    y = X[:, 0] > X[:, 1]
    y[0] = not y[0]
    model = AdaBoostClassifier(5000, algorithm=algorithm).fit(X, y)
    assert_sound(model, X)
    assert (model.n_estimators_, model.score(X, y)) == (5000, 1)


@pytest.mark.parametrize("weights", [[1, 1, 1], [1, 1, 1e-20]])
def test_a_class_in_the_middle_is_separated(algorithm, weights):
    X, y = np.repeat([[0], [1], [2]], 50, axis=0), np.repeat([0, 1, 0], 50)
    model = AdaBoostClassifier(algorithm=algorithm, min_samples_leaf=1)
    assert model.fit(X, y, np.repeat(weights, 50)).score(X, y) == 1


def test_integer_weights_are_repeats_even_in_the_bin_edges(algorithm):
    random = np.random.default_rng(0)
    X, repeats = random.normal(size=(1000, 2)), random.integers(1, 21, 1000)
    y = X.sum(axis=1) + random.normal(size=1000) > 0
    weighted = AdaBoostClassifier(50, algorithm=algorithm, max_bins=8).fit(X, y, repeats)
    repeated = AdaBoostClassifier(50, algorithm=algorithm, max_bins=8)
    repeated.fit(X.repeat(repeats, axis=0), y.repeat(repeats))
    assert [s.threshold for s in weighted.stumps_] == [s.threshold for s in repeated.stumps_]
    assert_allclose(weighted.decision_function(X), repeated.decision_function(X), atol=1e-9)
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-9)


def test_a_perfect_stump_has_a_finite_weight_and_ends_the_fit(algorithm, backend):
    X = np.arange(10)[:, None]
    model = AdaBoostClassifier(algorithm=algorithm, backend=backend).fit(X, X[:, 0] > 4)
    assert [stump.threshold for stump in model.stumps_] == [4.5]
    assert_allclose(model.estimator_weights_, [np.log(2.0**62) / 2])
    assert 0.7 < model.predict_proba([[9]])[0, 1] < 0.96  # Ten rows prove little.


@pytest.mark.parametrize(
    ("X", "y", "prior"),
    [
        ([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0], [0.5, 0.5]),
        ([[7]] * 4, [0, 1, 1, 1], [0.25, 0.75]),
        ([[np.nan]] * 4, [0, 1, 1, 1], [0.25, 0.75]),
        ([[7]] * 4, [0, 1, 2, 2], [0.25, 0.25, 0.5]),
    ],
    ids=["xor", "constant", "missing", "three classes"],
)
@pytest.mark.parametrize("learning_rate", [0.1, 1, 5])
def test_with_nothing_to_learn_the_model_is_the_prior(algorithm, learning_rate, X, y, prior):
    with pytest.warns(UserWarning, match="nothing could be learnt"):
        model = AdaBoostClassifier(algorithm=algorithm, learning_rate=learning_rate).fit(X, y)
    assert model.n_estimators_ == 1
    assert_allclose(model.predict_proba(X), [prior] * len(y))
    assert not model.feature_importances_.any()


@pytest.mark.parametrize("learning_rate", [0.01, 1])
def test_a_model_of_constant_stumps_warns_and_is_the_prior(algorithm, learning_rate):
    X, y = [[0]] * 4 + [[1]] * 4, [0, 1, 1, 1] * 2
    with pytest.warns(UserWarning, match="nothing could be learnt"):
        model = AdaBoostClassifier(algorithm=algorithm, learning_rate=learning_rate).fit(X, y)
    assert_allclose(model.predict_proba(X), [[0.25, 0.75]] * 8, atol=1e-5)


def test_the_base_rate_does_not_ride_on_a_split_that_isolates_one_row():
    X = np.r_[np.arange(200) // 10 % 2, 68][:, None]
    y = np.r_[np.arange(200) % 10 == 0, True]
    assert AdaBoostClassifier(3).fit(X, y).stumps_[0].feature is None


def test_the_first_of_two_equal_columns_is_chosen(algorithm, backend, noisy):
    X, y = noisy(60)
    model = AdaBoostClassifier(5, algorithm=algorithm, backend=backend).fit(X[:, [0, 0]], y)
    assert {stump.feature for stump in model.stumps_} - {None} == {0}


def test_digits_get_useful_probabilities_that_agree_with_predict(algorithm):
    X, y = load_digits(return_X_y=True)
    model = AdaBoostClassifier(20, algorithm=algorithm).fit(X, y)
    assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))
    assert log_loss(y, model.predict_proba(X)) < np.log(10) / 5


def test_a_class_that_ends_early_is_padded():
    model = AdaBoostClassifier(4).fit(*load_iris(return_X_y=True))
    assert [len(stumps) for stumps in model.stumps_] == [1, 4, 4]
    assert model.estimator_weights_[1:, 0].tolist() == [0, 0, 0]
    assert model.estimator_errors_[:, 0].tolist() == [0, 0.5, 0.5, 0.5]


def test_the_default_leaf_size_gives_way_to_a_rare_flag_if_nothing_else_can_split():
    flag = np.arange(10_000) < 5
    model = AdaBoostClassifier(algorithm="real").fit(flag[:, None], flag)
    assert np.array_equal(model.predict(flag[:, None]), flag)
