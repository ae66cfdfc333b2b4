import numpy as np
import pytest


@pytest.fixture
def noisy():
    """Makes a table whose label rises with column 0 and falls with column 1, give or take noise."""

    def make(n_rows=300, n_classes=2, seed=0):
        random = np.random.default_rng(seed)
        X = random.normal(size=(n_rows, 4)).round(1)
        strength = X[:, 0] - X[:, 1] + random.normal(size=n_rows)
        return X, strength.argsort().argsort() * n_classes // n_rows

    return make
