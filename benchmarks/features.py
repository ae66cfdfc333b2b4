"""Everything but the plain fit: prediction, options, containers, trees, files and starting up.

Run as `python -m benchmarks.features [SECTION ...]`.
"""

import os
import subprocess
import sys
from collections import deque
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse
from sklearn.tree import DecisionTreeClassifier

import gpustump
from benchmarks import tables
from benchmarks.contenders import PEERS
from benchmarks.timing import print_header, print_row, processor, seconds, typical_seconds

Booster = partial(gpustump.AdaBoostClassifier, backend="numba")


def warm_seconds(call, *arguments, **options):
    """The typical time of a call, after one that loads whatever it needs."""
    call(*arguments, **options)
    return typical_seconds(partial(call, *arguments, **options), budget=2.0, most=201)


def as_frame(X):
    return pd.DataFrame(X, columns=[f"x{index}" for index in range(X.shape[1])])


def prediction():
    (X, y), (X_new, _) = tables.dense(50_000, 28), tables.dense(1_000_000, 28, seed=1)
    print_header("predict_proba, ms", "rounds", "discrete", "real", *PEERS)
    for rounds in (500, 5000):
        ours = [Booster(rounds, algorithm=name).fit(X, y) for name in ("discrete", "real")]
        peers = [make(rounds, X).fit(X, y) for make in PEERS.values()]
        for name, rows in ("1M x 28", X_new), ("one row", X_new[:1]):
            # The slowest peers take a minute here, which warming up would not change.
            theirs = [typical_seconds(partial(m.predict_proba, rows), most=201) for m in peers]
            times = [warm_seconds(model.predict_proba, rows) for model in ours]
            cells = [f"{1e3 * time:.3g} ({min(theirs) / time:.1f}x)" for time in times]
            print_row(name, rounds, *cells, *(f"{1e3 * time:,.2f}" for time in theirs))


def containers():
    X, y = tables.dense(500_000, 28)
    random, frame = np.random.default_rng(0), as_frame(X)
    forms = {
        "float32, by rows": X,
        "float32, by columns": np.asfortranarray(X),
        "float64, by rows": X.astype(np.float64),
        "float64, by columns": X.astype(np.float64, order="F"),
        "small integers": (4 * X).astype(np.int64),
        "a tenth missing": np.where(random.random(X.shape) < 0.1, np.nan, X),
        "pandas": frame,
        "pandas, nullable": frame.astype("Float32"),
        "polars": pl.from_pandas(frame),
        "pyarrow": pa.Table.from_pandas(frame),
        "CSR, a third stored": sparse.csr_array(np.where(np.abs(X) > 1, X, 0)),
    }
    print_header("500,000 x 28, 200 rounds, ms", "fit", "predict_proba", "contributions")
    for name, table in forms.items():
        model = Booster(200)
        calls = partial(model.fit, y=y), model.predict_proba, model.contributions
        print_row(name, *(f"{1e3 * warm_seconds(call, table):.0f}" for call in calls))


def options():
    sizes = 2000, 100_000, 1_000_000
    variants = {
        "early stopping": {"early_stopping": True, "n_iter_no_change": 500},
        "every column constrained": {"monotonic_cst": [1, -1] * 14},
        "sample weights": {},
    }
    print_header("28 columns, 500 rounds; times a plain fit", *variants)
    for n_rows in sizes:
        (X, y), cells = tables.dense(n_rows, 28), []
        for name, parameters in variants.items():
            weights = np.linspace(1, 2, n_rows) if name == "sample weights" else None
            model = Booster(500, **parameters)
            taken = warm_seconds(model.fit, X, y, weights)
            rounds = 500 if model.early_stopping else model.n_estimators_
            cells.append(f"{taken / warm_seconds(Booster(rounds).fit, X, y):.2f}")
        print_row(f"{n_rows:,} rows", *cells)


def trees():
    print_header("28 columns, seconds", "gpustump", "scikit-learn", "ratio")
    for n_rows, depth in (1_000_000, 1), (1_000_000, 6), (2000, 6), (30_000, None):
        X, y = tables.dense(n_rows, 28)
        ours = gpustump.GreedyTreeClassifier(max_depth=depth, backend="numba")
        if depth == 1:
            ours = gpustump.DecisionStumpClassifier(backend="numba")
        theirs = DecisionTreeClassifier(max_depth=depth)
        for action, arguments in ("fit", (X, y)), ("predict_proba", (X,)):
            our_time = warm_seconds(getattr(ours, action), *arguments)
            their_time = typical_seconds(partial(getattr(theirs, action), *arguments))
            name = f"{action}, {n_rows:,} rows, depth {depth or 'unlimited'}"
            print_row(name, f"{our_time:.3g}", f"{their_time:.3g}", f"{their_time / our_time:.1f}x")


def model_methods():
    X, y = tables.dense(100_000, 28)
    model = Booster(500).fit(X, y)
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        calls = {
            "every stage of staged_predict_proba": lambda: deque(model.staged_predict_proba(X), 0),
            "every stage of staged_score": lambda: deque(model.staged_score(X, y), 0),
            "rank_splits": lambda: gpustump.rank_splits(X, y, backend="numba"),
            "scorecard": model.scorecard,
            "to_sql": lambda: model.to_sql("rows"),
            "save": lambda: model.save(path),
            "load": lambda: gpustump.load(path),
        }
        print_header("100,000 x 28, 500 rounds", "ms")
        for name, call in calls.items():
            print_row(name, f"{1e3 * warm_seconds(call):.3g}")


def starting():
    def process_seconds(*arguments, **variables):
        """Compiled Python is kept between the runs, as it is in any installation."""
        environment = os.environ | variables | {"PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [sys.executable, *arguments]
        return seconds(lambda: subprocess.check_output(command, env=environment))

    def warm_process_seconds(*arguments, **variables):
        return np.median([process_seconds(*arguments, **variables) for _ in range(6)][1:])

    def small_fit(backend):
        return (
            "import numpy, gpustump; X = numpy.random.default_rng(0).normal(size=(2000, 20)); "
            f"gpustump.AdaBoostClassifier(500, backend={backend!r}).fit(X, X[:, :9].sum(1) > 0)"
        )

    X, y = tables.dense(1_000_000, 28)
    frame = as_frame(X)
    with TemporaryDirectory() as folder:
        frame.assign(target=y).to_parquet(table := f"{folder}/table.parquet")
        fit = "-m", "gpustump", "fit", table, "--target", "target", "--out", f"{folder}/model.json"
        fit += "--model", "adaboost"
        empty = {"NUMBA_CACHE_DIR": f"{folder}/numba"}
        times = {
            "importing scikit-learn": warm_process_seconds("-c", "import sklearn.base"),
            "a fit of 2,000 x 20, empty cache": warm_process_seconds(
                "-c", small_fit("auto"), **empty
            ),
            "`gpustump --help`": warm_process_seconds("-m", "gpustump", "--help"),
            "`gpustump fit`, 1M x 28 Parquet": warm_process_seconds(*fit),
            "(its library call, in a warm process)": warm_seconds(Booster().fit, frame, y),
            "the small fit on Numba, compiling": process_seconds("-c", small_fit("numba"), **empty),
            "the same, once compiled": warm_process_seconds("-c", small_fit("numba"), **empty),
        }
    print_header("a whole new process", "seconds")
    for name, taken in times.items():
        print_row(name, f"{taken:.2f}")


SECTIONS = {
    f.__name__: f for f in (prediction, containers, options, trees, model_methods, starting)
}

if __name__ == "__main__":
    print(processor())
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
