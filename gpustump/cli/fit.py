"""`gpustump fit`."""

from __future__ import annotations

import sys
from argparse import Namespace
from time import perf_counter

import numpy as np

from gpustump.adaboost import AdaBoostClassifier
from gpustump.boosting.by_class import RowsByClass
from gpustump.cli.arguments import estimator_parameters
from gpustump.cli.constraints import Constraints
from gpustump.cli.output import check_destination
from gpustump.cli.report import print_columns, print_metrics, print_top_features
from gpustump.cli.tables.training import TrainingFile, read_training
from gpustump.cli.terminal import counted
from gpustump.data.arrays import Flags
from gpustump.data.labels import read_labels
from gpustump.export.format.saved import Saved, write_saved
from gpustump.parameters import check_parameters
from gpustump.text import printable


def run(options: Namespace) -> None:
    """Fit on most rows, score on the rest, and save the model."""
    parameters = estimator_parameters(options)
    check_parameters(parameters)
    check_destination(options.out, options.table)
    began = perf_counter()
    everything = read_training(options)
    examples = _group_by_class(everything)
    constraints = Constraints.of(everything, options.positive)
    reading = perf_counter() - began
    print_columns(options.table, everything, examples)
    constraints.print()

    began = perf_counter()
    model = AdaBoostClassifier(**parameters, monotonic_cst=constraints.monotonic_cst())
    n_rows = len(everything.labels)
    held_out = _hold_out(n_rows, examples, options.holdout, options.random_state or 0)
    n_fitted = n_rows - int(held_out.sum())
    _fit(model, everything, ~held_out)
    fitting = perf_counter() - began
    if n_fitted < n_rows:
        unseen = everything.where(held_out)
        print_metrics(unseen, model.classes_, model.predict_proba(unseen.features), n_fitted)
    if n_fitted < n_rows and options.refit:
        began, n_fitted = perf_counter(), n_rows
        _fit(model, everything, np.ones(n_rows, bool))
        fitting += perf_counter() - began
    if options.out is not None:
        estimator = type(model).__name__, model.get_params(), model.backend_, model.model_
        write_saved(options.out, Saved(*estimator, everything.notes.to_json()))

    print_top_features(model)
    print(
        f"Backend: {model.backend_}. Read in {reading:.2f} s; "
        f"fitted {counted(model.n_estimators_, 'round')} in {fitting:.2f} s."
    )
    rows = f"all {n_rows:,} rows"
    if n_fitted < n_rows:
        rows = f"{n_fitted:,} of the {n_rows:,} rows; --refit uses them all"
    if options.out is None:
        print(f"Not saved: give --out MODEL. The model was fitted on {rows}.")
    else:
        print(f"Saved {printable(options.out)}, fitted on {rows}.")


def _group_by_class(rows: TrainingFile) -> RowsByClass:
    weights = None if rows.weights is None else rows.weights.to_numpy()
    labels = read_labels(rows.labels, len(rows.labels), f"the target {rows.target!r}")
    examples = RowsByClass.sort(labels, weights)
    if np.count_nonzero(np.diff(examples.bounds)) < 2:
        raise ValueError(f"the target {rows.target!r} needs rows of at least two classes")
    has_rows = np.diff(examples.bounds) > 0
    bounds = np.append(0, examples.bounds[1:][has_rows])
    return RowsByClass(examples.classes[has_rows], examples.rows, bounds, examples.weights)


def _hold_out(n_rows: int, examples: RowsByClass, share: float, seed: int) -> Flags:
    """Mark that share of each class, unless no class has a row to spare."""
    held_out = np.zeros(n_rows, bool)
    if share > 0 and len(examples.rows) > len(examples.classes):
        held_out[examples.hold_out(share, np.random.RandomState(seed))[1].rows] = True
    return held_out


def _fit(model: AdaBoostClassifier, rows: TrainingFile, chosen: Flags) -> None:
    """A weight of zero leaves a row out as removing it would, with no copy of the table."""
    weights = chosen * (1.0 if rows.weights is None else rows.weights.to_numpy())
    model.set_params(verbose=sys.stderr.isatty())
    model.fit(rows.features, rows.labels, weights)
    model.set_params(verbose=False)  # So that the saved file is the same from a script.
