"""The query is run in SQLite, DuckDB and PostgreSQL, and must give the model's own scores."""

import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from gpustump import AdaBoostClassifier, load
from gpustump.model.link import Link

pytestmark = pytest.mark.filterwarnings(
    "ignore:columns .* have missing values", "ignore:column .* has categories"
)

LARGEST = np.finfo(float).max
NOON = pd.Timestamp("2024-03-09 12:00")


def fit(X, y, rounds=30, **parameters):
    return AdaBoostClassifier(rounds, backend="numpy", **parameters).fit(X, y)


def fit_alternating(values, **parameters):
    """A model whose score changes between every two of these values."""
    model = fit(pd.DataFrame({"x": values}), np.arange(len(values)) % 2, **parameters)
    assert model.score(pd.DataFrame({"x": values}), np.arange(len(values)) % 2) == 1
    return model


def run(database, query):
    cursor = database.connection.execute(query)
    return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])


def assert_scores_match(database, model, X):
    X = X if isinstance(X, pd.DataFrame) else pd.DataFrame({"x": X})
    database.load(X.assign(row=range(len(X))))
    result = run(database, model.to_sql("t", keep="row")).sort_values("row").to_numpy(float)
    scores = model.decision_function(X).reshape(len(X), -1)
    probabilities = model.predict_proba(X)[:, -scores.shape[1] :]
    np.testing.assert_allclose(result[:, 1::2], scores, rtol=0, atol=1e-9)
    np.testing.assert_allclose(result[:, 2::2], probabilities, rtol=0, atol=1e-9)


def around_thresholds(model, dtype=float):
    thresholds = [split.threshold for split in model.stumps_ if split.threshold is not None]
    at = np.array(thresholds, dtype)
    with np.errstate(over="ignore"):
        return np.r_[at, np.nextafter(at, dtype(-np.inf)), np.nextafter(at, dtype(np.inf))]


@pytest.mark.parametrize(
    "values",
    [
        [0.1, 0.2, 0.7, 1 / 3 + 1],
        [20180130, 20180131, 1700000000, 1700000001],
        [1.0, np.nextafter(1, 2), 1 + 2**-51],
        [-1e-310, 0, 5e-324, 1e-300],
        [-np.inf, -LARGEST, LARGEST, np.inf],
        [0, 1, np.inf, np.nan],
        [1, np.nan],
    ],
)
def test_thresholds_their_neighbours_infinities_and_nan(database, values):
    model = fit_alternating(values)
    probes = np.r_[values, around_thresholds(model), np.nan, -np.nan, np.inf, -np.inf, -0.0]
    assert_scores_match(database, model, probes)


def test_a_float32_column_is_compared_as_a_double(database):
    model = fit_alternating(np.array([0.1, 0.2, 0.3, 0.7, 0.9], np.float32))
    assert_scores_match(database, model, around_thresholds(model, np.float32))


@pytest.mark.parametrize(
    "values",
    [
        [False, True],
        pd.array([True, None], "boolean"),
        pd.array([-3, 4, 5, None], "Int64"),
        [2**53, 2**53 + 2, 2**53 + 4],
        [0, 2**60 + 1],
    ],
)
def test_booleans_integers_and_null(database, values):
    assert_scores_match(database, fit_alternating(values), values)


@pytest.mark.parametrize(
    ("seen", "unseen"),
    [
        (["O'Brien", "=1+1", "", " a", "a\\", "a\nb", "é", "?", None], ["A", "o'brien", "a"]),
        ([1, 2, 30], [4]),
        ([2**60, 2**60 + 1], [2**60 + 2]),
        ([0.1, -np.inf, 2.0, np.nan], [0.3, np.inf]),
        ([False, True], []),
        (["007", "7"], ["07"]),
    ],
)
def test_categories_seen_and_unseen(database, seen, unseen):
    model = fit_alternating(seen, categorical_features=["x"])
    assert_scores_match(database, model, seen + unseen)


def test_unseen_categories_join_the_pooled_ones(database):
    towns = ["big"] * 30 + [f"rare {i}" for i in range(15)]
    model = fit(pd.DataFrame({"x": towns}), [town == "big" for town in towns])
    probes = pd.DataFrame({"x": ["big", "rare 3", "new"]})
    assert len(set(model.decision_function(probes))) == 2
    assert_scores_match(database, model, probes)


