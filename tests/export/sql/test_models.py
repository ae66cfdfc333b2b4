"""Pairs, links, points and reasons, and the limits of each database."""

import math
import sqlite3
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpustump import AdaBoostClassifier, AdditiveRegressor
from gpustump.model.link import Link
from tests.support.made_up_models import (
    AWKWARD_EDGES,
    KINDS,
    around,
    fit_kind,
    made_up_term,
    mixed_table,
    with_classes,
    with_model,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore:columns .* have missing values", "ignore:column .* has categories"
)

POINTS = (600, 50, 20)


@pytest.fixture(scope="module")
def fitted():
    return {kind: fit_kind(kind, mixed_table()) for kind in KINDS}


def fit(X, y=(0, 1), **parameters):
    return AdaBoostClassifier(3, backend="numpy", **parameters).fit(pd.DataFrame(X), list(y))


def new_rows():
    X = mixed_table(80, seed=1)
    X.loc[:5, "home"] = "unseen"
    return X.astype({"code": float})


def score(database, model, X, table="t", **arguments):
    database.load(X.assign(row=range(len(X))), f'"{table}"')
    cursor = database.connection.execute(model.to_sql(table, keep="row", **arguments))
    result = pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])
    return result.set_index("row").sort_index()


def assert_matches(result, model, X):
    if isinstance(model, AdditiveRegressor):
        assert_allclose(result["score"], model.intercept_ + model.contributions(X).sum(axis=1))
        assert_allclose(result["prediction"], model.predict(X), rtol=1e-12)
        return
    scores = model.decision_function(X).reshape(len(X), -1)
    probabilities = model.predict_proba(X)[:, -scores.shape[1] :]
    assert_allclose(result.filter(regex="^score"), scores, rtol=0, atol=1e-9)
    assert_allclose(result.filter(regex="^probability"), probabilities, rtol=0, atol=1e-9)


def worst(sizes, n):
    """Each row's most negative columns. Python's sort keeps ties in order."""
    rows = [sorted((x for x in row if row[x] < 0), key=row.get) for row in sizes.to_dict("records")]
    return [(names + [None] * n)[:n] for names in rows]


def reasons_in(result):
    rows = result.filter(regex="^reason_").to_numpy().tolist()
    return [[None if pd.isna(name) else name for name in row] for row in rows]


@pytest.mark.parametrize("kind", KINDS)
def test_every_estimator_and_link(database, fitted, kind):
    model, X = fitted[kind], new_rows()
    assert kind.startswith("adaboost") or model.model_.pairs
    result = score(database, model, X)
    assert_matches(result, model, X)
    assert set(result.dtypes) == {np.dtype(float)}  # and not decimals


def test_edited_edges_alone_and_in_a_pair(database):
    many = np.linspace(-3, 3, 200)
    terms = [made_up_term({0: AWKWARD_EDGES}), made_up_term({1: many})]
    terms.append(made_up_term({0: AWKWARD_EDGES[1:], 1: many[::5]}))
    model = with_model(fit({"a": [2, 3], "b": [2, 3]}), terms=terms)
    X = pd.DataFrame({"a": np.resize(around(AWKWARD_EDGES), 601), "b": around(many)})
    assert_matches(score(database, model, X), model, X)


def test_edited_dates_may_have_edges_beyond_the_calendar(database):
    days = pd.DataFrame({"x": pd.date_range("1970-01-01", periods=40)})
    edges = [-np.inf, -1e15, *(86400.0 * np.arange(30)), 1e15, np.inf]
    model = with_model(fit(days[:2]), terms=[made_up_term({0: edges})])
    assert_matches(score(database, model, days), model, days)


def test_timestamps_a_microsecond_apart(database):
    times = pd.Timestamp("2024-03-09") + pd.to_timedelta(range(8), "us")
    X, y = pd.DataFrame({"x": times}), np.arange(8) % 2
    model = AdaBoostClassifier(60, backend="numpy").fit(X, y)
    assert_array_equal(score(database, model, X)["score"] > 0, y == 1)


@pytest.mark.parametrize("categorical", ["auto", ["x"]])
@pytest.mark.parametrize(
    "stored", [[True, False], [0, 1, 7, -2], [0.0, 1.0, 0.5, 0.6, 1e-9, np.inf, -np.inf, np.nan]]
)
def test_a_column_of_two_values_may_be_stored_in_any_type(database, stored, categorical):
    model, X = fit({"x": [False, True]}, categorical_features=categorical), {"x": stored}
    assert_matches(score(database, model, pd.DataFrame(X)), model, pd.DataFrame(X))


