"""Every backend's loops, against the plainest possible statement of each."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse

from gpustump.backends.adaboost import CLEAR_MARGIN, LIGHTEST_WEIGHT, Span, StumpCriterion
from gpustump.backends.backend import RowOrder
from gpustump.backends.choice import open_backend
from gpustump.backends.splits import admit
from gpustump.binning.edges import Edges
from gpustump.inputs.table import ArrayTable, SparseTable
from gpustump.model.additive import Steps

EDGE_COUNTS = (254, 0, 1, 15, 16, 17, 31, 32, 33, 100, 3, 253)
AWKWARD = (np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, -1e-42, 3e38, -3e38)
LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
}


@pytest.fixture
def opened(backend):
    with open_backend(backend, 3) as opened:
        yield opened


def make_table(n_rows, n_features, dtype=np.float64, seed=0):
    """Values and edges, with many values on an edge or beside one."""
    random = np.random.default_rng(seed)
    counts = np.resize(EDGE_COUNTS, n_features)
    edges = [np.sort(random.normal(size=count)) for count in counts]
    edges[0][[0, 120, 121]] = -np.inf, 0.0, 1e-43
    edges[0].sort()
    X = random.normal(size=(n_rows, n_features)).astype(dtype)
    for feature, own in enumerate(edges):
        near = np.r_[own, AWKWARD].astype(dtype)
        near = np.r_[near, np.nextafter(near, dtype(np.inf))]
        rows = random.random(n_rows) < 0.3
        X[rows, feature] = random.choice(near, rows.sum())
    X[random.random(X.shape) < 0.3] = 0
    return X, Edges.join(edges)


def plain_bins(X, edges):
    columns = []
    for feature, values in enumerate(X.T.astype(np.float64)):
        below = (edges[feature] < values[:, None]).sum(axis=1)
        columns.append(np.where(np.isnan(values), len(edges[feature]) + 1, below))
    return np.array(columns).T


def as_table(X, stored):
    return SparseTable(sparse.csr_array(X)) if stored == "sparse" else ArrayTable(X)


class PlainBooster:
    """Keeps every row's weight, and rebuilds the histogram from nothing when asked."""

    def __init__(self, bins, offsets, span, weights, units):
        rows = np.arange(span.start, span.stop)
        self.bins, self.offsets = bins[rows], offsets
        self.labels = ((span.first <= rows) & (rows < span.last)).astype(int)
        self.weights = weights[rows] * units[self.labels]

    def reweight(self, feature, factors):
        multiplied = self.weights * factors[self.labels, self.bins[:, feature]]
        self.weights = np.maximum(multiplied, LIGHTEST_WEIGHT)

    def histogram(self):
        histogram = np.zeros((2, self.offsets[-1]), np.int64)
        rounded = np.ceil(self.weights).astype(np.int64)
        np.add.at(
            histogram, (self.labels[:, None], self.bins + self.offsets[:-1]), rounded[:, None]
        )
        return histogram


def plain_costs(histogram, allowed, nominal, scales, criterion):
    """One feature's candidates, in Python's own integers and floats."""

    def cost(bins):
        negative, positive = (int(histogram[k, bins].sum()) * scales[k] for k in range(2))
        exponential = criterion == StumpCriterion.EXPONENTIAL
        return math.sqrt(negative * positive) if exponential else min(negative, positive)

    bins, costs = np.arange(len(allowed)), np.full(allowed.shape, np.inf)
    if nominal and allowed.any():
        costs[0, 0] = np.cumsum([*map(cost, bins[allowed[:, 0]]), cost(~allowed[:, 0])])[-1]
    for bin, side in [] if nominal else np.argwhere(allowed):
        left = (bins <= bin) | ((bins == bins[-1]) & (side == 1))
        costs[bin, side] = cost(left) + cost(~left)
    return costs.ravel()


def start(opened, X, edges, spans, stored="dense"):
    random = np.random.default_rng(1)
    weights = random.choice([1e-30, 0.3, 1.0, 7.0], len(X))
    units = np.ldexp(1.0, random.integers(50, 54, (len(spans), 2)) - len(X).bit_length())
    bins = plain_bins(X, edges)
    plain = [
        PlainBooster(bins, edges.offsets, s, weights, u) for s, u in zip(spans, units, strict=True)
    ]
    return opened.bin(as_table(X, stored), edges).weigh(spans, weights, units), plain


