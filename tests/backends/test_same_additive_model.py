"""The additive estimators give one model, bit for bit, on every backend and thread count."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

from gpustump import AdditiveClassifier, AdditiveRegressor
from tests.support.models import fingerprint, many_shops, on_host


def problem(n_rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 4)).round(1)
    signal = 2 * X[:, 0] * X[:, 1] + X[:, 2] + random.normal(size=n_rows)
    X[::9, 0], X[:, 3] = np.nan, random.integers(4, size=n_rows)
    return X, signal, random.random(n_rows)


CASES = {
    "logistic": (AdditiveClassifier(categorical_features=[3]), lambda signal: signal > 0),
    "softmax": (AdditiveClassifier(), lambda signal: np.digitize(signal, [-1, 1])),
    "constrained": (AdditiveRegressor(monotonic_cst={2: 1}), lambda signal: signal),
    "tweedie": (AdditiveRegressor(loss="tweedie", n_bags=1), lambda signal: signal.clip(0)),
    "quantile": (AdditiveRegressor(loss="quantile", quantile=0.8), lambda signal: signal),
}


@pytest.mark.parametrize("case", CASES)
def test_every_backend_fits_and_scores_alike(backend, case):
    (model, target), (X, signal, weights) = CASES[case], problem(400)
    expected, found = (
        clone(model).set_params(backend=name, max_rounds=300).fit(X, target(signal), weights)
        for name in ("numpy", backend)
    )
    assert expected.model_.pairs
    assert fingerprint(found) == fingerprint(expected)
    assert_array_equal(found.contributions(X), expected.contributions(X))
    scores = (getattr(m, "decision_function", m.predict)(X) for m in (found, expected))
    assert_array_equal(*scores)


def test_more_categories_than_bins_are_fitted_alike(backend):
    X, y = many_shops()
    model = AdditiveRegressor(loss="poisson", categorical_features=[0], max_rounds=30)
    expected, found = (clone(model).set_params(backend=b).fit(X, y) for b in ("numpy", backend))
    assert len(expected.model_.features.schema.categories[0].labels) == 300
    assert fingerprint(found) == fingerprint(expected)
    assert_array_equal(found.predict(X), expected.predict(X))


def test_a_sparse_table_is_fitted_alike(backend):
    X, y, _ = problem(400)
    X = sparse.csr_array(X)
    models = [
        AdditiveRegressor(backend=name, max_rounds=100).fit(X, y) for name in ("numpy", backend)
    ]
    assert fingerprint(models[0]) == fingerprint(models[1])


@pytest.mark.parametrize("as_table", [np.asarray, sparse.csr_array])
def test_a_table_of_counts_is_fitted_alike(backend, as_table):
    table = np.indices((5, 4, 3)).reshape(3, -1).T * 1.0
    X, y, counts = as_table(table[:, :2]), table[:, 2], 5 + 9 * table[:, 0] * table[:, 2]
    expected, found = (
        AdditiveClassifier(backend=name, max_rounds=30).fit(X, y, counts)
        for name in ("numpy", backend)
    )
    assert expected.model_.terms
    assert fingerprint(found) == fingerprint(expected)


def test_the_thread_count_changes_nothing():
    X, y, _ = problem(160_000)
    model = AdditiveRegressor(backend="numba", max_rounds=20, n_bags=1)
    fits = [fingerprint(model.set_params(n_jobs=n_jobs).fit(X, y)) for n_jobs in (1, 3)]
    assert fits[0] == fits[1]


def test_a_table_on_the_device_is_fitted_and_scored_there(cupy):
    X, y, _ = problem(400)
    model = AdditiveRegressor(max_rounds=100).fit(cupy.asarray(X), cupy.asarray(y))
    predicted = model.predict(cupy.asarray(X), offset=y)
    assert (model.backend_, type(predicted)) == ("cupy", cupy.ndarray)
    on_cpu = AdditiveRegressor(max_rounds=100, backend="numpy").fit(X, y)
    assert_array_equal(on_host(predicted), on_cpu.predict(X, offset=y))


def test_more_categories_than_bins_are_fitted_on_the_device(cupy):
    X, y = many_shops()
    model = AdditiveRegressor(categorical_features=[0], max_rounds=30)
    on_device = clone(model).fit(cupy.asarray(X), y)
    assert fingerprint(on_device) == fingerprint(model.set_params(backend="numpy").fit(X, y))


def test_copies_and_totals_are_treated_alike_on_the_device(cupy):
    X, y, _ = problem(150)
    X, y = X.repeat(3, axis=0), np.exp(y / 4).repeat(3)
    model = AdditiveRegressor(loss="gamma", max_rounds=50)
    on_device = clone(model).fit(cupy.asarray(X), y)
    assert fingerprint(on_device) == fingerprint(model.set_params(backend="numpy").fit(X, y))


@pytest.mark.emulator
def test_a_fit_leaves_nothing_on_the_device(cupy):
    from tests.support.emulator import card

    X, y, _ = problem(400)
    before = card.bytes_in_use
    AdditiveRegressor(max_rounds=30, backend="cupy").fit(X, y)
    assert card.bytes_in_use <= before
