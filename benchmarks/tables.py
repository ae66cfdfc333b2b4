"""The benchmarks' tables, synthetic and real. Each is the same, and split alike, on every run."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.metrics import log_loss, mean_tweedie_deviance, root_mean_squared_error

BLOCK_ROWS = 100_000
MOST_TRAINING_ROWS = 20_000  # EBM is too slow for more.
SMALL_TABLE_ROWS = 2000

TUNED_TABLES = {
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
    "amazon_access": "log_loss",
    "hmeq": "log_loss",
    "splice": "log_loss",
    "swedish_motorcycle": "tweedie",
    "qsar_biodeg": "log_loss",
}
"""Each table's loss. The method's constants were chosen on these tables."""

UNTUNED_TABLES = {
    "higgs_sample": "log_loss",
    "give_me_some_credit": "log_loss",
    "skin": "log_loss",
    "ames": "squared_error",
    "abalone": "squared_error",
    "auscar_freq": "poisson",
    "bemtpl97_severity": "gamma",
    "bike_hourly": "squared_error",
    "chicago_taxi_tip": "log_loss",
    "eu_lapse": "log_loss",
    "hotel_rates": "squared_error",
    "king_county_houses": "squared_error",
    "lending_course_partial": "log_loss",
    "online_shoppers": "log_loss",
    "phoneme": "log_loss",
    "pima_diabetes": "log_loss",
    "power_plant": "squared_error",
    "sonar": "log_loss",
    "telco_churn": "log_loss",
    "uk_used_cars": "squared_error",
}
LOSSES = TUNED_TABLES | UNTUNED_TABLES
TWEEDIE_POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}  # of the losses with a log link


def dense(n_rows, n_features, seed=0, regression=False, n_pairs=0):
    """Normal float32 columns, and a noisy label or number that bends with up to 20 of them.

    It also rises with the product of each of the first `n_pairs` columns and the next one.
    """
    X = np.empty((n_rows, n_features), np.float32)
    y = np.empty(n_rows, np.float64 if regression else np.int64)
    n_used = min(20, n_features)
    slopes, bends = np.random.default_rng(0).normal(size=(2, n_used))

    def fill(start):
        block, random = X[start : start + BLOCK_ROWS], np.random.default_rng([seed, start])
        random.standard_normal(dtype=np.float32, out=block)
        used = block[:, :n_used]
        signal = (used * slopes + (np.abs(used) - 0.8) * bends).sum(axis=1)
        signal += (block[:, :n_pairs] * block[:, 1 : n_pairs + 1]).sum(axis=1)
        noisy = signal + 2 * random.logistic(size=len(block))
        y[start : start + BLOCK_ROWS] = noisy if regression else noisy > 0

    Parallel(-1, prefer="threads")(map(delayed(fill), range(0, n_rows, BLOCK_ROWS)))
    return X, y


def words(n_rows, n_features, per_row, seed=0):
    """Counts of words whose frequencies fall off as text's do, about `per_row` to a row."""
    random = np.random.default_rng(seed)
    ranks = (n_features / 20 + 1) ** random.random(n_rows * per_row, np.float32)
    columns = np.minimum(20 * (ranks - 1), n_features - 1).astype(np.int32)
    starts = np.arange(0, len(columns) + 1, per_row, dtype=np.int32)
    X = sparse.csr_matrix(
        (np.ones(len(columns), np.float32), columns, starts), (n_rows, n_features)
    )
    X.sum_duplicates()
    effects = np.random.default_rng(0).normal(size=n_features) * (np.arange(n_features) < 500)
    signal = X @ effects + random.logistic(size=n_rows)
    return X, (signal > np.median(signal)).astype(np.int64)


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
        if self.loss in TWEEDIE_POWERS:
            return mean_tweedie_deviance(self.test.y, predicted, power=TWEEDIE_POWERS[self.loss])
        measure = log_loss if self.loss == "log_loss" else root_mean_squared_error
        return measure(self.test.y, predicted)


def read_rows(folder, table):
    X = pd.read_parquet(folder / f"{table}.parquet").drop(columns="split", errors="ignore")
    target = X.pop("target")
    if LOSSES.get(table, "log_loss") == "log_loss":
        y = pd.factorize(target, sort=True)[0]
    else:
        y = target.to_numpy(float)
    offset = np.log(X.pop("exposure").to_numpy(float)) if "exposure" in X else None
    if LOSSES.get(table) == "gamma":  # A mean cost per claim does not grow with the claims.
        offset = None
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
