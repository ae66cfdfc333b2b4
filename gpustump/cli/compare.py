"""`gpustump compare`."""

from typing import Any

import numpy as np

from gpustump.cli.models import (
    Constraints,
    check_model_options,
    choose_model,
    column_parameters,
    new_estimator,
    target_rule,
)
from gpustump.cli.options import Options
from gpustump.cli.tables.training import read_training
from gpustump.cli.terminal import counted
from gpustump.estimators.compare import compare_backends
from gpustump.estimators.parameters import check_parameters
from gpustump.messages import printable

SYNTHETIC_SHAPE = (100_000, 28)

_OPTIONS_OF_A_TABLE = (
    "drop", "categorical", "numeric", "ordered", "special", "weight", "exposure",
    "increasing", "decreasing", "positive", "missing",
)  # fmt: skip


def run(options: Options) -> None:
    """Time the same fit on each backend, on the user's table or on synthetic rows."""
    _check_options(options)
    if options.has("table"):
        table = read_training(options.table, options.target, target_rule(options), options)
        model_name = choose_model(options, table.has_classes, usual="adaboost")
        X, y, weights = table.rows.features, table.rows.target, table.rows.weights
        source = printable(options.table)
        of_columns = column_parameters(table, Constraints.of(table, options.positive))
    else:
        model_name = choose_model(options, has_classes=True, usual="adaboost")
        X, y = _synthetic_rows(has_classes=model_name != "regression")
        weights, source, of_columns = None, "synthetic data", {}
    estimator = new_estimator(model_name, options).set_params(**of_columns)

    work = f"the {model_name} model"
    if model_name == "adaboost":
        work = counted(estimator.n_estimators, "round")
    n_features = X.shape[1] - options.has("exposure")
    shape = f"{counted(X.shape[0], 'row')} and {counted(n_features, 'feature')}"
    print(f"Timing {work} on {shape} of {source}", flush=True)
    backends, repeats = options.backends, options.repeats
    print(
        compare_backends(X, y, estimator, backends=backends, repeats=repeats, sample_weight=weights)
    )


def _check_options(options: Options) -> None:
    check_model_options(options)
    check_parameters({"repeats": options.repeats})
    if options.has("table") != options.has("target"):
        raise ValueError("give both TABLE and --target, or neither for synthetic rows")
    if not options.has("table"):
        given = list(options.given(_OPTIONS_OF_A_TABLE))
        given += ["interactions"] if options.listed_pairs() else []
        if given:
            raise ValueError(f"--{given[0]} is about a table's columns; give TABLE and --target")


def _synthetic_rows(has_classes: bool) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    X = random.standard_normal(SYNTHETIC_SHAPE, np.float32)
    signal = np.sin(2 * X) @ random.standard_normal(X.shape[1])
    if has_classes:
        return X, random.logistic(size=len(X)) < signal
    means = np.exp(signal / signal.std() / 2)
    return X, random.gamma(shape=4, scale=means / 4)  # Above 0, as every loss accepts.
