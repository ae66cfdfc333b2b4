"""The validation loss is right, and is the same integer on every backend."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit

from gpustump.backends.adaboost import TOTAL_WEIGHT
from gpustump.backends.backend import ValidationSet
from gpustump.backends.choice import open_backend
from gpustump.binning.edges import MAX_BINS, Edges
from gpustump.inputs.table import ArrayTable, SparseTable

N_BINS = 6  # for the values from -2 to 2, and for missing ones


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(("n_rows", "n_classes"), [(1, 9), (333, 2), (333, 3), (2100, 9)])
def test_the_loss_after_each_round(backend, is_sparse, n_rows, n_classes):
    random = np.random.default_rng(0)
    n_boosters = 1 if n_classes == 2 else n_classes
    bins = random.integers(N_BINS, size=(n_rows, 35))
    codes, shares = random.integers(n_classes, size=n_rows), random.dirichlet(np.ones(n_rows))
    features = random.integers(35, size=(7, n_boosters))
    steps = random.normal(size=(7, n_boosters, MAX_BINS))
    steps[-2:] *= 40  # to beyond both ends of the tables

    values = np.where(bins == N_BINS - 1, np.nan, bins - 2.0)
    table = SparseTable(sparse.csr_array(values)) if is_sparse else ArrayTable(values)

    def sums_on(name, batches):
        with open_backend(name, 1) as opened:
            binned = opened.bin(table, Edges.join([np.arange(-1.5, 2)] * 35))
            labelled = ValidationSet(binned, codes, shares * TOTAL_WEIGHT, n_boosters)
            rows = opened.validation_loss(labelled)
            return np.concatenate([rows.add_rounds(features[own], steps[own]) for own in batches])

    sums = sums_on(backend, [slice(0, 1), slice(1, 7)])
    assert_array_equal(sums, sums_on("numpy", [slice(0, 7)]))

    log_odds = np.take_along_axis(steps, bins.T[features], axis=2).cumsum(axis=0).clip(-36, 36)
    sigmoids = expit(np.hstack([-log_odds, log_odds]) if n_classes == 2 else log_odds)
    own = sigmoids[:, codes, np.arange(n_rows)] / sigmoids.sum(axis=1)
    assert_allclose(sums / TOTAL_WEIGHT, -np.log(own) @ shares, rtol=0, atol=2e-6)
