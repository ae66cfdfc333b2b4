"""A 40-line card beside OptBinning's default scorecard, on five credit tables.

    python -m benchmarks.scorecard DATA_FOLDER

Times are CPU seconds on one thread. OptBinning's results are kept in `--cache` between runs. The
constants of `simplify` were chosen on the splits from seed 0, so the default seed is another.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.tables import MOST_TRAINING_ROWS, SMALL_TABLE_ROWS, read_rows
from gpustump import AdaBoostClassifier, AdditiveClassifier

TABLES = "german_credit", "heloc", "credit_default", "lending_club", "give_me_some_credit"
SPECIAL_VALUES = {"heloc": [-9, -8, -7]}
MAX_LINES = 40
SPLITS, SMALL_TABLE_SPLITS = 3, 10
POINTS_PER_LOG_ODDS = 20 / np.log(2)  # Twenty points double the odds.
PEER = "OptBinning"


class Result(NamedTuple):
    log_odds: np.ndarray  # of the test rows
    n_lines: int
    seconds: float


def run_optbinning(train, test, codes):
    from optbinning import BinningProcess, Scorecard
    from sklearn.linear_model import LogisticRegression

    text = list(train.X.select_dtypes("category"))
    X, X_test = (rows.X.astype(dict.fromkeys(text, object)) for rows in (train, test))
    binning = BinningProcess(list(X), categorical_variables=text, special_codes=codes)
    card = Scorecard(binning, LogisticRegression())
    start = time.process_time()
    card.fit(X, train.y, metric_special="empirical" if codes else 0)  # Else codes would score 0.
    seconds = time.process_time() - start
    n_lines = int((card.table(style="detailed")["Count"] > 0).sum())
    return Result(card.decision_function(X_test), n_lines, seconds)


def run_gpustump(make, train, test, codes):
    special_values = codes and dict.fromkeys(train.X, codes)
    model = make(special_values=special_values, backend="numba", n_jobs=1)
    start = time.process_time()
    short = model.fit(train.X, train.y).simplify(train.X, train.y, max_lines=MAX_LINES)
    seconds = time.process_time() - start
    log_zero, log_one = short.predict_log_proba(test.X).T
    return Result(log_one - log_zero, count_lines(short), seconds)


def count_lines(model):
    return len(model.scorecard().to_frame()) - 1  # The base is not counted.


METHODS = {
    PEER: run_optbinning,
    "Additive": partial(run_gpustump, AdditiveClassifier),
    "Additive, no pairs": partial(run_gpustump, partial(AdditiveClassifier, interactions=0)),
    "AdaBoost": partial(run_gpustump, AdaBoostClassifier),
}


def run(method, table, case, train, test, cache):
    path = cache / f"{table}-{case}.npz"
    if method == PEER and path.exists():
        with np.load(path) as kept:
            return Result(kept["log_odds"], int(kept["n_lines"]), float(kept["seconds"]))
    result = METHODS[method](train, test, SPECIAL_VALUES.get(table))
    if method == PEER:
        np.savez(path, **result._asdict())
    return result


def split_rows(rows, seed):
    order = np.random.default_rng(seed).permutation(len(rows.y))
    n_train = min(len(order) * 3 // 4, MOST_TRAINING_ROWS)
    return rows.take(order[:n_train]), rows.take(order[n_train:])


def measure(method, table, rows, first_seed, n_bootstraps, cache):
    """Means over the splits, and the spread of points over bootstraps of the first split."""
    measures = []
    n_splits = SMALL_TABLE_SPLITS if len(rows.y) < SMALL_TABLE_ROWS else SPLITS
    for seed in range(first_seed, first_seed + n_splits):
        train, test = split_rows(rows, seed)
        result = run(method, table, f"split{seed}", train, test, cache)
        measures.append([roc_auc_score(test.y, result.log_odds), result.n_lines, result.seconds])
    found = dict(zip(["test AUC", "lines", "CPU seconds"], np.mean(measures, axis=0), strict=True))

    train, test = split_rows(rows, first_seed)
    points = []
    for seed in range(n_bootstraps):
        drawn = train.take(np.random.default_rng(seed).integers(len(train.y), size=len(train.y)))
        result = run(method, table, f"split{first_seed}-bootstrap{seed}", drawn, test, cache)
        points.append(result.log_odds * POINTS_PER_LOG_ODDS)
    if n_bootstraps > 1:
        found["SD of an applicant's points"] = np.std(points, axis=0, ddof=1).mean()
        found["SD of points among applicants"] = np.std(points, axis=1).mean()
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds a Parquet file for each table")
    parser.add_argument("--cache", type=Path, default=Path(".benchmark-cache"))
    parser.add_argument("--seed", type=int, default=100, help="of the first split")
    parser.add_argument("--bootstraps", type=int, default=5)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")

    tables = {table: read_rows(arguments.folder, table) for table in TABLES}
    found = {}
    for method in arguments.methods:
        METHODS[method](*split_rows(tables[TABLES[0]], 0), None)  # Imports and compiles.
        with threadpool_limits(1):
            for table, rows in tables.items():
                own = measure(
                    method, table, rows, arguments.seed, arguments.bootstraps, arguments.cache
                )
                found[table, method] = own

    for name, column in pd.DataFrame(found).T.items():
        by_table = column.unstack().loc[list(TABLES), arguments.methods]
        by_table.loc["mean"] = by_table.mean()
        print(f"\n{name}\n{by_table.round(4 if name == 'test AUC' else 2).to_string()}")


if __name__ == "__main__":
    main()
