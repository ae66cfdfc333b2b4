"""Contributions."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError

from gpustump import AdaBoostClassifier


def fit(X, y, rounds=8, **parameters):
    return AdaBoostClassifier(rounds, **{"backend": "numpy"} | parameters).fit(X, y)


@pytest.fixture(scope="module")
def wine():
    X, y = load_wine(return_X_y=True, as_frame=True)
    return X, y, fit(X, y)


def naive_contributions(model, X):
    """Each stump's vote, added to its feature, less the mean over these rows."""
    totals = np.zeros(X.shape)
    for split, weight in zip(model.stumps_, model.estimator_weights_, strict=True):
        if split.feature is not None:
            low, high = (branch.output for branch in split.branches)
            votes = np.where(X[:, split.feature] <= split.threshold, low, high)
            totals[:, split.feature] += weight * votes
    return totals - totals.mean(axis=0)


def test_contributions_are_each_features_stumps_less_their_training_mean(backend):
    X = np.random.default_rng(0).normal(size=(60, 4))
    model = fit(X, X[:, 0] + X[:, 2] ** 2 > 1, backend=backend)
    np.testing.assert_allclose(model.contributions(X), naive_contributions(model, X), atol=1e-12)


@pytest.mark.parametrize("parameters", [{}, {"algorithm": "real"}, {"class_weight": "balanced"}])
@pytest.mark.parametrize(("n_classes", "shape"), [(2, (178, 13)), (3, (178, 13, 3))])
def test_contributions_and_the_intercept_sum_to_the_score(wine, parameters, n_classes, shape):
    X, y, _ = wine
    model = fit(X, y % n_classes, **parameters)
    contributions = model.contributions(X)
    assert contributions.shape == shape
    total = contributions.sum(axis=1) + model.intercept_
    np.testing.assert_allclose(total, model.decision_function(X), atol=1e-12)


def test_importance_is_the_share_of_mean_absolute_contribution(wine):
    X, _, model = wine
    sizes = np.abs(model.contributions(X)).sum(axis=(0, 2))
    np.testing.assert_allclose(model.feature_importances_, sizes / sizes.sum(), atol=1e-12)


def test_columns_follow_training_whatever_their_order_in_the_frame(wine):
    X, _, model = wine
    shuffled = X[X.columns[::-1]].assign(extra="text")
    np.testing.assert_array_equal(model.contributions(shuffled), model.contributions(X))


def test_features_picks_columns_in_the_order_given(wine):
    X, _, model = wine
    unused = int(model.feature_importances_.argmin())
    assert model.feature_importances_[unused] == 0
    picked = model.contributions(X, features=["proline", unused, "alcohol"])
    np.testing.assert_array_equal(picked, model.contributions(X)[:, [12, unused, 0]])
    assert model.contributions(X, features="proline").shape == (178, 1, 3)
    assert model.contributions(X, features=[]).shape == (178, 0, 3)


@pytest.mark.parametrize(
    ("features", "error", "message"),
    [
        (["colour"], ValueError, "'colour', which is not a column"),
        (["alcohol", 0], ValueError, "twice"),
        ([True, False], TypeError, "flatnonzero"),
    ],
)
def test_bad_features_are_refused(wine, features, error, message):
    X, _, model = wine
    with pytest.raises(error, match=message):
        model.contributions(X, features=features)


def test_an_unseen_category_and_a_new_gap_contribute_nothing():
    X = pd.DataFrame({"unused": 0, "home": list("aabb") * 5, "age": [1, 2, 1, 2] * 5})
    model = fit(X, [0, 1, 1, 1] * 5)
    assert model.contributions(X)[:, 1:].all()
    new = pd.DataFrame({"unused": [0], "home": ["c"], "age": [np.nan]})
    for features in (None, ["age", "home"]):
        with pytest.warns(UserWarning, match=r"\['age'\] have missing values"):
            assert not model.contributions(new, features=features).any()


def test_a_sparse_matrix_gives_what_the_dense_one_does():
    X = sparse.random_array((80, 30), density=0.3, random_state=0).toarray()
    model = fit(sparse.csr_array(X), X[:, 3] + X[:, 7] > 0.3)
    expected = naive_contributions(model, X)
    np.testing.assert_allclose(model.contributions(sparse.coo_array(X)), expected, atol=1e-12)
    picked = model.contributions(sparse.csr_array(X), features=[7, 3])
    np.testing.assert_allclose(picked, expected[:, [7, 3]], atol=1e-12)


def test_a_result_too_large_is_refused_with_a_remedy_that_works():
    X = sparse.eye_array(40_000, format="csr")
    model = fit(X[:4], [1, 0, 0, 0])
    with pytest.raises(ValueError, match=r"11\.9 GiB.*26,843 rows at a time.*features="):
        model.contributions(X)
    used = model.contributions(X, features=model.feature_importances_.nonzero()[0])
    np.testing.assert_allclose(used.sum(axis=1) + model.intercept_, model.decision_function(X))


def test_rows_on_a_gpu_give_contributions_on_the_gpu(cupy, wine):
    X, _, model = wine
    rows = X.to_numpy()[::20]
    for features in (None, [12, 0]):
        result = model.contributions(cupy.asarray(rows), features=features)
        assert isinstance(result, cupy.ndarray)
        np.testing.assert_array_equal(result.get(), model.contributions(rows, features=features))


@pytest.mark.parametrize(
    ("method", "arguments"),
    [("contributions", [[[0]]]), ("scorecard", []), ("plot", []), ("to_sql", ["t"])],
)
def test_an_unfitted_model_says_so(method, arguments):
    with pytest.raises(NotFittedError):
        getattr(AdaBoostClassifier(), method)(*arguments)
