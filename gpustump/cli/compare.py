"""`gpustump compare`."""

from argparse import Namespace
from typing import Any

import numpy as np

from gpustump.adaboost import AdaBoostClassifier
from gpustump.cli.arguments import estimator_parameters
from gpustump.cli.constraints import Constraints
from gpustump.cli.tables.training import read_training
from gpustump.cli.terminal import counted
from gpustump.compare import compare_backends
from gpustump.parameters import check_parameters
from gpustump.text import printable

SYNTHETIC_SHAPE = (100_000, 28)


def run(options: Namespace) -> None:
    """Time the same fit on each backend, on the user's table or on synthetic rows."""
    parameters = estimator_parameters(options)
    check_parameters({**parameters, "repeats": options.repeats})
    if (options.table is None) != (options.target is None):
        raise ValueError("give both TABLE and --target, or neither for synthetic rows")
    estimator = AdaBoostClassifier(**parameters)
    if options.table is None:
        (X, y), source = _synthetic_rows(), "synthetic data"
    else:
        rows = read_training(options)
        X, y, source = rows.features, rows.labels, printable(options.table)
        constraints = Constraints.of(rows, options.positive)
        estimator.set_params(monotonic_cst=constraints.monotonic_cst())
    print(
        f"Timing {counted(estimator.n_estimators, 'round')} on {counted(X.shape[0], 'row')} and "
        f"{counted(X.shape[1], 'feature')} of {source}",
        flush=True,
    )
    print(compare_backends(X, y, estimator, backends=options.backends, repeats=options.repeats))


def _synthetic_rows() -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    X = random.standard_normal(SYNTHETIC_SHAPE, np.float32)
    log_odds = np.sin(2 * X) @ random.standard_normal(X.shape[1])
    return X, random.logistic(size=len(X)) < log_odds
