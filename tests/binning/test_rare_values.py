"""Sentinels, far clusters and long tails get bins of their own, in a table of any size."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpustump import AdaBoostClassifier
from gpustump.binning.numbers import draw_for_edges
from tests.support.edges import column_edges, edges_of

SIZES = [20_000, 100_000, 1_000_000]


def recall_and_precision(x, y):
    predicted = AdaBoostClassifier(20, backend="numpy").fit(x[:, None], y).predict(x[:, None])
    return predicted[y].mean(), y[predicted].mean()


def normal_with(rare, n_rows, share=0.001):
    """A normal column in which `share` of the rows hold one of the `rare` values, and which."""
    random = np.random.default_rng(0)
    x, is_rare = random.normal(size=n_rows), random.random(n_rows) < share
    x[is_rare] = random.choice(rare, is_rare.sum())
    return x, is_rare


@pytest.mark.parametrize("n_rows", SIZES)
@pytest.mark.parametrize(
    "rare",
    [[-999], [1e9], [np.inf], [-np.inf], [-999, 999], [9999, 99999], np.linspace(8, 9, 5000)],
    ids=["-999", "1e9", "inf", "-inf", "both sides", "two", "cluster"],
)
def test_far_values_are_told_from_the_rest(rare, n_rows):
    assert recall_and_precision(*normal_with(rare, n_rows)) == (1, 1)


@pytest.mark.parametrize("n_rows", SIZES)
def test_neighbouring_sentinels_are_told_apart(n_rows):
    assert -998.5 in column_edges(normal_with([-999, -998], n_rows)[0], 255)


@pytest.mark.parametrize("max_bins", [16, 64, 255])
def test_far_values_that_the_sample_misses_get_an_edge_midway(max_bins):
    x = np.random.default_rng(0).random(200_000)
    missed = np.setdiff1d(np.arange(len(x)), draw_for_edges(len(x)))
    x[missed[:4]] = -999, -999, -999, 501
    edges = column_edges(x, max_bins)
    assert (edges[0], edges[-1]) == pytest.approx((-499.5, 251), abs=0.001)
    assert len(edges) == max_bins - 1


@pytest.mark.parametrize("n_rows", SIZES[:2])
def test_a_wide_gap_in_the_middle_has_an_edge(n_rows):
    x = np.random.default_rng(0).random(n_rows)
    x[x > 0.37] += 10
    assert pytest.approx(5.37, abs=0.001) in column_edges(x, 255)


@pytest.mark.parametrize("n_rows", SIZES[:2])
@pytest.mark.parametrize("sentinel", [0, -1])
def test_a_repeated_value_among_others_has_its_own_bin(sentinel, n_rows):
    x, is_sentinel = normal_with([sentinel], n_rows, share=0.002)
    edges = column_edges(x, 255)
    in_its_bin = np.searchsorted(edges, x) == np.searchsorted(edges, sentinel)
    assert is_sentinel[in_its_bin].mean() > 0.85  # In an ordinary bin it would be about 0.5.


@pytest.mark.parametrize(
    ("n_rows", "share"), [(20_000, 1e-3), (100_000, 1e-3), (1_000_000, 1e-3), (1_000_000, 1e-4)]
)
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("nonzero", [1, 0.05, 0.005])
def test_the_far_end_of_a_long_tail_is_found(nonzero, sign, n_rows, share):
    random = np.random.default_rng(0)
    x = random.lognormal(size=n_rows) * (random.random(n_rows) < nonzero)
    assert min(recall_and_precision(sign * x, x > np.quantile(x, 1 - share))) >= 0.8


@pytest.mark.parametrize(("n_rows", "max_bins"), [(10_000, 255), (100_000, 64)])
def test_the_last_bin_is_within_the_top_thousandth(n_rows, max_bins):
    assert column_edges(np.arange(n_rows), max_bins)[-1] >= 0.999 * n_rows - 0.5


def test_the_tails_of_a_very_long_table_come_from_every_row():
    x = np.random.default_rng(0).random(5_000_000, np.float32)
    x[1234], x[4321] = -999, 999
    edges = edges_of(x[:, None], 255)[0]
    assert (edges[0], edges[-1]) == pytest.approx((-499.5, 500), abs=0.001)
    assert np.count_nonzero((x > edges[-2]) & (x < 1)) < 100


def test_a_value_in_one_row_of_a_large_table_has_its_own_bin():
    x = np.arange(200_000) % 10 * 2.0
    x[np.setdiff1d(np.arange(len(x)), draw_for_edges(len(x)))[0]] = 7
    assert {6.5, 7.5} <= set(column_edges(x, 255))


@pytest.mark.parametrize(("n_rows", "fewest"), [(5100, 20), (12_500, 10), (500_000, 16)])
def test_the_last_bins_are_not_tiny(n_rows, fewest):
    """They hold 1/255 of a small table, 0.08% of a middling one, and 16 rows of a large one."""
    edges = column_edges(np.arange(n_rows), 255)
    for rows_beyond in (edges[0] + 0.5, n_rows - 0.5 - edges[-1]):
        assert fewest <= rows_beyond <= 1.25 * fewest + 1


def test_tails_go_by_weight():
    x, weights = np.arange(100_000.0), np.ones(100_000)
    weights[-5:] = 99  # Each of these rows is heavy enough for a bin.
    assert column_edges(x, 255, weights=weights)[-1] == 99_998.5


def hard_table():
    random = np.random.default_rng(0)
    X = random.lognormal(size=(60_000, 4)).astype(np.float32)
    X[:, 1] *= random.random(len(X)) < 0.008
    X[:, 2] *= 1e-42  # subnormal
    for value in (-999, np.inf, -np.inf, np.nan, -0.0):
        X[random.integers(len(X), size=5), random.integers(4, size=5)] = value
    return X, random.uniform(1, 3, len(X))


@pytest.mark.parametrize("weighted", [False, True])
def test_every_kind_of_large_table_gets_the_same_edges(cupy, weighted):
    X, weights = hard_table()
    weights = (weights if weighted else 1) * (np.arange(len(X)) % 7 > 0)
    expected = edges_of(X.astype(np.float64), 255, weights)
    frame = pd.DataFrame(X).astype({3: np.float64})
    for table in (X, cupy.asarray(X), frame, sparse.csr_array(X)):
        assert edges_of(table, 255, weights) == expected


@pytest.mark.parametrize("scale", [2.0**-700, 2.0**900])
def test_a_power_of_two_scales_the_edges(scale):
    X = hard_table()[0].astype(np.float64)
    scaled, plain = edges_of(X * scale, 255), edges_of(X, 255)
    assert_array_equal(scaled, np.array(plain) * scale)