def all_candidates(X, edges, nominal=(), min_leaf=1):
    cells = (plain_bins(X, edges) + edges.offsets[:-1]).ravel()
    sizes = np.bincount(cells, minlength=edges.offsets[-1]).astype(float)
    return admit(sizes, edges.offsets, np.isin(np.arange(len(edges)), nominal), min_leaf)


def assert_same_histograms(weights, plain):
    assert np.array_equal(weights.histograms(), [booster.histogram() for booster in plain])


def random_factors(random, n_bins, kind):
    """A threshold's factors, a threshold's with missing values apart, or any at all."""
    if kind == 2:
        return random.choice([1.0, 1.0, 0.4, 1.7, 1e-200], (2, n_bins))
    left = np.arange(n_bins) <= random.integers(n_bins)
    left[-1] = kind
    return np.array([np.where(left, 1.6, 1.0), np.where(left, 1.0, 0.7)])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_value_goes_in_the_bin_that_counts_the_edges_below_it(opened, dtype, layout):
    X, edges = make_table(700, 37, dtype)
    bins = opened.bin(ArrayTable(LAYOUTS[layout](X)), edges)
    assert np.array_equal([bins.column(f) for f in range(37)], plain_bins(X, edges).T)


@pytest.mark.parametrize("layout", ["rows", "columns", "strided"])
def test_a_table_on_the_device_is_binned_alike(cupy, layout):
    X, edges = make_table(300, 37, np.float32)
    if layout == "strided":
        on_device = cupy.asarray(np.repeat(X, 2, axis=1))[:, ::2]
    else:
        on_device = cupy.asarray(LAYOUTS[layout](X))
    with open_backend("cupy", 1) as opened:
        bins = opened.bin(ArrayTable(on_device), edges)
        assert np.array_equal([bins.column(f) for f in range(37)], plain_bins(X, edges).T)


@pytest.mark.parametrize("stored", ["dense", "sparse"])
def test_taken_rows_come_in_the_order_asked_for(opened, stored):
    X, edges = make_table(300, 12)
    rows = np.random.default_rng(0).permutation(300)[:201]
    bins = opened.bin(as_table(X, stored), edges).take(rows)
    assert np.array_equal([bins.column(f) for f in range(12)], plain_bins(X, edges)[rows].T)


@pytest.mark.parametrize("stored", ["dense", "sparse"])
def test_rows_can_be_binned_straight_into_groups(opened, stored):
    X, edges = make_table(9000, 70)  # enough for two blocks
    groups = np.random.default_rng(0).choice([0, 1, 3, 4], 9000)  # 2 is empty, and 4 left out
    rows = groups.argsort(kind="stable")[: np.count_nonzero(groups < 4)]
    order = RowOrder(rows, groups[rows].searchsorted(np.arange(5)))
    bins = opened.bin(as_table(X, stored), edges, order)
    assert np.array_equal([bins.column(f) for f in range(70)], plain_bins(X, edges)[rows].T)


@pytest.mark.parametrize("stored", ["dense", "sparse"])
@pytest.mark.parametrize(
    ("n_rows", "n_features", "bounds"),
    [(2, 1, (0, 1)), (33, 17, (0, 5, 6)), (1000, 70, (300, 999)), (20_011, 9, (0, 9000, 9007))],
)
def test_an_updated_histogram_equals_a_rebuilt_one(opened, stored, n_rows, n_features, bounds):
    X, edges = make_table(n_rows, n_features)
    spans = [Span(0, first, last, n_rows) for first, last in pairwise(bounds)]
    spans.append(Span(bounds[1], bounds[1], n_rows, n_rows))
    weights, plain = start(opened, X, edges, spans, stored)
    random = np.random.default_rng(2)
    assert_same_histograms(weights, plain)
    for round in range(5):
        for index in range(round % 2, len(spans)):  # The first booster sits out odd rounds.
            feature = int(random.integers(n_features)) if round else 0
            factors = random_factors(random, len(edges[feature]) + 2, round % 3)
            weights.reweight(index, feature, factors)
            plain[index].reweight(feature, factors)
        assert_same_histograms(weights, plain)