def test_sqlite_gives_no_result_for_text_among_booleans(sqlite):
    X = pd.DataFrame({"x": ["", "NA", "-", ".", "1,5", "x1"]})
    result = score(
        sqlite, fit({"x": [False, True]}), X, points=POINTS, good=1, whole=True, reasons=1
    )
    assert result.isna().all(axis=None)


def test_a_misread_value_leaves_a_row_no_reasons(sqlite):
    terms = [made_up_term({f: [2.5]}, scores=[-1, -2, 0]) for f in range(2)]
    model = with_model(fit({"a": [2, 3], "b": [2, 3]}), terms=terms)
    result = score(sqlite, model, pd.DataFrame({"a": [2], "b": ["NA"]}), good=1, reasons=2)
    assert reasons_in(result) == [[None, None]]


def test_a_hundred_pairs_and_a_wide_one_of_categories(database):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(5000, 15))).add_prefix("x")
    X["town"] = [f"town {row % 250}" for row in range(len(X))]
    model = fit(X, X["town"] < "town 5")
    edges, towns = np.linspace(-2, 2, 6), model.model_.features.edges[15]
    pairs = list(combinations(range(15), 2))[:99]
    terms = [made_up_term({a: edges, b: edges + a / 9}, seed=a * b) for a, b in pairs]
    model = with_model(model, terms=[*terms, made_up_term({0: edges, 15: towns})])
    assert len(towns) >= 250
    assert_matches(score(database, model, X[:300]), model, X[:300])


def test_predictions_beyond_the_range_of_a_double(database, fitted):
    term = made_up_term({0: [-1, 0, 1]}, scores=[-800, -700, 700, 800, 0])
    model = with_model(fitted["poisson"], terms=[term], intercept=np.zeros(1))
    result = score(database, model, pd.DataFrame({"income": [-2.0, 0.0, 1.0, 2.0]}))
    assert_allclose(result["prediction"], [0, math.exp(-700), math.exp(700), math.inf], rtol=1e-12)


@pytest.mark.parametrize("link", ["softmax", "sigmoid"])
@pytest.mark.parametrize("scale", [1.0, 200.0, 5000.0])
def test_many_classes_even_where_exp_would_overflow(database, link, scale):
    model, X = with_classes(fit({"x": [2, 3]}), 20, link, scale), pd.DataFrame({"x": around([0])})
    assert_matches(score(database, model, X), model, X)


@pytest.mark.parametrize("link", ["softmax", "sigmoid"])
@pytest.mark.parametrize("scale", [1.0, 5000.0])
def test_sqlite_needs_only_the_columns_of_the_result(sqlite, link, scale):
    model, X = with_classes(fit({"x": [2, 3]}), 20, link, scale), pd.DataFrame({"x": [-1, 1]})
    sqlite.connection.setlimit(sqlite3.SQLITE_LIMIT_COLUMN, 1 + 2 * 20)
    assert_matches(score(sqlite, model, X), model, X)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    ("kind", "good"), [("adaboost", "good"), ("additive", "bad"), ("additive-3", "other")]
)
def test_points(database, fitted, kind, good, whole):
    model, X = fitted[kind], new_rows()
    parts, intercept = model.contributions(X), model.intercept_
    if good == "other":
        parts, intercept = parts[..., 2], intercept[2]
    per_score = (-20 if good == "bad" else 20) * model.model_.link.scale / math.log(2)
    base, parts = 600 - 20 * math.log2(50) + intercept * per_score, parts * per_score
    points = score(database, model, X, points=POINTS, good=good, whole=whole)["points"]
    if whole:
        assert points.dtype == np.int64
        assert_array_equal(points, round(base) + parts.round().sum(axis=1))
    else:
        assert_allclose(points, base + parts.sum(axis=1), rtol=0, atol=1e-9)


def test_many_classes_with_no_good_one_have_points_each(sqlite, fitted):
    result = score(sqlite, fitted["additive-3"], new_rows(), points=POINTS)
    assert list(result)[-3:] == ["points_bad", "points_good", "points_other"]


@pytest.mark.parametrize(
    ("kind", "good", "sign"),
    [
        ("adaboost", "good", 1),
        ("additive", "bad", -1),
        ("additive-3", "good", 1),
        ("poisson", "low", -1),
    ],
)
def test_reasons_with_groups(database, fitted, kind, good, sign):
    model, X, group = fitted[kind], new_rows(), "it's \\ home"
    parts = sign * model.contributions(X)
    parts = parts[..., 1] if parts.ndim == 3 else parts
    sizes = {}
    for columns, part in zip(model.terms_, parts.T, strict=True):
        name = " & ".join(dict.fromkeys(group if c in ("home", "code") else c for c in columns))
        sizes[name] = sizes.get(name, 0) + part
    result = score(database, model, X, good=good, reasons=9, groups={group: ["home", "code"]})
    assert reasons_in(result) == worst(pd.DataFrame(sizes), 9)
    assert_matches(result, model, X)


