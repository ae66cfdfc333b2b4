"""The terms that count most against a row."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpustump import AdaBoostClassifier
from tests.support.cards import fitted


def check(found, names, against):
    """Compare with a plain sort of each row's (rows, reasons) sizes."""
    n = found[0].shape[1]
    for row_names, row_sizes, own in zip(*found, against, strict=True):
        worst = [place for place in np.argsort(-own, kind="stable") if own[place] > 0][:n]
        padding = n - len(worst)
        assert row_names.tolist() == [names[place] for place in worst] + [None] * padding
        assert row_sizes.tolist() == pytest.approx([*own[worst], *[0] * padding])


@pytest.mark.parametrize(
    ("kind", "good", "output", "sign"),
    [
        ("binary", "risky", 0, 1),
        ("softmax", "mid", 1, -1),
        ("identity", "high", 0, -1),
        ("log", "low", 0, 1),
    ],
)
def test_reasons_are_the_contributions_against_the_good_outcome(kind, good, output, sign):
    X, _, model = fitted(kind)
    parts = model.contributions(X[:60]).reshape(60, len(model.terms_), -1)[..., output]
    names = [" & ".join(term) for term in model.terms_]
    check(model.reasons(X[:60], 12, good=good), names, sign * parts)


@pytest.mark.parametrize(("kind", "good", "sign"), [("adaboost", "safe", 1), ("log", "low", -1)])
def test_reasons_can_be_measured_from_the_best_line(kind, good, sign):
    X, y, model = fitted(kind)
    short = model.simplify(X, y)
    merits = sign * short.contributions(X)
    found = short.reasons(X, 3, good=good, against="best")
    check(found, [" & ".join(term) for term in short.terms_], merits.max(axis=0) - merits)


@pytest.mark.parametrize(("n_missing", "sizes"), [(4, [0, 2]), (5, [3, 5])])
def test_a_few_missing_values_are_not_the_best_line(n_missing, sizes):
    x = np.repeat([0, 1, np.nan], [50, 50, n_missing])[:, None]
    model = AdaBoostClassifier(backend="numpy").fit(x, x[:, 0] != 1)
    frame = model.scorecard().to_frame().assign(score=[0.0, 1.0, -1.0, 4.0])
    found = model.with_scorecard(frame).reasons([[0], [1]], 1, good=True, against="best")
    assert found[1].ravel().tolist() == sizes


@pytest.mark.parametrize(("n_rows", "sizes"), [(4, [0, 2]), (5, [3, 5])])
def test_a_category_of_a_few_rows_is_not_the_best_line(n_rows, sizes):
    X = pd.DataFrame({"shop": np.repeat(["a", "b", "c"], [50, 50, n_rows])})
    model = AdaBoostClassifier(backend="numpy").fit(X, X["shop"] != "b")
    frame = model.scorecard().to_frame().iloc[[0, 1, 1, 1]]
    frame = frame.assign(
        condition=None, categories=[None, ["a"], ["b"], ["c"]], score=[0, 1, -1, 4]
    )
    edited = model.with_scorecard(frame).refit(X, X["shop"] != "b", fixed="shop")
    assert edited.reasons(X[49:51], 1, good=True, against="best")[1].ravel().tolist() == sizes


def test_a_group_of_columns_and_their_pair_is_one_reason():
    X, _, model = fitted("binary")
    parts = pd.DataFrame(model.contributions(X[:60]), columns=map(" & ".join, model.terms_))
    parts["means"] = parts.pop("income") + parts.pop("home") + parts.pop("income & home")
    parts = parts.rename(columns={"town & income": "town & means"})
    found = model.reasons(X[:60], good=model.classes_[1], groups={"means": ["income", "home"]})
    check(found, list(parts), -parts.to_numpy())


def test_of_reasons_that_tie_the_earlier_column_is_first():
    X = pd.DataFrame({"b": [0, 0, 1, 1], "a": [0, 1, 0, 1]})
    model = AdaBoostClassifier(backend="numpy").fit(X, [0, 1, 1, 1])
    frame = model.scorecard().to_frame()
    frame["score"] = np.where(frame["high"] < 1, -1.0, 1.0)
    assert model.with_scorecard(frame).reasons(X[:1], 2, good=1)[0].tolist() == [["b", "a"]]


def test_moving_points_from_the_base_to_a_feature_changes_no_reason():
    X, _, model = fitted("adaboost")
    frame = model.scorecard().to_frame()
    frame.loc[frame["feature"] == "income", "score"] += 5
    good = model.classes_[1]
    (names, sizes), expected = (
        model.with_scorecard(frame).reasons(X, good=good),
        model.reasons(X, good=good),
    )
    np.testing.assert_array_equal(names, expected[0])
    np.testing.assert_allclose(sizes, expected[1])


@pytest.mark.parametrize("other", [np.nan, -999])
@pytest.mark.parametrize("good", [0, 1])
def test_the_best_ordinary_values_are_no_reason(other, good):
    X = pd.DataFrame({"marks": np.repeat([0, 1, other], 100)})
    is_bad = np.tile(np.arange(100), 3) < np.repeat([50, 70, 2], 100)
    model = AdaBoostClassifier(special_values={"marks": [-999]}, backend="numpy")
    model.fit(X, np.where(is_bad, 1 - good, good))
    rows = X[::100]
    below_average = model.contributions(rows)[:, 0] * (1 if good else -1) < 0
    assert below_average.tolist() == [True, True, False]
    assert model.reasons(rows, 1, good=good)[0].ravel().tolist() == [None, "marks", None]
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql("t", database, index_label="id")
        query = model.to_sql("t", keep="id", reasons=1, good=good)
        assert [row[-1] for row in sorted(database.execute(query))] == [None, "marks", None]


def test_many_rows_and_sparse_rows_get_the_same_reasons():
    X = sparse.random_array((100, 300), density=0.3, random_state=0).toarray()
    model = AdaBoostClassifier(9, backend="numpy").fit(X, X[:, :5].sum(axis=1) > 0.7)
    names, sizes = model.reasons(np.tile(X, (40, 1)), good=1)
    for own, few in zip((names, sizes), model.reasons(sparse.csr_array(X), good=1), strict=True):
        np.testing.assert_array_equal(own, np.tile(few, (40, 1)))


def test_rows_on_a_gpu_get_reasons_and_are_monitored(cupy):
    X = np.random.default_rng(0).normal(size=(40, 3))
    y = X.sum(axis=1) > 0
    model = AdaBoostClassifier(5, backend="numpy").fit(X, y).set_params(backend="auto")
    np.testing.assert_array_equal(
        model.reasons(cupy.asarray(X), good=1)[0], model.reasons(X, good=1)[0]
    )
    assert str(model.scorecard(X=cupy.asarray(X), y=y)) == str(model.scorecard(X=X, y=y))


def test_a_model_with_no_terms_gives_no_reasons():
    with pytest.warns(UserWarning, match="nothing could be learnt"):
        model = AdaBoostClassifier(backend="numpy").fit([[0]] * 4, [0, 1, 1, 1])
    assert model.reasons([[0]], 2, good=1)[0].tolist() == [[None, None]]
    assert model.scorecard(X=[[0]], y=[1])[0].predicted == pytest.approx(0.75, abs=0.2)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "pass good"),
        ({"good": "mid", "n": 0}, "at least 1"),
        ({"good": "mid", "against": "worst"}, "against must be 'average' or 'best'"),
    ],
)
def test_bad_arguments_are_refused(keywords, message):
    X, _, model = fitted("softmax")
    with pytest.raises(ValueError, match=message):
        model.reasons(X, **keywords)
