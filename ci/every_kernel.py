"""Runs every kernel, in every compiled form, on awkward sizes, for compute-sanitizer to watch."""

from unittest.mock import patch

import cupy
import numpy as np
from scipy import sparse
from sklearn.base import clone

from gpustump import AdaBoostClassifier, AdditiveClassifier, AdditiveRegressor, GreedyTreeClassifier
from gpustump.backends.cupy import adaboost as weights
from gpustump.backends.cupy.kernels import UPDATE_SHAPES

ADABOOST = AdaBoostClassifier(3, algorithm="real")


def fit_and_check(estimator, X, y, **parameters):
    """Fit on the GPU and with NumPy, which must give the same scores."""
    models = [
        clone(estimator).set_params(backend=backend, **parameters).fit(X, y)
        for backend in ("cupy", "numpy")
    ]
    scoring = "decision_function" if hasattr(estimator, "decision_function") else "predict"
    for method in (scoring, "contributions"):
        if hasattr(estimator, method):
            np.testing.assert_array_equal(*(getattr(model, method)(X) for model in models))


def mostly_zeros(X):
    return sparse.csr_array(np.where(np.abs(X) < 1, 0, X))


def run_adaboost(X, two, many):
    fit_and_check(ADABOOST, X, many, categorical_features=[0])
    for y in (two, many):
        fit_and_check(ADABOOST, X.astype(np.float32), y, early_stopping=True)
        fit_and_check(ADABOOST, np.asfortranarray(X), y)
    fit_and_check(ADABOOST, mostly_zeros(X), many, early_stopping=True)
    fit_and_check(ADABOOST, mostly_zeros(X.astype(np.float32)), two)
    fit_and_check(ADABOOST, X, two, monotonic_cst={1: 1})
    limit = cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
    for shape in UPDATE_SHAPES:
        if shape.shared_bytes <= limit:
            with patch.object(weights, "update_shape", return_value=shape):
                fit_and_check(ADABOOST, X, two)


def run_trees(X, many):
    for table in (X, mostly_zeros(X)):
        fit_and_check(GreedyTreeClassifier(max_depth=3), table, many)


def run_additive(X, two, many):
    """With 8 bags, a pair's sums are too many for shared memory; with 3, some threads idle."""
    short = {"interactions": [(1, 2)], "max_rounds": 3, "n_bags": 3}
    fit_and_check(AdditiveClassifier(**short), X.astype(np.float32), two, n_bags=8)
    fit_and_check(AdditiveClassifier(**short), X, many.clip(-1, 1))
    for loss in ("squared_error", "quantile", "tweedie"):  # Tweedie covers Poisson and gamma.
        fit_and_check(AdditiveRegressor(loss=loss, **short), X, np.abs(many))


def run_every_kernel(n_rows, n_features):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, n_features))
    X[:, 0] = random.integers(5, size=n_rows)
    signal = X[:, 0] % 2 + X[:, 1] + X[:, -1] + X[:, 1] * X[:, 2]
    X[random.random(X.shape) < 0.02] = np.nan
    two, many = signal > 0, signal.round().clip(-4, 4)
    run_adaboost(X, two, many)
    run_trees(X, many)
    run_additive(X[:, :3], two, many)


if __name__ == "__main__":
    cupy.cuda.set_allocator(None)  # The pool's large blocks would hide a stray access.
    run_every_kernel(n_rows=4999, n_features=37)
