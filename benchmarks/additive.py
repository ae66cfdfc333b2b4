"""The additive estimators at their defaults beside EBM and XGBoost, on real tables.

Run as `python -m benchmarks.additive --data FOLDER [--cache FOLDER] [--chart FILE]`. Every fit has
one thread and is timed in CPU seconds. EBM takes about an hour in all, so the peers' results are
kept in the cache folder.
"""

import argparse
import json
import warnings
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks.tables import LOSSES, UNTUNED_TABLES, problems
from benchmarks.timing import print_header, print_row, processor
from gpustump import AdditiveClassifier, AdditiveRegressor


def additive(problem):
    train, test = problem.train, problem.test
    settings = {"backend": "numba", "n_jobs": 1}
    if problem.loss == "log_loss":
        model = AdditiveClassifier(**settings).fit(train.X, train.y)
        return lambda: model.predict_proba(test.X)
    model = AdditiveRegressor(loss=problem.loss, **settings)
    model.fit(train.X, train.y, offset=train.offset)
    return lambda: model.predict(test.X, offset=test.offset)


def ebm(problem):
    """InterpretML's EBM at its defaults."""
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    train, test = problem.train, problem.test
    if problem.loss == "log_loss":
        model = ExplainableBoostingClassifier(n_jobs=1).fit(train.X, train.y)
        return lambda: model.predict_proba(test.X)
    objective = "poisson_deviance" if problem.loss == "poisson" else "rmse"
    model = ExplainableBoostingRegressor(objective=objective, n_jobs=1)
    model.fit(train.X, train.y, init_score=train.offset)
    return lambda: model.predict(test.X, init_score=test.offset)


def _xgboost(problem, **parameters):
    from xgboost import XGBClassifier, XGBRegressor

    if problem.loss == "log_loss":
        return XGBClassifier(enable_categorical=True, n_jobs=1, **parameters)
    objective = "count:poisson" if problem.loss == "poisson" else "reg:squarederror"
    return XGBRegressor(objective=objective, enable_categorical=True, n_jobs=1, **parameters)


def _margin(problem, rows):
    """A margin replaces XGBoost's own intercept, so it carries the mean rate as well."""
    if rows.offset is None:
        return None
    return rows.offset + np.log(problem.train.y.sum() / np.exp(problem.train.offset).sum())


def _xgboost_predictions(problem, model):
    predict = model.predict_proba if problem.loss == "log_loss" else model.predict
    return lambda: predict(problem.test.X, base_margin=_margin(problem, problem.test))


def default_xgboost(problem):
    train = problem.train
    model = _xgboost(problem).fit(train.X, train.y, base_margin=_margin(problem, train))
    return _xgboost_predictions(problem, model)


def tuned_xgboost(problem):
    """Depth 2. A fifth of the rows choose the rate and the rounds, and then all rows are fitted."""
    train = problem.train
    n_held = len(train.y) // 5
    held, rest = train.take(slice(n_held)), train.take(slice(n_held, None))
    watched = {"eval_set": [(held.X, held.y)], "verbose": False}
    if train.offset is not None:
        watched["base_margin_eval_set"] = [_margin(problem, held)]
    trials = []
    for rate in (0.1, 0.3):
        model = _xgboost(
            problem, max_depth=2, learning_rate=rate, n_estimators=5000, early_stopping_rounds=50
        )
        model.fit(rest.X, rest.y, base_margin=_margin(problem, rest), **watched)
        trials.append((model.best_score, rate, model.best_iteration + 1))
    _, rate, n_rounds = min(trials)
    model = _xgboost(problem, max_depth=2, learning_rate=rate, n_estimators=n_rounds)
    model.fit(train.X, train.y, base_margin=_margin(problem, train))
    return _xgboost_predictions(problem, model)


PEERS = {"EBM": ebm, "XGBoost": default_xgboost, "XGBoost, depth 2": tuned_xgboost}


