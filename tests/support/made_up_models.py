"""Fitted estimators with made-up terms, as an edited model may have, and a table for them."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import clone

from gpustump import AdaBoostClassifier, AdditiveClassifier, AdditiveRegressor
from gpustump.model.link import Link
from gpustump.model.term import Term

AWKWARD_EDGES = [-np.inf, np.nextafter(-999, -np.inf), -999.0, 0.0, 5e-324, 0.1, 1e300, np.inf]
KINDS = ["adaboost", "adaboost-3", "additive", "additive-3", "squared_error", "poisson"]


def mixed_table(n_rows=300, seed=0):
    """A column of each kind, most of them with gaps."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": random.normal(size=n_rows),
            "home": random.choice(["own", "rent", "O'Brien\\"], n_rows),
            "code": pd.Categorical(random.choice([3, 5, 8], n_rows)),
            "since": pd.Timestamp("2024") + pd.to_timedelta(random.integers(0, 40, n_rows), "D"),
        }
    )
    return X.mask(random.random(X.shape) < 0.1).assign(flag=random.random(n_rows) < 0.5)


def fit_kind(kind, X):
    """An estimator of one of the KINDS, fitted to a `mixed_table`. Additive ones have pairs."""
    level = 1 * ((X["income"] > 0) ^ X["flag"]) + (X["home"] == "own") + (X["code"] == 5)
    level += X["since"] > "2024-01-20"
    labels = np.array(["bad", "good", "other"])[level % (3 if kind.endswith("3") else 2)]
    if kind.startswith("adaboost"):
        return AdaBoostClassifier(20, backend="numpy").fit(X, labels)
    pairs = [("income", "flag"), ("home", "code"), ("income", "since"), ("home", "flag")]
    settings = {"interactions": pairs, "n_bags": 1, "max_rounds": 20, "random_state": 0}
    if kind.startswith("additive"):
        return AdditiveClassifier(backend="numpy", **settings).fit(X, labels)
    return AdditiveRegressor(loss=kind, backend="numpy", **settings).fit(X, level)


def made_up_term(edges, n_outputs=1, seed=0, scores=None):
    """A term with these edges, by feature. Its scores are random unless they are given."""
    shape = (*(len(own) + 2 for own in edges.values()), n_outputs)
    if scores is None:
        scores = np.random.default_rng(seed).normal(size=shape)
    scores = np.reshape(scores, shape).astype(float)
    own_edges = tuple(np.array(own, float) for own in edges.values())
    return Term(tuple(edges), own_edges, scores, np.ones(shape[:-1]), np.ones(shape))


def with_model(estimator, **changes):
    """A copy of the estimator, with some fields of its model changed."""
    other = clone(estimator)
    other.model_ = replace(estimator.model_, history=None, **changes)
    return other


def with_classes(estimator, n_classes, link="softmax", scale=1.0):
    """A copy that has this many classes, and one term, of the first feature."""
    return with_model(
        estimator,
        classes=np.arange(n_classes),
        intercept=np.zeros(n_classes),
        terms=[made_up_term({0: [0.0]}, n_classes)],
        link=Link(link, scale),
    )


def around(values):
    """The values, their neighbours on both sides, and NaN."""
    with np.errstate(over="ignore"):
        return np.r_[values, np.nextafter(values, -np.inf), np.nextafter(values, np.inf), np.nan]
