"""The smooth half: its solves, credibility for categories, gentle curves and standard errors."""

import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss

from gpustump import AdditiveClassifier, AdditiveRegressor, load
from gpustump.additive.priors import Basis, Chain

pytestmark = pytest.mark.filterwarnings("error")

N_CELLS = 12


def dense_solve(covariance, targets, noises):
    """The evidence, and the mean and variance of the centred scores, by the textbook's formulas.

    Each cell's target is a free constant, plus its score, plus noise of a known variance.
    """

    def likelihood_and_precision(total):
        inverse = np.linalg.inv(total)
        of_constant = inverse.sum(axis=0)
        precision = inverse - np.outer(of_constant, of_constant) / inverse.sum()
        log_volume = np.linalg.slogdet(total)[1] + np.log(inverse.sum())
        return -(targets @ precision @ targets + log_volume) / 2, precision

    likelihood, precision = likelihood_and_precision(covariance + np.diag(noises))
    of_nothing, _ = likelihood_and_precision(np.diag(noises))
    centring = np.eye(len(targets)) - (1 / noises) / (1 / noises).sum()
    mean = centring @ covariance @ precision @ targets
    posterior = centring @ (covariance - covariance @ precision @ covariance) @ centring.T
    return likelihood - of_nothing, mean, np.diag(posterior)


def chain_and_covariance(n_ordered, hessians, random):
    """A walk both ways from the median row, with a variance of 1 over the rows. Others are free."""
    positions, shares = np.sort(random.random(n_ordered)), random.dirichlet(np.ones(N_CELLS))
    covariance = np.eye(N_CELLS)
    if n_ordered:
        own = shares[:n_ordered] / shares[:n_ordered].sum()
        distances = np.abs(positions[:, None] - positions)
        from_median = distances[np.argmax(own.cumsum() >= 0.5)]
        walk = (from_median[:, None] + from_median - distances) / 2
        covariance[:n_ordered, :n_ordered] = 1 + walk / (own @ np.diag(walk) - own @ walk @ own)
    return Chain(positions, shares, hessians), covariance


def basis_and_covariance(n_shapes, hessians, random):
    shapes = random.normal(size=(N_CELLS, n_shapes))
    return Basis(shapes, hessians), shapes @ shapes.T


@pytest.mark.parametrize(
    ("make", "size"),
    [
        (chain_and_covariance, 0),
        (chain_and_covariance, N_CELLS - 3),
        (chain_and_covariance, N_CELLS),
        (basis_and_covariance, 4),
        (basis_and_covariance, N_CELLS + 4),
    ],
)
def test_a_posterior_is_that_of_a_dense_solve(make, size):
    random = np.random.default_rng(0)
    hessians, targets, noise = random.lognormal(2, 2, N_CELLS), random.normal(size=N_CELLS), 3.0
    prior, covariance = make(size, hessians, random)
    pulls = hessians * (targets - np.average(targets, weights=hessians))
    variances = np.array([1e-4, 0.03, 1, 50])
    posterior = prior.posterior(pulls, noise, variances)

    solves = [dense_solve(own * covariance, targets, noise / hessians) for own in variances]
    evidence, means, posterior_variances = map(np.array, zip(*solves, strict=True))
    assert_allclose(posterior.evidence, evidence, rtol=1e-6)
    for chances in [*np.eye(4), random.dirichlet(np.ones(4))]:
        assert_allclose(posterior.mean(chances), chances @ means, rtol=1e-6)
        mean_squares = chances @ (posterior_variances + means**2)
        assert_allclose(posterior.mean_square(chances), mean_squares, rtol=1e-6)


def shops(n_shops, n_rows_each, spread):
    """Shuffled rows in which each shop has its own effect, beside noise of variance 1."""
    random = np.random.default_rng(0)
    shop = random.permutation(np.arange(n_shops).repeat(n_rows_each))
    effects = random.normal(scale=spread, size=n_shops)[shop]
    X = pd.DataFrame({"shop": [f"shop-{number}" for number in shop]})
    return X, effects + random.normal(size=len(shop)), effects


def saved_files(model, folder):
    model.save(folder / "model.json")
    return [(folder / "model.json").read_bytes(), pickle.dumps(model), model.to_sql("t").encode()]


