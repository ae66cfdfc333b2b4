"""The CuPy backend on a card, against the memory limit, plain CuPy and XGBoost.

Run as `python -m benchmarks.gpu`.
"""

import argparse
from bisect import bisect_left
from functools import partial
from importlib.util import find_spec
from time import perf_counter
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
    processor,
    seconds,
)
from gpustump import AdaBoostClassifier, AdditiveClassifier
from gpustump.backends.cupy import scanner
from gpustump.backends.cupy.scanner import CupyScanner
from gpustump.backends.plans import Plans

N_FEATURES, N_ROUNDS = 28, 500
BYTES_PER_CHANGED_ROW = 32 + 8 + 8  # its padded bins, and its weight read and written
TEST_ROWS = 200_000


def finishing(call):
    """The call, made to wait for the work that it leaves on the device."""
    return lambda: (call(), cupy.cuda.Device().synchronize())


def device_seconds(call, repeats=5):
    """The median time of a call and its work on the device."""
    return median_seconds(finishing(call), repeats)


def copy_bandwidth():
    """Bytes read and written per second by a large copy on the device."""
    source, target = cupy.arange(1 << 27, dtype=float), cupy.empty(1 << 27)
    return 2 * source.nbytes / device_seconds(lambda: cupy.copyto(target, source))


def rounds_are(compiled):
    """A process compiles the host's part of a round once it has made many stumps. This decides."""
    return patch.object(scanner, "compiles_gpu_rounds", lambda n_stumps: compiled)


def time_round(model, X, y):
    """A round's mean time, the host's decision included."""
    moments, scan = [], CupyScanner.scan

    def timed_scan(self, scales):
        moments.append(perf_counter())
        return scan(self, scales)

    model.fit(X, y)
    with patch.object(CupyScanner, "scan", timed_scan):
        model.fit(X, y)
    return np.diff(moments[: model.n_estimators]).mean()


def count_changed_rows(model, X, y):
    """The mean number of rows whose weight a round changes."""
    updates, reweight = [], Plans.reweight

    def noted_reweight(self, booster, feature, factors):
        updates.append((feature, factors != 1))
        reweight(self, booster, feature, factors)

    with rounds_are(compiled=False), patch.object(Plans, "reweight", noted_reweight):
        features = model.fit(X, y).model_.features
    return np.mean([features.counts[:, features.edges.bins(f)][own].sum() for f, own in updates])


def time_plain_round(X, y):
    """A round as one would first write it in CuPy: rebuild the histogram, scan it, reweight."""
    edges = cupy.quantile(X[:32_768], cupy.arange(1, 255) / 255, axis=0).T.astype(X.dtype, "C")
    bins = cupy.stack([cupy.searchsorted(own, X[:, f].copy()) for f, own in enumerate(edges)])
    cells, weights = (2 * bins + y).astype(np.int32), cupy.full(len(y), 1 / len(y))

    def play_round():
        histogram = cupy.stack([cupy.bincount(own, weights, minlength=512) for own in cells])
        left = histogram.reshape(-1, 256, 2).cumsum(axis=1)
        right = left[:, -1:] - left
        errors = left.min(axis=2) + right.min(axis=2)
        split = feature, bin = divmod(int(errors.argmin()), 256)
        votes = cupy.where(bins[feature] <= bin, left[split].argmax(), right[split].argmax())
        weights[:] *= cupy.where(votes == y, 0.5 / (1 - errors[split]), 0.5 / errors[split])

    return device_seconds(play_round, repeats=10)


def report_size(n_rows, n_rounds, bandwidth):
    X, y = tables.dense(n_rows, N_FEATURES)
    on_device = cupy.asarray(X), cupy.asarray(y)
    plain = time_plain_round(*on_device)
    print(
        f"\n{n_rows:,} x {N_FEATURES}, {n_rounds} rounds; a plain CuPy round: {plain * 1e6:,.0f} us"
    )
    for algorithm in ("discrete", "real"):
        model = AdaBoostClassifier(n_rounds, algorithm=algorithm, backend="cupy")
        changed = count_changed_rows(model, *on_device)
        floor = (n_rows + changed * BYTES_PER_CHANGED_ROW) / bandwidth
        predict = device_seconds(partial(model.predict_proba, on_device[0]), repeats=21)
        print(
            f"{algorithm}: {changed / n_rows:.0%} of rows change, floor {floor * 1e6:.1f} us; "
            f"predict_proba {predict * 1e3:.2f} ms"
        )
        for compiled in (False, True):
            with rounds_are(compiled):
                round = time_round(model, *on_device)
                from_device = device_seconds(partial(model.fit, *on_device))
                from_host = device_seconds(partial(model.fit, X, y))
            print(
                f"  {'compiled' if compiled else 'interpreted':>11}: round {round * 1e6:.0f} us; "
                f"fit {from_device:.3f} s from the device and {from_host:.3f} s from the host"
            )
    for compiled in (False, True):
        print("compiled rounds:" if compiled else "interpreted rounds:")
        with rounds_are(compiled):
            report_adaboost(*on_device, n_rounds)
    report_additive(*on_device)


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


def report_additive(X, y):
    """The default additive fit against depth-2 XGBoost: stopped early, and at an equal loss."""
    X_test, y_test = tables.dense(min(len(X), TEST_ROWS), N_FEATURES, seed=1)
    X_test = cupy.asarray(X_test)
    model = AdditiveClassifier(backend="cupy")
    ours = device_seconds(lambda: model.fit(X, y), repeats=1)
    our_loss = log_loss(y_test, model.predict_proba(X_test).get())
    print(f"AdditiveClassifier(): {ours:.3f} s, test log loss {our_loss:.5f}")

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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000, 10_000_000])
    parser.add_argument("--rounds", type=int, default=N_ROUNDS)
    options = parser.parse_args()
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    bandwidth = copy_bandwidth()
    print(f"{card}, copying at {bandwidth / 1e12:.2f} TB/s; CuPy {cupy.__version__}; {processor()}")
    for n_rows in options.rows:
        report_size(n_rows, options.rounds, bandwidth)


if __name__ == "__main__":
    main()
