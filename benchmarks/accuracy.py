"""Test error and log loss on real tables, beside scikit-learn's AdaBoost and depth-1 XGBoost.

    python -m benchmarks.accuracy DATA_FOLDER

README.md describes the tables and the method. The exit status is 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

from gpustump import AdaBoostClassifier

ROUNDS = 200
TABLES = (
    "adult", "bank_marketing", "credit_default", "german_credit", "higgs_sample", "lending_club",
    "lending_course_partial", "magic", "mushroom", "skin", "sonar", "letter", "mnist_5k",
)  # fmt: skip


def models() -> dict[str, Any]:
    """Each at its defaults. Only scikit-learn's needs categories encoded and gaps filled."""
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")),
        remainder=SimpleImputer(strategy="median", add_indicator=True),
        sparse_threshold=0,
    )
    theirs = ensemble.AdaBoostClassifier(n_estimators=ROUNDS, random_state=0)
    return {
        "discrete": AdaBoostClassifier(ROUNDS),
        "real": AdaBoostClassifier(ROUNDS, algorithm="real"),
        "scikit-learn": make_pipeline(encode, theirs),
        "XGBoost": XGBClassifier(n_estimators=ROUNDS, max_depth=1, enable_categorical=True),
    }


def folds(table: pd.DataFrame) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The customary split if there is one. Otherwise five folds, or one of them if it is large."""
    if "split" in table:
        yield np.flatnonzero(table.split == "train"), np.flatnonzero(table.split != "train")
        return
    # One shuffle of a small table moves its error by whole points, which would swamp the means.
    n_repeats = 10 if len(table) <= 1000 else 1
    splitter = RepeatedStratifiedKFold(n_splits=5, n_repeats=n_repeats, random_state=0)
    every = list(splitter.split(table, table.target))
    yield from every if table.size < 250_000 else every[:1]


def measure(path: Path) -> list[dict[str, Any]]:
    """A record for each model and fold."""
    table = pd.read_parquet(path)
    X = table.drop(columns=["target", "split"], errors="ignore")
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    y, classes = pd.factorize(table.target, sort=True)
    about = {"table": path.stem, "rows": len(y), "classes": len(classes)}
    records = []
    for train, test in folds(table):
        for name, model in models().items():
            probabilities = model.fit(X.iloc[train], y[train]).predict_proba(X.iloc[test])
            error = 100 * np.mean(probabilities.argmax(axis=1) != y[test])
            loss = log_loss(y[test], probabilities)
            records.append({**about, "model": name, "error": error, "loss": loss})
    return records


def print_table(title: str, table: pd.DataFrame, digits: int) -> None:
    """As Markdown, with the means below."""
    rows = {f"{name} | {n:,} | {k}": row for (name, n, k), row in table.iterrows()}
    rows["mean, two classes | |"] = table.xs(2, level="classes").mean()
    rows["mean, all | |"] = table.mean()
    print(f"\n| {title} | rows | classes | {' | '.join(table.columns)} |")
    print("|---" + "|--:" * (2 + len(table.columns)) + "|")
    for label, row in rows.items():
        print(f"| {label} | {' | '.join(f'{value:.{digits}f}' for value in row)} |")


def targets(errors: pd.DataFrame, losses: pd.DataFrame) -> dict[str, bool]:
    """Whether each claim holds."""
    mean, binary = errors.mean(), errors.xs(2, level="classes").mean()
    large = losses.query("rows >= 1000")
    ours = ["discrete", "real"]
    return {
        "mean error no worse than scikit-learn's": mean[ours].max() <= mean["scikit-learn"],
        "log loss below scikit-learn's on every table of 1,000 rows or more": (
            large[ours].max(axis=1) < large["scikit-learn"]
        ).all(),
        "real within 0.4 points of XGBoost on two classes": binary.real <= binary.XGBoost + 0.4,
        "letter at most 18%": errors.loc["letter", ours].max(axis=None) <= 18,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds a NAME.parquet for each table")
    paths = [parser.parse_args().folder / f"{name}.parquet" for name in TABLES]
    if absent := [str(path) for path in paths if not path.is_file()]:
        parser.error(f"these tables are missing: {', '.join(absent)}")

    records = []
    for path in paths:
        print(path.stem, file=sys.stderr, flush=True)
        records += measure(path)
    means = pd.DataFrame(records).pivot_table(
        index=["table", "rows", "classes"], columns="model", sort=False
    )
    print_table("test error, %", means["error"], digits=2)
    print_table("test log loss", means["loss"], digits=3)
    print()
    results = targets(means["error"], means["loss"])
    for claim, holds in results.items():
        print(f"{'met' if holds else 'MISSED'}: {claim}")
    return int(not all(results.values()))


if __name__ == "__main__":
    sys.exit(main())
