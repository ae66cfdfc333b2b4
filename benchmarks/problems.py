"""The real tables that the additive estimators are measured on, split the same way every time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error

MOST_TRAINING_ROWS = 20_000  # EBM is too slow for more.
SMALL_TABLE_ROWS = 2000

LOSSES = {
    "german_credit": "log_loss",
    "concrete": "squared_error",
    "mammography": "log_loss",
    "heloc": "log_loss",
    "adult": "log_loss",
    "magic": "log_loss",
    "bank_marketing": "log_loss",
    "credit_default": "log_loss",
    "lending_club": "log_loss",
    "fremtpl2_freq": "poisson",
    "california": "squared_error",
    "diamonds": "squared_error",
    "protein": "squared_error",
    "electricity": "log_loss",
    "letter": "log_loss",
    "higgs_sample": "log_loss",
    "give_me_some_credit": "log_loss",
    "skin": "log_loss",
    "ames": "squared_error",
}

UNTUNED_TABLES = ["higgs_sample", "give_me_some_credit", "skin", "ames"]
"""The method's constants were chosen on the other tables."""


@dataclass(frozen=True)
class Rows:
    X: pd.DataFrame
    y: np.ndarray
    offset: np.ndarray | None  # the log of the exposure

    def take(self, rows):
        offset = None if self.offset is None else self.offset[rows]
        return Rows(self.X.iloc[rows], self.y[rows], offset)


@dataclass(frozen=True)
class Problem:
    table: str
    split: int
    loss: str
    train: Rows
    test: Rows

    def test_loss(self, predicted):
        """From class probabilities, or from predicted values."""
        measures = {
            "log_loss": log_loss,
            "squared_error": mean_squared_error,
            "poisson": mean_poisson_deviance,
        }
        return float(measures[self.loss](self.test.y, predicted))


def read_rows(folder, table):
    X = pd.read_parquet(folder / f"{table}.parquet").drop(columns="split", errors="ignore")
    target = X.pop("target")
    if LOSSES.get(table, "log_loss") == "log_loss":
        y = pd.factorize(target, sort=True)[0]
    else:
        y = target.to_numpy(float)
    offset = np.log(X.pop("exposure").to_numpy(float)) if "exposure" in X else None
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    return Rows(X, y, offset)


def problems(folder, table):
    """Three quarters of the rows train, up to the cap. A small table is split three ways."""
    rows = read_rows(folder, table)
    n_rows = len(rows.y)
    n_train = min(n_rows * 3 // 4, MOST_TRAINING_ROWS)
    for split in range(3 if n_rows < SMALL_TABLE_ROWS else 1):
        order = np.random.default_rng(split).permutation(n_rows)
        train, test = rows.take(order[:n_train]), rows.take(order[n_train:])
        yield Problem(table, split, LOSSES[table], train, test)
