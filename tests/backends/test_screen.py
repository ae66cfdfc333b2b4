"""Screening many boosters' features at once leaves the model as NumPy fits it."""

import numpy as np
import pytest
from scipy import sparse

from gpustump import AdaBoostClassifier
from gpustump.backends.numba import scanner


@pytest.fixture
def screens(monkeypatch):
    """Lists the jobs that are given a screen."""
    jobs, with_screen = [], scanner.with_screen
    monkeypatch.setattr(scanner, "with_screen", lambda job: jobs.append(job) or with_screen(job))
    return jobs


def numbers(random):
    X = random.normal(size=(500, 60))
    X[random.random(X.shape) < random.choice([0, 0.3], 60)] = np.nan
    X[:, 1], X[:, 2], X[:, 3] = X[:, 0], 7, np.nan
    return X


def mostly_one_value(random):
    """The common value is the lowest, the highest, in between, or missing."""
    X = random.normal(size=(600, 120))
    X[random.random(X.shape) < 0.02] = np.nan
    return np.where(random.random(X.shape) < 0.85, np.resize([-9, 9, 0.1, np.nan], 120), X)


def stored_entries(random):
    return sparse.csr_array(random.normal(size=(600, 80)) * (random.random((600, 80)) < 0.4))


def packed_columns(random):
    """Enough rows for the first columns to share bytes."""
    return np.hstack([random.integers(3, size=(4200, 20)), random.normal(size=(4200, 10))])


def make_problem(make_table, n_classes):
    random = np.random.default_rng(0)
    X = make_table(random)
    values = np.nan_to_num(X.toarray() if sparse.issparse(X) else X, nan=1.5)
    values = values - values.mean(axis=0)
    effects = values @ random.normal(size=(X.shape[1], n_classes))
    y = (effects / effects.std(axis=0) + random.gumbel(size=effects.shape) / 3).argmax(axis=1)
    return X, y, random.exponential(size=len(y)) ** 3


def fingerprint(model, X):
    return model.stumps_, model.probability_scale_, model.decision_function(X).tobytes()


@pytest.mark.parametrize("make_table", [numbers, mostly_one_value, stored_entries, packed_columns])
@pytest.mark.parametrize("n_classes", [5, 19], ids=["one group", "two groups"])
def test_every_layout_gets_numpys_model(monkeypatch, screens, make_table, n_classes):
    monkeypatch.setattr(scanner, "repays_screen", lambda *_: True)
    X, y, weights = make_problem(make_table, n_classes)
    expected = fingerprint(AdaBoostClassifier(40, backend="numpy").fit(X, y, weights), X)
    for n_jobs in (1, 3):
        screens.clear()
        model = AdaBoostClassifier(40, backend="numba", n_jobs=n_jobs).fit(X, y, weights)
        assert screens
        assert fingerprint(model, X) == expected


def test_rounding_hides_no_feature_that_wins_by_very_little(screens):
    """Each light row weighs less than the screen can show, and together they decide the round."""
    X, y, _ = make_problem(numbers, 15)
    weights = np.where(np.arange(len(y)) < 12, 1e10, 1.0)
    models = [
        AdaBoostClassifier(40, min_samples_leaf=1, backend=backend).fit(X, y, weights)
        for backend in ("numba", "numpy")
    ]
    assert screens
    assert models[0].stumps_ == models[1].stumps_


def test_a_warm_start_replays_stumps_that_the_screen_would_pass_over(screens):
    """The larger leaf size bars the flag that the first fit used."""
    X, y, _ = make_problem(numbers, 15)
    X[:, 5] = (y == 0) & (np.arange(len(y)) % 4 > 0)
    fingerprints = []
    for backend in ("numba", "numpy"):
        model = AdaBoostClassifier(10, warm_start=True, backend=backend).fit(X, y)
        model.set_params(n_estimators=40, min_samples_leaf=100).fit(X, y)
        fingerprints.append(fingerprint(model, X))
    assert screens
    assert fingerprints[0] == fingerprints[1]


@pytest.mark.parametrize("options", [{"algorithm": "real"}, {"categorical_features": [4]}])
def test_there_is_no_screen_where_its_bound_does_not_hold(screens, options):
    X, y, _ = make_problem(numbers, 15)
    X[:, 4] = y % 4
    AdaBoostClassifier(40, backend="numba", **options).fit(X, y)
    assert not screens


@pytest.mark.parametrize(("n_separable", "is_screened"), [(3, True), (18, False)])
def test_classes_that_one_stump_separates_count_for_nothing(screens, n_separable, is_screened):
    X, y, _ = make_problem(numbers, 20)
    X[:, 10 : 10 + n_separable] = y[:, None] == np.arange(n_separable)
    models = [AdaBoostClassifier(40, backend=backend).fit(X, y) for backend in ("numba", "numpy")]
    assert sum(stumps[-1].error == 0 for stumps in models[0].stumps_) == n_separable
    assert bool(screens) == is_screened
    assert fingerprint(models[0], X) == fingerprint(models[1], X)


@pytest.mark.parametrize("directions", [None, {0: 1, 1: -1, 2: 1}])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_two_classes_get_a_screen_if_there_are_few_rows_to_many_columns(screens, directions):
    X, y, weights = make_problem(lambda random: random.normal(size=(90, 900)), 2)
    X[:, :3] += y[:, None]
    models = [
        AdaBoostClassifier(60, monotonic_cst=directions, backend=backend).fit(X, y, weights)
        for backend in ("numba", "numpy")
    ]
    assert screens
    assert fingerprint(models[0], X) == fingerprint(models[1], X)
