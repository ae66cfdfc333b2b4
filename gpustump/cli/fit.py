"""`gpustump fit`."""

from __future__ import annotations

import sys
from argparse import Namespace
from time import perf_counter

import numpy as np

from gpustump.adaboost import AdaBoostClassifier
from gpustump.cli.arguments import estimator_parameters
from gpustump.cli.output import check_destination
from gpustump.cli.report import print_columns, print_metrics, print_top_features
from gpustump.cli.tables.training import Training, read_training
from gpustump.cli.terminal import counted
from gpustump.data.examples import Examples
from gpustump.data.labels import read_labels
from gpustump.model.ranges import printable
from gpustump.parameters import check_parameters


def run(options: Namespace) -> None:
    """Fit on most rows, score on the rest, and save the model."""
    parameters = estimator_parameters(options)
    check_parameters(parameters)
    check_destination(options.out, options.table)
    began = perf_counter()
    everything = read_training(options)
    examples = _group_by_class(everything)
    reading = perf_counter() - began
    print_columns(options.table, everything, examples)

    began = perf_counter()
    model = AdaBoostClassifier(**parameters, monotonic_cst=everything.directions)
    fitted, held_out = _split(everything, examples, options.holdout, options.random_state or 0)
    _fit(model, fitted)
    fitting = perf_counter() - began
    if held_out is not None:
        probabilities = model.predict_proba(held_out.features)
        print_metrics(held_out, model.classes_, probabilities, len(fitted.labels))
    if held_out is not None and options.refit:
        began = perf_counter()
        _fit(model, fitted := everything)
        fitting += perf_counter() - began
    if options.out is not None:
        model.save(options.out)

    print_top_features(model)
    print(
        f"Backend: {model.backend_}. Read in {reading:.2f} s; "
        f"fitted {counted(model.n_estimators_, 'round')} in {fitting:.2f} s."
    )
    n_rows = len(everything.labels)
    rows = f"all {n_rows:,} rows"
    if fitted is not everything:
        rows = f"{len(fitted.labels):,} of the {n_rows:,} rows; --refit uses them all"
    if options.out is None:
        print(f"Not saved: give --out MODEL. The model was fitted on {rows}.")
    else:
        print(f"Saved {printable(options.out)}, fitted on {rows}.")


def _group_by_class(rows: Training) -> Examples:
    weights = None if rows.weights is None else rows.weights.to_numpy()
    labels = read_labels(rows.labels, len(rows.labels), f"the target {rows.target!r}")
    examples = Examples.group(labels, weights)
    if np.count_nonzero(np.diff(examples.bounds)) < 2:
        raise ValueError(f"the target {rows.target!r} needs rows of at least two classes")
    return examples.for_training()


def _split(
    rows: Training, examples: Examples, share: float, seed: int
) -> tuple[Training, Training | None]:
    """Hold out that share of each class, unless no class has a row to spare."""
    if share == 0 or len(examples.rows) == len(examples.classes):
        return rows, None
    held_out = np.zeros(len(rows.labels), bool)
    held_out[examples.hold_out(share, np.random.RandomState(seed))[1].rows] = True
    return rows.where(~held_out), rows.where(held_out)


def _fit(model: AdaBoostClassifier, rows: Training) -> None:
    model.set_params(verbose=sys.stderr.isatty())
    model.fit(rows.features, rows.labels, rows.weights)
    model.set_params(verbose=False)  # So that the saved file is the same from a script.
