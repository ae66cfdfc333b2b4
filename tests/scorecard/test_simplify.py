"""`simplify` makes a short card. Its lines are counted here from the rows' contributions."""

import datetime
import pickle
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from gpustump import AdaBoostClassifier, AdditiveClassifier, AdditiveRegressor, load

QUICK = {"n_bags": 2, "max_rounds": 400, "backend": "numpy"}
KINDS = ["adaboost", "one against rest", "binary", "softmax", "squared_error", "tweedie"]


def table(seed=0, n=2000):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": np.where(random.random(n) < 0.1, np.nan, random.normal(50e3, 15e3, n)),
            "debt": np.where(random.random(n) < 0.005, -999, random.random(n) * 40),
            "home": random.choice(list("abcdefgh"), n),
            "grade": pd.Categorical(random.choice(list("uvwxyz"), n), ordered=True),
            "noise": random.normal(size=n),
        }
    )
    merit = X["income"].fillna(30e3) / 15e3 - X["debt"].clip(0) / 15 + X["grade"].cat.codes / 3
    merit += 1.5 * X["home"].isin(list("adg"))
    return X, (merit - merit.mean() + random.normal(size=n)).to_numpy()


@cache
def fitted(kind):
    X, merit = table()
    shared = {"special_values": {"debt": [-999]}}
    if kind in ("squared_error", "tweedie"):
        y = np.exp(merit / 2) if kind == "tweedie" else merit * 1e4
        return X, y, AdditiveRegressor(loss=kind, interactions=0, **shared, **QUICK).fit(X, y)
    y = merit > 0 if kind in ("adaboost", "binary") else np.digitize(merit, [-1, 1])
    if kind in ("binary", "softmax"):
        return X, y, AdditiveClassifier(interactions=0, **shared, **QUICK).fit(X, y)
    return X, y, AdaBoostClassifier(60, backend="numpy", **shared).fit(X, y)


def line_sizes(model, X, weights=None):
    """For each term that is used, the weight of each distinct score. Ordinary rows come first."""
    weights = np.ones(len(X)) if weights is None else weights
    X, contributions = pd.DataFrame(X), model.contributions(X)
    contributions = contributions.reshape(len(X), len(model.terms_), -1)
    ordinary, others = [], []
    for place, columns in enumerate(model.terms_):
        if contributions[:, place].any():
            cells = X[list(columns)]
            is_apart = (cells.isna() | (cells.astype(object) == -999)).any(axis=1).to_numpy()
            lines = np.unique(contributions[:, place], axis=0, return_inverse=True)[1].ravel()
            for sizes, rows in (ordinary, ~is_apart), (others, is_apart):
                sizes += [x for x in np.bincount(lines[rows], weights[rows]) if x]
    return ordinary, others


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("max_lines", "min_share"), [(1, 0), (5, 0.2), (16, 0.08), (40, 0.01)])
def test_the_limits_hold_and_the_counts_are_exact(kind, max_lines, min_share):
    X, y, model = fitted(kind)
    weights = np.random.default_rng(0).integers(0, 4, len(y)).astype(float)
    short = model.simplify(X, y, weights, max_lines=max_lines, min_share=min_share)
    ordinary, others = line_sizes(short, X, weights)
    assert min(max_lines - 1, 12) <= len(ordinary + others) + 2 <= max_lines + 2
    assert len(short.scorecard().to_frame()) <= (max_lines + 1) * short.model_.n_outputs
    assert min(ordinary, default=np.inf) >= min_share * weights.sum()
    assert np.allclose(np.average(short.contributions(X), axis=0, weights=weights), 0, atol=1e-8)
    for term in short.model_.terms:
        own = short.contributions(X).reshape(len(X), X.shape[1], -1)[:, term.features[0], 0]
        is_top, top_bins = own == own.max(), term.scores[:, 0] == own.max()
        share = term.sizes[top_bins].sum() / term.sizes.sum()
        assert share == pytest.approx(weights[is_top].sum() / weights.sum())
        outcome = (
            y
            if kind in ("squared_error", "tweedie")
            else y == short.classes_[-short.model_.n_outputs]
        )
        mean = term.totals[top_bins, 0].sum() / term.sizes[top_bins].sum()
        assert mean == pytest.approx(np.average(outcome[is_top], weights=weights[is_top]))
    assert np.array_equal(pickle.loads(pickle.dumps(short)).predict(X), short.predict(X))


