"""Bounded samples stand for the whole table, however its weight is spread."""

import numpy as np
import pytest

from gpustump import AdaBoostClassifier


@pytest.mark.parametrize("seed", range(4))
def test_probabilities_follow_a_few_rows_that_hold_most_of_the_weight(seed):
    random, n_rows = np.random.default_rng(seed), 200_000
    x = random.integers(2, size=n_rows)
    y = np.where(random.random(n_rows) < 0.8, x, 1 - x)
    weights = np.where(random.random(n_rows) < 0.0005, 1e4, 1)
    model = AdaBoostClassifier(50).fit(x[:, None], y, weights)
    expected = [np.average(y[x == value], weights=weights[x == value]) for value in (0, 1)]
    assert model.predict_proba([[0], [1]])[:, 1] == pytest.approx(expected, abs=0.005)


def test_edges_part_a_few_heavy_rows_and_still_divide_the_light_ones():
    x, weights = np.random.default_rng(0).random(300_000), np.ones(300_000)
    x[:20], weights[:20] = 0.5 + np.arange(20) * 1e-5, 1e9
    y = (x > x[9]) | (x < 0.25)
    model = AdaBoostClassifier(algorithm="real").fit(x[:, None], y, weights)
    assert model.score(x[:20, None], y[:20]) == 1
    assert np.count_nonzero(np.abs(model.model_.features.edges[0] - 0.5) > 0.01) > 200


def test_equal_weights_draw_the_sample_that_no_weights_do():
    X = np.random.default_rng(0).normal(size=(50_000, 2))
    models = (AdaBoostClassifier(5).fit(X, X.sum(1) > 0, w) for w in (None, np.ones(len(X))))
    assert np.array_equal(*(model.predict_proba(X) for model in models))
