"""Special values get a score of their own, outside a column's order."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone

import gpustump
from gpustump import AdaBoostClassifier, AdditiveClassifier, AdditiveRegressor
from gpustump.binning.special import bounds
from tests.support.models import fingerprint

CODES = {0: [-9, -8, -7]}
ESTIMATORS = [
    AdaBoostClassifier(60, backend="numpy"),
    AdaBoostClassifier(30, algorithm="real", backend="numpy"),
    AdditiveClassifier(n_bags=2, interactions=0, backend="numpy"),
    AdditiveRegressor(n_bags=2, interactions=0, backend="numpy"),
]
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)


def table(n_rows=1500):
    """y rises with column 0. Its code -9 is the best of all, -7 is bad, and -8 never occurs."""
    random = np.random.default_rng(0)
    X = random.random((n_rows, 2)) * 10
    X[:, 0] = random.choice([-9, -7, np.nan, 0], n_rows, p=[0.1, 0.1, 0.1, 0.7])
    X[:, 0] = np.where(X[:, 0] == 0, random.random(n_rows) * 10, X[:, 0])
    merit = np.select([X[:, 0] == -9, X[:, 0] == -7], [9, 2], np.nan_to_num(X[:, 0], nan=6))
    return X, (merit + X[:, 1] / 5 + 2 * random.normal(size=n_rows) > 6).astype(int)


def scores_at(model, values):
    return model.contributions(np.array([[value, 1.0] for value in values]))[:, 0]


@given(st.floats(-1e300, 1e300))
def test_bounds_hold_a_code_in_both_precisions(code):
    low, high = bounds(code)
    assert low < code <= high
    assert high - low <= 1e-6 * abs(code) + 1e-29
    if abs(code) < 3e38:
        assert low < float(np.float32(code)) <= high


@each_estimator
def test_codes_are_free_of_the_constraint_and_empty_ranges_are_not(estimator):
    model = clone(estimator).set_params(special_values=CODES, monotonic_cst=[1, 0]).fit(*table())
    ordinary = scores_at(model, [-100, -8.5, -7.5, -3, *np.linspace(0, 11, 200)])
    best, unseen, bad = scores_at(model, [-9, -8, -7])
    assert len(set(ordinary[:5])) == 1
    assert (np.diff(ordinary) >= 0).all()
    assert best > np.median(ordinary) > bad
    assert unseen == 0


@each_estimator
def test_the_number_of_a_code_does_not_matter(estimator):
    X, y = table()
    recoded = np.where(X == -9, 999, X)
    low = clone(estimator).set_params(special_values={0: [-9]}).fit(X, y)
    high = clone(estimator).set_params(special_values={0: [999]}).fit(recoded, y)
    assert np.allclose(low.contributions(X), high.contributions(recoded))


@pytest.mark.parametrize("n_rows", [1500, 50_000])
def test_codes_take_no_part_in_the_quantiles(n_rows):
    X, y = table(n_rows)
    model = AdaBoostClassifier(1, max_bins=10, backend="numpy")
    plain = clone(model).fit(np.where(X < 0, np.nan, X), y).model_.features.edges[0]
    edges = model.set_params(special_values=CODES).fit(X, y).model_.features.edges[0]
    assert np.array_equal(edges[6:], plain)


def test_the_bins_stay_within_a_byte():
    model = AdaBoostClassifier(5, special_values={0: range(-100, 0)}, backend="numpy").fit(*table())
    assert len(model.model_.features.edges[0]) == 254


@each_estimator
def test_a_float32_is_the_same_code(estimator):
    X, y = table()
    X[X == -9] = -9.9
    model = clone(estimator).set_params(special_values={0: [-9.9]}).fit(X.astype(np.float32), y)
    code, as_float32, beside = scores_at(model, [-9.9, np.float32(-9.9), -9.8])
    assert code == as_float32 != beside


@each_estimator
def test_files_and_pickles_keep_the_codes(estimator, tmp_path):
    X, y = table()
    model = clone(estimator).set_params(special_values=CODES).fit(X, y)
    model.save(tmp_path / "model.json")
    for again in gpustump.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert again.special_values == CODES
        assert again.model_.features.special_values(0) == (-9, -8, -7)
        assert np.array_equal(again.contributions(X), model.contributions(X))


def test_adaboost_is_the_same_on_every_backend_and_when_sparse(backend):
    X, y = table(400)
    X[::3, 1] = 0
    model = AdaBoostClassifier(12, special_values={0: [-9, -7], 1: [0]}, backend="numpy").fit(X, y)
    for form in X, sparse.csr_array(X):
        assert fingerprint(clone(model).set_params(backend=backend).fit(form, y)) == fingerprint(
            model
        )


def test_a_table_on_a_gpu_gives_the_same_model(cupy):
    X, y = table(300)
    model = AdaBoostClassifier(6, special_values=CODES, bins={1: []}, backend="cupy")
    assert fingerprint(clone(model).fit(cupy.asarray(X), y)) == fingerprint(model.fit(X, y))


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
def test_stages_and_warm_starts_agree_with_whole_fits(algorithm):
    X, y = table()
    weights = np.random.default_rng(1).random(len(y))
    model = AdaBoostClassifier(
        30, algorithm=algorithm, special_values=CODES, monotonic_cst=[1, 0], backend="numpy"
    )
    whole = clone(model).fit(X, y, weights)
    early = clone(model).set_params(n_estimators=12, warm_start=True).fit(X, y, weights)
    new = np.array([[value, 3] for value in (-100, -9, -8.5, -8, -7, 4, np.nan)])
    stage = list(whole.staged_decision_function(new))[11]
    assert np.ptp(stage - early.decision_function(new)) < 1e-9  # Only their calibration differs.
    early.set_params(n_estimators=30).fit(X, y, weights)
    assert fingerprint(early) == fingerprint(whole)
    assert max(len(stump.branches) for stump in whole.stumps_) == 4
    with pytest.raises(ValueError, match="warm_start carries on"):
        early.set_params(special_values={0: [-9]}).fit(X, y, weights)


def test_a_pair_gives_each_code_cells_of_its_own():
    X, _ = table()
    y = np.where(X[:, 0] == -9, -1, X[:, 0] < 5) * (X[:, 1] - 5)
    model = AdditiveRegressor(interactions=[(0, 1)], special_values={0: [-99, -9]}, n_bags=2)
    model.set_params(max_rounds=300, backend="numpy").fit(np.where(X == -7, 1, X), y)
    rows = [[value, 9] for value in (-9, -99, -200, -50, -5, 0)]
    code, unseen, *ordinary = model.contributions(rows)[:, 2]
    assert code < unseen == 0 < min(ordinary) == max(ordinary)


def test_early_stopping_and_many_classes():
    X, y = table()
    y = y + (X[:, 1] > 8)
    model = AdaBoostClassifier(60, special_values=CODES, early_stopping=True, backend="numpy")
    assert model.fit(X, y).predict([[-9, 1], [-7, 1], [-9, 9.5]]).tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("special_values", "message"),
    [
        ([-9], "special_values must be None, or a dict"),
        ({"z": [-9]}, "'z', which is not a column"),
        ({"a": -9}, "has -9 for column 'a'; give it a list"),
        ({"a": [-9], 0: [-8]}, "twice"),
        ({"a": [np.nan]}, "missing values always have a bin"),
        ({"a": [np.inf]}, "only finite"),
        ({"a": ["-9"]}, "holds numbers"),
        ({"a": range(101)}, "limit is 100"),
        ({"a": [9999999998, 9999999999]}, "cannot tell apart"),
        ({"b": [1]}, "holds categories"),
    ],
)
def test_errors(special_values, message):
    X = pd.DataFrame({"a": [1, 2, 3, 4], "b": list("xyxy")})
    with pytest.raises(ValueError, match=message):
        AdaBoostClassifier(special_values=special_values).fit(X, [0, 0, 1, 1])