@pytest.mark.parametrize("stored", ["dense", "sparse"])
@pytest.mark.parametrize("is_scanning", [False, True])
@pytest.mark.parametrize("boosters", [(0,), (1, 1), (2, 1, 0), (0, 2, 0, 2, 1, 0)], ids=str)
def test_updates_may_come_at_any_time_and_in_any_order(opened, stored, is_scanning, boosters):
    X, edges = make_table(3000, 12)
    spans = [Span(0, first, last, 3000) for first, last in pairwise((0, 700, 2000, 3000))]
    weights, plain = start(opened, X, edges, spans, stored)
    if is_scanning:
        scanner = weights.scanner(all_candidates(X, edges), StumpCriterion.ERROR)
    random = np.random.default_rng(2)
    for _ in range(2):  # The first updates come straight after `weigh`.
        for booster in boosters:
            feature = int(random.integers(12))
            factors = random_factors(random, len(edges[feature]) + 2, 0)
            weights.reweight(booster, feature, factors)
            plain[booster].reweight(feature, factors)
        if is_scanning:
            scanner.scan([[1e-16, 1e-16]] * 3)
            for booster in range(3):
                expected = plain[booster].histogram()[:, edges.bins(9)]
                assert np.array_equal(scanner.profile(booster, 9).histogram, expected)
        assert_same_histograms(weights, plain)
    if is_scanning:
        scanner.close()


def test_a_criterion_that_no_scanner_has_is_refused(opened):
    X, edges = make_table(50, 3)
    weights, _ = start(opened, X, edges, [Span(0, 0, 20, 50)])
    with pytest.raises(ValueError, match="no scanner has the criterion 2"):
        weights.scanner(all_candidates(X, edges), 2)


