"""Runs every kernel, in every compiled form, on awkward sizes, for compute-sanitizer to watch."""

from itertools import product
from unittest.mock import patch

import cupy
import numpy as np
from scipy import sparse

from gpustump import AdaBoostClassifier
from gpustump.backends.cupy import weights
from gpustump.backends.cupy.kernels import UPDATE_SHAPES


def fit_and_check(X, y, **parameters):
    models = [
        AdaBoostClassifier(3, algorithm="real", backend=backend, **parameters).fit(X, y)
        for backend in ("cupy", "numpy")
    ]
    for method in ("decision_function", "contributions"):
        np.testing.assert_array_equal(*(getattr(model, method)(X) for model in models))


def main():
    cupy.cuda.set_allocator(None)  # The pool's large blocks would hide a stray access.
    random = np.random.default_rng(0)
    X = random.normal(size=(4999, 37))
    X[:, 0] = random.integers(5, size=len(X))
    signal = X[:, 0] % 2 + X[:, 1] + X[:, -1]
    X[random.random(X.shape) < 0.02] = np.nan
    two, many = signal > 0, signal.round().clip(-4, 4)

    fit_and_check(sparse.csr_array(np.where(np.abs(X) < 1, 0, X)), many)
    fit_and_check(X, many, categorical_features=[0])
    for (dtype, order), y in product([(np.float32, "C"), (np.float64, "F")], (two, many)):
        fit_and_check(X.astype(dtype, order), y)
    limit = cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
    for shape in (shape for shape in UPDATE_SHAPES if shape.shared_bytes <= limit):
        with patch.object(weights, "update_shape", return_value=shape):
            fit_and_check(X, two)


if __name__ == "__main__":
    main()
