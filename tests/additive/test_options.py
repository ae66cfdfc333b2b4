"""Weights, groups, validation rows, constraints, bags and progress."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from gpustump import AdditiveClassifier, AdditiveRegressor, load
from gpustump.additive.loop import Booster
from tests.support.models import fingerprint


def noisy(n_rows=600, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 3))
    return X, X[:, 0] + X[:, 1] * X[:, 2] + random.normal(size=n_rows)


def test_only_the_proportions_of_the_weights_matter():
    X, y = noisy()
    weights = 1.0 + np.arange(len(y)) % 3
    fits = [AdditiveRegressor().fit(X, y, weights * size) for size in (1, 2.0**-70, 2.0**70)]
    assert fingerprint(fits[0]) == fingerprint(fits[1]) == fingerprint(fits[2])


def test_a_row_of_weight_zero_is_left_out():
    X, y = noisy()
    kept = np.arange(len(y)) % 4 > 0
    weighted = AdditiveRegressor().fit(X, np.where(kept, y, 1e9), kept)
    assert fingerprint(weighted) == fingerprint(AdditiveRegressor().fit(X[kept], y[kept]))


@pytest.mark.parametrize("as_labels", [np.asarray, lambda groups: [f"c{x}" for x in groups]])
def test_groups_stop_repeated_rows_from_passing_for_signal(as_labels):
    random = np.random.default_rng(0)
    customers = np.arange(200).repeat(8)
    X, y = random.normal(size=(200, 3))[customers], random.normal(size=200)[customers]
    y += random.normal(size=len(y)) / 10
    assert AdditiveRegressor(interactions=0).fit(X, y).predict(X).std() > 0.5
    assert AdditiveRegressor().fit(X, y, groups=as_labels(customers)).predict(X).std() < 0.25


def test_validation_rows_decide_when_the_stumps_stop():
    (X, y), (X_val, y_val) = noisy(), noisy(seed=1)
    alike = AdditiveRegressor().fit(X, y, X_val=X_val, y_val=y_val)
    opposite = AdditiveRegressor(smoothness=0).fit(X, y, X_val=X_val, y_val=-y_val)
    assert alike.score(X_val, y_val) > 0.45
    assert opposite.predict(X).std() < 0.1


def test_a_validation_row_may_have_a_loss_that_float32_cannot_hold():
    (X, y), (X_val, y_val) = noisy(), noisy(seed=1)
    with_fill_value = np.append(y_val[:-1], 9.97e36)
    model = AdditiveRegressor().fit(X, y, X_val=X_val, y_val=with_fill_value)
    assert model.score(X_val, y_val) > 0.3


@pytest.mark.parametrize("direction", [1, -1])
def test_a_constrained_column_is_monotone_and_otherwise_follows_the_data(direction):
    random = np.random.default_rng(0)
    x = random.integers(6, size=6000) * 1.0
    means = direction * np.array([0, 3, 2, 4, 4.5, 9])
    y = means[x.astype(int)] + random.normal(size=len(x))
    x[::10], y[::10] = np.nan, -5 * direction
    model = AdditiveRegressor(monotonic_cst=[direction]).fit(x[:, None], y)
    found = direction * model.predict(np.append(np.arange(6), np.nan)[:, None])
    assert np.diff(found[:6]).min() >= 0
    assert_allclose(found, [0, 2.5, 2.5, 4, 4.5, 9, -5], atol=0.15)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_weight_multiplies_the_odds(n_classes):
    X, signal = noisy()
    y = signal.argsort().argsort() * n_classes // len(X)
    logs = [
        AdditiveClassifier(class_weight=w).fit(X, y).predict_log_proba(X) for w in (None, {1: 4})
    ]
    change = logs[1] - logs[0]
    assert_allclose(change[:, 1] - change[:, 0], np.log(4))


def test_only_the_smooth_half_gives_standard_errors():
    X, y = noisy()
    assert AdditiveRegressor().fit(X, y).model_.terms[0].standard_errors[:-1].min() > 0
    assert AdditiveRegressor(smoothness=0).fit(X, y).model_.terms[0].standard_errors is None


def test_the_seed_changes_the_model_and_none_means_zero():
    X, y = noisy()
    none, zero, one = (
        fingerprint(AdditiveRegressor(random_state=s).fit(X, y)) for s in (None, 0, 1)
    )
    assert none == zero != one


def test_max_rounds_bounds_the_steps():
    X, y = noisy()
    model = AdditiveRegressor(smoothness=0, max_rounds=3, n_bags=1, interactions=0).fit(X, y)
    assert 2 <= len(np.unique(model.predict(X))) <= 7  # A stump makes one or two steps.


def test_a_wide_sparse_table_is_fitted_on_its_few_useful_columns():
    random = np.random.default_rng(0)
    X = sparse.random_array((4000, 20_000), density=0.0005, rng=random, format="lil")
    X[:, [7, 15_000]] = random.random((4000, 2)) < 0.3
    X = X.tocsr()
    y = X[:, [7, 15_000]] @ [2.0, -3.0] + 0.3 * random.normal(size=4000)
    model = AdditiveRegressor().fit(X[:3000], y[:3000])
    assert model.feature_importances_[[7, 15_000]].sum() > 0.95
    assert model.score(X[3000:], y[3000:]) > 0.95


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_stored_model_scores_the_same(n_classes, tmp_path):
    X, y = noisy()
    model = AdditiveClassifier() if n_classes else AdditiveRegressor(loss="gamma")
    model.fit(X, y.argsort().argsort() * n_classes // len(y) if n_classes else np.exp(y / 2))
    assert model.model_.pairs
    model.save(tmp_path / "model.json")
    for stored in (load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert fingerprint(stored) == fingerprint(model)
        assert stored.get_params() == model.get_params()
        assert_array_equal(
            stored.model_.pairs[0].standard_errors, model.model_.pairs[0].standard_errors
        )


def test_progress_shows_each_stage(capsys):
    AdditiveRegressor(verbose=True).fit(*noisy())
    shown = capsys.readouterr().err
    assert "smoothing" in shown
    assert "boosting columns" in shown
    assert "boosting pairs" in shown


def test_an_interrupted_fit_leaves_the_earlier_model(monkeypatch):
    X, y = noisy()
    model = AdditiveRegressor().fit(X, y)
    before = fingerprint(model)

    def interrupt(booster):
        raise KeyboardInterrupt

    monkeypatch.setattr(Booster, "fit_intercept", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, -y)
    assert fingerprint(model) == before


def test_rare_defaults_are_calibrated(real_table):
    loans = real_table("lending_club").sample(frac=1, random_state=0)
    defaulted = (loans.pop("target") != "paid off").to_numpy()
    train = np.arange(len(loans)) < 70_000
    keep_rate = 0.01 / 0.99 * (1 - defaulted.mean()) / defaulted.mean()
    train &= ~defaulted | (np.random.default_rng(0).random(len(loans)) < keep_rate)
    scores = (
        AdditiveClassifier().fit(loans[train], defaulted[train]).decision_function(loans[70_000:])
    )
    # Thinning one class moves the true log odds by a constant, so all test rows show the slope.
    slope = LogisticRegression(C=1e9).fit(scores[:, None], defaulted[70_000:]).coef_.item()
    assert 0.8 <= slope <= 1.25


def test_predicted_claims_add_up_to_the_actual_ones(real_table):
    policies = real_table("fremtpl2_freq")
    claims, offset = policies["target"], np.log(policies["exposure"])
    X = policies.drop(columns=["target", "exposure"])
    model = AdditiveRegressor(loss="poisson").fit(X, claims, offset=offset)
    assert model.predict(X, offset=offset).sum() == pytest.approx(claims.sum(), rel=0.01)


@pytest.mark.parametrize("learning_rate", [0.3, 1.0])
def test_stumps_on_copies_of_a_column_do_not_overshoot_together(learning_rate):
    random = np.random.default_rng(0)
    x = random.uniform(-3, 3, size=(4000, 1))
    truth = np.sin(3 * x[:, 0]) + x[:, 0]
    model = AdditiveRegressor(smoothness=0, interactions=0, learning_rate=learning_rate)
    model.fit(x.repeat(8, axis=1), truth + random.normal(0, 0.1, 4000))
    assert np.std(model.predict(x.repeat(8, axis=1)) - truth) < 0.05


def test_a_difference_of_two_lags_is_found_among_many_lags():
    random = np.random.default_rng(0)
    X = random.normal(size=(10_000, 30)).cumsum(axis=1)
    truth = X[:, 20] - X[:, 18] + 0.2 * X[:, 5]
    model = AdditiveRegressor(interactions=0, smoothness=0, backend="numba")
    model.fit(X[:5000], truth[:5000] + random.normal(0, 0.1, 5000))
    assert np.std(model.predict(X[5000:]) - truth[5000:]) < 0.25


def test_a_small_learning_rate_is_not_taken_for_a_lack_of_progress():
    random = np.random.default_rng(0)
    X = random.integers(2, size=(4000, 1))
    model = AdditiveRegressor(smoothness=0, learning_rate=5e-4)
    y = 0.3 * X[:, 0] + random.normal(size=4000)
    step = np.diff(model.fit(X, y).predict([[0], [1]]))
    assert step > 0.7 * (y[X[:, 0] == 1].mean() - y[X[:, 0] == 0].mean())


def test_a_sweep_that_is_undone_uses_up_no_rounds():
    X = np.arange(400.0)[:, None].repeat(4, axis=1)
    model = AdditiveRegressor(smoothness=0, learning_rate=1, max_rounds=4).fit(X, X[:, 0])
    assert model.score(X, X[:, 0]) > 0.7


@pytest.mark.parametrize("n_missing", [1, 4])
def test_a_few_missing_values_get_no_score_by_chance(n_missing):
    X, y = noisy()
    X[:n_missing, 0], y[:n_missing] = np.nan, y.max()
    model = AdditiveClassifier(interactions=0).fit(X, y > 0)
    assert model.model_.terms[0].features == (0,)
    assert model.model_.terms[0].scores[-1] == 0
