"""How the files in v1/ were written. It ran once, with commit 9903006 installed."""

import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

from gpustump import AdaBoostClassifier, DecisionStumpClassifier, GreedyTreeClassifier, rank_splits

FOLDER = Path(__file__).parent / "v1"


def made_up_table(n_rows=400):
    random = np.random.default_rng(0)
    shop = np.minimum(random.zipf(1.4, n_rows), 40)
    grade = random.integers(4, size=n_rows)
    day = random.integers(30, size=n_rows)
    amount = random.normal(size=n_rows).round(1)
    rate = random.choice([0.1, 0.2, 0.3], n_rows)
    signal = amount + 2.0 * (shop > 4) - shop % 2 + grade / 2 + (day > 20) + 4 * rate
    table = pd.DataFrame(
        {
            "amount": np.where(random.random(n_rows) < 0.1, np.nan, amount),
            "shop": [f"shop {number}" for number in shop],
            "grade": pd.Categorical.from_codes(grade, list("ABCD"), ordered=True),
            "day": pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(day, "D"),
            "rate": rate.astype(np.float32),
            "ticket": [f"t{number % 200}" for number in range(n_rows)],
        }
    )
    return table, signal + random.logistic(size=n_rows) / 2


def rows_to_score():
    """Training rows, then some with categories and gaps that training did not have."""
    rows = made_up_table()[0][:40].copy()
    rows.loc[30:34, "shop"] = "new shop"
    rows.loc[35:37, "shop"] = None
    rows.loc[37:39, "grade"] = None
    return rows


def estimators():
    """Each estimator with the number of classes that it is fitted on."""
    shared = {"categorical_features": ["rate"], "backend": "numpy"}
    constrained = {"monotonic_cst": {"grade": 1}, "class_weight": "balanced"}
    return {
        "adaboost-two-classes": (AdaBoostClassifier(15, **constrained, **shared), 2),
        "adaboost-real": (AdaBoostClassifier(10, algorithm="real", **shared), 2),
        "adaboost-three-classes": (AdaBoostClassifier(10, **shared), 3),
        "stump-three-classes": (DecisionStumpClassifier(**shared), 3),
        "tree-three-classes": (GreedyTreeClassifier(3, **shared), 3),
    }


def labels(signal, n_classes):
    return np.array(["high", "low", "middle"])[pd.qcut(signal, n_classes, labels=False)]


def main():
    (X, signal), rows = made_up_table(), rows_to_score()
    for name, (model, n_classes) in estimators().items():
        model.fit(X, labels(signal, n_classes))
        model.save(FOLDER / f"{name}.json")
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(model))
        results = {"probabilities": model.predict_proba(rows).tolist()}
        if isinstance(model, AdaBoostClassifier):
            results["scores"] = model.decision_function(rows).tolist()
            results["contributions"] = model.contributions(rows[-12:]).tolist()
            results["first_stage"] = next(model.staged_decision_function(rows)).tolist()
            results["weights"] = model.estimator_weights_.tolist()
            results["text"] = str(model.stumps_)
        else:
            results["nodes"] = model.apply(rows).tolist()
            results["text"] = str(model)
        results["importances"] = model.feature_importances_.tolist()
        (FOLDER / f"{name}.results.json").write_text(json.dumps(results) + "\n")
        # A model that has been used also pickles what it has cached.
        joblib.dump(model, FOLDER / f"{name}.used.joblib", compress=3)

    boosted = AdaBoostClassifier(5, backend="numpy").fit(X, labels(signal, 2))
    others = {
        "unfitted": AdaBoostClassifier(7),
        "stumps": boosted.stumps_,
        "scorecard": boosted.scorecard((600, 50, 20)),
        "ranking": rank_splits(X, labels(signal, 2), backend="numpy"),
    }
    texts = {name: str(value) for name, value in others.items()}
    (FOLDER / "others.pickle").write_bytes(pickle.dumps((others, texts)))


if __name__ == "__main__":
    main()