@pytest.mark.parametrize("kind", KINDS)
def test_a_short_card_is_nearly_as_good_and_drops_noise(kind):
    X, y, model = fitted(kind)
    before = model.contributions(X)
    short = model.simplify(X, y)
    assert short.score(X, y) > model.score(X, y) - 0.06
    assert short.bins_["noise"] == []
    assert all(cut % 500 == 0 for cut in short.bins_["income"])
    assert not hasattr(short, "stumps_")
    assert np.array_equal(model.contributions(X), before)
    assert np.array_equal(model.simplify(X, y).contributions(X), short.contributions(X))


@pytest.mark.parametrize("seed", range(3))
def test_the_noise_that_a_model_has_fitted_gets_no_line(seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(3000, 10))).add_prefix("x")
    X["shop"] = [f"shop {number}" for number in random.integers(40, size=3000)]
    y = X["x0"] + X["x1"] + random.logistic(size=3000) > 0
    model = AdaBoostClassifier(200, backend="numpy").fit(X, y)
    assert {line.feature for line in model.scorecard()} > {None, "x0", "x1", "shop"}
    assert {line.feature for line in model.simplify(X, y).scorecard()} == {None, "x0", "x1"}


def test_a_target_with_no_noise_gets_no_needless_line():
    X = np.random.default_rng(0).integers(10, size=(3000, 4))
    y = 3.0 * (X[:, 0] > 4) + (X[:, 1] > 6)
    short = AdditiveRegressor(backend="numpy").fit(X, y).simplify(X, y)
    assert len(short.scorecard()) == 5
    assert short.predict(X) == pytest.approx(y, abs=1e-6)


def test_true_steps_are_found_and_rounded():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "amount": random.random(3000) * 1000,
            "ratio": random.integers(0, 10, 3000).astype(np.float32) / 10,
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.random(3000) * 700, "D"),
            "wait": pd.to_timedelta(random.random(3000) * 24, "h"),
            "home": random.choice(list("abcdef"), 3000),
        }
    )
    y = 1.0 * (X["amount"] > 250) + (X["ratio"] > 0.35) + (X["when"] > "2021-03-01")
    y += 1.0 * (X["wait"] > "7h") + X["home"].isin(["b", "e"]) + random.normal(size=3000) / 10
    bins = AdditiveRegressor(interactions=0, **QUICK).fit(X, y).simplify(X, y, max_lines=10).bins_
    assert (bins["amount"], bins["ratio"]) == ([250], [0.3])
    assert bins["when"] == [datetime.datetime(2021, 3, 1)]
    assert bins["wait"] == [datetime.timedelta(hours=7)]
    assert sorted(map(sorted, bins["home"])) == [list("acdf"), list("be")]


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma"])
def test_scores_are_refitted_on_the_new_rows_with_their_offset(loss):
    random = np.random.default_rng(0)
    X, offset = random.integers(0, 2, (4000, 1)), random.normal(size=4000) / 2
    unlink = (lambda x: x) if loss == "squared_error" else np.exp
    noise = random.uniform(0.95, 1.05, 4000)
    model = AdditiveRegressor(loss=loss, **QUICK).fit(X, unlink(X[:, 0] + offset), offset=offset)
    short = model.simplify(X, unlink(1 + 2 * X[:, 0] + offset) * noise, offset=offset)
    assert short.predict([[0], [1]]) == pytest.approx(unlink(np.array([1, 3])), rel=0.01)


@pytest.mark.parametrize("make", [AdaBoostClassifier, AdditiveClassifier])
def test_class_weights_multiply_the_odds(make):
    X, merit = table()
    odds = []
    for class_weight in None, {True: 3}:
        model = make(class_weight=class_weight, backend="numpy").fit(X, merit > 1)
        shares = model.simplify(X, merit > 1).predict_proba(X)
        odds.append(shares[:, 1] / shares[:, 0])
    assert np.allclose(odds[1], 3 * odds[0])
    assert np.mean(odds[0] / (1 + odds[0])) == pytest.approx(np.mean(merit > 1), abs=1e-4)