@pytest.mark.parametrize(("n_shops", "n_rows_each"), [(60, 40), (200, 10), (1000, 6)])
def test_a_balanced_design_gets_buhlmanns_credibility(n_shops, n_rows_each):
    X, y, _ = shops(n_shops, n_rows_each, spread=0.5)
    by_shop = pd.Series(y).groupby(X["shop"])
    credibility = 1 - by_shop.var().mean() / (n_rows_each * by_shop.mean().var())
    differences = by_shop.transform("mean") - y.mean()

    predicted = AdditiveRegressor(smoothness=1).fit(X, y).predict(X)
    slope, intercept = np.polyfit(differences, predicted, 1)
    assert_allclose(predicted, intercept + slope * differences, atol=0.01)
    assert intercept == pytest.approx(y.mean(), abs=1e-3)
    assert slope == pytest.approx(credibility, abs=0.07)  # The variance lies on a grid.


def test_600_postcodes_recover_nine_tenths_of_what_buhlmann_does_with_the_true_variance():
    random, n_rows, spread = np.random.default_rng(0), 100_000, 0.25
    effects, shares = random.normal(scale=spread, size=600), random.dirichlet(np.full(600, 2))
    postcode = random.choice(600, n_rows, p=shares)
    age, years = random.integers(18, 80, n_rows), random.uniform(0.1, 1, n_rows)
    usual_claims = years * 0.1 * np.exp(np.square((age - 50) / 35))
    claims = random.poisson(usual_claims * np.exp(effects[postcode]))

    X = pd.DataFrame({"postcode": postcode, "age": age, "years": years})
    model = AdditiveRegressor(loss="poisson", exposure="years", categorical_features=["postcode"])
    rates = model.fit(X, claims).predict(X[:600].assign(postcode=range(600), age=50, years=1))

    actual = np.bincount(postcode, claims, 600)
    expected = np.bincount(postcode, usual_claims, 600) * np.exp(spread**2 / 2)
    prior_claims = 1 / np.expm1(spread**2)
    buhlmann = (actual + prior_claims) / (expected + prior_claims)

    def recovered(factors):
        errors = np.log(factors) - effects
        return 1 - np.cov(errors, aweights=shares) / np.cov(effects, aweights=shares)

    assert recovered(rates) > 0.9 * recovered(buhlmann) > 0.3


@pytest.mark.parametrize("smoothness", [0, 0.5, 1])
@pytest.mark.parametrize(("parameters", "fewest"), [({}, 5), ({"min_frequency": 12}, 12)])
def test_a_label_with_too_few_rows_is_not_saved(parameters, fewest, smoothness, tmp_path):
    sizes = {"common": 200, "usual": 200, "just-enough": fewest, "too-few": fewest - 1}
    X = pd.DataFrame({"job": np.repeat(list(sizes), list(sizes.values()))})
    y = np.repeat([0, 2, 6, -6], list(sizes.values())) + np.random.default_rng(0).random(len(X))
    model = AdditiveRegressor(smoothness=smoothness, **parameters).fit(X, y)
    for saved in saved_files(model, tmp_path):
        assert b"just-enough" in saved
        assert b"too-few" not in saved


def test_twenty_thousand_levels_are_fitted_saved_and_scored_in_sql(tmp_path):
    X, y, effects = shops(20_000, 5, spread=1)
    model = AdditiveRegressor().fit(X, y)
    predicted = model.predict(X)
    assert np.square(predicted - effects).mean() < 0.18  # 1/6 at best, and 1/5 with no shrinking

    model.save(tmp_path / "model.json")
    assert_array_equal(load(tmp_path / "model.json").predict(X), predicted)
    with closing(sqlite3.connect(":memory:")) as database:
        X[:2000].to_sql("t", database)
        in_sql = pd.read_sql(model.to_sql("t"), database)
    assert_allclose(in_sql["prediction"], predicted[:2000], atol=1e-12)


@pytest.mark.parametrize("estimator", [AdditiveRegressor, AdditiveClassifier])
@pytest.mark.parametrize("n_levels", [30, 200, 600, 6000])
def test_a_column_of_noise_or_of_ids_leaves_no_trace(estimator, n_levels, tmp_path):
    X, noise, _ = shops(n_levels, 6000 // n_levels, spread=0)
    X["size"] = np.random.default_rng(1).normal(size=len(X))
    y = X["size"] + noise
    model = estimator().fit(X, y if estimator is AdditiveRegressor else y > 0)
    assert [term.features for term in model.model_.terms] == [(1,)]
    for saved in saved_files(model, tmp_path):
        assert b"shop-" not in saved


@pytest.mark.parametrize("smoothness", [0.5, 1])
def test_a_row_for_each_zone_returns_its_own_totals(smoothness):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"zone": list("abcdefghijkl"), "years": random.uniform(5000, 50_000, 12)})
    claims = random.poisson(X["years"] * random.uniform(0.05, 0.3, 12))
    model = AdditiveRegressor(loss="poisson", exposure="years", smoothness=smoothness)
    assert_allclose(model.fit(X, claims).predict(X), claims, rtol=0.02)


