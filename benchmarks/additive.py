"""The additive estimators at their defaults beside EBM, CatBoost and LightGBM, on real tables.

Run as `python -m benchmarks.additive --data FOLDER [--cache FOLDER] [--chart FILE]`. Every fit has
one thread and is timed in CPU seconds. The peers take over an hour in all, so their results are
kept in the cache folder.
"""

import argparse
import json
import signal
import warnings
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.model_selection import KFold

from benchmarks.tables import LOSSES, TUNED_TABLES, TWEEDIE_POWERS, UNTUNED_TABLES, problems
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
    objective = "rmse" if problem.loss == "squared_error" else f"{problem.loss}_deviance"
    model = ExplainableBoostingRegressor(objective=objective, n_jobs=1)
    model.fit(train.X, train.y, init_score=train.offset)
    return lambda: model.predict(test.X, init_score=test.offset)


def first_scores(problem, rows):
    """A log link's best constant, with any offset. The peers need it as their starting point."""
    if problem.loss not in TWEEDIE_POWERS:
        return None
    train = problem.train
    exposure = len(train.y) if train.offset is None else np.exp(train.offset).sum()
    offset = np.zeros(len(rows.y)) if rows.offset is None else rows.offset
    return offset + np.log(train.y.sum() / exposure)


def catboost(problem):
    """CatBoost at its defaults."""
    from catboost import CatBoostClassifier, CatBoostRegressor, Pool

    def pool(rows):
        names = list(rows.X.select_dtypes("category"))
        X = rows.X.assign(**{name: rows.X[name].cat.codes for name in names})
        return Pool(X, rows.y, cat_features=names, baseline=first_scores(problem, rows))

    settings = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
    if problem.loss == "log_loss":
        model = CatBoostClassifier(**settings).fit(pool(problem.train))
        return lambda: model.predict_proba(pool(problem.test))
    losses = {
        "squared_error": "RMSE",
        "poisson": "Poisson",
        "tweedie": "Tweedie:variance_power=1.5",
        "gamma": "Tweedie:variance_power=1.99",  # CatBoost has no gamma loss.
    }
    model = CatBoostRegressor(loss_function=losses[problem.loss], **settings)
    model.fit(pool(problem.train))
    return lambda: model.predict(pool(problem.test))


def bagged_lightgbm(problem):
    """The mean of five models. Each is stopped early by a different fifth of the rows."""
    import lightgbm

    train, test = problem.train, problem.test
    objective = {"squared_error": "l2", "log_loss": "binary"}.get(problem.loss, problem.loss)
    settings = {"objective": objective, "learning_rate": 0.05, "num_threads": 1, "verbose": -1}
    if problem.loss == "log_loss" and (n_classes := len(np.unique(train.y))) > 2:
        settings |= {"objective": "multiclass", "num_class": n_classes}

    def dataset(rows):
        return lightgbm.Dataset(rows.X, rows.y, init_score=first_scores(problem, rows))

    def fit(fold):
        fitted, held_out = (dataset(train.take(rows)) for rows in fold)
        stop = lightgbm.early_stopping(50, verbose=False)
        return lightgbm.train(settings, fitted, 2000, [held_out], callbacks=[stop])

    models = list(map(fit, KFold(5, shuffle=True, random_state=0).split(train.X)))
    start = first_scores(problem, test)
    factors = 1 if start is None else np.exp(start)
    return lambda: factors * np.mean([model.predict(test.X) for model in models], axis=0)


PEERS = {"EBM": ebm, "CatBoost": catboost, "bagged LightGBM": bagged_lightgbm}
MOST_EBM_SECONDS = 120


def measure(fit, problem):
    """The test loss, and the CPU seconds of the fit."""
    began = process_time()
    with warnings.catch_warnings(action="ignore"):
        predict = fit(problem)
        seconds = process_time() - began
        return {"loss": problem.test_loss(predict()), "seconds": seconds}


def time_out(*_):
    raise TimeoutError


def measure_peer(name, problem, cache):
    """As `measure`, unless the folder `cache` has the result. An EBM that times out has none."""
    path = cache / f"{problem.table}-{problem.split}-{PEERS[name].__name__}.json"
    if not path.exists():
        signal.signal(signal.SIGPROF, time_out)
        # The signal repeats every second, since a library may swallow the first error.
        signal.setitimer(signal.ITIMER_PROF, MOST_EBM_SECONDS if name == "EBM" else 0, 1)
        try:
            result = measure(PEERS[name], problem)
        except TimeoutError:
            result = {"loss": np.nan, "seconds": np.nan}
        signal.setitimer(signal.ITIMER_PROF, 0)
        path.write_text(json.dumps(result))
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
    return "" if np.isnan(ratio) else f"{100 * (ratio - 1):+.1f}%"


def print_results(losses, seconds):
    """Both frames have a row for each table and a column for each contender."""
    ratios = losses[list(PEERS)].rdiv(losses["gpustump"], axis=0)
    against = [f"against {name}" for name in PEERS]
    print_header("table", "test loss", "seconds", *against)
    for table in losses.index:
        loss, time = losses.loc[table, "gpustump"], seconds.loc[table, "gpustump"]
        print_row(table, f"{loss:.4g}", f"{time:.2f}", *map(percent_above, ratios.loc[table]))

    print_header("", *against)
    for title, tables in {"all": LOSSES, "tuned": TUNED_TABLES, "untuned": UNTUNED_TABLES}.items():
        own = ratios[ratios.index.isin(tables)]
        print_row(f"median of {title} tables", *map(percent_above, own.median()))
        print_row(f"mean of {title} tables", *map(percent_above, own.mean()))
    speedups = seconds[list(PEERS)].div(seconds["gpustump"], axis=0)
    print_row("times as fast", *(f"{gmean(speedups[name].dropna()):.0f}" for name in PEERS))


def draw(losses, seconds, path):
    """Each contender's median loss and typical time, with the quartiles of its loss."""
    from matplotlib.figure import Figure

    losses, seconds = losses.dropna(), seconds.dropna()
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    above_ebm = 100 * (losses.div(losses["EBM"], axis=0) - 1)
    for name in losses:
        low, middle, high = above_ebm[name].quantile([0.25, 0.5, 0.75])
        point = gmean(seconds[name]), middle
        colour, label_shift = ("tab:blue", (-56, -4)) if name == "gpustump" else ("dimgray", (6, 4))
        axes.errorbar(*point, yerr=[[middle - low], [high - middle]], fmt="o", color=colour)
        axes.annotate(name, point, xytext=label_shift, textcoords="offset points", color=colour)
    axes.axhline(0, color="lightgray", linewidth=0.8, zorder=0)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.2)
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