def test_constraints_hold_even_against_the_new_rows():
    X, merit = table()
    model = AdditiveRegressor(monotonic_cst={"income": 1, "grade": 1}, **QUICK).fit(X, merit)
    dip = 3 * X["income"].between(55e3, 70e3) + X["grade"].cat.codes
    short = model.simplify(X, merit - dip)
    ordered = X.dropna().sort_values("income")
    assert (np.diff(short.contributions(ordered)[:, 0]) >= 0).all()
    assert short.bins_["grade"] == []


@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
@pytest.mark.parametrize("as_offset", [True, False])
def test_predictions_add_up_to_the_claims(loss, as_offset):
    X, merit = table()
    random = np.random.default_rng(1)
    years = random.uniform(0.01, 2, len(X))
    claims = np.exp(merit + random.normal(size=len(X))) * np.sqrt(years)
    if loss == "tweedie":
        claims *= random.random(len(X)) < 0.2
    y = claims if as_offset else claims / years
    given = {"offset": np.log(years)} if as_offset else {"sample_weight": years}
    model = AdditiveRegressor(loss=loss, interactions=0, **QUICK).fit(X, y, **given)
    short = model.simplify(X, y, max_lines=8, **given)
    rates = short.predict(X, offset=np.zeros(len(X)))
    assert (rates * years).sum() == pytest.approx(claims.sum())


@pytest.mark.parametrize("kind", ["adaboost", "binary", "softmax", "squared_error"])
def test_the_users_bins_stay_or_ask_for_more_lines(kind):
    X, y, model = fitted(kind)
    bins = {
        "income": [31_234, 44_444, 44_666, 61_111],  # five ranges, one tiny, and missing values
        "home": [list("ab"), list("cd")],  # and the other categories
        "noise": [0.3],
    }
    model = clone(model).set_params(bins=bins).fit(X, y)
    for max_lines in 11, 20:
        short = model.simplify(X, y, max_lines=max_lines)
        assert {name: short.bins_[name] for name in bins} == bins
        assert len(short.scorecard()) <= (max_lines + 1) * short.model_.n_outputs
    with pytest.raises(ValueError, match=r"need 11 lines .*6 for 'income'.* max_lines is 10"):
        model.simplify(X, y, max_lines=10)


@pytest.mark.parametrize("kind", ["squared_error", "tweedie"])
def test_an_enormous_target_is_left_out(kind):
    X, y, model = fitted(kind)
    is_wrong = np.arange(len(y)) == 5
    with pytest.warns(UserWarning, match="at row 5"):
        short = model.simplify(X, np.where(is_wrong, 1e12, y))
    assert short.predict(X) == pytest.approx(model.simplify(X[~is_wrong], y[~is_wrong]).predict(X))


def test_a_range_of_the_users_that_has_no_rows_joins_its_neighbour():
    X, merit = table()
    model = AdditiveRegressor(bins={"noise": [-50, 0, 50]}, **QUICK).fit(X, merit)
    assert model.simplify(X, merit, max_lines=2).bins_["noise"] == [0]


@pytest.mark.parametrize("column", ["home", 2])
def test_the_users_groups_stay_though_the_fit_never_used_them(column, tmp_path):
    X, merit = table()
    groups = [list("ab"), list("cd")]
    model = AdaBoostClassifier(1, bins={column: groups}, backend="numpy").fit(X, merit > 0)
    assert not model.contributions(X, features=["home"]).any()
    model.with_scorecard(model.scorecard().to_frame()).save(tmp_path / "model.json")
    for source in model, load(tmp_path / "model.json"):
        assert source.simplify(X, merit > 0).bins_["home"] == groups


def test_groups_that_were_set_after_the_fit_need_the_columns_categories():
    X, merit = table()
    model = AdaBoostClassifier(1, backend="numpy").fit(X, merit > 0)
    with pytest.warns(UserWarning, match="groups for column 'home'.* fit the model again"):
        model.set_params(bins={"home": [list("ab")]}).simplify(X, merit > 0)


