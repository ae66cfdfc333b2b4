"""`gpustump compare`."""

from argparse import Namespace
from typing import Any

import numpy as np

from gpustump.cli.arguments import is_given
from gpustump.cli.constraints import Constraints
from gpustump.cli.models import (
    check_model_options,
    choose_model,
    lists_pairs,
    new_estimator,
    target_rule,
)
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


def run(options: Namespace) -> None:
    """Time the same fit on each backend, on the user's table or on synthetic rows."""
    _check_options(options)
    fit_arguments: dict[str, Any] = {}
    if options.table is None:
        model_name = choose_model(options, has_classes=True, usual="adaboost")
        X, y = _synthetic_rows(has_classes=model_name != "regression")
        source, of_columns = "synthetic data", {}
    else:
        table = read_training(options, target_rule(options))
        model_name = choose_model(options, table.has_classes, usual="adaboost")
        X, y, source = table.rows.features, table.rows.target, printable(options.table)
        fit_arguments = {"sample_weight": table.rows.weights}
        constraints = Constraints.of(table, options.positive)
        of_columns = table.parameters() | {"monotonic_cst": constraints.monotonic_cst()}
    estimator = new_estimator(model_name, options, of_columns)

    work = f"the {model_name} model"
    if model_name == "adaboost":
        work = counted(estimator.n_estimators, "round")
    n_features = X.shape[1] - is_given(options, "exposure")
    shape = f"{counted(X.shape[0], 'row')} and {counted(n_features, 'feature')}"
    print(f"Timing {work} on {shape} of {source}", flush=True)
    backends, repeats = options.backends, options.repeats
    print(compare_backends(X, y, estimator, backends=backends, repeats=repeats, **fit_arguments))


def _check_options(options: Namespace) -> None:
    check_model_options(options)
    check_parameters({"repeats": options.repeats})
    if (options.table is None) != (options.target is None):
        raise ValueError("give both TABLE and --target, or neither for synthetic rows")
    if options.table is None:
        given = [option for option in _OPTIONS_OF_A_TABLE if is_given(options, option)]
        given += ["interactions"] if lists_pairs(options) else []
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
