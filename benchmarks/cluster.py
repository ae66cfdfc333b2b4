"""A fit on two Dask workers, beside the same fit on two threads and depth-1 `xgboost.dask`.

Run as `python -m benchmarks.cluster [--rows N] [--no-xgboost]`. The workers make their own rows
before any clock starts. The scheduler shares the client's process.
"""

import argparse
from functools import partial

import dask
import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster, wait

from benchmarks import tables
from benchmarks.timing import (
    interleaved_ratios,
    median_and_range,
    print_header,
    print_row,
    processor,
    seconds,
    with_peak_bytes,
)
from gpustump import AdaBoostClassifier, AdditiveClassifier

N_FEATURES, N_ROUNDS, N_WORKERS, N_PARTITIONS = 28, 200, 2, 20
REPEATS = 3


def on_workers(client, n_rows, n_pairs=0):
    """X and y as Dask arrays, in the workers' memory."""
    height = n_rows // N_PARTITIONS
    make = dask.delayed(tables.dense, nout=2)
    parts = [make(height, N_FEATURES, seed, n_pairs=n_pairs) for seed in range(N_PARTITIONS)]
    X = da.concatenate([da.from_delayed(X, (height, N_FEATURES), np.float32) for X, _ in parts])
    y = da.concatenate([da.from_delayed(y, (height,), np.int64) for _, y in parts])
    X, y = client.persist([X, y])
    wait([X, y])
    return X, y


def fit(X, y, n_rounds=N_ROUNDS, n_jobs=None):
    return AdaBoostClassifier(n_rounds, backend="numba", n_jobs=n_jobs).fit(X, y)


def fit_xgboost(client, X, y):
    from xgboost import dask as xgboost

    parameters = {"objective": "binary:logistic", "max_depth": 1, "tree_method": "hist"}
    rows = xgboost.DaskQuantileDMatrix(client, X, y, max_bin=255)
    xgboost.train(client, parameters | {"max_bin": 255}, rows, N_ROUNDS)


def report_memory(client, n_rows):
    print_header("rows", "table, MB", "client's rise in a fit, MB", "client afterwards, MB")
    for rows in (n_rows // 100, n_rows // 10, n_rows):
        X, y = on_workers(client, rows)
        _, rise = with_peak_bytes(partial(fit, X, y))
        sizes = X.nbytes, rise, psutil.Process().memory_info().rss
        print_row(f"{rows:,}", *(f"{size / 1e6:,.0f}" for size in sizes))


def report_speed(client, n_rows, with_xgboost):
    X, y = on_workers(client, n_rows)
    here = dask.compute(X, y)
    probes = here[0][:100_000]
    ours, alone = (fit(*data).decision_function(probes) for data in ((X, y), here))
    fits = {
        "gpustump, two threads": partial(fit, *here, n_jobs=N_WORKERS),
        "gpustump, two workers": partial(fit, X, y),
    }
    runs = [[seconds(call) for call in fits.values()] for _ in range(REPEATS)]
    times = dict(zip(fits, np.median(runs, axis=0), strict=True))
    if with_xgboost:
        import xgboost

        name = f"xgboost.dask {xgboost.__version__}, two workers"
        times[name] = seconds(partial(fit_xgboost, client, X, y))
    print_header(f"{n_rows:,} x {N_FEATURES}, {N_ROUNDS} rounds", "seconds", "over two workers")
    for name, taken in times.items():
        print_row(name, f"{taken:.2f}", f"{taken / times['gpustump, two workers']:.2f}")
    print(f"\nThe two gpustump models score alike, bit for bit: {np.array_equal(ours, alone)}")


def report_additive(client, n_rows):
    print_header("AdditiveClassifier", "two threads, s", "two workers, times as long")
    fit_additive = AdditiveClassifier(backend="numba").fit
    for n_pairs in (0, 8):
        X, y = on_workers(client, n_rows, n_pairs)
        here = partial(fit_additive, *dask.compute(X, y))
        ratios = interleaved_ratios(here, partial(fit_additive, X, y))
        title = f"{n_rows:,} x {N_FEATURES}, {n_pairs} interactions"
        print_row(title, f"{seconds(here):.2f}", median_and_range(ratios))


def report_round(X, y):
    """On a tiny table, a round's time is that of its messages."""
    longer, shorter = (seconds(partial(fit, X, y, rounds)) for rounds in (3 * N_ROUNDS, N_ROUNDS))
    print(f"On {len(y):,} rows a round takes {(longer - shorter) / (2 * N_ROUNDS) * 1e3:.1f} ms.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--no-xgboost", action="store_true")
    options = parser.parse_args()
    print(f"{processor()}; Dask {dask.__version__}")
    network = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=N_WORKERS, threads_per_worker=1, **network) as cluster,
        Client(cluster) as client,
    ):
        few = on_workers(client, 10_000)
        fit(*few)  # The workers load their kernels.
        report_memory(client, options.rows)
        report_speed(client, options.rows, not options.no_xgboost)
        report_round(*few)
        report_additive(client, options.rows // 20)


if __name__ == "__main__":
    main()