def test_groups_of_nearly_identical_rows_are_not_learned_by_heart():
    random = np.random.default_rng(0)
    customers = np.arange(200).repeat(20)
    X = random.normal(size=(200, 3))[customers] + random.normal(size=(4000, 3)) / 1000
    y = X[:, 0] + random.normal(size=200)[customers] + random.normal(size=4000) / 10
    model, new = AdditiveRegressor(smoothness=1), random.normal(size=(2000, 3))
    alone, in_groups = (
        np.square(model.fit(X, y, groups=groups).predict(new) - new[:, 0]).mean()
        for groups in (None, customers)
    )
    assert in_groups < 0.1 < alone


@pytest.mark.parametrize("seed", range(3))
def test_a_u_shaped_curve_has_one_turn(seed):
    random = np.random.default_rng(seed)
    age = random.integers(18, 80, size=(5000, 1))
    y = np.square((age[:, 0] - 48) / 30) + random.normal(size=5000)
    curve = AdditiveRegressor(smoothness=1).fit(age, y).predict(np.arange(18, 80)[:, None])
    assert np.count_nonzero(np.diff(np.diff(curve) > 0)) == 1
    assert 18 + curve.argmin() == pytest.approx(48, abs=6)


def test_no_end_of_a_curve_rests_on_less_than_min_samples_leaf():
    x = np.arange(200.0)[:, None]
    y = x[:, 0] + np.random.default_rng(0).normal(size=200)
    predicted = AdditiveRegressor(smoothness=1, min_samples_leaf=30).fit(x, y).predict(x)
    steps = np.flatnonzero(np.abs(np.diff(predicted)) > 1e-3) + 1
    assert [steps.min(), steps.max()] == [30, 170]


def test_an_age_with_few_policies_has_about_the_factor_of_the_nearest_usual_age(real_table):
    X = real_table("fremtpl2_freq")
    model = AdditiveRegressor(loss="poisson", exposure="exposure")
    model.fit(X.drop(columns="target"), X["target"])
    for column in ("VehAge", "DrivAge"):
        ages, n_policies = np.unique(X[column], return_counts=True)
        scores = model.contributions(X[: len(ages)].assign(**{column: ages}), features=[column])
        is_thin = n_policies < 30
        nearest = np.abs(ages[is_thin, None] - ages[~is_thin]).argmin(axis=1)
        ratios = np.exp(scores[is_thin] - scores[~is_thin][nearest])
        assert 2 / 3 < ratios.min() <= ratios.max() < 1.5, column


def coverage(loss, seed):
    """The shares of the rows whose true score is within two standard errors of their line's."""
    random, n_rows = np.random.default_rng(seed), 5000
    size = random.lognormal(0, 0.6, n_rows).round(1)
    shop = np.minimum(random.geometric(0.15, n_rows), 30) - 1
    curve = 0.8 * np.log1p(size) if seed % 2 else 0.5 * np.sin(1.5 * size)
    effects = random.normal(scale=0.3, size=30)[shop]
    scores = curve + effects
    y = random.poisson(np.exp(scores - 1.5)) if loss == "poisson" else random.normal(scores)
    X = pd.DataFrame({"size": size, "shop": shop})
    model = AdditiveRegressor(loss=loss, categorical_features=["shop"], interactions=0).fit(X, y)

    on_curve, in_shop = np.zeros((2, n_rows), bool)
    for line in model.scorecard():
        if line.feature == "size":
            rows, truth, is_covered = (line.low < size) & (size <= line.high), curve, on_curve
        elif line.feature == "shop":
            rows, truth, is_covered = np.isin(shop, line.categories), effects, in_shop
        else:
            continue
        errors = line.score - (truth[rows] - truth.mean())
        is_covered[rows] = np.abs(errors) <= 2 * line.standard_error
    in_tail, in_small_shop = size > np.quantile(size, 0.995), np.bincount(shop)[shop] < 30
    return {
        "curve": on_curve.mean(),
        "tail": on_curve[in_tail].mean(),
        "shops": in_shop.mean(),
        "small shops": in_shop[in_small_shop].mean(),
    }


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_two_standard_errors_cover_the_truth(loss):
    shares = pd.DataFrame([coverage(loss, seed) for seed in range(12)]).mean()
    assert shares.min() > 0.9, shares
    assert shares[["curve", "shops"]].max() < 0.995, shares


