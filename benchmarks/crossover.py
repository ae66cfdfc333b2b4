"""Where a GPU starts to pay: CuPy against Numba on every core, for tables on the host.

Run as `python -m benchmarks.crossover`. The GPU thresholds of backend="auto" come from it.
"""

import os
import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.base import clone

from benchmarks import tables
from benchmarks.timing import median_seconds, print_header, print_row, processor
from gpustump import AdaBoostClassifier, GreedyTreeClassifier

BACKENDS = ("cupy", "numba")
FIRST_FIT = """
import sys, time, numpy
from gpustump import AdaBoostClassifier
X = numpy.random.default_rng(0).normal(size=(2000, 20))
began = time.perf_counter()
AdaBoostClassifier(10, backend=sys.argv[1]).fit(X, X[:, :9].sum(axis=1) > 0)
print(time.perf_counter() - began)
"""


def many_classes(n_rows, n_features, n_classes):
    X, y = tables.dense(n_rows, n_features)
    return X, (X[:, :n_classes] + y[:, None] * X[:, -n_classes:]).argmax(axis=1)


def cases():
    """(name, estimator, X, y) for each job."""
    long, short = AdaBoostClassifier(500), AdaBoostClassifier(200)
    stopping = AdaBoostClassifier(500, early_stopping=True, n_iter_no_change=500)
    for n_rows in (2000, 10_000, 30_000, 100_000, 1_000_000):
        X, y = tables.dense(n_rows, 28)
        yield f"{n_rows:,} x 28, 500 rounds", long, X, y
    yield "the same, with early stopping", stopping, X, y
    yield "the same, a tree of depth 6", GreedyTreeClassifier(max_depth=6), X, y
    yield "50,000 x 1,000, 200 rounds", short, *tables.dense(50_000, 1000)
    yield "500,000 x 28, 10 classes, 200 rounds", short, *many_classes(500_000, 28, 10)
    yield "sparse 300,000 x 100,000, 200 rounds", short, *tables.words(300_000, 100_000, 50)


def report_fits():
    print_header("whole fit, seconds", *BACKENDS, "ratio")
    for name, estimator, X, y in cases():
        models = [clone(estimator).set_params(backend=backend) for backend in BACKENDS]
        on_gpu, on_cpu = (median_seconds(partial(model.fit, X, y), 3) for model in models)
        np.testing.assert_array_equal(*(model.predict_proba(X[:10_000]) for model in models))
        print_row(name, f"{on_gpu:.3g}", f"{on_cpu:.3g}", f"{on_cpu / on_gpu:.1f}x")


def report_starts():
    def first_fit(backend, **variables):
        command = [sys.executable, "-c", FIRST_FIT, backend]
        return f"{float(subprocess.check_output(command, env=os.environ | variables)):.2f}"

    print_header("the first small fit of a process", "seconds")
    with TemporaryDirectory() as folder:
        print_row("cupy, compiling", first_fit("cupy", CUPY_CACHE_DIR=folder))
        print_row("cupy, once compiled", first_fit("cupy", CUPY_CACHE_DIR=folder))
    print_row("numba, once compiled", first_fit("numba"))


if __name__ == "__main__":
    print(processor())
    report_fits()
    report_starts()
