"""Pairs are found where there is an interaction, and only there."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpustump import AdditiveClassifier, AdditiveRegressor


def pairs_of(model):
    return [set(term) for term in model.terms_ if len(term) == 2]


def noise(n_rows, n_features, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_features))


def test_xor_is_found_among_fifty_columns_of_noise():
    X = noise(5000, 52)
    y = (X[:, 17] > 0) ^ (X[:, 40] > 0)
    model = AdditiveClassifier().fit(X[:3000], y[:3000])
    assert set(model.terms_[model.term_importances_.argmax()]) == {17, 40}
    assert model.score(X[3000:], y[3000:]) > 0.97


def test_a_product_is_found_among_fifty_columns_of_noise():
    X = noise(5000, 52)
    y = X[:, 3] * X[:, 9] + X[:, 20] + 0.5 * noise(5000, 1, seed=1)[:, 0]
    model = AdditiveRegressor().fit(X[:3000], y[:3000])
    assert pairs_of(model)[0] == {3, 9}
    assert model.score(X[3000:], y[3000:]) > 0.8  # The noise leaves 0.89 at best.


@pytest.mark.parametrize("strength", [0, 1])
def test_a_table_with_no_interaction_gets_no_pair(strength):
    X = noise(2000, 10)
    y = strength * (X[:, 0] + np.abs(X[:, 1])) + noise(2000, 1, seed=1)[:, 0]
    assert pairs_of(AdditiveRegressor().fit(X, y)) == []
    assert pairs_of(AdditiveClassifier().fit(X, y > 0.5)) == []


@pytest.fixture
def shops():
    """Price matters only in two of the four regions, and not at all where it is missing."""
    random = np.random.default_rng(0)
    X = pd.DataFrame({"region": random.choice(list("nesw"), 3000), "price": random.random(3000)})
    X["size"] = random.random(3000)
    X.loc[::10, "price"] = np.nan
    y = X["region"].isin(["n", "s"]) * (X["price"] > 0.5) * 4.0 + X["size"]
    return X, y


def test_categories_and_gaps_take_part_in_pairs(shops):
    model = AdditiveRegressor(interactions=1).fit(*shops)
    assert pairs_of(model) == [{"region", "price"}]
    rows = pd.DataFrame({"region": list("nsen"), "price": [0.9, 0.1, 0.9, None], "size": 0.5})
    assert_allclose(model.predict(rows), [4.5, 0.5, 0.5, 0.5], atol=0.1)


def test_a_pair_holds_only_what_its_columns_cannot_explain_alone(shops):
    X, y = shops
    model = AdditiveRegressor(interactions=[("price", "region")]).fit(X, y)
    contributions = model.contributions(X)
    assert model.terms_ == [("region",), ("price",), ("size",), ("price", "region")]
    assert_allclose(contributions.sum(axis=1) + model.intercept_, model.predict(X))
    assert_allclose(pd.Series(contributions[:, 3]).groupby(X["region"]).mean(), 0, atol=1e-6)
    assert_allclose(contributions.mean(axis=0), 0, atol=1e-6)


def test_a_constrained_column_takes_part_in_no_pair(shops):
    model = AdditiveRegressor(monotonic_cst={"price": 1}).fit(*shops)
    assert all("price" not in pair for pair in pairs_of(model))
    with pytest.raises(ValueError, match="pairs column 'price', which could then break"):
        model.set_params(interactions=[("price", "size")]).fit(*shops)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([("price", "cost")], "'cost', which is not a column"),
        ([("price", "price")], "with itself"),
        (["price", "size"], "'price' is not one"),
        (-1, "interactions must be"),
    ],
)
def test_a_bad_pair_is_named(shops, pairs, message):
    with pytest.raises(ValueError, match=message):
        AdditiveRegressor(interactions=pairs).fit(*shops)


@pytest.mark.parametrize("interactions", ["auto", [("shop", "price")]])
def test_a_column_with_more_categories_than_bins_takes_part_in_pairs(interactions):
    shop, (price, errors) = np.arange(8000) % 300, noise(8000, 2).T
    X = pd.DataFrame({"shop": shop.astype(str), "price": price}).astype({"shop": "category"})
    y = np.where(shop % 2, 1, -1) * (price + 1) + errors / 2
    model = AdditiveRegressor(interactions=interactions, max_rounds=300).fit(X[:6000], y[:6000])
    assert model.score(X[6000:], y[6000:]) > 0.83  # 0.89 at best, and 0.44 with no pair
    with pytest.raises(ValueError, match="pairs column 'shop', which has too many categories"):
        AdditiveRegressor(interactions=[("shop", "price")], smoothness=1).fit(X, y)


def test_a_column_of_many_categories_that_matters_only_in_a_pair_is_found():
    shop, (price, errors) = np.arange(6000) % 20, noise(6000, 2).T
    X = pd.DataFrame({"shop": pd.Categorical(shop), "price": price})
    X["till"] = pd.Categorical(np.random.default_rng(1).integers(30, size=6000))
    y = np.where(shop % 2, 1, -1) * price + errors / 2
    model = AdditiveRegressor().fit(X[:4000], y[:4000])
    assert pairs_of(model) == [{"shop", "price"}]
    assert (2,) not in [term.features for term in model.model_.terms]
    assert model.score(X[4000:], y[4000:]) > 0.6  # 0.8 at best, and 0 with no pair


def test_one_true_pair_in_a_large_table_brings_in_no_others():
    random = np.random.default_rng(0)
    X = random.integers(8, size=(400_000, 6), dtype=np.int8)
    y = (X[:, 0] - 3.5) * (X[:, 1] - 3.5) / 20 + random.normal(size=len(X))
    assert [pair.features for pair in AdditiveRegressor().fit(X, y).model_.pairs] == [(0, 1)]
