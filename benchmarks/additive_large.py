"""The additive estimators on a million rows: fits, prediction, and the steps to a signed card.

Run as `python -m benchmarks.additive_large [--rows N]`. Every library uses all the cores.
"""

import argparse
from functools import partial
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import log_loss, mean_squared_error

from benchmarks import tables
from benchmarks.timing import (
    in_new_process,
    interleaved_ratios,
    median_and_range,
    median_seconds,
    print_header,
    print_row,
    processor,
    seconds,
    with_peak_bytes,
)
from gpustump import AdditiveClassifier, AdditiveRegressor

N_FEATURES = 28
N_PAIRS = 30


def fit_ours(regression, parameters, X, y):
    estimator = AdditiveRegressor if regression else AdditiveClassifier
    return estimator(backend="numba", **parameters).fit(X, y)


def fit_xgboost(regression, depth, X, y):
    """At its default rate, until a tenth of the rows has not improved for 20 rounds."""
    from xgboost import XGBClassifier, XGBRegressor

    estimator = XGBRegressor if regression else XGBClassifier
    model = estimator(max_depth=depth, n_estimators=10_000, early_stopping_rounds=20)
    n_held = len(y) // 10
    return model.fit(X[n_held:], y[n_held:], eval_set=[(X[:n_held], y[:n_held])], verbose=False)


def measure(fit, regression, train, test):
    """The seconds of a fit, its extra memory in units of the input, and its test loss."""
    (X, y), (X_test, y_test) = train, test
    fit(X[:2000], y[:2000])  # Loads the library, and any compiled code.
    models = []
    taken, peak = with_peak_bytes(lambda: seconds(lambda: models.append(fit(X, y))))
    if regression:
        return taken, peak / X.nbytes, mean_squared_error(y_test, models[0].predict(X_test))
    return taken, peak / X.nbytes, log_loss(y_test, models[0].predict_proba(X_test))


def compare_fits(n_rows):
    only_stumps = {"n_bags": 1, "interactions": 0, "smoothness": 0}
    cases = {  # The table's interactions, our parameters, and XGBoost's depth
        "one bag of stumps, no pairs; depth 1": (0, only_stumps, 1),
        "defaults; depth 2": (0, {}, 2),
        "the same, with 8 interactions": (8, {}, 2),
    }
    columns = "seconds", "XGBoost", "times as fast", "test loss", "XGBoost", "memory / input"
    print_header(f"{n_rows:,} x {N_FEATURES}", "loss", *columns)
    for regression in (False, True):
        for title, (n_pairs, parameters, depth) in cases.items():
            make = partial(tables.dense, regression=regression, n_pairs=n_pairs)
            rows = make(n_rows, N_FEATURES), make(200_000, N_FEATURES, seed=1)
            fits = (
                partial(fit_ours, regression, parameters),
                partial(fit_xgboost, regression, depth),
            )
            ours, theirs = (in_new_process(partial(measure, f, regression, *rows)) for f in fits)
            times = f"{ours[0]:.3g}", f"{theirs[0]:.3g}", f"{theirs[0] / ours[0]:.1f}"
            loss = "squared error" if regression else "logistic"
            print_row(title, loss, *times, f"{ours[2]:.5g}", f"{theirs[2]:.5g}", f"{ours[1]:.1f}")


def compare_predictions(n_rows):
    """Both models have every column and the same pairs. How well they fit does not matter."""
    from interpret.glassbox import ExplainableBoostingClassifier

    X, _ = tables.dense(n_rows, N_FEATURES)
    pairs = list(combinations(range(N_FEATURES), 2))[::12][:N_PAIRS]
    train = X[:20_000]
    signal = train.sum(axis=1) + sum(train[:, first] * train[:, second] for first, second in pairs)
    y = signal + np.random.default_rng(0).logistic(size=len(train)) > 0
    ours = AdditiveClassifier(interactions=pairs, backend="numba").fit(train, y)
    short_fit = {"outer_bags": 1, "max_rounds": 20, "smoothing_rounds": 5, "n_jobs": 1}
    ebm = ExplainableBoostingClassifier(interactions=pairs, **short_fit).fit(train, y)

    calls = partial(ours.predict_proba, X), partial(ebm.predict_proba, X)
    ratios = interleaved_ratios(*calls)
    print_header("predict_proba", "pairs", "seconds", "times as fast as EBM")
    own_seconds = f"{seconds(calls[0]):.3g}"
    print_row(f"{n_rows:,} rows", len(ours.model_.pairs), own_seconds, median_and_range(ratios))


def compare_cores(n_rows):
    print_header("defaults, with 8 interactions", "times as fast on all cores as on one")
    for rows in (20_000, n_rows):
        X, y = tables.dense(rows, N_FEATURES, n_pairs=8)
        fits = (partial(fit_ours, False, {"n_jobs": n_jobs}, X, y) for n_jobs in (-1, 1))
        print_row(f"{rows:,} x {N_FEATURES}", median_and_range(interleaved_ratios(*fits)))


def time_sign_off(n_rows):
    X, y = tables.dense(n_rows, N_FEATURES, n_pairs=8)
    model = fit_ours(False, {}, X, y)
    card = model.simplify(X, y, max_lines=40)
    print_header(f"{n_rows:,} x {N_FEATURES}, with 8 interactions", "seconds")
    with TemporaryDirectory() as folder:
        page = Path(folder) / "report.html"
        steps = {
            "`simplify` to 40 lines": lambda: model.simplify(X, y, max_lines=40),
            "`refit` of that card": lambda: card.refit(X, y),
            "the card's report": lambda: card.report(X, y).save(page),
            "the full model's report": lambda: model.report(X, y).save(page),
        }
        for title, step in steps.items():
            print_row(title, f"{median_seconds(step, repeats=3):.2f}")
        print(f"\nThe full model's page has {page.stat().st_size / 1e6:.1f} MB.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    n_rows = parser.parse_args().rows
    print(processor())
    compare_fits(n_rows)
    compare_cores(n_rows)
    compare_predictions(n_rows)
    time_sign_off(n_rows)


if __name__ == "__main__":
    main()