@pytest.mark.parametrize(
    ("trained", "stored"),
    [
        (["36 months", "60 months"], [" 36 months", "60 months  ", "12 months"]),
        ([" 36 months", "60\tmonths\t"], ["36 months", " 36 months", "60\tmonths\t"]),
        (["a", " a", "b ", " b"], ["a", " a", "a ", "b", "b ", " b"]),
        (["02134", "10001", "0"], [2134, 10001, 0, 99]),
        (["02134", "10001"], [2134.0, 10001.0]),
        (["2134", "07", "7"], ["002134", "07", "7", "007", "2134.0"]),
        (["True", "False"], ["TRUE", "false", "tRUE"]),
        (["True", "true", "False"], ["true", "TRUE", "fALSE"]),
        (["own", "rent", None], ["\town", "rent\r\n", " \t", "re\tnt"]),
        (["7", "70", "0", "-10"], ["7.00", "070.000", "700", "0.00", "00", "-10.00", ".", "7.01"]),
        (["7", "7.0", "8"], ["7", "7.0", "7.00", "8."]),
        (["\u00e9", "e"], ["e\u0301", "e"]),
        (["a", "b", "c", None], ["", "  ", None, "a"]),
        ([0.1, 0.2, 0.3], np.float32([0.1, 0.2, 0.3, 0.4])),
        (np.float32([0.05, 0.7, np.inf]), [0.05, 0.7, np.inf, 0.4]),
    ],
    ids=lambda values: repr(values[0]),
)
def test_respelled_labels_match_as_in_the_model(database, trained, stored):
    assert_scores_match(database, fit_alternating(trained, categorical_features=["x"]), stored)


@pytest.mark.parametrize("as_dates", [False, True])
def test_a_model_fitted_on_text_dates_scores_text_or_dates(database, as_dates):
    model = fit_alternating(["2024-01-30", "2024-02-02", "2024-03-09 12:00", "2024-03-10", "n/a"])
    cells = ["2024-01-31", " 2024-02-01T00:00:01", "2024-02", "2024-03-09 18:00:00.5Z", "NA", None]
    stored = pd.date_range("2024-01-29", "2024-03-11", freq="6h") if as_dates else cells
    assert_scores_match(database, model, stored)


@pytest.mark.parametrize("style", ["SQL, DMY", "SQL, MDY", "German", "Postgres", "ISO, DMY"])
@pytest.mark.parametrize("kind", ["date", "timestamp", "zoned", "text"])
def test_postgres_scores_dates_in_any_datestyle(postgres, style, kind):
    model = fit_alternating(["2024-01-30", "2024-02-02", "2024-02-05", "2024-02-07", "n/a"])
    times = pd.Series([*pd.date_range("2024-01-29", "2024-02-08", freq="3h"), None])
    stored = {
        "date": times.dt.date,
        "timestamp": times,
        "zoned": times.dt.tz_localize("UTC"),
        "text": times.dt.strftime("%Y-%m-%d %H:%M"),
    }
    postgres.connection.execute(f"SET datestyle = '{style}'")
    # These styles write this zone as IST, which PostgreSQL can read back as Israel's.
    postgres.connection.execute("SET TimeZone = 'Asia/Kolkata'")
    assert_scores_match(postgres, model, stored[kind])


def test_postgres_does_not_guess_the_day_and_month_of_text(postgres):
    postgres.connection.execute("SET datestyle = 'SQL, DMY'")
    postgres.load(pd.DataFrame({"x": ["01/02/2024"]}))
    query = fit_alternating(["2024-01-30", "2024-02-02"]).to_sql("t")
    assert postgres.connection.execute(query).fetchall() == [(None, None)]


