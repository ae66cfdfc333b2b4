"""What every backend must do with a tree's rows, checked against plain loops."""

from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpustump import GreedyTreeClassifier
from gpustump.backends.choice import open_backend
from gpustump.backends.trees import Runs
from gpustump.binning.edges import MAX_BINS, Edges
from gpustump.inputs.table import ArrayTable, SparseTable

N_BINS = 6  # for the values from -2 to 2, and for missing ones


def random_bins(random, n_rows, n_features, share_of_zeros=0.6):
    bins = random.integers(N_BINS, size=(n_rows, n_features))
    return np.where(random.random(bins.shape) < share_of_zeros, 2, bins)


@contextmanager
def rows_of(name, is_sparse, bins, weights):
    values = np.where(bins == N_BINS - 1, np.nan, bins - 2.0)
    table = SparseTable(sparse.csr_array(values)) if is_sparse else ArrayTable(values)
    edges = Edges.join([np.arange(-1.5, 2)] * bins.shape[1])
    with open_backend(name, 1) as backend:
        yield backend.tree_rows(backend.bin(table, edges), edges.offsets, weights)


def histogram(bins, weights, rows):
    return [weights[rows][own == b].sum() for own in bins[rows].T for b in range(N_BINS)]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_runs_of_any_length_are_added_up_exactly(backend, is_sparse):
    random = np.random.default_rng(0)
    bins, weights = random_bins(random, 9000, 35), random.integers(1, 2**48, size=9000)
    starts, sizes = np.array([800, 0, 5, 7]), np.array([8200, 1, 0, 33])
    with rows_of(backend, is_sparse, bins, weights) as rows:
        sums = rows.add_up(Runs(starts, sizes))
        assert not rows.add_up(Runs(starts, 0 * sizes)).any()
    runs = [np.arange(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    assert_array_equal(sums, [histogram(bins, weights, run) for run in runs])


@pytest.mark.parametrize("share_of_zeros", [0.6, 1])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_each_run_is_divided_by_its_own_feature(backend, is_sparse, share_of_zeros):
    random = np.random.default_rng(1)
    bins, weights = random_bins(random, 300, 9, share_of_zeros), random.integers(1, 99, size=300)
    runs, members = Runs.end_to_end(np.array([100, 200])), np.split(np.arange(300), [100])
    with rows_of(backend, is_sparse, bins, weights) as rows:
        for _ in range(3):
            features = random.integers(9, size=len(runs))
            n_branches = random.integers(2, 5, size=len(runs))
            tables = random.integers(n_branches[:, None], size=(len(runs), MAX_BINS))
            runs = rows.divide(runs, features, tables.astype(np.uint8), n_branches)
            members = [
                own[table[bins[own, feature]] == branch]
                for own, feature, table, n in zip(
                    members, features, tables, n_branches, strict=True
                )
                for branch in range(n)
            ]
            assert runs.sizes.tolist() == list(map(len, members))
            assert_array_equal(rows.add_up(runs), [histogram(bins, weights, m) for m in members])
            kept = np.arange(len(runs) - 1, 0, -1)  # without the first, and in a new order
            runs, members = runs[kept], [members[run] for run in kept]


@pytest.mark.emulator
@pytest.mark.parametrize(("convert", "n_waits"), [(np.asarray, 2), (sparse.csr_array, 3)])
def test_a_level_on_the_gpu_is_one_launch_and_sends_no_rows_to_the_host(cupy, convert, n_waits):
    from tests.support.emulator import card

    def count(n_rows, max_depth):
        random = np.random.default_rng(0)
        X, y = random.integers(4, size=(n_rows, 3)), random.integers(2, size=n_rows)
        card.reset_counters()
        GreedyTreeClassifier(max_depth, "gini", backend="cupy").fit(convert(X), y)
        return np.array([card.kernel_launches, card.synchronisations, card.bytes_to_host])

    launches, waits, _ = count(2000, 4) - count(2000, 1)
    assert (launches, waits) == (3, 3 * n_waits)
    assert count(6000, 2)[2] == count(2000, 2)[2]
