"""Probabilities follow the formula, and never contradict the predicted class."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_expit, log_softmax

from gpustump.model.link import Link, drop_single_output, likeliest, winners
from gpustump.scoring import in_blocks


def probabilities(scores, scale):
    return Link("sigmoid", scale).probabilities(scores)


def log_probabilities(scores, scale):
    return Link("sigmoid", scale).log_probabilities(scores)


@pytest.mark.parametrize("n_boosters", [1, 4])
@pytest.mark.parametrize(("centre", "spread"), [(0, 3), (0, 300), (-5000, 3), (5000, 3)])
def test_probabilities_are_normalised_sigmoids(n_boosters, centre, spread):
    scores = np.random.default_rng(0).normal(centre, spread, (50, n_boosters))
    by_class = np.c_[-scores, scores] if n_boosters == 1 else scores
    expected = log_softmax(log_expit(1.5 * by_class), axis=1)
    assert_allclose(log_probabilities(scores, 1.5), expected, atol=1e-12)
    assert_allclose(probabilities(scores, 1.5), np.exp(expected), rtol=1e-9, atol=1e-290)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([[1e-300], [0], [-1e-300], [1e-16]], [1, 0, 0, 1]),
        ([[40, 50, -3], [0, 1e-17, 0], [-21.5, -21.499999999999996, -30], [1, 2, 2]], [1] * 4),
    ],
)
def test_the_winner_is_the_argmax_even_where_sigmoids_round_alike(scores, expected):
    scores = np.array(scores, float)
    assert_array_equal(winners(scores), expected)
    for scale in (1e-3, 2):
        assert_array_equal(probabilities(scores, scale).argmax(axis=1), expected)


@pytest.mark.parametrize("convert", [probabilities, log_probabilities])
@pytest.mark.parametrize("n_boosters", [1, 26, 1000])
def test_a_row_alone_gets_the_same_bits(convert, n_boosters):
    scores = np.random.default_rng(0).normal(size=(50, n_boosters))
    assert_array_equal([convert(row[None], 1.5)[0] for row in scores], convert(scores, 1.5))


def backwards(work, items):
    return [work(item) for item in reversed(items)]


@pytest.mark.parametrize("n_boosters", [1, 3])
@pytest.mark.parametrize(
    "finish",
    [
        partial(probabilities, scale=1.5),
        partial(log_probabilities, scale=1.5),
        partial(likeliest, np.array(["a", "b", "the longest"])),
        partial(likeliest, np.array([None, (1, 2), "c"], object)),
    ],
)
def test_working_in_blocks_changes_nothing(finish, n_boosters):
    scores = np.random.default_rng(0).normal(size=(300_001, n_boosters))
    assert_array_equal(in_blocks(finish, scores, backwards), finish(scores), strict=True)


def test_plain_scores_are_not_copied():
    scores = np.zeros((300_001, 1))
    assert np.shares_memory(in_blocks(drop_single_output, scores, backwards), scores)