@pytest.mark.parametrize(
    "labels",
    [
        ["a", "A"],
        ["a", "b"],
        [" a", " A", "a"],
        ["e", "\u00e9", "E"],
        ["a\\", "A\\"],
        ["2024-01-30", "2024-02-02T10:00", "n/a"],
    ],
)
def test_text_matches_exactly_whatever_the_collation(database, labels):
    collation = {"sqlite": "NOCASE", "duckdb": "NOCASE.NOACCENT", "postgres": "blind"}
    if database.name == "postgres":
        database.connection.execute(
            "CREATE COLLATION blind "
            "(provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
        )
    X = pd.DataFrame({"x": [*labels, *map(str.upper, labels)]})
    database.load(X.assign(place=range(len(X))))
    database.connection.execute(
        f"CREATE TABLE blind (x TEXT COLLATE {collation[database.name]}, place INTEGER)"
    )
    database.connection.execute("INSERT INTO blind SELECT * FROM t")
    model = fit_alternating(labels)
    result = run(database, model.to_sql("blind", keep="place")).sort_values("place")
    np.testing.assert_allclose(result["score"], model.decision_function(X), rtol=0, atol=1e-9)


def test_text_dates_with_offsets_are_scored_rightly_or_not_at_all(database):
    times = [f"2024-03-09T{hour:02}:00:00+09:00" for hour in range(6)]
    model = fit_alternating(times)
    if database.name != "sqlite":
        assert_scores_match(database, model, [*times, "2024-03-08 12:00:00-05:00"])
    else:
        database.load(pd.DataFrame({"x": times}))
        assert run(database, model.to_sql("t"))["score"].isna().all()


def test_ordered_categories_follow_their_order_not_the_alphabet(database):
    sizes = ["small", "medium", "large"]
    model = fit(pd.DataFrame({"x": pd.Categorical(sizes, sizes, ordered=True)}), [0, 0, 1])
    assert_scores_match(database, model, [*sizes, "huge", None])


@pytest.mark.parametrize("separator", [" ", "T"])
@pytest.mark.parametrize(
    ("unit", "zone"), [("s", None), ("ms", None), ("us", None), ("ns", None), ("us", "Asia/Tokyo")]
)
def test_timestamps_on_and_beside_a_threshold(database, unit, zone, separator):
    offsets = pd.to_timedelta([-(2 * 10**9), 0, 1, 7200], "s")
    model = fit_alternating((NOON + offsets).tz_localize(zone))
    at = np.rint(around_thresholds(model) * 1000).astype("M8[ms]").astype(f"M8[{unit}]")
    ticks = np.array([-1, 0, 1, 119, 120, 1000]).astype(f"m8[{unit}]")
    probes = pd.Series(np.append(at[:, None] + ticks, np.array("NaT", at.dtype)))
    if zone is not None:
        probes = probes.dt.tz_localize("UTC").dt.tz_convert(zone)
    if database.name == "postgres" and unit == "ns":
        probes = probes.dt.floor("us")
    database.separator = separator
    if database.name != "sqlite":
        database.connection.execute("SET TimeZone = 'America/Lima'")
    assert_scores_match(database, model, probes)


def test_dates(database):
    days = [datetime.date(2024, 2, 26) + datetime.timedelta(n) for n in range(6)]
    model = fit_alternating([days[0], days[2], days[3], days[5]])
    assert_scores_match(database, model, [*days, None])


def test_a_date_that_matters_only_by_being_there(database):
    assert_scores_match(database, fit_alternating([NOON, None]), [NOON, None])


def sqlite_scores(sqlite, model, cells, declared=""):
    sqlite.connection.execute(f"CREATE TABLE t (x {declared})")
    sqlite.connection.executemany("INSERT INTO t VALUES (?)", [[cell] for cell in cells])
    return sqlite.connection.execute(model.to_sql("t")).fetchall()


def test_sqlite_reads_every_iso_spelling_of_utc(sqlite):
    model = fit_alternating(NOON + pd.to_timedelta([-25, -23, -1, 1], "h"))
    times = ["12:00", "12:00:00", "12:00:00.000", "12:00:00.001", "11:59:59.9", "00:00", "23:59"]
    cells = [f"2024-03-09{t}{time}{z}" for t in " T" for time in times for z in ("", "Z", "+00:00")]
    cells += ["2024-03-08", "2024-03-09", "2024-03-10"]
    X = pd.DataFrame({"x": pd.to_datetime(cells, utc=True, format="ISO8601")})
    scores = [score for score, _ in sqlite_scores(sqlite, model, cells)]
    assert scores == pytest.approx(model.decision_function(X), abs=1e-9)


