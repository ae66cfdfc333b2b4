"""The CuPy backend on a card. Run as `python -m benchmarks.gpu SECTION`.

peers      beside XGBoost on the same card
scale      on tables that fill much of a card
crossover  beside Numba on every core. The GPU thresholds of backend="auto" come from this.
"""

import argparse
import faulthandler
import os
import subprocess
import sys
from bisect import bisect_left
from functools import partial
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from unittest.mock import patch

import cupy
import numpy as np
from sklearn.base import clone
from sklearn.metrics import log_loss

from benchmarks import tables
from benchmarks.timing import (
    interleaved_ratios,
    median_and_range,
    median_seconds,
    print_header,
    print_row,
    processor,
    seconds,
)
from gpustump import AdaBoostClassifier, AdditiveClassifier, GreedyTreeClassifier
from gpustump.backends.cupy import adaboost as cupy_adaboost

N_FEATURES, N_ROUNDS = 28, 500
N_PAIRS = 8  # in the table with interactions
TEST_ROWS = 200_000
BLOCK_ROWS = 1_000_000
BYTES_PER_ROW = 4 * N_FEATURES + 1 + 80  # its floats and its label, then what the fit holds
STALLED_SECONDS = 30
BACKENDS = ("cupy", "numba")
FIRST_FIT = """
import sys, time, numpy
from gpustump import AdaBoostClassifier
X = numpy.random.default_rng(0).normal(size=(2000, 20))
began = time.perf_counter()
AdaBoostClassifier(10, backend=sys.argv[1]).fit(X, X[:, :9].sum(axis=1) > 0)
print(time.perf_counter() - began)
"""


def main():
    sections = {"peers": report_peers, "scale": report_scale, "crossover": report_crossover}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("section", choices=sections)
    report = sections[parser.parse_args().section]
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    print(f"{card}; CuPy {cupy.__version__}; {processor()}")
    report()


def report_peers(sizes=(100_000, 1_000_000, 10_000_000)):
    for n_rows in sizes:
        print(f"\n{n_rows:,} x {N_FEATURES}, {N_ROUNDS} rounds")
        on_host = tables.dense(n_rows, N_FEATURES)
        X, y = map(cupy.asarray, on_host)
        model = AdaBoostClassifier(N_ROUNDS, backend="cupy")
        for compiled in (False, True):
            with rounds_are(compiled):
                from_device = device_seconds(partial(model.fit, X, y))
                from_host = device_seconds(partial(model.fit, *on_host))
                print("compiled rounds:" if compiled else "interpreted rounds:")
                print(
                    f"  fit: {from_device:.3f} s from the device, {from_host:.3f} s from the host"
                )
                report_adaboost(X, y, N_ROUNDS)
        predict = device_seconds(partial(model.predict_proba, X), repeats=21)
        print(f"predict_proba: {predict * 1e3:.2f} ms")
        del X, y
        for n_pairs in (0, N_PAIRS):
            report_additive(n_rows, n_pairs)


def xgboost(**parameters):
    """XGBoost's classifier on the card, or None if it is not installed for CUDA."""
    if not (find_spec("xgboost") and __import__("xgboost").build_info()["USE_CUDA"]):
        print("XGBoost for CUDA is not installed")
        return None
    from xgboost import XGBClassifier

    return XGBClassifier(max_bin=255, device="cuda", **parameters)


def report_adaboost(X, y, n_rounds):
    """A plain fit, against one that validates each of as many rounds, and against XGBoost."""
    plain = AdaBoostClassifier(n_rounds, backend="cupy")
    stopping = clone(plain).set_params(early_stopping=True, n_iter_no_change=n_rounds)
    n_watched = len(X) // 10
    others = {
        "early stopping": partial(stopping.fit, X, y),
        "the same, given X_val": partial(
            stopping.fit, X, y, X_val=X[:n_watched], y_val=y[:n_watched]
        ),
    }
    if (peer := xgboost(n_estimators=n_rounds, max_depth=1)) is not None:
        others["XGBoost"] = partial(peer.fit, X, y)
    for name, fit in others.items():
        ours, theirs = finishing(partial(plain.fit, X, y)), finishing(fit)
        theirs()
        ratios = median_and_range(interleaved_ratios(ours, theirs, budget=1.5))
        print(f"  {name}: {seconds(theirs):.3f} s, {ratios} times a plain fit")


