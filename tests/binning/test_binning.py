"""Bin edges, against worked examples and a naive reference."""

from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from gpustump.binning import distinct, tails
from gpustump.binning import numbers as binning
from gpustump.inputs.sample import spread
from gpustump.inputs.schema import Schema
from gpustump.inputs.table import ArrayTable, ColumnTable, SparseTable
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


def random_table(random):
    shape = random.integers(2, 150), random.integers(1, 12)
    spans = random.choice([1, 3, 12, 2000], shape[1])
    X = random.integers(0, spans, shape) * (random.random(shape) < random.choice([0.1, 0.7, 1]))
    if random.random() < 0.3:
        return X * 1.0  # counts
    X = (X - random.choice([0, 0, 2], shape[1])) / random.choice([1, 4], shape[1])
    return np.where(random.random(shape) < random.choice([0, 0, 0.2, 1], shape[1]), np.nan, X)


def assert_sound(edges, column, max_bins):
    """Every bin holds a value, and there are as many bins as there can be."""
    values = np.unique(column[~np.isnan(column)])
    if len(values) <= max_bins:
        assert edges == [(lower + upper) / 2 for lower, upper in pairwise(values)]
    else:
        assert len(edges) == max_bins - 1
        assert set(np.searchsorted(edges, values).tolist()) == set(range(max_bins))


@settings(max_examples=200)
@given(st.integers(0, 2**32), st.sampled_from([2, 3, 7, 9, 30]), st.sampled_from([5, 40, 1000]))
def test_every_kind_of_table_gets_the_same_sound_edges(seed, max_bins, sample_size):
    random = np.random.default_rng(seed)
    X = random_table(random)
    weights = random.uniform(1, 6, len(X)) if random.random() < 0.5 else None
    rows = np.union1d(0, random.integers(0, len(X), len(X))) if random.random() < 0.5 else None
    kept = np.arange(len(X)) if rows is None else rows

    tables = [
        ArrayTable(X),
        ArrayTable(X.astype(np.float32, order="F")),
        ArrayTable(X.repeat(2, axis=1)[:, ::2]),
        ColumnTable([x.astype(random.choice(["f4", "f8"])) for x in X.T], len(X)),
        SparseTable(sparse.csr_array(X)),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(binning, "SAMPLE_ROWS", sample_size)
        patch.setattr(tails, "TAIL_VALUES", 3)
        kept_weights = None if weights is None else weights[kept]
        expected = edges_of(ArrayTable(X[kept]), max_bins, None, kept_weights)
        for edges, column in zip(expected, X[kept].T, strict=True):
            assert_sound(edges, column, max_bins)

        patch.setattr(binning, "_FEWEST_PARALLEL_CELLS", 1)
        patch.setattr(distinct, "_BLOCK_CELLS", 200)
        patch.setattr(distinct, "_FEWEST_BLOCK_ROWS", 40)
        patch.setattr(tails, "_BLOCK_CELLS", 200)
        patch.setattr(tails, "_FIRST_STAGE_ROWS", 20)
        for table in tables:
            assert edges_of(table, max_bins, rows, weights) == expected


@pytest.mark.parametrize("features", [[3, 4, 6], [0, 39], [17]])
@pytest.mark.parametrize("rows", [slice(5, 3000), np.arange(1, 3000, 3)])
def test_columns_of_a_row_major_array(features, rows):
    X = np.arange(3000 * 40, dtype=np.int32).reshape(3000, 40)
    assert_array_equal(ArrayTable(X).columns(np.array(features), rows), X[rows][:, features].T)


@pytest.mark.parametrize("max_bins", [4, 40, 255])
def test_a_few_values_from_each_part_give_the_edges_that_all_would(max_bins, monkeypatch):
    monkeypatch.setattr(tails, "TAIL_VALUES", 50)
    random = np.random.default_rng(0)
    X = np.where(random.random((6000, 3)) < [0.02, 0.1, 0.3], random.normal(size=(6000, 3)), 0)
    sampled, sent = np.arange(0, 6000, 300), []

    def in_turn(work, items):
        return [*map(work, items)]

    def in_all_rows(question):
        return [question(ArrayTable(X), None, None, in_turn)]

    def in_parts(question):
        sent.append(
            [question(ArrayTable(part), None, None, in_turn) for part in np.split(X, [1, 2500])]
        )
        return sent[-1]

    sample = ArrayTable(X[sampled]), Schema(3, None, {}, {}), None
    ours, theirs = (
        binning.edges_from_sample(*sample, search, max_bins, in_turn)
        for search in (in_parts, in_all_rows)
    )
    assert_array_equal(ours.values, theirs.values)
    for part in sent[0]:
        assert max(max(len(own.low), len(own.high)) for own in part.by_feature) <= 50
    for part in sent[1]:
        assert np.diff(part.starts).max() <= max_bins + 1 + 3 * len(sampled)
