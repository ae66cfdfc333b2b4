"""AdaBoost's whole fits beside depth-1 XGBoost, LightGBM, CatBoost and HistGradientBoosting.

Run as `python -m benchmarks.cpu [--data FOLDER] [--only WORD ...]`. Every library uses all the
cores. Tables that come from files are left out without `--data`.
"""

import argparse
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer

from benchmarks import tables
from benchmarks.timing import (
    in_new_process,
    interleaved_ratios,
    median_and_range,
    print_header,
    print_row,
    processor,
    seconds,
    typical_seconds,
    with_peak_bytes,
)
from gpustump import AdaBoostClassifier

BINS = 255
TIME_LIMIT = 120  # seconds, after which a fit is stopped and shown as "inf"
QUICK_FIT = 1.0  # seconds, below which a fit is repeated


class Problem(NamedTuple):
    X: object
    y: np.ndarray
    X_test: object
    y_test: np.ndarray


class Result(NamedTuple):
    seconds: float
    peak_bytes: int
    accuracy: float


def text_columns(X):
    """The names of a pandas frame's columns that are not numbers."""
    return list(X.select_dtypes(exclude=["number", "bool"])) if hasattr(X, "columns") else []


def xgboost(rounds, X):
    from xgboost import XGBClassifier

    return XGBClassifier(n_estimators=rounds, max_depth=1, max_bin=BINS, enable_categorical=True)


def lightgbm(rounds, X):
    from lightgbm import LGBMClassifier

    # Bundling sparse columns is slow, but without it a large sparse table exhausts the memory.
    bundle = not sparse.issparse(X) or X.shape[0] > 100_000
    return LGBMClassifier(
        n_estimators=rounds, num_leaves=2, max_bin=BINS, enable_bundle=bundle, verbose=-1
    )


def catboost(rounds, X):
    from catboost import CatBoostClassifier

    return CatBoostClassifier(
        rounds,
        learning_rate=0.3,
        depth=1,
        border_count=BINS - 1,
        boosting_type="Plain",
        bootstrap_type="No",
        leaf_estimation_iterations=1,
        random_strength=0,
        cat_features=text_columns(X),
        one_hot_max_size=BINS,
        verbose=0,
        allow_writing_files=False,
    )


def hist_gradient_boosting(rounds, X):
    return HistGradientBoostingClassifier(max_iter=rounds, max_depth=1, early_stopping=False)


def gpustump(algorithm, backend):
    return lambda rounds, X: AdaBoostClassifier(rounds, algorithm=algorithm, backend=backend)


OURS = {
    "discrete": gpustump("discrete", "numba"),
    "real": gpustump("real", "numba"),
    "NumPy": gpustump("discrete", "numpy"),
}
PEERS = {
    name: make
    for name, make in {"XGBoost": xgboost, "LightGBM": lightgbm, "CatBoost": catboost}.items()
    if find_spec(name.lower())
} | {"HistGB": hist_gradient_boosting}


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
        ("200 x 5,000", 200, dense(200, 5000)),
        ("sparse 1M x 100,000", 200, partial(synthetic, tables.words, 1_000_000, 100_000, 50)),
    ]
    read = [
        ("adult", 500, real("adult")),
        ("lending_club", 500, real("lending_club")),
        ("lending_club, text", 500, real("lending_club", keep_text=True)),
        ("give_me_some_credit", 500, real("give_me_some_credit")),
        ("german_credit", 500, real("german_credit")),
        ("higgs_sample", 500, real("higgs_sample")),
        ("mushroom", 500, real("mushroom")),
        ("skin", 500, real("skin")),
        ("letter", 200, real("letter")),
        ("mnist_5k", 200, real("mnist_5k")),
        ("sparse sms_spam", 500, real("sms_spam")),
    ]
    return made + (read if folder else [])


def prepare_fit(name, rounds, problem):
    """A function that fits and returns the model. The peers must first turn text to categories."""
    make, X, y = (OURS | PEERS)[name], problem.X, problem.y
    convert = as_categories if name in PEERS else lambda X: X
    make(2, X).fit(convert(X[:2000]), y[:2000])  # Loads the library, and any compiled code.
    return lambda: make(rounds, X).fit(convert(X), y)


def measure(name, rounds, problem):
    fit, models = prepare_fit(name, rounds, problem), []
    taken, peak = with_peak_bytes(lambda: seconds(lambda: models.append(fit())))
    if taken < QUICK_FIT:
        taken = typical_seconds(fit, budget=QUICK_FIT)
    predicted = models[0].predict(as_categories(problem.X_test)).ravel()
    return Result(taken, peak, np.mean(predicted == problem.y_test))


def measure_all(rounds, problem):
    """Each contender's result, from a process of its own."""
    peers = ["XGBoost", "LightGBM"] if sparse.issparse(problem.X) else PEERS
    results = {}
    for name in [*OURS, *peers]:
        result = in_new_process(partial(measure, name, rounds, problem), TIME_LIMIT)
        results[name] = result or Result(np.inf, np.nan, np.nan)
    return results


def lead_over(peer, rounds, problem):
    """The peer's time over the default algorithm's, for fits made in turn."""
    ours, theirs = (prepare_fit(name, rounds, problem) for name in ("discrete", peer))
    return interleaved_ratios(ours, theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real tables, as Parquet")
    parser.add_argument("--only", nargs="+", default=[""], help="words in the tables' names")
    options = parser.parse_args()

    print(processor(), *(f"{name} {version(name)}" for name in ("numpy", "numba")), sep="; ")
    names, all_results = [*OURS, *PEERS], {}
    print_header("seconds", "rounds", *names, "times as fast as the fastest peer")
    for case, rounds, load in cases(options.data):
        if not any(word in case for word in options.only):
            continue
        problem = load()
        all_results[case] = results = measure_all(rounds, problem)
        fastest = min(results.keys() & PEERS, key=lambda name: results[name].seconds)
        ratios = in_new_process(partial(lead_over, fastest, rounds, problem))
        cells = [f"{results[name].seconds:.3g}" if name in results else "" for name in names]
        print_row(case, rounds, *cells, median_and_range(ratios))

    print_header("test accuracy, %; peak extra MB", *names)
    for case, results in all_results.items():
        cells = {n: f"{100 * r.accuracy:.1f}; {r.peak_bytes / 1e6:.0f}" for n, r in results.items()}
        print_row(case, *(cells.get(name, "") for name in names))


if __name__ == "__main__":
    main()
