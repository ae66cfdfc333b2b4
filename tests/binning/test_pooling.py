"""Which categories are pooled, which are grouped, and what sample weights have to do with it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpustump import AdaBoostClassifier, DecisionStumpClassifier, GreedyTreeClassifier
from tests.support.models import fingerprint, fit

pytestmark = pytest.mark.filterwarnings("ignore:nothing could be learnt")


@pytest.fixture(params=[AdaBoostClassifier, DecisionStumpClassifier, GreedyTreeClassifier])
def make(request):
    """Makes each estimator in turn."""
    rounds = [10] if request.param is AdaBoostClassifier else []
    return lambda **parameters: request.param(*rounds, backend="numpy", **parameters)


def shops(sizes, chances, seed=0):
    """A column of shops, and two draws of labels from each shop's `chances` of each class."""
    random = np.random.default_rng(seed)
    codes = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    chances = np.c_[1 - chances, chances] if chances.ndim == 1 else chances
    draws = random.random((2, len(codes), 1)) > chances.cumsum(axis=1)[codes, :-1]
    return pd.DataFrame({"shop": np.char.add("s", codes.astype(str))}), *draws.sum(axis=2)


def n_bins(model):
    return model.model_.features.schema.categories[0].n_bins


@pytest.mark.parametrize("max_bins", [255, 6])
def test_a_table_of_counts_gives_the_raw_tables_model(make, max_bins):
    # Some shops have one class, and so one row of counts. Most are too small to be kept.
    sizes = np.r_[np.full(30, 200), np.full(100, 1)]
    X, y, fresh = shops(sizes, np.resize([0.2, 0.8, 0.25, 0.75, 1], 130))
    counts = X.assign(y=y).value_counts(sort=False).reset_index()
    grouped = make(max_bins=max_bins).fit(counts[["shop"]], counts["y"], counts["count"])
    raw = make(max_bins=max_bins).fit(X, y)
    assert_array_equal(grouped.predict(X), raw.predict(X))
    assert_allclose(grouped.model_.features.sizes.max(), raw.model_.features.sizes.max())
    assert grouped.score(X, fresh) > 0.79


@pytest.mark.parametrize("parameters", [{}, {"max_bins": 4}, {"min_samples_leaf": 60}], ids=str)
@pytest.mark.parametrize("ordered", [False, True])
def test_integer_weights_equal_repeats(make, parameters, ordered):
    X, y, _ = shops(np.arange(1, 31), np.resize([0.1, 0.9], 30))
    X = X.astype(pd.CategoricalDtype(sorted(set(X["shop"])), ordered))
    weights = np.random.default_rng(0).integers(5, size=len(y))
    weighted = make(**parameters).fit(X, y, weights).model_.features
    repeated = make(**parameters).fit(X.loc[X.index.repeat(weights)], y.repeat(weights))
    ours, theirs = weighted.schema.categories[0], repeated.model_.features.schema.categories[0]
    assert (ours.labels, ours.bins) == (theirs.labels, theirs.bins)
    assert_allclose(weighted.counts, repeated.model_.features.counts)


@pytest.mark.parametrize(
    ("n_rows", "n_ids", "weight"), [(8, 8, None), (300, 300, 20), (300, 270, 1000)]
)
def test_ids_change_nothing(make, n_rows, n_ids, weight):
    random = np.random.default_rng(1)
    X = pd.DataFrame({"amount": np.arange(n_rows) % 4})
    y = X["amount"] + random.normal(size=n_rows) * 2 > 1.5
    with_ids = X.assign(email=[f"user{row % n_ids}@example.com" for row in range(n_rows)])
    expected = make().fit(X, y, weight).predict_proba(X)
    assert_array_equal(make().fit(with_ids, y, weight).predict_proba(with_ids), expected)


@pytest.mark.parametrize("n_classes", [2, 7])
def test_a_thousand_shops_share_bins_by_outcome(make, n_classes):
    usual = np.eye(n_classes)[np.arange(1000) % n_classes]
    X, y, fresh = shops(np.full(1000, 40), np.where(usual, 0.95, 0.05 / (n_classes - 1)))
    model = make().fit(X, y)
    assert model.score(X, fresh) > 0.94
    assert n_bins(model) <= n_classes + 1


@pytest.mark.parametrize("chance", [0.5, 0.02])
def test_a_thousand_shops_with_no_signal_are_one_bin(chance):
    X, y, _ = shops(np.random.default_rng(0).integers(20, 151, 1000), np.full(1000, chance))
    model = fit(X, y)
    assert n_bins(model) == 1
    assert_allclose(model.predict_proba(X[:100])[:, 1], chance, atol=0.01)


def test_a_few_bad_shops_among_many_alike_are_found():
    X, y, _ = shops(np.full(1000, 20), np.where(np.arange(1000) < 4, 1.0, 0.1))
    assert_array_equal(
        fit(X, y, algorithm="real").predict(X), X["shop"].isin(["s0", "s1", "s2", "s3"])
    )


def test_small_categories_join_large_ones_of_like_outcome(make):
    X, y, _ = shops([1000, 1000, 1000, 100, 100], np.array([0.1, 0.1, 0.9, 0.1, 0.9]))
    found = make(min_samples_leaf=500).fit(X, y).model_.features.schema.categories[0]
    low, also_low, high, small_low, small_high = (found.bin_of(f"s{code}") for code in range(5))
    assert len({low, also_low, high}) == 3
    assert small_low in (low, also_low)
    assert small_high == high


@pytest.mark.parametrize("parameters", [{"max_bins": 10}, {"min_samples_leaf": 2000}], ids=str)
def test_the_best_and_worst_sub_grades_stay_apart(real_table, make, parameters):
    loans = real_table("lending_club")
    model = make(**parameters).fit(loans[["sub_grade"]].astype(str), loans["target"])
    best, worst = model.predict_proba(pd.DataFrame({"sub_grade": ["A1", "G5"]})).min(axis=1)
    assert best < 0.1
    assert worst > 0.25


def test_groups_do_not_depend_on_names():
    X = pd.DataFrame({"shop": np.repeat([*"abcdefgh"], 30)})
    y = X["shop"].isin([*"aceg"])
    renamed = X.replace(dict(zip("abcdefgh", "zmxkwjvi", strict=True))).astype("category")
    models = [fit(table, y, max_bins=3, min_samples_leaf=40) for table in (X, renamed)]
    assert fingerprint(models[0]) == fingerprint(models[1])


def test_a_rare_spelling_trains_as_the_label_that_it_will_score_as():
    X = pd.DataFrame({"shop": [*np.repeat([*"abcdefghijk"], 20), " a"]})
    model = fit(X, X["shop"].str.strip() == "a")
    assert n_bins(model) == 11
    assert model.predict(X)[-1]