@pytest.mark.parametrize("stored", ["dense", "sparse"])
@pytest.mark.parametrize("smoothing", [0.0, 1e-3])
def test_a_direction_bars_the_thresholds_that_go_against_it(opened, stored, smoothing):
    X, edges = make_table(900, 1)
    weights, [plain] = start(opened, X, edges, [Span(0, 0, 400, 900)], stored)
    directions = np.r_[np.ones(254, np.int64), 0, 0]
    candidates = all_candidates(X, edges)
    constrained = replace(candidates, directions=directions.copy(), smoothing=smoothing)
    scanner = weights.scanner(constrained, StumpCriterion.ERROR)

    histogram, scales = plain.histogram(), [3e-17, 7e-17]
    free_costs = plain_costs(histogram, candidates.allowed, False, scales, StumpCriterion.ERROR)
    rises = np.zeros(512)
    for number in np.flatnonzero(np.isfinite(free_costs)):
        left = np.r_[np.arange(255) <= number // 2, number % 2 == 1]
        sides = [histogram[:, bins].sum(axis=1) * scales + smoothing for bins in (left, ~left)]
        rises[number] = sides[1][1] / sides[1].sum() - sides[0][1] / sides[0].sum()
    assert rises.min() < 0 < rises.max()

    for changed_bins, direction in ([], 1), (range(0, 254, 2), 0), (range(0, 254, 3), -1):
        for bin in changed_bins:
            scanner.constrain(bin, direction)
            directions[bin] = direction
        expected = np.where(rises * directions.repeat(2) < 0, np.inf, free_costs)
        assert scanner.scan([scales])[0, 0] == expected.min()
        assert np.array_equal(scanner.profile(0, 0).costs, expected)
    scanner.close()


@pytest.mark.parametrize("stored", ["dense", "sparse"])
def test_a_rows_sum_has_the_value_of_each_of_its_bins_and_wraps_around(opened, stored):
    X, edges = make_table(300, 37)
    X[7] = 0
    values = np.random.default_rng(5).integers(2**64, size=edges.offsets[-1], dtype=np.uint64)
    by_row = values[plain_bins(X, edges) + edges.offsets[:-1]].tolist()
    sums = opened.bin(as_table(X, stored), edges).sum_by_row(values)
    assert sums.tolist() == [sum(row) % 2**64 for row in by_row]


@pytest.mark.parametrize("stored", ["dense", "sparse"])
@pytest.mark.parametrize("criterion", [StumpCriterion.ERROR, StumpCriterion.EXPONENTIAL])
def test_a_scan_costs_every_candidate_exactly(opened, stored, criterion):
    X, edges = make_table(900, 12)
    weights, plain = start(opened, X, edges, [Span(0, 0, 400, 900), Span(0, 400, 650, 900)], stored)
    candidates = all_candidates(X, edges, [1, 3, 9] if stored == "dense" else [], min_leaf=3)
    nominal = candidates.nominal
    scanner = weights.scanner(candidates, criterion)
    factors = random_factors(np.random.default_rng(3), 256, 0)
    weights.reweight(1, 0, factors)
    plain[1].reweight(0, factors)
    scales = [[3e-17, 7e-17], [1e-16, 9e-18]]
    lowest = scanner.scan(scales).copy()
    for booster, histogram in enumerate(booster.histogram() for booster in plain):
        for feature in range(12):
            own, allowed = (
                histogram[:, edges.bins(feature)],
                candidates.allowed[edges.bins(feature)],
            )
            expected = plain_costs(own, allowed, nominal[feature], scales[booster], criterion)
            profile = scanner.profile(booster, feature)
            assert np.array_equal(profile.histogram, own)
            assert np.array_equal(profile.costs, expected)
            beaten = expected.min() > lowest[booster].min() + CLEAR_MARGIN
            assert lowest[booster, feature] in (expected.min(), np.inf if beaten else None)
    weights.reweight(0, 0, factors)
    plain[0].reweight(0, factors)
    assert_same_histograms(weights, plain)
    scanner.close()


@pytest.mark.parametrize("stored", ["dense", "sparse"])
@pytest.mark.parametrize("criterion", [StumpCriterion.ERROR, StumpCriterion.EXPONENTIAL])
@pytest.mark.parametrize("n_edges", [(1,), (1, 2, 0, 5), (7, 8, 9, 254, 40)], ids=str)
@pytest.mark.parametrize("common", [0.0, -9.0, np.nan])
def test_no_bound_rules_out_a_feature_that_is_best_or_tied(stored, criterion, n_edges, common):
    random = np.random.default_rng(len(n_edges))
    X = np.where(random.random((400, 75)) < 0.1, random.normal(size=(400, 75)), common)
    X[random.random(X.shape) < 0.02] = np.nan
    own_edges = [np.sort(random.normal(size=count)) for count in np.resize(n_edges, 75)]
    X, edges = np.hstack([X, X]), Edges.join(own_edges * 2)  # Every feature ties with another.
    candidates = all_candidates(X, edges)
    with open_backend("numba", 3) as bounding, open_backend("numpy", 1) as plain:
        pair = [
            start(own, X, edges, [Span(0, 0, 190, 400)], stored)[0] for own in (bounding, plain)
        ]
        scanners = [weights.scanner(candidates, criterion) for weights in pair]
        for feature in range(20):
            factors = random.uniform(0.5, 1.5, (2, len(edges[feature]) + 2))
            for weights in pair:
                weights.reweight(0, feature, factors)
            totals = pair[1].histograms()[0, :, edges.bins(0)].sum(axis=1)
            scales = [(random.uniform(0.49, 0.51, 2) / totals).tolist()]
            [found], [exact] = (scanner.scan(scales) for scanner in scanners)
            beaten = exact > exact.min() + CLEAR_MARGIN
            assert np.array_equal(np.where(beaten & np.isinf(found), exact, found), exact)
        scanners[0].close()


@pytest.mark.parametrize("n_boosters", [1, 3, 11])
@pytest.mark.parametrize(("dtype", "layout"), [(np.float32, "rows"), (np.float64, "columns")])
def test_a_score_adds_each_features_step_in_order(opened, n_boosters, dtype, layout):
    X, edges = make_table(333, 40, dtype)
    X[:, 2] = np.nan_to_num(X[:, 2])
    used, random = np.r_[0:30, 33:40], np.random.default_rng(4)
    edges = Edges.join([edges[feature] for feature in used])
    values, intercept = (random.normal(size=(n, n_boosters)) for n in (edges.offsets[-1], 1))
    steps, table = Steps(used, edges, values, intercept[0]), ArrayTable(LAYOUTS[layout](X))
    parts = np.zeros((333, 40, n_boosters))
    parts[:, used] = values[plain_bins(X[:, used], edges) + edges.offsets[:-1]]

    scores, contributions = (
        opened.predict(table, used, steps),
        opened.contribute(table, used, steps, 40),
    )
    assert np.array_equal(scores.values, sum(parts.swapaxes(0, 1), start=intercept))
    assert np.array_equal(contributions.values, parts)
    for result in scores, contributions:
        assert np.array_equal(result.saw_missing, np.isnan(X[:, used]).any(axis=0))
