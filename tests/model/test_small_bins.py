"""A model holds no single row's target."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gpustump import AdditiveClassifier, AdditiveRegressor
from gpustump.model.term import FEWEST_ROWS, pool_small_bins


def test_a_worked_example():
    n_rows = np.array([4.0, 20, 4, 0, 1, 9])
    totals = np.array([[4.0, 20, 12, 0, 11, 9]])
    pooled = pool_small_bins(totals, n_rows, n_rows, np.array([0, 4, 6]))
    assert_allclose(pooled, [[8, 20, 8, 0, 2, 18]])


@given(st.lists(st.lists(st.integers(0, 7), min_size=1, max_size=20), min_size=1, max_size=4))
def test_every_mean_rests_on_enough_rows_of_its_own_term(terms):
    n_rows = np.concatenate(terms).astype(float)
    offsets = np.cumsum([0, *map(len, terms)])
    term_of = np.repeat(np.arange(len(terms)), np.diff(offsets))
    pooled = pool_small_bins(np.diag(n_rows), n_rows, n_rows, offsets)  # An outcome for each bin.
    assert_allclose(pooled.sum(axis=1), n_rows)
    for bin in np.flatnonzero(n_rows):
        sources = pooled[:, bin] > 0
        assert set(term_of[sources]) == {term_of[bin]}
        assert n_rows[sources].sum() >= min(FEWEST_ROWS, sum(terms[term_of[bin]]))


def test_a_regressor_keeps_no_rows_target():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 2))
    y = 1000 * (X[:, 0] * X[:, 1] + random.normal(size=300))
    model = AdditiveRegressor(interactions=[(0, 1)], max_rounds=100).fit(X, y).model_
    assert model.pairs
    kept = np.concatenate([model.features.target_sums, model.pairs[0].totals.ravel()])
    assert np.abs(kept[:, None] - y).min() > 1e-5
    assert model.pairs[0].totals.sum() == pytest.approx(y.sum())


def test_a_pairs_lone_rows_do_not_show_their_class():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 2))
    y = X[:, 0] * X[:, 1] + random.logistic(size=300) > 0
    [pair] = AdditiveClassifier(interactions=[(0, 1)], max_rounds=100).fit(X, y).model_.pairs
    shares = pair.totals[np.isclose(pair.sizes, 1)]
    assert len(shares) > 20
    assert np.isin(shares, [0, 1]).mean() < 0.2  # A whole group may have one class.


def stored_means(model):
    """Every mean outcome that a model holds, and each score with the intercept."""
    stored = model.model_
    tables = [(stored.features.target_sums, stored.features.sizes)]
    tables += [(term.totals[..., 0], term.sizes) for term in stored.terms]
    means = [totals[sizes > 0] / sizes[sizes > 0] for totals, sizes in tables]
    return np.concatenate([*means, *(t.scores.ravel() + stored.intercept for t in stored.terms)])


@pytest.mark.parametrize("lone", [np.nan, -9.0])
@pytest.mark.parametrize("noise", [0, 1])
def test_a_short_card_keeps_no_target_of_a_line_with_one_row(lone, noise):
    random = np.random.default_rng(0)
    x = np.r_[lone, random.integers(4, size=500)]
    y = np.r_[1234.5, 100 * x[1:] + noise * random.normal(size=500)]
    model = AdditiveRegressor(special_values={0: [-9]}).fit(x[:, None], y)
    short = model.simplify(x[:, None], y)
    assert np.abs(stored_means(short) - y[0]).min() > 100
    assert short.scorecard()[0].mean_outcome == pytest.approx(y.mean())


def test_a_short_cards_lines_keep_their_exact_outcomes():
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 1))
    y = 1000 * (X[:, 0] + random.normal(size=400))
    short = AdditiveRegressor().fit(X, y).simplify(X, y, max_lines=5)
    assert np.abs(stored_means(short)[:, None] - y).min() > 1e-5
    for line in short.scorecard()[1:]:
        own = y[(X[:, 0] > line.low) & (X[:, 0] <= line.high)]
        assert line.mean_outcome == pytest.approx(own.mean())
