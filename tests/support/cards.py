"""A table with every kind of column, a model of each kind, and scoring a card by hand."""

from functools import cache

import numpy as np
import pandas as pd

from gpustump import AdaBoostClassifier, AdditiveClassifier, AdditiveRegressor

KINDS = ["adaboost", "binary", "softmax", "identity", "log"]
POINTS = (600, 50, 20)


def applicants(seed=0, n=800):
    """The columns, and a merit with two interactions. `debt` has the code -999, and 0 for one."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": np.where(random.random(n) < 0.1, np.nan, random.normal(size=n)),
            "debt": np.where(random.random(n) < 0.1, -999, random.integers(-4, 9, n)),
            "home": random.choice(["own", "rent", "boat"], n),
            "town": random.zipf(1.8, n).astype(str).astype(object) + " miles",
            "grade": pd.Categorical(random.choice(list("abcde"), n), ordered=True),
            "unused": 1,
        }
    )
    income = X["income"].fillna(-1)
    merit = income + 1.5 * np.sign(income) * (X["home"] == "own") - X["debt"].clip(-1) / 4
    merit += (X["town"] == "2 miles") + (X["grade"] > "b") * (1 + (X["debt"] > 3))
    return X, (merit + (X["debt"] == 0) + random.normal(size=n) / 2).to_numpy()


def target(kind, merit):
    if kind in ("identity", "log"):
        return 1000 * merit if kind == "identity" else np.rint(np.exp(merit / 3))
    if kind == "softmax":
        return np.array(["low", "mid", "top"])[np.digitize(merit, [-0.5, 1.5])]
    return np.where(merit > 0.5, "safe", "risky")


@cache
def fitted(kind):
    """X, y and the model. Tests share them, and must leave them as they are."""
    X, merit = applicants()
    y = target(kind, merit)
    shared = {"backend": "numpy", "special_values": {"debt": [-999, 0]}, "max_bins": 24}
    if kind == "adaboost":
        return X, y, AdaBoostClassifier(40, **shared).fit(X, y)
    pairs = [("income", "home"), ("grade", "debt"), ("town", "income")]
    shared |= {"interactions": pairs, "n_bags": 2, "max_rounds": 150}
    if kind in ("identity", "log"):
        loss = "poisson" if kind == "log" else "squared_error"
        return X, y, AdditiveRegressor(loss=loss, **shared).fit(X, y)
    return X, y, AdditiveClassifier(**shared).fit(X, y)


def scores_of(model, X):
    """(rows, outputs)."""
    if hasattr(model, "decision_function"):
        return model.decision_function(X).reshape(len(X), -1)
    predicted = model.predict(X)[:, None]
    return predicted if model.loss == "squared_error" else np.log(predicted)


def _sides(row):
    both = [
        (row.feature, row.low, row.high, row.categories),
        (row.feature_2, row.low_2, row.high_2, row.categories_2),
    ]
    return [side for side in both if side[0] is not None]


def lines_and_rows(card, X):
    """Each line, and the rows that it applies to, by the rules in the manual."""
    terms = {}
    for row in card:
        terms.setdefault((row.label, row.feature, row.feature_2), []).append(row)
    for lines in terms.values():
        sides = {side for row in lines for side in _sides(row)}
        rows_of = {side: _covered(X, side, sides) for side in sides}
        for row in lines:
            yield row, np.all([np.ones(len(X), bool), *map(rows_of.get, _sides(row))], axis=0)


def _covered(X, side, all_sides):
    feature, low, high, categories = side
    column, others = X[feature], [other for other in all_sides if other[0] == feature]
    if categories == ():
        return column.notna() & ~column.isin([x for other in others for x in other[3] or ()])
    if categories is not None:
        return column.isin(categories)
    if low is None:
        return column.isna()
    if low == high:
        return column == low
    codes = [other[1] for other in others if other[1] is not None and other[1] == other[2]]
    return column.between(low, high, "right") & ~column.isin(codes)


def by_hand(card, X):
    """Each row's total, (rows, outputs)."""
    totals = {}
    for row, own in lines_and_rows(card, X):
        totals[row.label] = totals.get(row.label, 0) + row.score * own
    return np.column_stack(list(totals.values()))
