"""How the files in v2/ were written. It ran once, with commit 6ebb6c8 installed."""

import json
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from gpustump import (
    AdaBoostClassifier,
    AdditiveClassifier,
    AdditiveRegressor,
    DecisionStumpClassifier,
    GreedyTreeClassifier,
    compare_backends,
    load,
    rank_splits,
)

FOLDER = Path(__file__).parent / "v2"
POINTS = (600, 50, 20)


def made_up_table(n_rows=1500):
    """The columns, a signal in which two of them interact, and each row's years of exposure."""
    random = np.random.default_rng(0)
    amount = random.normal(size=n_rows).round(1)
    shop = np.minimum(random.zipf(1.4, n_rows), 40)
    grade = random.integers(4, size=n_rows)
    day = random.integers(12, size=n_rows)
    debts = np.where(random.random(n_rows) < 0.1, -9, random.integers(5, size=n_rows))
    signal = amount * (grade - 1) + 2.0 * (shop > 4) - shop % 2 + (day > 7) + (debts == -9)
    table = pd.DataFrame(
        {
            "amount": np.where(random.random(n_rows) < 0.1, np.nan, amount),
            "shop": [f"shop {number}" for number in shop],
            "grade": pd.Categorical.from_codes(grade, list("ABCD"), ordered=True),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D"),
            "debts": debts,
            "ticket": [f"t{number}" for number in range(n_rows)],
        }
    )
    return (
        table,
        signal + debts / 9 + random.logistic(size=n_rows) / 2,
        random.uniform(0.1, 1, n_rows),
    )


def rows_to_score():
    """Training rows, then some with categories and gaps that training did not have."""
    rows = made_up_table()[0][:40].copy()
    rows.loc[30:34, "shop"] = "new shop"
    rows.loc[35:37, "shop"] = None
    rows.loc[37:39, "grade"] = None
    return rows


def targets():
    _, signal, years = made_up_table()
    names = np.array(["high", "low", "middle"])
    claims = np.random.default_rng(1).poisson(years * np.exp(signal / 3))
    two, three = (names[pd.qcut(signal, n_classes, labels=False)] for n_classes in (2, 3))
    return {"two": two, "three": three, "number": signal, "claims": claims}


def fit_models():
    (X, _, years), y = made_up_table(), targets()
    special = {"special_values": {"debts": [-9]}, "backend": "numpy"}
    paired = {"interactions": [("amount", "grade")], "max_bins": 16, **special}
    constrained = {"monotonic_cst": {"debts": 1}, "bins": {"amount": [-1, 0.3, 1]}}
    models = {
        "adaboost": AdaBoostClassifier(15, **constrained, **special).fit(X, y["two"]),
        "adaboost-three-classes": AdaBoostClassifier(10, algorithm="real").fit(X, y["three"]),
        "classifier": AdditiveClassifier(**paired).fit(X, y["two"]),
        "classifier-three-classes": AdditiveClassifier(**paired).fit(X, y["three"]),
        "regressor-weighted": AdditiveRegressor(**paired).fit(X, y["number"], years),
        "poisson-offset": AdditiveRegressor(loss="poisson", **paired).fit(
            X, y["claims"], offset=np.log(years)
        ),
        "tweedie": AdditiveRegressor(loss="tweedie", tweedie_power=1.3, **paired).fit(
            X, y["claims"]
        ),
        # The power had no effect without its loss.
        "idle-power": AdditiveRegressor(tweedie_power=1.7, **paired).fit(X, y["number"]),
        "stump": DecisionStumpClassifier().fit(X, y["three"]),
        "tree": GreedyTreeClassifier(3).fit(X, y["three"]),
    }
    models["simplified"] = models["classifier"].simplify(X, y["two"], max_lines=25)
    models["simplified-tariff"] = models["poisson-offset"].simplify(
        X, y["claims"], max_lines=12, offset=np.log(years)
    )
    models["edited"] = edited(models["adaboost"].simplify(X, y["two"], max_lines=12))
    return models


def edited(model):
    """A card of points with one score changed and one cut point moved."""
    frame = model.scorecard(POINTS, good="high", whole=True).to_frame()
    line = frame.index[frame["feature"] == "amount"][0]
    frame.loc[line, "score"] += 7
    frame.loc[line, "high"] = frame.loc[line + 1, "low"] = frame.loc[line, "high"] - 0.25
    return model.with_scorecard(frame)


def results_of(model):
    """What a stored model must still give."""
    rows = rows_to_score()
    predict = model.predict_proba if is_classifier(model) else model.predict
    results = {"predictions": predict(rows), "importances": model.feature_importances_}
    if hasattr(model, "contributions"):
        results["contributions"] = model.contributions(rows[-12:])
        results["line_scores"] = np.array([line.score for line in model.scorecard()])
        results["line_counts"] = np.array([line.count for line in model.scorecard()])
    else:
        results["nodes"] = model.apply(rows)
    return results


def policies():
    """A table for the command line, whose exposure lies between two features."""
    X, _, years = made_up_table()
    columns = {"amount": X["amount"], "years": years, "shop": X["shop"]}
    return pd.DataFrame({**columns, "claims": targets()["claims"]})


def write_command_line_model():
    command, path = [sys.executable, "-m", "gpustump"], FOLDER / "command-line-exposure.json"
    with tempfile.TemporaryDirectory() as folder:
        table, scored = Path(folder, "policies.csv"), Path(folder, "scored.csv")
        policies().to_csv(table, index=False)
        options = ["--target", "claims", "--exposure", "years", "--max-bins", "16", "--out", path]
        subprocess.run([*command, "fit", table, *options], check=True)
        subprocess.run([*command, "predict", path, table, "--out", scored], check=True)
        predictions = pd.read_csv(scored)["prediction"][:40].tolist()
    path.with_suffix(".pickle").write_bytes(pickle.dumps(load(path)))
    path.with_suffix(".results.json").write_text(json.dumps({"predictions": predictions}) + "\n")


def write_others(models):
    """The other things that users hold, each with its text and, for a card, its CSV."""
    X, y = made_up_table()[0], targets()
    others = {
        "unfitted": AdditiveRegressor(loss="gamma", n_bags=3),
        "stumps": models["adaboost"].stumps_,
        "card": models["classifier"].scorecard(),
        "card of points": models["edited"].scorecard(POINTS, good="high", whole=True),
        "monitored card": models["simplified"].scorecard(X=X[:500], y=y["two"][:500]),
        "tariff": models["simplified-tariff"].scorecard(),
        "line": models["simplified"].scorecard()[1],
        "ranking": rank_splits(X, y["two"], backend="numpy"),
        "comparison": compare_backends(X, y["two"], backends=["numpy"], repeats=1),
    }
    texts = {name: str(value) for name, value in others.items()}
    tables = {name: value.to_csv() for name, value in others.items() if hasattr(value, "to_csv")}
    (FOLDER / "others.pickle").write_bytes(pickle.dumps((others, texts, tables)))


def main():
    models = fit_models()
    for name, model in models.items():
        model.save(FOLDER / f"{name}.json")
        results = {key: values.tolist() for key, values in results_of(model).items()}
        (FOLDER / f"{name}.results.json").write_text(json.dumps(results) + "\n")
        joblib.dump(model, FOLDER / f"{name}.joblib", compress=3)
    write_command_line_model()
    write_others(models)


if __name__ == "__main__":
    main()
