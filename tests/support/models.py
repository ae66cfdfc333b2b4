"""Fitting small models, and comparing them bit for bit."""

import numpy as np

from gpustump import AdaBoostClassifier


def fit(X, y, sample_weight=None, rounds=8, backend="numpy", **parameters):
    return AdaBoostClassifier(rounds, backend=backend, **parameters).fit(X, y, sample_weight)


def fingerprint(model):
    """Every number that a model scores with, as bytes."""
    fitted = model.model_
    parts = [fitted.features.edges.values, fitted.features.edges.starts, fitted.intercept]
    for term in fitted.terms:
        parts += [np.array(term.features), *term.edges, term.scores]
    if fitted.history is not None:
        parts.append(model.estimator_weights_)
    return [part.tobytes() for part in [*parts, np.float64(fitted.link.scale)]]


def on_host(array):
    return array if isinstance(array, np.ndarray) else array.get()


def small_table(n_rows=120, n_features=4, seed=0):
    """Whole numbers from 0 to 99, which every numeric type holds, and noisy labels."""
    random = np.random.default_rng(seed)
    X = random.integers(0, 100, (n_rows, n_features)).astype(np.float64)
    noisy = X.mean(axis=1) + random.normal(0, 8, n_rows)
    return X, (noisy > np.median(noisy)).astype(np.int64)


def many_shops():
    """Counts that depend on one of 300 shops, which is sometimes missing, and on a number."""
    random = np.random.default_rng(0)
    shop, size = np.arange(1850) % 300, random.normal(size=1850)
    y = random.poisson(np.exp(random.normal(size=300)[shop] + size / 2))
    return np.column_stack([np.where(np.arange(1850) < 50, np.nan, shop), size]), y
