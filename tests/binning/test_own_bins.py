"""The parameter `bins`, and `bins_`, which gives a model's own lines in that form."""

import datetime
import math
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import gpustump
from gpustump import AdaBoostClassifier, AdditiveClassifier, AdditiveRegressor

ESTIMATORS = [
    AdaBoostClassifier(40, algorithm="real", backend="numpy"),
    AdditiveClassifier(n_bags=2, interactions=0, backend="numpy"),
    AdditiveRegressor(n_bags=2, interactions=0, backend="numpy"),
]
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
BINS = {
    "age": [10, 25, 40, 60, 200],
    "home": [["own", "mortgage"], ["rent", "castle"], ["cave"]],
    "grade": [["c", "d"], ["a"], ["e"]],
    "day": ["2020-06-01", datetime.date(2021, 1, 1)],
    "wait": [datetime.timedelta(hours=12)],
    "gappy": [],
}


def table(seed=0, n=1200):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": random.integers(18, 80, n),
            "home": random.choice(["own", "mortgage", "rent", "boat", "tent"], n),
            "grade": pd.Categorical(random.choice(list("abcd"), n), list("abcde"), ordered=True),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 700, n), "D"),
            "wait": pd.to_timedelta(random.integers(0, 24, n), "h"),
            "gappy": np.where(random.random(n) < 0.3, np.nan, 1),
        }
    )
    merit = X["age"] / 15 + (X["home"] == "own") + X["grade"].cat.codes / 2 + X["gappy"].isna()
    merit += (X["day"] > "2020-09-01") + X["wait"].dt.seconds / 50_000
    return X, (merit + random.normal(size=n) > merit.mean()).to_numpy(int)


def pattern(model, X, column, values):
    """The values' scores, numbered in order of appearance, and those scores."""
    rows = X.iloc[[0] * len(values)].assign(**{column: values})
    scores = model.contributions(rows, features=[column])[:, 0]
    return pd.factorize(scores)[0].tolist(), scores


@each_estimator
def test_scores_change_only_where_bins_say(estimator):
    X, y = table()
    model = clone(estimator).set_params(bins=BINS).fit(X, y)
    ages = [5, 18, 25, 25.01, 40, 41, 60, 61, 500]
    assert pattern(model, X, "age", ages)[0] == [0, 0, 0, 1, 1, 2, 2, 3, 3]
    homes = ["own", " mortgage", "rent", "castle", "boat", "tent", "igloo", "cave"]
    groups, scores = pattern(model.set_params(handle_unknown="ignore"), X, "home", homes)
    assert groups == [0, 0, 1, 1, 2, 2, 2, 3]
    assert scores[-1] == 0
    assert pattern(model, X, "grade", list("abcde"))[0] == [0, 0, 1, 1, 1]
    days = pd.to_datetime(["2020-01-01", "2020-06-01", "2020-06-02", "2021-01-01"])
    assert pattern(model, X, "day", days)[0] == [0, 0, 1, 1]
    assert pattern(model, X, "wait", pd.to_timedelta([0, 12, 13], "h"))[0] == [0, 0, 1]
    assert not pattern(model, X, "gappy", [1, np.nan])[1].any()


@each_estimator
def test_the_parameter_is_kept_as_given(estimator, tmp_path):
    X, y = table()
    bins = deepcopy(BINS)
    model = clone(estimator).set_params(bins=bins).fit(X, y)
    assert model.bins is bins
    assert bins == BINS
    model.save(tmp_path / "model.json")
    again = gpustump.load(tmp_path / "model.json")
    assert again.bins == BINS
    assert np.array_equal(clone(again).fit(X, y).contributions(X), model.contributions(X))


def test_pandas_times_and_containers(tmp_path):
    X, y = table()
    X["day"] = X["day"].dt.tz_localize("Europe/Paris")
    bins = {
        "day": [pd.Timestamp("2020-09-01", tz="Europe/Paris")],
        "wait": pd.to_timedelta([6, 12], "h"),
        "age": pd.Series([30, 50]),
    }
    model = clone(ESTIMATORS[0]).set_params(bins=bins).fit(X, y)
    model.save(tmp_path / "model.json")
    again = clone(gpustump.load(tmp_path / "model.json")).fit(X, y)
    assert np.array_equal(again.contributions(X), model.contributions(X))
    assert model.bins_["day"] == bins["day"]


@each_estimator
def test_sparse_tables_take_bins_too(estimator):
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 3)) * (random.random((600, 3)) < 0.6)
    y = (X.sum(axis=1) > 0).astype(int)
    model = clone(estimator).set_params(bins={0: [-1, 0], 2: []}).fit(sparse.csr_array(X), y)
    assert (model.bins_[0], model.bins_[2]) == ([-1, 0], [])


@each_estimator
def test_a_models_bins_give_the_same_lines_on_new_rows(estimator):
    X, y = table()
    X["grade"] = X["grade"].cat.remove_unused_categories()
    X["noise"] = np.where(np.arange(len(y)) % 2, np.nan, 1)
    short = clone(estimator).fit(X, y).simplify(X, y, max_lines=14)
    bins = short.bins_
    assert list(bins) == list(X)
    assert (bins["noise"], bins["gappy"]) == ([], [math.inf])

    X, y = table(seed=1)
    X["grade"] = X["grade"].cat.remove_unused_categories()
    X["noise"] = np.where(y, np.nan, 1)
    assert clone(short).set_params(bins=bins).fit(X, y).bins_ == bins


def test_labels_match_by_the_usual_rule():
    X = pd.DataFrame({"code": [1, 2, 3, 4] * 10})
    bins = {"code": [["01", 3.0], [2, 4]]}
    model = AdaBoostClassifier(categorical_features=["code"], bins=bins).fit(X, X["code"] % 2)
    assert model.bins_ == {"code": [[1, 3], [2, 4]]}
    with pytest.warns(UserWarning, match="lists none of its categories"):
        AdditiveRegressor(categorical_features=[0], bins={0: [[7]]}).fit(X, X["code"])


@pytest.mark.parametrize(
    ("bins", "message"),
    [
        ([25], "bins must be None, or a dict"),
        ({"height": [1]}, "'height', which is not a column"),
        ({"age": 25}, "give it a list"),
        ({"age": [40, 25]}, "has 25 after 40"),
        ({"age": [25, 25]}, "has 25 after 25"),
        ({"age": [np.nan]}, "missing values always have a bin"),
        ({"age": ["old"]}, "holds numbers"),
        ({"age": range(255)}, "makes 256 bins"),
        ({"age": [[18, 19]]}, "categorical_features"),
        ({"day": [5]}, "holds dates"),
        ({"day": ["2020-06-01T00:00+02:00"]}, "no time zone"),
        ({"home": ["own", "rent"]}, "a list of labels for each group"),
        ({"home": [["own"], []]}, "a list of labels for each group"),
        ({"home": [["own"], ["rent", "own "]]}, "'own ' in two groups"),
        ({"home": [["own", None]]}, "missing values always have a bin"),
        ({"home": [[str(n)] for n in range(254)]}, "limit is 253"),
        ({"grade": [["a", "c"], ["b"]]}, "group only neighbours"),
        ({"grade": [["z"]]}, "not one of its ordered categories"),
    ],
)
def test_errors(bins, message):
    with pytest.raises(ValueError, match=message):
        AdditiveClassifier(bins=bins).fit(*table(n=50))
