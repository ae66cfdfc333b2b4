"""Bin edges, against worked examples and a naive reference."""

from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from gpustump.inputs.sample import spread
from tests.support.edges import column_edges, edges_of


def naive_quantiles(weights, n_bins):
    """Give each value that overfills a bin its own, and share the others' weight evenly."""
    light = sorted(weights)
    while light[-1] > (share := Fraction(sum(light), n_bins - len(weights) + len(light))):
        light.pop()
    running = list(accumulate(min(weight, share) for weight in weights))
    return [sum(total < k * share for total in running) for k in range(1, n_bins)]


def test_few_values_get_a_bin_each():
    assert column_edges([5, 1, 1, np.nan, 2], 3) == [1.5, 3.5]


def test_many_values_get_bins_of_equal_weight():
    assert column_edges(range(12), 4) == [2.5, 5.5, 8.5]
    assert column_edges(range(6), 2, weights=np.array([2.0, 2, 1, 1, 1, 1])) == [1.5]


@given(st.lists(st.integers(1, 200), min_size=8, max_size=40), st.integers(2, 7))
def test_fewer_than_eight_bins_are_plain_quantiles(weights, max_bins):
    edges = column_edges(range(len(weights)), max_bins, weights=np.array(weights, float))
    ends = [end for end in naive_quantiles(weights, max_bins) if end < len(weights) - 1]
    assert {end + 0.5 for end in ends} <= set(edges)
    assert len(edges) == max_bins - 1


def test_a_heavy_value_uses_up_one_bin():
    assert column_edges([0] * 1000 + list(range(1, 10)), 4) == [0.5, 3.5, 6.5]


@pytest.mark.parametrize(
    "values",
    [
        [-np.inf, -1.7e308, 1.7e308, np.inf],
        [-np.inf, np.inf],
        [-5e-324, 0, 5e-324, 1e-323],
        [1, np.nextafter(1, 2), np.nextafter(np.nextafter(1, 2), 2)],
    ],
)
def test_an_edge_parts_its_neighbours_at_the_ends_of_float64(values):
    for (lower, upper), edge in zip(pairwise(values), column_edges(values, 255), strict=True):
        assert lower <= edge < upper


def test_the_two_zeros_are_one_value():
    assert column_edges([-0.0, 0.0, -0.0, 1], 255) == [0.5]


@pytest.mark.parametrize("max_bins", [8, 255])
def test_integer_weights_give_the_edges_of_repeated_rows(max_bins):
    random = np.random.default_rng(0)
    values, weights = random.normal(size=1000), random.integers(1, 21, 1000)
    values[:2], weights[2] = (-999, np.inf), 300
    expected = column_edges(values.repeat(weights), max_bins)
    assert column_edges(values, max_bins, weights=weights * 1.0) == expected


def test_the_sample_sees_every_phase_of_a_periodic_table():
    rows = spread(4 * 4096, 4096)
    assert (np.diff(rows) > 0).all()
    assert np.bincount(rows % 4).min() > 900


SHARES_NOT_ZERO = 0.0002, 0.005, 0.1, 0.7, 1


def random_table(random, n_rows):
    shape = n_rows, random.integers(1, 7)
    spans = random.choice([1, 3, 12, 2000], shape[1])
    is_stored = random.random(shape) < random.choice(SHARES_NOT_ZERO, shape[1])
    X = random.integers(0, spans, shape) * is_stored
    if random.random() < 0.3:
        return X * 1.0  # counts
    X = (X - random.choice([0, 0, 2], shape[1])) / random.choice([1, 4], shape[1])
    return np.where(random.random(shape) < random.choice([0, 0, 0.2, 1], shape[1]), np.nan, X)


def assert_sound(edges, column, max_bins):
    """Every bin holds a value, and few values have a bin each."""
    values = np.unique(column[~np.isnan(column)])
    if len(values) <= max_bins:
        assert edges == [(lower + upper) / 2 for lower, upper in pairwise(values)]
    else:
        assert 0 < len(edges) < max_bins
        assert len(np.unique(np.searchsorted(edges, values))) == len(edges) + 1


@pytest.mark.parametrize("n_rows", [150, 40_000])
@settings(max_examples=20)
@given(seed=st.integers(0, 2**32), max_bins=st.sampled_from([2, 3, 9, 30, 255]))
def test_every_kind_of_table_gets_the_same_sound_edges(n_rows, seed, max_bins):
    random = np.random.default_rng(seed)
    X = random_table(random, n_rows)
    weights = random.uniform(1, 6, n_rows) if random.random() < 0.5 else np.ones(n_rows)
    kept = random.random(n_rows) < random.choice([0.9, 1])

    expected = edges_of(X[kept], max_bins, weights[kept])
    for edges, column in zip(expected, X[kept].T, strict=True):
        assert_sound(edges, column, max_bins)
    for table in (
        X.astype(np.float32, order="F"),
        X.repeat(2, axis=1)[:, ::2],
        pd.DataFrame({j: x.astype(random.choice(["f4", "f8"])) for j, x in enumerate(X.T)}),
        sparse.csr_array(X),
    ):
        assert edges_of(table, max_bins, weights * kept) == expected


def test_a_wide_table_gets_the_same_edges_by_row_by_column_and_on_threads():
    X = np.random.default_rng(0).integers(0, np.resize([3, 5000], 140), (34_000, 140), np.int16)
    expected = edges_of(np.asfortranarray(X), 255, n_jobs=1)
    assert edges_of(X, 255, n_jobs=3) == expected
    assert expected[::2] == [[0.5, 1.5]] * 70