@pytest.mark.parametrize(("kind", "good"), [("additive", "bad"), ("poisson", "high")])
def test_reasons_against_the_best_line_are_pythons(database, fitted, kind, good):
    model, X, settings = fitted[kind], new_rows(), {"good": good, "against": "best"}
    expected = model.reasons(X, 5, **settings)[0].tolist()
    assert reasons_in(score(database, model, X, reasons=5, **settings)) == expected
    assert expected != model.reasons(X, 5, good=good)[0].tolist()


def test_an_edited_model_gives_pythons_points_and_reasons(database, fitted):
    frame = fitted["additive"].scorecard(POINTS, whole=True).to_frame()
    frame.loc[(frame["feature"] == "income") & frame["feature_2"].isna(), "score"] += 30
    model, X = fitted["additive"].with_scorecard(frame), new_rows()
    result = score(database, model, X, points=POINTS, whole=True, reasons=3)
    assert_array_equal(result["points"], model.points(X, POINTS, whole=True))
    assert reasons_in(result) == model.reasons(X, 3)[0].tolist()


@pytest.mark.parametrize(("n_columns", "n"), [(1, 2), (17, 1), (70, 4)])
def test_tied_reasons_keep_the_order_of_their_columns(database, n_columns, n):
    values = np.random.default_rng(0).choice(
        [-2, -1, 0, 1], (60, n_columns), p=[0.03, 0.07, 0.5, 0.4]
    )
    X = pd.DataFrame(values).add_prefix("x")
    same = {"scores": [-2, -1, 0, 1, 2]}  # Each column contributes its own value, and averages 0.
    terms = [made_up_term({f: [-2, -1, 0]}, **same) for f in range(n_columns)]
    model = with_model(fit(X, X["x0"] > 0), terms=terms)
    assert reasons_in(score(database, model, X, good=1, reasons=n)) == worst(X, n)


def test_a_model_with_no_terms_has_no_reasons(database):
    model = with_model(fit({"x": [2, 3]}), terms=[], link=Link("sigmoid"))
    assert reasons_in(score(database, model, pd.DataFrame({"x": [2]}), good=1, reasons=1)) == [
        [None]
    ]


@pytest.mark.parametrize("table", ["stage_1", "Stage_2", "step_1"])
def test_a_table_may_be_named_like_a_part_of_the_query(database, fitted, table):
    model, X = fitted["additive"], new_rows()
    assert_matches(score(database, model, X, table, good="good", reasons=1), model, X)


def test_backslashes_stay_text_where_postgres_reads_them_as_escapes(postgres):
    X = pd.DataFrame({"x": ["a\\", "a\\nb", "a\nb", "\\\\", "\\'"]})
    model = AdaBoostClassifier(9, backend="numpy").fit(X, [0, 1, 0, 1, 0])
    postgres.connection.execute("SET standard_conforming_strings = off")
    assert_matches(score(postgres, model, X), model, X)


def test_a_long_name_is_cut_as_the_table_cuts_it(database):
    X = pd.DataFrame({"é" * 50: [2, 3]})
    assert_matches(score(database, fit(X), X), fit(X), X)


def test_names_that_postgres_would_confuse_get_a_warning():
    long = "é" * 32
    with pytest.warns(UserWarning, match="cuts names to 63 bytes.*'éé"):
        fit({f"{long}a": [2, 3], f"{long}b": [2, 2]}).to_sql("t")
    with pytest.warns(UserWarning, match="cuts names to 63 bytes.*'score_éé"):
        fit({"x": [2, 3, 4]}, [f"{long}{end}" for end in "abc"]).to_sql("t")


@pytest.mark.parametrize(
    ("kind", "arguments", "error", "message"),
    [
        ("additive-3", {"reasons": 2}, ValueError, "reasons count against one class"),
        ("additive", {"reasons": -1}, ValueError, "reasons must be from 0"),
        ("additive", {"reasons": True}, TypeError, "reasons must be how many"),
        ("additive", {"good": "fine"}, ValueError, "good must be one of"),
        ("additive", {"whole": True}, ValueError, "pass points too"),
        ("additive", {"reasons": 1, "groups": {"a": ["age"]}}, ValueError, "not a column"),
        (
            "additive",
            {"reasons": 1, "good": "bad", "keep": "Reason_1"},
            ValueError,
            "two columns named",
        ),
        ("poisson", {"points": POINTS}, ValueError, "predicts a number"),
    ],
)
def test_bad_arguments_are_explained(fitted, kind, arguments, error, message):
    with pytest.raises(error, match=message):
        fitted[kind].to_sql("t", **arguments)