def measure(fit, problem):
    """The test loss, and the CPU seconds of the fit."""
    began = process_time()
    with warnings.catch_warnings(action="ignore"):
        predict = fit(problem)
        seconds = process_time() - began
        return {"loss": problem.test_loss(predict()), "seconds": seconds}


def measure_peer(name, problem, cache):
    """As `measure`, unless the folder `cache` has the result."""
    path = cache / f"{problem.table}-{problem.split}-{PEERS[name].__name__}.json"
    if not path.exists():
        path.write_text(json.dumps(measure(PEERS[name], problem)))
    return json.loads(path.read_text())


def measure_table(folder, table, cache):
    """The loss and the seconds of each contender, as means over the table's splits."""
    records = []
    for problem in problems(folder, table):
        records.append({"name": "gpustump", **measure(additive, problem)})
        for name in PEERS:
            records.append({"name": name, **measure_peer(name, problem, cache)})
    return pd.DataFrame(records).groupby("name", sort=False).mean()


def percent_above(ratio):
    return f"{100 * (ratio - 1):+.1f}%"


def print_results(losses, seconds):
    """Both frames have a row for each table and a column for each contender."""
    loss_ratios = losses[list(PEERS)].rdiv(losses["gpustump"], axis=0)
    speedups = seconds["EBM"] / seconds["gpustump"]
    against = [f"against {name}" for name in PEERS]
    print_header("table", "test loss", *against, "seconds", "EBM, seconds", "times as fast")
    for table in losses.index:
        times = [f"{seconds.loc[table, name]:.3g}" for name in ("gpustump", "EBM")]
        above = map(percent_above, loss_ratios.loc[table])
        loss = f"{losses.loc[table, 'gpustump']:.4g}"
        print_row(table, loss, *above, *times, f"{speedups[table]:.0f}")

    untuned = losses.index.intersection(UNTUNED_TABLES)
    summaries = {
        "median": (loss_ratios.median(), speedups.median()),
        "mean": (loss_ratios.mean(), gmean(speedups)),
        "mean of the untuned tables": (loss_ratios.loc[untuned].mean(), gmean(speedups[untuned])),
    }
    for title, (ratios, speedup) in summaries.items():
        print_row(title, "", *map(percent_above, ratios), "", "", f"{speedup:.0f}")


def draw(losses, seconds, path):
    """Each contender's median loss and typical time, with the quartiles of its loss."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    above_ebm = 100 * (losses.div(losses["EBM"], axis=0) - 1)
    for name in losses:
        low, middle, high = above_ebm[name].quantile([0.25, 0.5, 0.75])
        point = gmean(seconds[name]), middle
        colour, label_shift = ("tab:blue", (6, -12)) if name == "gpustump" else ("dimgray", (6, 4))
        axes.errorbar(*point, yerr=[[middle - low], [high - middle]], fmt="o", color=colour)
        axes.annotate(name, point, xytext=label_shift, textcoords="offset points", color=colour)
    axes.axhline(0, color="lightgray", linewidth=0.8, zorder=0)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.12)
    axes.set_title(f"{len(losses)} real tables: lower and further left is better")
    axes.set_xlabel("seconds to fit on one core (geometric mean)")
    axes.set_ylabel("test loss above EBM's, %\n(median and quartiles)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="real tables, as Parquet")
    parser.add_argument("--cache", type=Path, default=Path(".benchmark-cache"))
    parser.add_argument("--only", nargs="+", default=list(LOSSES), help="the tables to use")
    parser.add_argument("--chart", type=Path, help="where to draw loss against time")
    options = parser.parse_args()
    options.cache.mkdir(exist_ok=True)

    print(processor())
    for table in ("german_credit", "concrete"):  # Compiling the kernels is not part of a fit.
        additive(next(problems(options.data, table)))
    results = {table: measure_table(options.data, table, options.cache) for table in options.only}
    losses = pd.DataFrame({table: result.loss for table, result in results.items()}).T
    seconds = pd.DataFrame({table: result.seconds for table, result in results.items()}).T
    print_results(losses, seconds)
    if options.chart:
        draw(losses, seconds, options.chart)


if __name__ == "__main__":
    main()
