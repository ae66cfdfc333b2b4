"""Each feature of the additive estimators and the scorecard, from Python, a shell and Dask.

Run as `python -m benchmarks.interfaces [python] [shell] [dask]`. The table is synthetic: 12 columns
of numbers with some gaps, 4 of text, and three interactions. Nothing was tuned on it.
"""

import subprocess
import sys
from contextlib import chdir
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import gpustump
from benchmarks.timing import print_header, print_row, processor, seconds, typical_seconds
from gpustump import AdditiveClassifier, AdditiveRegressor

SIZES = 3000, 500_000
POINTS = (600, 50, 20)


def make_table(n_rows):
    """The features, and a noisy number that depends on them."""
    random = np.random.default_rng(7)
    X = pd.DataFrame(random.normal(size=(n_rows, 12)).round(3)).add_prefix("x")
    signal = np.sin(2 * X.x0) + X.x1.abs() - X.x2 + X.x3 * X.x4 / 2 + (X.x5 > 1) * X.x6
    for n_categories in (3, 8, 40, 200):
        codes = random.integers(n_categories, size=n_rows)
        X[f"text{n_categories}"] = pd.Series(codes).map("level {}".format)
        signal += random.normal(size=n_categories)[codes] / 3
    signal += (X.text3 == "level 0") * X.x7 / 2
    X.loc[random.random(n_rows) < 0.05, ["x2", "x9"]] = np.nan
    return X, (signal + random.logistic(size=n_rows)).to_numpy()


def python_calls(X, number):
    y, classes = number > 1, pd.qcut(number, 5, labels=False)
    counts = np.random.default_rng(0).poisson(np.exp(number / 4 - 2))
    model = AdditiveClassifier(backend="numba").fit(X, y)
    short = model.simplify(X, y)
    classifier = partial(AdditiveClassifier, backend="numba")
    regressor = partial(AdditiveRegressor, backend="numba")
    model.save("model.json")
    frames = [own.scorecard(POINTS).to_frame() for own in (model, short)]
    return {
        "fit, two classes": lambda: classifier().fit(X, y),
        "fit, five classes": lambda: classifier().fit(X, classes),
        "fit, squared error": lambda: regressor().fit(X, number),
        "fit, Poisson": lambda: regressor(loss="poisson").fit(X, counts),
        "fit, two constraints": lambda: classifier(monotonic_cst={"x1": 1, "x2": -1}).fit(X, y),
        "fit, special values": lambda: classifier(special_values={"x0": [0]}).fit(X, y),
        "fit, groups": lambda: classifier().fit(X, y, groups=np.arange(len(y)) // 3),
        "fit, on NumPy": lambda: classifier(backend="numpy").fit(X, y),
        "predict_proba": lambda: model.predict_proba(X),
        "contributions": lambda: model.contributions(X),
        "reasons": lambda: model.reasons(X, good=model.classes_[1]),
        "simplify": lambda: model.simplify(X, y),
        "scorecard, printed": lambda: str(model.scorecard()),
        "scorecard, monitoring": lambda: str(model.scorecard(X=X, y=y)),
        "the same, 40 lines": lambda: str(short.scorecard(X=X, y=y)),
        "to_frame": lambda: model.scorecard().to_frame(),
        "with_scorecard": lambda: model.with_scorecard(frames[0]),
        "the same, of 40 lines": lambda: short.with_scorecard(frames[1]),
        "to_sql, with reasons": lambda: model.to_sql(
            "loans", points=POINTS, good=model.classes_[1], reasons=4
        ),
        "to_onnx": model.to_onnx,
        "plot": lambda: model.plot().savefig("steps.png"),
        "save": lambda: model.save("model.json"),
        "load": lambda: gpustump.load("model.json"),
    }


def shell_calls(X, number):
    X.assign(target=number > 1).to_csv("table.csv", index=False)
    commands = [
        "fit table.csv --target target --model additive --out model.json",
        "fit table.csv --target target --model additive --max-lines 40 --out card.json",
        "predict model.json table.csv --out scored.csv",
        "predict card.json table.csv --points 600 50 20 --good 1 --reasons 4 --out scored.csv",
        "explain card.json --data table.csv --target target",
        "explain model.json --onnx model.onnx",
    ]
    gpustump = [sys.executable, "-m", "gpustump"]
    return {f"`{c}`": partial(subprocess.check_output, gpustump + c.split()) for c in commands}


def dask_calls(X, number):
    import dask.dataframe as dd

    rows = dd.from_pandas(X.assign(target=number > 1), npartitions=4).persist()
    X, y = rows.drop(columns="target"), rows["target"]
    model = AdditiveClassifier(backend="numba").fit(X, y)
    return {
        "fit, two classes": lambda: model.fit(X, y),
        "predict_proba": lambda: model.predict_proba(X).compute(),
    }


def report(title, make_calls):
    columns = []
    for n_rows in SIZES:
        calls = make_calls(*make_table(n_rows))
        columns.append({name: time_of(call) for name, call in calls.items()})
    print_header(f"{title}, seconds", *(f"{n_rows:,} rows" for n_rows in SIZES))
    for name in columns[0]:
        print_row(name, *(f"{column[name]:.2g}" for column in columns))


def time_of(call):
    """A quick call is repeated, since its first time may include an import."""
    first = seconds(call)
    return first if first > 2 else typical_seconds(call, budget=0.5)


def report_dask():
    from distributed import Client

    network = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **network):
        report("Two Dask workers", dask_calls)


SECTIONS = {
    "python": partial(report, "Python", python_calls),
    "shell": partial(report, "`gpustump`", shell_calls),
    "dask": report_dask,
}

if __name__ == "__main__":
    print(processor())
    with TemporaryDirectory() as folder, chdir(folder):
        for section in sys.argv[1:] or SECTIONS:
            SECTIONS[section]()
