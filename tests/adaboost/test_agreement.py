"""The package picks the stumps that the slow reference picks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gpustump import AdaBoostClassifier
from tests.support import naive_adaboost as reference

pytestmark = pytest.mark.filterwarnings("ignore:nothing could be learnt")


@st.composite
def problems(draw, most_rounds):
    """Few distinct values make ties, empty branches and perfect stumps common."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows, n_classes = draw(st.sampled_from([8, 25, 60])), draw(st.sampled_from([2, 2, 3, 4]))
    X = random.integers(0, random.integers(2, 9, 4), (n_rows, 4)).astype(float)
    noisy = X @ random.normal(size=4) + random.normal(size=n_rows) * draw(st.sampled_from([0, 2]))
    y = noisy.argsort().argsort() * n_classes // n_rows
    X[random.random(X.shape) < random.choice([0, 0, 0.2], 4)] = np.nan
    counts = random.integers(0, 4, n_rows)
    counts[np.unique(y, return_index=True)[1]] = 1
    weights = draw(st.sampled_from([None, counts, random.random(n_rows), counts * 7.5]))
    parameters = {
        "n_estimators": most_rounds,
        "algorithm": draw(st.sampled_from(["discrete", "real"])),
        "learning_rate": draw(st.sampled_from([1.0, 0.3])),
        "min_samples_leaf": 1,
    }
    option = draw(st.sampled_from(["none", "categories", "leaves", "directions"]))
    if option == "categories":
        parameters["categorical_features"] = [1, 3]
    if option == "leaves":
        parameters["min_samples_leaf"] = 3
    if option == "directions" and n_classes == 2:
        parameters["monotonic_cst"] = dict(enumerate(random.integers(-1, 2, 4).tolist()))
    return X, y, weights, parameters


def assert_agrees(backend, X, y, weights, parameters):
    expected = reference.adaboost(X, y, weights, **parameters)
    model = AdaBoostClassifier(backend=backend, **parameters).fit(X, y, weights)
    found = model.stumps_ if len(expected) > 1 else [model.stumps_]
    for splits, stumps in zip(found, expected, strict=True):
        assert [split.feature for split in splits] == [stump.split.feature for stump in stumps]
        assert [split.threshold for split in splits] == [stump.split.threshold for stump in stumps]
        assert_allclose([s.error for s in splits], [stump.error for stump in stumps], atol=1e-12)
    seen = X if weights is None else X[weights > 0]
    scores = model.decision_function(seen).reshape(len(seen), -1)
    shifts = scores - reference.scores(expected, seen)  # Calibration may move the intercept.
    assert_allclose(shifts - model.model_.history.shift, 0, atol=1e-9)


@settings(max_examples=80)
@given(problems(most_rounds=10))
def test_random_tables_get_the_reference_model(problem):
    assert_agrees("numpy", *problem)


@settings(max_examples=6)
@given(problem=problems(most_rounds=4))
def test_every_backend_gets_the_reference_model(backend, problem):
    assert_agrees(backend, *problem)


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
def test_nothing_drifts_over_500_rounds(algorithm):
    random = np.random.default_rng(0)
    X = random.integers(0, 12, (150, 4)).astype(float)
    y = (X.sum(axis=1) > 22).astype(int)
    parameters = {"n_estimators": 500, "algorithm": algorithm, "min_samples_leaf": 1}
    assert_agrees("numpy", X, y, None, parameters)
