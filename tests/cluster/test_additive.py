"""The additive estimators give one machine's model on a cluster."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from gpustump import AdditiveClassifier, AdditiveRegressor
from gpustump.additive import rows as shards
from tests.support.dask_tables import assert_fits_alike, assert_same_model, divided, numbers
from tests.support.models import many_shops

pytestmark = pytest.mark.usefixtures("client")

CUTS = [100, 100, 350]
QUICK = {"max_rounds": 40, "backend": "numpy"}
ONLY_STUMPS = {"smoothness": 0, **QUICK}  # Each pass over the rows costs a message to every worker.


@pytest.fixture(autouse=True, params=["on the workers", "on the client"])
def place_of_boosting(request, monkeypatch):
    if request.param == "on the workers":
        monkeypatch.setattr(shards, "MOST_GATHERED_ROWS", 0)


@pytest.mark.parametrize(("n_classes", "parameters"), [(2, QUICK), (3, ONLY_STUMPS)])
def test_classes_with_a_partition_of_weight_zero(n_classes, parameters):
    X, y = numbers(600, n_classes)
    weights = np.random.default_rng(0).random(600) * (np.arange(600) >= 100)
    model = assert_fits_alike(
        AdditiveClassifier(interactions=[(0, 1)], **parameters), CUTS, X, y, weights
    )
    assert model.model_.terms


def test_counts_with_exposure_groups_and_validation_rows():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"a": random.normal(size=600), "b": random.choice(list("xyz"), 600)})
    offset = pd.Series(random.normal(size=600) / 3)
    y = pd.Series(random.poisson(np.exp(offset + X["a"] * (X["b"] == "x"))))
    groups = pd.Series([f"customer {row // 3}" for row in range(600)], dtype=object)
    given = {"X": X, "y": y, "offset": offset, "groups": groups}
    given |= {"X_val": X, "y_val": y, "offset_val": offset}
    lazy = {name: divided(data, CUTS) for name, data in given.items()}

    alone = AdditiveRegressor(loss="poisson", **QUICK).fit(**given)
    on_cluster = clone(alone).fit(**lazy)
    assert alone.model_.pairs
    assert_same_model(on_cluster, alone)
    predicted = on_cluster.predict(lazy["X"], offset=lazy["offset"]).compute()
    assert_array_equal(predicted, alone.predict(X, offset=offset))
    score = on_cluster.score(lazy["X"], lazy["y"], offset=lazy["offset"])
    assert score == pytest.approx(alone.score(X, y, offset=offset))

    given = {"X": X.assign(years=np.exp(offset)), "y": y}
    lazy = {name: divided(data, CUTS) for name, data in given.items()}
    alone.set_params(exposure="years", smoothness=0).fit(**given)
    assert_same_model(on_cluster := clone(alone).fit(**lazy), alone)
    assert_array_equal(on_cluster.predict(lazy["X"]).compute(), alone.predict(given["X"]))
    assert on_cluster.score(**lazy) == pytest.approx(alone.score(**given))


def test_more_categories_than_bins():
    X, y = many_shops()
    model = AdditiveRegressor(loss="poisson", categorical_features=[0], **QUICK)
    on_cluster = assert_fits_alike(model, CUTS, X, y)
    assert len(on_cluster.model_.features.schema.categories[0].labels) == 300


def test_copied_rows_of_amounts():
    random = np.random.default_rng(0)
    rows = random.integers(300, size=600)
    X = random.normal(size=(300, 3))
    y = np.exp(X[:, 0] + random.normal(size=300))
    weights = 1.0 * (np.arange(600) >= 100)
    assert_fits_alike(AdditiveRegressor(loss="gamma", **QUICK), CUTS, X[rows], y[rows], weights)


@pytest.mark.parametrize("smoothness", [0, 0.5])
def test_a_weighted_quantile(smoothness):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(600, 2)), random.random(600) * (np.arange(600) >= 100)
    model = AdditiveRegressor(loss="quantile", quantile=0.8, smoothness=smoothness, **QUICK)
    assert assert_fits_alike(
        model, CUTS, X, X[:, 0] + random.normal(size=600), weights
    ).model_.terms


def test_a_table_of_counts():
    random = np.random.default_rng(0)
    table = np.indices((10, 15, 4)).reshape(3, -1).T * 1.0
    X, y = table[:, :2], table[:, 2]
    counts = random.poisson(1 + X[:, 0] * y) * (np.arange(600) >= 100)
    assert assert_fits_alike(AdditiveRegressor(**QUICK), CUTS, X, y, counts).model_.terms


def test_an_enormous_weight_and_an_enormous_target():
    X, _ = numbers(600)
    y, weights = np.exp(np.nan_to_num(X[:, 0]).clip(-2, 2)), 1.0 * (np.arange(600) >= 100)
    y[400], weights[200] = 1e9, 1e6
    with pytest.warns(UserWarning, match="at row 400") as caught:
        assert_fits_alike(AdditiveRegressor(loss="gamma", **ONLY_STUMPS), CUTS, X, y, weights)
    assert sum("at row 400" in str(warning.message) for warning in caught) == 2


def test_an_array_is_scored_with_its_offsets():
    X, y = numbers(600)
    model, offset = AdditiveClassifier(**ONLY_STUMPS).fit(X, y), np.arange(600) / 600
    lazy = model.predict_proba(divided(X, CUTS), offset=divided(offset, CUTS))
    assert_array_equal(lazy.compute(), model.predict_proba(X, offset=offset))
    with pytest.raises(ValueError, match="partitioned as X is"):
        model.predict(divided(X, CUTS), offset=offset)
