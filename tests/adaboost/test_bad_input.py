"""Bad input gets an error that names the cause, and changes nothing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

from gpustump import AdaBoostClassifier
from gpustump.backends import choice

X = np.arange(8.0).reshape(4, 2)
Y = [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "n_estimators": [0, 2.5, True, None, 10**9],
        "learning_rate": [0, -1, np.nan, np.inf, "1"],
        "algorithm": ["gentle", None],
        "max_bins": [1, 256],
        "min_samples_leaf": [0, 0.1],
        "categorical_features": ["all", 1],
        "monotonic_cst": [1, "up"],
        "class_weight": ["even", [1, 2]],
        "early_stopping": ["auto"],
        "validation_fraction": [0, 1, 100],
        "n_iter_no_change": [0, None],
        "warm_start": ["yes"],
        "backend": ["cuda", None],
        "n_jobs": [0, 1.5],
        "random_state": [-1, "seed"],
        "verbose": ["loud"],
    }.items(),
)
def test_a_bad_parameter_is_named_with_what_it_accepts(name, values):
    for value in values:
        model = AdaBoostClassifier(**{name: value})
        with pytest.raises(ValueError, match=f"^{name} must be .+, not "):
            model.fit(X, Y)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotonic_cst": [1]}, "1 values for 2 columns"),
        ({"monotonic_cst": [0, 2]}, "-1, 0 or 1, not 2 for column 1"),
        ({"monotonic_cst": {"age": 1}}, "'age', which is not a column"),
        ({"monotonic_cst": [1, 0], "categorical_features": [0]}, "categories have no order"),
        ({"class_weight": {"yes": 2}}, r"names \['yes'\], but the classes of y are \[0, 1\]"),
        ({"class_weight": {1: 0}}, "finite and above 0"),
        ({"class_weight": {1: np.inf}}, "finite and above 0"),
    ],
)
def test_a_parameter_that_does_not_fit_the_table_is_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        AdaBoostClassifier(**parameters).fit(X, Y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:, 0], Y), "[Rr]eshape"),
        ((X[:, :, None], Y), "dim"),
        ((X[:0], []), "0 sample|no rows"),
        ((X[:, :0], Y), "0 feature"),
        ((X, Y[:3]), "a label for each of the 4 rows"),
        ((X, np.eye(4)), "1d array"),
        ((X, None), "y is None"),
        ((X, ["a"] * 4), r"only one class \('a'\)"),
        ((X, Y, [1, 1, 0, 0]), "only one class .* weight is above zero"),
        ((X, [0.5, 1, 2, 3]), "continuous"),
        ((X, [0, 1, np.nan, 1]), "missing label .* row 2"),
        ((X, ["a", None, "b", "b"]), "missing label .* row 1"),
        ((X, Y, [1, 1, 1]), "one weight per row"),
        ((X, Y, [1, -1, 1, 1]), "negative at row 1"),
        ((X, Y, [1, 1, np.nan, 1]), "NaN at row 2"),
        ((X, Y, [1, 1, 1, np.inf]), "infinite at row 3"),
        ((X, Y, [0, 0, 0, 0]), "zero for every row"),
        ((X, Y, [1e308] * 4), "overflows; divide"),
        ((X, Y, list("abcd")), "must hold numbers"),
    ],
)
def test_bad_rows_labels_or_weights_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        AdaBoostClassifier().fit(*arguments)


def test_a_backend_that_cannot_run_says_why_and_never_falls_back(monkeypatch):
    monkeypatch.setattr(choice, "why_unusable", {"cupy": "no driver"}.get)
    with pytest.raises(RuntimeError, match=r"'cupy' cannot run here.*no driver.*'auto'"):
        AdaBoostClassifier(backend="cupy").fit(X, Y)


def test_a_failed_fit_leaves_the_estimator_as_it_was():
    late_failure = {"monotonic_cst": [1]}  # Found only once the table is binned.
    model = AdaBoostClassifier(**late_failure)
    with pytest.raises(ValueError, match="monotonic_cst"):
        model.fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert not hasattr(model, "classes_")

    before = model.set_params(monotonic_cst=None).fit(X, Y).predict_proba(X)
    with pytest.raises(ValueError, match="monotonic_cst"):
        model.set_params(**late_failure).fit(np.c_[X, X], list("abab"))
    assert (model.n_features_in_, model.classes_.tolist()) == (2, [0, 1])
    assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("container", [np.array, np.asfortranarray, pd.DataFrame, sparse.csr_array])
def test_the_callers_data_is_never_changed(backend, container, noisy):
    X, y = noisy(40)
    X[::7, 2] = np.nan
    weights = np.linspace(0, 0.1, 40)
    given = container(X.copy()), y.copy(), weights.copy()
    model = AdaBoostClassifier(2, backend=backend, early_stopping=True).fit(*given)
    model.score(*given)
    list(model.staged_sample_weights(*given))
    table = given[0].toarray() if sparse.issparse(given[0]) else given[0]
    for after, before in zip((table, *given[1:]), (X, y, weights), strict=True):
        assert_array_equal(after, before)


def test_a_base_estimator_given_by_position_is_explained():
    with pytest.raises(TypeError, match="always boosts stumps"):
        AdaBoostClassifier(AdaBoostClassifier(), n_estimators=50)


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(UserWarning, match="nothing could be learnt") as caught:
        AdaBoostClassifier().fit([[1], [1]], [0, 1])
    assert caught[0].filename == __file__