@pytest.mark.parametrize("n_ordinary", [0, 6])
@pytest.mark.parametrize("make", [AdaBoostClassifier, AdditiveClassifier])
def test_a_column_of_special_and_missing_values_stays(make, n_ordinary):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"code": random.choice([-9, -8, np.nan], 1500)})
    X.loc[: n_ordinary - 1, "code"] = 4
    y = (X["code"] == -9) ^ (random.random(1500) < 0.1)
    model = make(special_values={"code": [-9, -8]}, backend="numpy").fit(X, y)
    assert model.simplify(X, y).score(X, X["code"] == -9) == 1


def test_a_pair_with_a_column_of_special_values_stays():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"code": random.choice([-9, -8], 2000), "x": random.uniform(-1, 1, 2000)})
    truth = (X["code"] == -9) != (X["x"] > 0)
    y = truth ^ (random.random(2000) < 0.1)
    pair = {"interactions": [("code", "x")], "special_values": {"code": [-9, -8]}}
    short = AdditiveClassifier(**pair, **QUICK).fit(X, y).simplify(X, y, max_lines=4)
    assert short.score(X, truth) > 0.99


@pytest.mark.parametrize(("n_rows", "cut", "least"), [(20_000, 2.7, 0.8), (150_000, 3.3, 0.5)])
@pytest.mark.parametrize("make", [AdaBoostClassifier, partial(AdditiveClassifier, **QUICK)])
def test_only_the_default_share_yields_to_a_rare_class(make, n_rows, cut, least):
    X = np.random.default_rng(1).normal(size=(n_rows, 2))
    y = X[:, 0] > cut
    model = make(backend="numpy").fit(X, y)
    found = model.simplify(X, y).predict(X)
    assert found[y].mean() > least
    assert y[found].mean() > least
    assert min(line_sizes(model.simplify(X, y, min_share=0.01), X)[0]) >= 0.01 * n_rows


def test_classes_that_the_model_is_sure_of_keep_their_lines():
    X = np.arange(300.0)[:, None] % 10
    y = X[:, 0] > 6
    model = AdaBoostClassifier(backend="numpy").fit(X, y)
    frame = model.scorecard().to_frame()
    frame["score"] = [0.0, -300.0, 300.0]
    assert model.with_scorecard(frame).simplify(X, y).score(X, y) == 1


@pytest.mark.parametrize("as_text", [False, True])
def test_a_strong_pair_stays_with_few_cells(as_text):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.uniform(-1, 1, (2000, 3)), columns=list("abc"))
    truth = (X["a"] > 0) != (X["b"] > 0)
    y = truth ^ (random.random(2000) < 0.1)
    if as_text:
        X["b"] = np.where(
            X["b"] > 0, random.choice(list("pr"), 2000), random.choice(list("qs"), 2000)
        )
    short = AdditiveClassifier(**QUICK).fit(X, y).simplify(X, y, max_lines=5)
    assert short.terms_[3:] == [("a", "b")]
    assert len(line_sizes(short, X)[0]) == 4
    assert short.score(X, truth) > 0.98  # The cuts may be a step or two off.


def test_a_large_sparse_table_gives_the_same_card_as_a_dense_one():
    random = np.random.default_rng(0)
    X = random.normal(size=(20_000, 4)) * (random.random((20_000, 4)) < 0.3)
    y = X[:, 0] - X[:, 1] + random.normal(size=20_000) > 0
    model = AdaBoostClassifier(30, backend="numpy").fit(X, y)
    short = model.simplify(sparse.csr_array(X), y, min_share=0.03)
    assert np.array_equal(
        short.contributions(X), model.simplify(X, y, min_share=0.03).contributions(X)
    )
    assert min(line_sizes(short, X)[0]) >= 600


def test_categories_that_the_rows_or_the_model_lack():
    X, y, model = fitted("squared_error")
    new = X.assign(home=X["home"].replace(["a", "b"], "zz"))
    with pytest.warns(UserWarning, match="simplify leaves those rows out"):
        short = model.simplify(new, y, max_lines=12)
    assert sorted(map(sorted, short.bins_["home"])) == [list("adg"), list("bcefh")]
    assert pickle.loads(pickle.dumps(short)).bins_ == short.bins_


def test_a_model_with_nothing_to_say():
    X, y = np.ones((20, 1)), np.arange(20.0)
    assert AdditiveRegressor().fit(X, y).simplify(X, y).predict([[1]]) == pytest.approx(9.5)