@pytest.mark.parametrize("declared", ["", "TEXT", "TIMESTAMP"])
def test_sqlite_gives_no_score_to_a_date_in_any_other_form(sqlite, declared):
    model = fit_alternating(NOON + pd.to_timedelta([-1, 1], "h"))
    times = ["13:00+09", "13:00:00+09:00", "11:00:00.5-05:00", "11:00:00-0500", "1:00", "11:00 PM"]
    cells = [f"2024-03-09 {time}" for time in times]
    cells += [1709989200, 1709989200000, 2460379.04, 20240310, "10/03/2024", "2024-3-10", ""]
    assert sqlite_scores(sqlite, model, cells, declared) == [(None, None)] * len(cells)


@pytest.mark.parametrize("declared", ["", "TEXT", "REAL"])
@pytest.mark.parametrize("categorical", ["auto", ["x"]])
def test_sqlite_scores_text_only_if_it_is_a_number(sqlite, declared, categorical):
    model = fit_alternating([0, 1, 12.5], categorical_features=categorical)
    cells = ["0", "1.0", " 12.5", "", "NA", "1,5", "12%", "true"]
    scores = [score for score, _ in sqlite_scores(sqlite, model, cells, declared)]
    assert scores[:3] == pytest.approx(model.decision_function(pd.DataFrame({"x": [0, 1, 12.5]})))
    assert scores[3:] == [None] * 5


def test_a_misread_value_leaves_no_class_a_probability(sqlite):
    model = fit(pd.DataFrame({"x": [0, 1, 2]}), ["a", "b", "c"])
    assert sqlite_scores(sqlite, model, [""]) == [(None,) * 6]


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(("start", "kind"), [(NOON, "dates"), (pd.Timedelta(0), "durations")])
def test_times_as_categories_are_refused_by_name(start, kind, declared, tmp_path):
    times = start + pd.to_timedelta(range(4), "h")
    if declared:
        model = fit_alternating(pd.Categorical(times))
    else:
        model = fit_alternating(times, categorical_features=["x"])
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert loaded.predict(pd.DataFrame({"x": times})).tolist() == [0, 1, 0, 1]
    for each in (model, loaded):
        with pytest.raises(ValueError, match=f"column 'x' has {kind} as categories"):
            each.to_sql("t")


def test_durations_are_scored_or_refused_but_never_guessed(database):
    model = fit_alternating(pd.to_timedelta([-5, 0.1, 0.5, 86400 * 40.001], "s"))
    at = np.rint(around_thresholds(model) * 1e6).astype("m8[us]")
    probes = pd.Series((at[:, None] + np.arange(-1, 2).astype("m8[us]")).ravel())
    if database.name != "sqlite":
        assert_scores_match(database, model, probes)
        return
    database.load(pd.DataFrame({"x": probes.astype("int64")}))
    with pytest.raises(database.connection.OperationalError, match="syntax error"):
        run(database, model.to_sql("t"))


@pytest.mark.parametrize(("n_classes", "scale"), [(2, None), (3, None), (2, 1000.0), (3, 1000.0)])
def test_probabilities_even_where_exp_would_overflow(database, n_classes, scale):
    X, y = load_iris(return_X_y=True, as_frame=True)
    model = fit(X, y % n_classes, algorithm="real", class_weight="balanced")
    probes = X.apply(np.random.default_rng(0).permutation)
    if scale is not None:
        model.model_ = replace(model.model_, link=Link("sigmoid", scale))
        assert model.decision_function(probes).reshape(150, -1).max(axis=1).min() * scale < -750
    assert_scores_match(database, model, probes)


def test_more_features_than_an_expression_may_be_deep(database):
    X = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (20, 1100))).add_prefix("c")
    X = (2 * X).astype(np.float32)  # A row must fit on one of PostgreSQL's pages.
    model = fit(X, X["c0"])
    scores = np.array([[-1.0], [1.0], [0.0]])
    terms = [model.model_.features.term(f, scores * f / 1e4) for f in range(1100)]
    model.model_ = replace(model.model_, terms=terms)
    assert_scores_match(database, model, X)


