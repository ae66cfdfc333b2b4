"""How a fit's time and memory grow with threads, rows, features and rounds.

Run as `python -m benchmarks.scaling [threads] [sizes] [huge]`. `huge` needs 12 GB of memory.
"""

import sys
from functools import partial

import joblib
import numpy as np

from benchmarks import tables
from benchmarks.timing import (
    in_new_process,
    median_seconds,
    print_header,
    print_row,
    processor,
    seconds,
    typical_seconds,
    with_peak_bytes,
)
from gpustump import AdaBoostClassifier

Booster = partial(AdaBoostClassifier, backend="numba")


def threads():
    counts = [1 << power for power in range(joblib.cpu_count().bit_length())]
    print_header("seconds, by threads", *counts)
    for shape in (2000, 20), (100_000, 28), (1_000_000, 28), (10_000_000, 28), (50_000, 1000):
        X, y = tables.dense(*shape)
        models = [Booster(200, n_jobs=count) for count in counts]
        models[0].fit(X[:100], y[:100])
        times = [typical_seconds(partial(model.fit, X, y), budget=1.5) for model in models]
        print_row("fit, {:,} x {:,}, 200 rounds".format(*shape), *(f"{t:.3g}" for t in times))
        if len(X) == 10_000_000:
            times = [median_seconds(partial(model.predict_proba, X), 3) for model in models]
            print_row("predict_proba of the same", *(f"{t:.3g}" for t in times))


def sizes():
    def measure(n_rows, n_features, n_rounds):
        X, y = tables.dense(n_rows, n_features)
        Booster(2).fit(X[:100], y[:100])
        return with_peak_bytes(lambda: seconds(lambda: Booster(n_rounds).fit(X, y)))

    print_header("rows", "features", "rounds", "seconds", "peak extra MB", "of the input")
    for size in (10**6, 28, 200), (10**7, 28, 200), (10**6, 280, 200), (10**6, 28, 2000):
        taken, peak = in_new_process(partial(measure, *size))
        share = peak / (4 * size[0] * size[1])
        print_row(*(f"{n:,}" for n in size), f"{taken:.3g}", f"{peak / 1e6:.0f}", f"{share:.2f}")


def huge():
    """Only the last cells of a table of more than 2^31 tell the classes apart."""
    X, y = np.zeros((80_000_000, 28), np.uint8), np.zeros(80_000_000, bool)
    X[-5:, -1], y[-5:] = 1, True
    print_header(f"{X.size:,} cells", "seconds", "stumps", "all rows right")
    for backend in ("numba", "numpy"):
        model = AdaBoostClassifier(backend=backend)
        taken = seconds(partial(model.fit, X, y))
        print_row(backend, f"{taken:.3g}", model.stumps_, np.array_equal(model.predict(X), y))


if __name__ == "__main__":
    print(processor())
    for section in sys.argv[1:] or ("threads", "sizes"):
        {"threads": threads, "sizes": sizes, "huge": huge}[section]()
