"""Prints a digest of a fit of every estimator. A change that only moves code must alter none.

Run `python ci/digests.py > before.txt`, make the change, and compare. The digests are not kept,
because another processor may round NumPy's logarithms differently.
"""

import hashlib
import sys
import warnings

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier

from gpustump import (
    AdaBoostClassifier,
    AdditiveClassifier,
    AdditiveRegressor,
    DecisionStumpClassifier,
    GreedyTreeClassifier,
)


def made_up_table(n_rows):
    """Columns of every kind, and a signal in which two of them interact."""
    random = np.random.default_rng(0)
    amount, shop = random.lognormal(size=n_rows), np.minimum(random.zipf(1.3, n_rows), 400)
    grade, debts = random.integers(4, size=n_rows), random.integers(-1, 6, size=n_rows)
    X = pd.DataFrame(
        {
            "amount": np.where(random.random(n_rows) < 0.1, np.nan, amount),
            "shop": [f"shop {number}" for number in shop],
            "grade": pd.Categorical.from_codes(grade, list("ABCD"), ordered=True),
            "day": pd.Timestamp("2020") + pd.to_timedelta(random.integers(900, size=n_rows), "D"),
            "debts": debts,
            "years": random.uniform(0.1, 1, n_rows),
        }
    )
    signal = np.log(amount) * (grade - 1) - shop % 3 + np.abs(debts) / 2
    return X, signal + random.logistic(size=n_rows)


def fits(n_rows, **shared):
    """Yield each estimator's name, the estimator, and the arguments of its fit."""
    X, signal = made_up_table(n_rows)
    two, three, amounts = signal > 0, np.digitize(signal, [-1, 1]), np.exp(signal / 3)
    counts = np.random.default_rng(1).poisson(amounts * X["years"])
    numbers = sparse.csr_array(X[["amount", "debts"]].fillna(0).clip(0).to_numpy())
    own = {"special_values": {"debts": [-1]}, "monotonic_cst": {"debts": 1}, **shared}
    yield "adaboost", AdaBoostClassifier(60, **shared), (X, two)
    yield "adaboost, constrained", AdaBoostClassifier(60, **own), (X, two, X["years"] * 3)
    yield "adaboost, real", AdaBoostClassifier(30, algorithm="real", **shared), (X, three)
    yield "adaboost, stopped", AdaBoostClassifier(early_stopping=True, **shared), (X, two)
    yield "adaboost, sparse", AdaBoostClassifier(30, **shared), (numbers, two)
    yield "classifier", AdditiveClassifier(**own), (X, two, X["years"])
    yield "classifier, three", AdditiveClassifier(**shared), (X, three)
    yield "regressor", AdditiveRegressor(bins={"amount": [0.3, 1, 4]}, **shared), (X, signal)
    yield "regressor, sparse", AdditiveRegressor(**shared), (numbers, signal)
    yield "poisson", AdditiveRegressor(loss="poisson", exposure="years", **shared), (X, counts)
    yield "gamma", AdditiveRegressor(loss="gamma", **shared), (X, amounts)
    yield "tweedie", AdditiveRegressor(loss="tweedie", **shared), (X, counts * amounts)
    yield "stump", DecisionStumpClassifier(**shared), (X, three)
    yield "tree", GreedyTreeClassifier(5, **shared), (X, three, X["years"] * 3)


def digest(model, X):
    predict = model.predict_proba if is_classifier(model) else model.predict
    words = model.scorecard().to_csv() if hasattr(model, "scorecard") else str(model)
    return hashlib.sha256(predict(X).tobytes() + words.encode()).hexdigest()[:12]


def main(backend="numba"):
    warnings.simplefilter("ignore")
    for n_rows in (800, 40_000):  # The second is above the size of every sample.
        for name, model, arguments in fits(n_rows, backend=backend):
            models = [model.fit(*arguments)]
            if hasattr(model, "simplify"):
                models.append(model.simplify(*arguments, max_lines=20))
            print(*(digest(own, arguments[0]) for own in models), n_rows, name, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