def test_a_model_with_no_split(database):
    with pytest.warns(UserWarning, match="nothing could be learnt"):
        model = fit(pd.DataFrame({"x": [0] * 4}), [0, 1, 1, 1])
    assert_scores_match(database, model, [0, 1])


def test_names_and_classes_stay_text(database):
    names = ['a"; DROP TABLE t;--', "line\n*/break/*", "score_0", "kept_0", "select"]
    labels = ["x\n; DROP TABLE t;--", "y\r*/'", 'z"']
    X = pd.DataFrame(np.eye(5), columns=names)
    model = fit(X, [labels[i] for i in (0, 1, 2, 1, 2)])
    database.load(X)
    result = run(database, model.to_sql("t", keep=names))
    outputs = [f"{kind}_{label}" for label in labels for kind in ("score", "probability")]
    assert list(result) == names + outputs
    np.testing.assert_array_equal(result[names], X)
    np.testing.assert_allclose(result[outputs[::2]], model.decision_function(X), atol=1e-9)


def test_it_says_which_class_a_high_score_means(database):
    query = fit([[0], [1]], ["bad", "good\r\n, 1"]).to_sql("t")
    assert query.startswith("SELECT -- A high score means 'good\\r\\n, 1'")
    database.load(pd.DataFrame({"x0": [0, 1]}))
    result = run(database, query)
    assert list(result) == ["score", "probability"]
    assert result["score"][0] < 0 < result["score"][1]


@pytest.mark.parametrize(
    ("table", "created"),
    [
        ("other.loans", "other.loans"),
        (["other", "my.loans"], 'other."my.loans"'),
        (["loans.2024"], '"loans.2024"'),
        ('a"; DROP TABLE t.u;--', '"a""; DROP TABLE t.u;--"'),
    ],
)
def test_table_names(database, table, created):
    is_postgres = database.name == "postgres"
    database.connection.execute(
        "CREATE SCHEMA other" if is_postgres else "ATTACH ':memory:' AS other"
    )
    database.load(pd.DataFrame({"x0": [0, 1], "id": [7, 8]}), created)
    query = fit([[0], [1]], [0, 1]).to_sql(table, keep=["id"])
    assert run(database, query)["id"].tolist() == [7, 8]


def test_an_absent_column_is_an_error_and_not_a_string(database):
    database.load(pd.DataFrame({"y": [0, 1]}))
    with pytest.raises(
        Exception, match=r"no such column|does not have a column|t.x does not exist"
    ):
        run(database, fit_alternating([0, 1]).to_sql("t"))


@pytest.mark.parametrize(
    ("columns", "arguments", "error", "message"),
    [
        ({"x": [0, 1]}, ["t", ["Score"]], ValueError, "two columns named 'Score'"),
        ({"x": [0, 1]}, ["t", ["id", "id"]], ValueError, "two columns named 'id'"),
        ({"x": [0, 1]}, ["t", [0]], TypeError, "keep must be a name"),
        ({"x": [0, 1]}, [None], TypeError, "table must be a name"),
        ({"x": [0, 1]}, [""], ValueError, "no empty name"),
        ({"x": [0, 1]}, [[]], ValueError, "table is empty"),
        ({"x": [0, 1], "X": [0, 0]}, ["t"], ValueError, "only in letter case"),
        ({"x": ["a\0", "b"]}, ["t"], ValueError, "NUL"),
        ({"x": pd.Categorical([1, "b"])}, ["t"], ValueError, "both text and numbers"),
    ],
)
def test_what_sql_cannot_say_is_refused(columns, arguments, error, message):
    with pytest.raises(error, match=message):
        fit(pd.DataFrame(columns), [0, 1]).to_sql(*arguments)


def test_real_loans(database, real_table):
    loans = real_table("lending_club").sample(6000, random_state=0)
    X, y = loans.drop(columns="target"), loans["target"]
    assert_scores_match(database, fit(X[:4000], y[:4000], rounds=200), X[4000:])