def test_huge_weights():
    X, y, model = fitted("adaboost")
    assert model.simplify(X, y, np.full(len(y), 1e200)).score(X, y) > model.score(X, y) - 0.03


def test_errors():
    X, y, model = fitted("softmax")
    for arguments, message in [
        ({"max_lines": 0}, "max_lines must be an integer"),
        ({"max_lines": 4.0}, "max_lines must be an integer"),
        ({"min_share": 5}, "min_share must be a number"),
        ({"min_share": np.nan}, "min_share must be a number"),
        ({"offset": np.ones(len(y))}, "offset needs a model with one score"),
        ({"y": y + 1}, "labels that were not in the training rows"),
        ({"y": y.clip(1)}, "no rows of class 0"),
        ({"X": X.drop(columns="debt")}, "lacks columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.simplify(**{"X": X, "y": y} | arguments)
    with pytest.raises(TypeError, match="in memory"):
        model.simplify(pytest.importorskip("dask.array").ones((5, 5)), y)


def test_forty_lines_rank_heloc_nearly_as_the_whole_model_does(real_table):
    X = real_table("heloc").drop(columns="split", errors="ignore")
    y = X.pop("target")
    model = AdditiveClassifier(interactions=0, special_values={c: [-9, -8, -7] for c in X})
    short = model.fit(X[::2], y[::2]).simplify(X[::2], y[::2])
    whole, card = (roc_auc_score(y[1::2], m.decision_function(X[1::2])) for m in (model, short))
    assert card > whole - 0.01


@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
def test_an_enormous_target_does_not_spoil_the_card(loss):
    random = np.random.default_rng(0)
    X = random.uniform(size=(2000, 1))
    clean = np.exp(2 * X[:, 0] + random.normal(0, 0.1, 2000))
    y = np.r_[1e8, clean[1:]]
    with pytest.warns(UserWarning, match="row 0"):
        short = AdditiveRegressor(loss=loss).fit(X, y).simplify(X, y, max_lines=10)
    assert short.score(X, clean) > 0.9


def test_a_model_of_counts_keeps_its_rates(tmp_path):
    G, y, n = [[1], [1], [2], [2]], [0, 1, 0, 1], [9000, 1000, 1400, 600]
    AdditiveClassifier().fit(G, y, n).save(tmp_path / "model.json")
    short = load(tmp_path / "model.json").simplify(G, y, n)
    for model in (short, short.simplify(G, y, n)):
        assert model.predict_proba([[1], [2]])[:, 1] == pytest.approx([0.1, 0.3], abs=0.003)


def test_a_real_table_of_counts_keeps_its_rates(real_table):
    adult, columns = real_table("adult"), ["education", "sex"]
    counts = adult.groupby([*columns, "target"], observed=True).size().reset_index(name="n")
    X, y, n = counts[columns], counts["target"], counts["n"]
    short = AdditiveClassifier().fit(X, y, n).simplify(X, y, n)
    is_rich = adult["target"] == short.classes_[1]
    rates = is_rich.groupby([adult[name] for name in columns], observed=True).transform("mean")
    assert np.abs(short.predict_proba(adult[columns])[:, 1] - rates).mean() < 0.015


def test_one_enormous_weight_does_not_spoil_the_card():
    random = np.random.default_rng(0)
    X = random.normal(size=(25_000, 3))
    y = X[:, 0] + np.sign(X[:, 1]) + random.normal(size=len(X))
    y[0] += 2
    weights = np.r_[10_000, np.ones(4999)]
    model = AdditiveRegressor(interactions=0).fit(X[:5000], y[:5000], weights)
    short = model.simplify(X[:5000], y[:5000], weights)
    full_error, short_error = (np.std(m.predict(X[5000:]) - y[5000:]) for m in (model, short))
    assert short_error < 1.02 * full_error


def test_a_large_loss_that_is_left_out_stays_in_the_total():
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 2))
    y = random.gamma(5, np.exp(0.3 * X[:, 0]))
    y[7] = 50 * y.max()
    with pytest.warns(UserWarning, match="to keep the total"):
        model = AdditiveRegressor(loss="gamma", interactions=0).fit(X, y)
    with pytest.warns(UserWarning, match="to keep the total"):
        short = model.simplify(X, y)
    assert short.predict(X).sum() == pytest.approx(y.sum(), rel=0.002)
