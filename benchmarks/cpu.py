"""Whole fits beside depth-1 XGBoost, LightGBM, CatBoost, HistGradientBoosting and AdaBoost.

Run as `python -m benchmarks.cpu [--data FOLDER] [--only WORD ...] [--chart FILE]`. Every library
uses all the cores. Tables that come from files are left out without `--data`.
"""

import argparse
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from benchmarks import tables
from benchmarks.contenders import OURS, PEERS, scikit_adaboost, text_columns
from benchmarks.timing import (
    in_new_process,
    print_header,
    print_row,
    processor,
    seconds,
    typical_seconds,
    with_peak_bytes,
)

TIME_LIMIT = 120  # seconds, after which a fit is stopped and shown as "inf"
SLOW_ROUNDS, SLOW_CELLS = 5, 2_000_000  # what scikit-learn's AdaBoost is extrapolated from


class Problem(NamedTuple):
    X: object
    y: np.ndarray
    X_test: object
    y_test: np.ndarray


class Result(NamedTuple):
    seconds: float
    peak_bytes: int
    accuracy: float


def synthetic(make, n_rows, *shape):
    return Problem(*make(n_rows, *shape), *make(50_000, *shape, seed=1))


def from_file(folder, name, keep_text=False):
    """Four fifths of the shuffled rows to train on. Text becomes categories unless it is kept."""
    frame = pd.read_parquet(folder / f"{name}.parquet").sample(frac=1, random_state=0)
    X, y = frame.drop(columns=["target", "split"], errors="ignore"), frame.target.factorize()[0]
    X = X.fillna(dict.fromkeys(text_columns(X), "missing"))  # CatBoost refuses missing text.
    if name == "sms_spam":
        X = CountVectorizer(ngram_range=(1, 2), dtype=np.float32).fit_transform(X.iloc[:, 0])
    elif not keep_text:
        X = as_categories(X)
    cut = len(y) * 4 // 5
    return Problem(X[:cut], y[:cut], X[cut:], y[cut:])


def as_categories(X):
    text = [name for name in text_columns(X) if X[name].dtype != "category"]
    return X.astype(dict.fromkeys(text, "category")) if text else X


def cases(folder):
    """(name, rounds, a function that makes the problem) for each table."""
    dense, real = partial(partial, synthetic, tables.dense), partial(partial, from_file, folder)
    made = [
        ("2,000 x 20", 500, dense(2000, 20)),
        ("100,000 x 28", 500, dense(100_000, 28)),
        ("1M x 28", 500, dense(1_000_000, 28)),
        ("10M x 28", 200, dense(10_000_000, 28)),
        ("50,000 x 1,000", 200, dense(50_000, 1000)),
        ("sparse 1M x 100,000", 200, partial(synthetic, tables.words, 1_000_000, 100_000, 50)),
    ]
    read = [
        ("adult", 500, real("adult")),
        ("adult, text", 500, real("adult", keep_text=True)),
        ("lending_club", 500, real("lending_club")),
        ("lending_club, text", 500, real("lending_club", keep_text=True)),
        ("skin", 500, real("skin")),
        ("letter", 200, real("letter")),
        ("mnist_5k", 200, real("mnist_5k")),
        ("sparse sms_spam", 500, real("sms_spam")),
    ]
    return made + (read if folder else [])


def measure(make, rounds, problem, convert):
    """`convert` is part of the fit: the peers take categories, but not text."""
    X, y, X_test, y_test = problem
    make(2, X).fit(convert(X[:2000]), y[:2000])  # Loads the library, and any compiled code.
    model = make(rounds, X)
    taken, peak = with_peak_bytes(lambda: typical_seconds(lambda: model.fit(convert(X), y)))
    return Result(taken, peak, np.mean(model.predict(convert(X_test)).ravel() == y_test))


def extrapolate_adaboost(rounds, problem):
    """A few rounds on a part of the rows, scaled up in proportion."""
    X, y = problem.X, problem.y
    if hasattr(X, "columns"):
        X = pd.get_dummies(X).fillna(0).to_numpy(np.float32)
    n_rows = min(len(y), len(y) * SLOW_CELLS // X.size)
    X, model = X[:n_rows], scikit_adaboost(SLOW_ROUNDS, X)
    return seconds(lambda: model.fit(X, y[:n_rows])) * rounds / SLOW_ROUNDS * len(y) / n_rows


def run_case(rounds, problem):
    takes_sparse = ("XGBoost", "LightGBM")
    peers = {n: m for n, m in PEERS.items() if n in takes_sparse or not sparse.issparse(problem.X)}
    results = {}
    for name, make in (OURS | peers).items():
        convert = as_categories if name in peers else lambda X: X
        result = in_new_process(partial(measure, make, rounds, problem, convert), TIME_LIMIT)
        results[name] = result or Result(np.inf, np.nan, np.nan)
    return results


def fastest_peer(results):
    return min(results[name].seconds for name in PEERS if name in results)


def draw(all_results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 1.2 + 0.36 * len(all_results)), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(all_results))
    for shift, name in (-0.2, "discrete"), (0.2, "real"):
        ratios = [fastest_peer(results) / results[name].seconds for results in all_results.values()]
        bars = axes.barh(places + shift, ratios, 0.4, label=name)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(places, all_results)
    axes.invert_yaxis()
    axes.set(title=processor(), xlabel="whole fit: times as fast as the fastest peer")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real tables, as Parquet")
    parser.add_argument("--only", nargs="+", default=[""], help="words in the tables' names")
    parser.add_argument("--chart", type=Path, help="where to draw the ratios")
    options = parser.parse_args()

    print(processor(), *(f"{name} {version(name)}" for name in ("numpy", "numba")), sep="; ")
    names, all_results = [*OURS, *PEERS], {}
    print_header("seconds", "rounds", *names, "AdaBoost, extrapolated")
    for case, rounds, load in cases(options.data):
        if not any(word in case for word in options.only):
            continue
        problem = load()
        all_results[case] = results = run_case(rounds, problem)
        cells = {name: f"{result.seconds:.3g}" for name, result in results.items()}
        for name in OURS:
            cells[name] += f" ({fastest_peer(results) / results[name].seconds:.1f}x)"
        slow = in_new_process(partial(extrapolate_adaboost, rounds, problem))
        print_row(
            case, rounds, *(cells.get(name, "") for name in names), f"{float(f'{slow:.2g}'):g}"
        )

    print_header("test accuracy, %; peak extra MB", *names)
    for case, results in all_results.items():
        cells = {n: f"{100 * r.accuracy:.1f}; {r.peak_bytes / 1e6:.0f}" for n, r in results.items()}
        print_row(case, *(cells.get(name, "") for name in names))
    if options.chart:
        draw(all_results, options.chart)


if __name__ == "__main__":
    main()
