"""A cluster gives the model of one machine, bit for bit, and scores lazily."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpustump import AdaBoostClassifier, GreedyTreeClassifier, rank_splits
from tests.support.dask_tables import (
    assert_fits_alike,
    assert_same_model,
    da,
    dask,
    dd,
    divided,
    joined,
    numbers,
)

pytestmark = pytest.mark.usefixtures("client")


def booster(rounds=12, backend="numpy", **parameters):
    return AdaBoostClassifier(rounds, backend=backend, **parameters)


def loans(n_rows=900):
    """Every kind of column. Some categories and classes are in only one stretch of rows."""
    random, row = np.random.default_rng(0), np.arange(n_rows)
    frame = pd.DataFrame(
        {
            "income": np.where(row % 17, random.lognormal(size=n_rows), np.nan),
            "home": np.where(row > 700, "boat", random.choice(["rent", "own"], n_rows)),
            "town": [f"town {x}" for x in random.geometric(0.08, n_rows)],
            "grade": pd.Categorical(random.choice([*"CAB"], n_rows), [*"CBAZ"], ordered=True),
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.permutation(row), "D"),
            "branch": random.integers(5, size=n_rows),
            "agent": pd.Series(random.choice(["x", "y"], n_rows), dtype=object).where(row > 300),
        }
    )
    signs = [frame.income > 1, frame.home == "own", frame.grade > "C", frame.branch == 2]
    signs += [frame.opened.dt.year == 2021, frame.town.str.len() > 6, frame.agent == "x"]
    y = pd.Series(np.where(sum(signs) + random.normal(size=n_rows) > 2.7, "safe", "risky"))
    return frame, y.where(row < 850, "closed")


def test_heavy_rows_are_sampled_alike():
    X, y = numbers(70_000, n_classes=3)
    weights = np.random.default_rng(0).lognormal(0, 4, len(y)) * (np.arange(len(y)) % 9 > 0)
    assert_fits_alike(booster(3), [10, 30_000, 31_000], X, y, weights)


@pytest.mark.parametrize("cuts", [[], [0, 1, 1, 250, 599, 600], range(50, 600, 50)], ids=len)
def test_any_partitioning_gives_the_same_model(cuts):
    assert_fits_alike(booster(), cuts, *numbers(600))


def test_numba_on_several_threads_of_each_worker():
    X, y = numbers(30_000)
    model = assert_fits_alike(booster(backend="numba", n_jobs=2), [9000, 15_000], X, y)
    assert model.backend_ == "numba"


def test_many_classes_each_in_partitions_of_its_own():
    X, y = numbers(700, n_classes=7)
    order = y.argsort(kind="stable")[::-1]
    assert_fits_alike(booster(algorithm="real"), [100, 250, 500], X[order], y[order] * 1.0)


@pytest.mark.parametrize("scale", [1e-200, 0.1, 1e9])
def test_weights_whose_float_sum_depends_on_the_order(scale):
    X, y = numbers(600, n_classes=3)
    weights = np.random.default_rng(0).lognormal(0, 2, 600) * scale
    y[:300], weights[:300], weights[400::7] = 9, 0, 0  # A whole worker and a class weigh nothing.
    assert_fits_alike(booster(class_weight="balanced"), [300, 410], X, y, weights)


@pytest.mark.parametrize("weighted", [False, True])
def test_more_rows_than_the_samples_hold(weighted):
    X, y = numbers(120_000, n_classes=3)
    random = np.random.default_rng(1)
    X[:, 3] = random.integers(4, size=len(X))
    X[random.choice(len(X), 9), 3] = np.arange(9) + 0.5  # The sample misses most of these.
    X[:, 4] = np.where(random.random(len(X)) < 0.002, X[:, 4], 0)  # It sees fewer than 100.
    weights = random.integers(3, size=len(X)) / 7 if weighted else None
    model = booster(4, max_bins=100)
    assert_fits_alike(model, [5, 20_000, 20_000, 90_000], X.astype(np.float32), y, weights)


@pytest.mark.parametrize("cuts", [[200, 200, 230, 720], [450]], ids=len)
def test_frames_with_every_kind_of_column(cuts):
    X, y = loans()
    model = booster(25, categorical_features=["branch"], max_bins=12)
    assert_fits_alike(model, cuts, X, y, pd.Series(np.arange(len(y)) % 3))


def test_columns_whose_type_differs_between_partitions():
    days = pd.to_datetime(["2024-01-01", "2024-01-03", "2024-01-02"]).tolist()
    parts = [
        pd.DataFrame({"code": [1, 2, 1], "day": [None] * 3, "kind": pd.Categorical([*"baa"])}),
        pd.DataFrame({"code": [*"pqp"], "day": days, "kind": pd.Categorical([*"cca"])}),
    ]
    y = np.array([0, 1, 0, 0, 1, 1])
    alone = booster().fit(pd.concat(parts), y)
    assert_same_model(booster().fit(joined(parts), y), alone)


def test_labels_and_weights_may_be_divided_otherwise_or_be_in_memory():
    X, y = numbers(600)
    y, weights = pd.Series(np.array(["no", "yes"])[y]), np.arange(600) % 4
    alone = booster().fit(X, y, weights)
    by_columns_too = da.from_array(X, (250, 2))
    assert_same_model(booster().fit(by_columns_too, divided(y, [7, 7, 300]), weights), alone)
    assert_same_model(booster().fit(by_columns_too, y, 2.5), booster().fit(X, y, 2.5))


def test_rows_keep_their_labels_through_a_step_that_reorders_them_at_random():
    X = pd.DataFrame({"x": np.arange(400), "spare": 0}).assign(y=lambda rows: rows.x >= 150)
    shuffled = dd.from_pandas(X, 4).map_partitions(lambda rows: rows.sample(frac=1))
    model = booster().fit(shuffled[["x"]], shuffled["y"])
    assert model.estimator_errors_.tolist() == [0]


def test_persisted_data_of_unknown_length_stays_usable(client):
    X, y = numbers(600)
    keep = divided(np.arange(600) % 3 > 0, [200])
    rows, labels = client.persist([divided(X, [200])[keep], divided(y, [200])[keep]])
    model = booster().fit(rows, labels)
    assert_same_model(model, booster().fit(rows.compute(), labels.compute()))


@pytest.mark.parametrize("cuts", [None, [100, 101]], ids=["in memory", "on the cluster"])
def test_early_stopping(cuts):
    (X, y), held = numbers(300), (*numbers(200, seed=1), np.arange(200) % 3 / 3)
    names = "X_val", "y_val", "sample_weight_val"
    given = held if cuts is None else [divided(part, cuts) for part in held]
    model, alone = (booster(500, early_stopping=True, n_iter_no_change=5) for _ in range(2))
    model.fit(divided(X, [90]), divided(y, [90]), **dict(zip(names, given, strict=True)))
    assert_same_model(model, alone.fit(X, y, **dict(zip(names, held, strict=True))))
    assert model.n_estimators_ < 100


def test_a_warm_start_with_constraints_and_a_progress_bar(capsys):
    X, y = numbers(600)
    options = {"monotonic_cst": [1, 1, 0, -1, 0], "min_samples_leaf": 30}
    model = booster(5, warm_start=True, **options).fit(X, y)
    model.set_params(n_estimators=15, verbose=True).fit(divided(X, [200]), divided(y, [200]))
    assert_same_model(model, booster(15, **options).fit(X, y))
    assert "training error" in capsys.readouterr().err


@pytest.mark.parametrize("n_classes", [2, 3])
def test_arrays_are_scored_lazily_by_the_model_of_the_moment(n_classes):
    X, y = numbers(200, n_classes)
    model, rows = booster().fit(X, y), da.from_array(X, ((90, 0, 110), (2, 3)))
    methods = ["predict", "predict_proba", "predict_log_proba", "decision_function"]
    lazy, expected = ([getattr(model, name)(data) for name in methods] for data in (rows, X))
    model.fit(X, y[::-1])
    for promised, computed, wanted in zip(lazy, dask.compute(*lazy), expected, strict=True):
        assert isinstance(promised, da.Array)
        assert (promised.shape, promised.dtype) == (wanted.shape, wanted.dtype)
        assert_array_equal(computed, wanted)


def test_a_frames_scores_can_be_assigned_back_to_it():
    X, y = loans()
    model, rows = booster().fit(X, y), divided(X.set_axis(X.index * 2), [300, 300])
    chances = model.predict_proba(rows)
    scored = rows.assign(label=model.predict(rows), safe=chances["safe"]).compute()
    assert chances.columns.tolist() == ["closed", "risky", "safe"]
    assert_array_equal(scored.label, model.predict(X))
    assert_array_equal(scored.safe, model.predict_proba(X)[:, 2])


def test_a_fit_inside_a_task_does_not_wait_for_its_own_thread(client):
    def fit(model, X, y):
        return model.fit(da.from_array(X, (100, 5)), y)

    X, y = numbers(400)
    assert_same_model(client.submit(fit, booster(), X, y).result(60), booster().fit(X, y))


def test_accuracy():
    X, y = numbers(300)
    model, weights = booster().fit(X, y), np.arange(300) // 100
    assert model.score(divided(X, [100, 170]), divided(y, [9])) == pytest.approx(model.score(X, y))
    weighted = model.score(divided(X, [100, 170]), y, weights)
    assert weighted == pytest.approx(model.score(X, y, weights))


X, Y = numbers(60)
FIFTH = np.arange(60) == 35
TEXT = pd.DataFrame({"rate": np.where(FIFTH, "12,5%", np.arange(60).astype(str))})
GRADES = [pd.DataFrame({"g": pd.Categorical([x] * 30, ordered=True)}) for x in "ab"]
FAULTS = {
    "partition 1: y has a missing label .* at row 5": (X, np.where(FIFTH, np.nan, Y)),
    "partition 1: sample_weight is negative at row 5": (X, Y, 1 - 2 * FIFTH),
    "sample_weight is zero for every row": (X, Y, np.zeros(60)),
    "the sum of sample_weight overflows": (X, Y, np.full(60, 4e306)),
    r"only one class \(1\)": (X, Y, Y),
    "y has 59 rows but the table has 60": (X, Y[:-1]),
    "the target y is None": (X, None),
    "X must have two dimensions": (X[:, 0], Y),
    r"column 'rate' is text but looks numeric \(row 35 is '12,5%'\)": (TEXT, Y),
    "column 'g' has ordered categories that differ": (joined(GRADES), Y),
    "partitions 0 and 1 of X have different columns": (joined([TEXT[:30], GRADES[0]]), Y),
    "X has 0 rows": (divided(X[:0], []), Y[:0]),
    "sparse chunks": (divided(X, []).map_blocks(sparse.csr_array), Y),
    "could not convert string": (divided(TEXT, []).astype(float), Y),
}


@pytest.mark.parametrize("message", FAULTS)
def test_bad_input_is_named(message):
    given = [x if dask.is_dask_collection(x) else divided(x, [30]) for x in FAULTS[message]]
    with pytest.raises((TypeError, ValueError), match=message):
        booster().fit(*given)


def test_integers_that_float64_merges_are_warned_of():
    with pytest.warns(UserWarning, match="column 0 has distinct integers"):
        booster().fit(divided(2**60 + np.arange(60)[:, None] * 100, [30]), Y)


def test_what_cannot_work_on_a_cluster_is_refused_by_name():
    rows = divided(X, [30])
    with pytest.raises(ValueError, match="validation_fraction cannot"):
        booster(early_stopping=True).fit(rows, Y)
    model = booster().fit(X, Y)
    calls = [GreedyTreeClassifier().fit, rank_splits, lambda X, y: model.contributions(X)]
    for call in [*calls, lambda X, y: next(model.staged_score(X, y))]:
        with pytest.raises(TypeError, match="X is a Dask collection, which only the boosted"):
            call(rows, Y)


@pytest.mark.parametrize("y", [3, np.array(3)], ids=["number", "array"])
def test_one_label_for_all_the_rows_is_refused(client, y):
    with pytest.raises(ValueError, match="y should be a 1d array with a label for each row"):
        AdaBoostClassifier().fit(da.ones((4, 2)), y)