def report_additive(n_rows, n_pairs):
    """The default additive fit against depth-2 XGBoost: stopped early, and at an equal loss."""
    X, y = map(cupy.asarray, tables.dense(n_rows, N_FEATURES, n_pairs=n_pairs))
    X_test, y_test = tables.dense(min(n_rows, TEST_ROWS), N_FEATURES, seed=1, n_pairs=n_pairs)
    X_test = cupy.asarray(X_test)
    model = AdditiveClassifier(backend="cupy")
    ours = device_seconds(lambda: model.fit(X, y), repeats=1)
    our_loss = log_loss(y_test, model.predict_proba(X_test).get())
    n_fitted = sum(len(term.features) == 2 for term in model.model_.terms)
    print(
        f"AdditiveClassifier(), with {n_pairs} interactions in the table: {ours:.3f} s, "
        f"{n_fitted} pairs, test log loss {our_loss:.5f}"
    )

    if (peer := xgboost(n_estimators=5000, max_depth=2, early_stopping_rounds=50)) is None:
        return
    n_train = len(X) * 9 // 10
    train, watched = (X[:n_train], y[:n_train]), [(X[n_train:], y[n_train:])]

    def loss_after(n_trees):
        probabilities = peer.predict_proba(X_test, iteration_range=(0, n_trees))
        return log_loss(y_test, cupy.asnumpy(probabilities))

    fit_peer = finishing(lambda: peer.fit(*train, eval_set=watched, verbose=False))
    theirs = seconds(fit_peer)  # The depth-1 fits have warmed it up.
    n_best = peer.best_iteration + 1
    print(
        f"XGBoost, depth 2, stopped early at {n_best} trees: {theirs:.3f} s, "
        f"{theirs / ours:.1f}x ours, test log loss {loss_after(n_best):.5f}"
    )
    if loss_after(n_best) > our_loss:
        print("  which is above ours")
        return
    n_equal = 1 + bisect_left(range(1, n_best), True, key=lambda n: loss_after(n) <= our_loss)
    peer.set_params(n_estimators=n_equal)
    theirs = seconds(fit_peer)
    print(f"  to an equal loss, at {n_equal} trees: {theirs:.3f} s, {theirs / ours:.1f}x ours")


def report_scale(sizes=(10_000_000, 80_000_000, 250_000_000)):
    """The time for a million rows should not grow with the table."""
    AdaBoostClassifier(2, backend="cupy").fit(*table_on_device(min(*sizes, BLOCK_ROWS)))
    print_header("rows", f"seconds for {N_ROUNDS} rounds")
    for n_rows in sizes:
        faulthandler.dump_traceback_later(STALLED_SECONDS, repeat=True)  # A stall shows its place.
        cupy.get_default_memory_pool().free_all_blocks()
        free_bytes, _ = cupy.cuda.Device().mem_info
        if n_rows * BYTES_PER_ROW > free_bytes:
            print_row(f"{n_rows:,}", "too many for this card")
        else:
            print_row(f"{n_rows:,}", f"{time_large_fit(n_rows):.2f}")
    faulthandler.cancel_dump_traceback_later()


def time_large_fit(n_rows):
    X, y = table_on_device(n_rows)
    cupy.cuda.Device().synchronize()
    return seconds(finishing(partial(AdaBoostClassifier(N_ROUNDS, backend="cupy").fit, X, y)))


def table_on_device(n_rows):
    """Copies of one block of rows, each stretched a little so that its values are new."""
    block, labels = map(cupy.asarray, tables.dense(min(n_rows, BLOCK_ROWS), N_FEATURES))
    X, y = cupy.empty((n_rows, N_FEATURES), np.float32), cupy.empty(n_rows, bool)
    for number, start in enumerate(range(0, n_rows, BLOCK_ROWS)):
        height = min(BLOCK_ROWS, n_rows - start)
        X[start : start + height] = block[:height] * np.float32(1 + 1e-4 * number)
        y[start : start + height] = labels[:height] == 1
    return X, y


def report_crossover():
    report_fits()
    report_starts()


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


def finishing(call):
    """The call, made to wait for the work that it leaves on the device."""
    return lambda: (call(), cupy.cuda.Device().synchronize())


def device_seconds(call, repeats=5):
    """The median time of a call and its work on the device."""
    return median_seconds(finishing(call), repeats)


def rounds_are(compiled):
    """A process compiles the host's part of a round once it has made many stumps. This decides."""
    return patch.object(cupy_adaboost, "compiles_gpu_rounds", lambda n_stumps: compiled)


if __name__ == "__main__":
    main()
