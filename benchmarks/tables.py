"""Synthetic tables for the benchmarks. Each is the same on every run."""

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse

BLOCK_ROWS = 100_000


def dense(n_rows, n_features, seed=0, regression=False):
    """Normal float32 columns, and a noisy label or number that bends with up to 20 of them."""
    X = np.empty((n_rows, n_features), np.float32)
    y = np.empty(n_rows, np.float64 if regression else np.int64)
    n_used = min(20, n_features)
    slopes, bends = np.random.default_rng(0).normal(size=(2, n_used))

    def fill(start):
        block, random = X[start : start + BLOCK_ROWS], np.random.default_rng([seed, start])
        random.standard_normal(dtype=np.float32, out=block)
        used = block[:, :n_used]
        signal = (used * slopes + (np.abs(used) - 0.8) * bends).sum(axis=1)
        noisy = signal + 2 * random.logistic(size=len(block))
        y[start : start + BLOCK_ROWS] = noisy if regression else noisy > 0

    Parallel(-1, prefer="threads")(map(delayed(fill), range(0, n_rows, BLOCK_ROWS)))
    return X, y


def words(n_rows, n_features, per_row, seed=0):
    """Counts of words whose frequencies fall off as text's do, about `per_row` to a row."""
    random = np.random.default_rng(seed)
    ranks = (n_features / 20 + 1) ** random.random(n_rows * per_row, np.float32)
    columns = np.minimum(20 * (ranks - 1), n_features - 1).astype(np.int32)
    starts = np.arange(0, len(columns) + 1, per_row, dtype=np.int32)
    X = sparse.csr_matrix(
        (np.ones(len(columns), np.float32), columns, starts), (n_rows, n_features)
    )
    X.sum_duplicates()
    effects = np.random.default_rng(0).normal(size=n_features) * (np.arange(n_features) < 500)
    signal = X @ effects + random.logistic(size=n_rows)
    return X, (signal > np.median(signal)).astype(np.int64)