@pytest.mark.parametrize("smoothness", [0.5, 1])
@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_constraints_hold_against_the_data(loss, smoothness):
    random = np.random.default_rng(0)
    X = random.uniform(-2, 2, (2000, 3))
    waves = X + np.sin(4 * X)
    y = random.poisson(np.exp((waves[:, 0] - waves[:, 1] + X[:, 0] * X[:, 2]) / 4))
    model = AdditiveRegressor(loss=loss, smoothness=smoothness, monotonic_cst=[1, -1, 0]).fit(X, y)
    for feature, direction in enumerate([1, -1]):
        rows = X[:20].repeat(100, axis=0)
        rows[:, feature] = np.tile(np.linspace(-3, 3, 100), 20)
        steps = direction * np.diff(model.predict(rows).reshape(20, 100))
        assert steps.min() >= 0
        assert steps.sum(axis=1).min() > 0.2


@pytest.mark.parametrize("estimator", [AdditiveRegressor, AdditiveClassifier])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("smoothness", value) for value in (-0.1, 1.1, np.nan, "0.5", None, True)),
        *(("min_frequency", value) for value in (0, -1, 2.5, 0.01, "5", None, True)),
    ],
)
def test_a_bad_parameter_is_refused(estimator, name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        estimator(**{name: value}).fit([[0], [1]], [0, 1])


def test_columns_that_share_a_code_do_not_make_the_fit_diverge(real_table):
    """Three columns of this table hold 96 or 98 in the same few rows, which mostly default."""
    table = real_table("give_me_some_credit").drop(columns="split", errors="ignore")
    table = table.iloc[np.random.default_rng(0).permutation(len(table))[:40_000]]
    X, y = table.drop(columns="target"), table["target"]
    model = AdditiveClassifier(smoothness=1).fit(X[:20_000], y[:20_000])
    assert log_loss(y[20_000:], model.predict_proba(X[20_000:])) < 0.19


@pytest.mark.parametrize(
    ("noise", "loss"),
    [("normal", "squared_error"), ("lognormal", "squared_error"), ("lognormal", "tweedie")],
)
def test_rare_values_do_not_learn_single_rows_of_noise(noise, loss):
    X = sparse.random(3000, 30, density=0.01, random_state=0, format="csr")
    y = getattr(np.random.default_rng(1), noise)(0, 1.5, 3000)
    model = AdditiveRegressor(loss=loss).fit(X, y)
    assert not model.model_.pairs
    assert np.abs(model.predict(X) - y.mean()).max() < y.std()


@pytest.mark.parametrize("n_levels", [3, 30, 300])
def test_a_category_of_one_row_does_not_keep_its_outcome(n_levels):
    random = np.random.default_rng(0)
    levels = random.integers(n_levels, size=5000)
    X = pd.DataFrame({"kind": ["only", *(f"k{level}" for level in levels[1:])]})
    y = levels % 2 + random.normal(0, 0.3, 5000)
    y[0] = 3
    assert AdditiveRegressor().fit(X, y).predict(X[:1])[0] < 0.8


def test_the_standard_error_of_one_missing_value_does_not_tell_its_outcome():
    random = np.random.default_rng(0)
    x = random.normal(size=2000)
    y = 2 * x + random.normal(size=2000)
    x[0], errors = np.nan, []
    for y[0] in (5.0, 10.0):
        card = AdditiveRegressor().fit(x[:, None], y).scorecard()
        errors.append(card.to_frame()["standard_error"].iloc[-1])
    assert errors[0] == pytest.approx(errors[1], rel=0.1)


def test_an_effect_that_is_constant_within_a_few_groups_is_learned_whole():
    random = np.random.default_rng(0)
    groups = random.integers(8, size=2000)
    X = np.column_stack([random.normal(size=2000), groups % 2])
    truth = X[:, 0] + 3 * X[:, 1]
    model = AdditiveRegressor().fit(X, truth + random.normal(0, 0.5, 2000), groups=groups)
    assert np.std(model.predict(X) - truth) < 0.15
