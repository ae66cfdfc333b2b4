"""`gpustump fit`."""

from __future__ import annotations

import sys
from argparse import Namespace
from time import perf_counter
from typing import Any

from gpustump.cli.arguments import DEFAULT_HOLDOUT, is_given, require_one_of
from gpustump.cli.constraints import Constraints
from gpustump.cli.estimators import check_model_options, choose_model, new_estimator, target_rule
from gpustump.cli.holdout import hold_out, sort_by_class
from gpustump.cli.metrics import print_metrics
from gpustump.cli.output import check_destination
from gpustump.cli.report import (
    print_columns,
    print_model_choice,
    print_negative_predictions,
    print_top_terms,
)
from gpustump.cli.tables.files import check_is_table
from gpustump.cli.tables.new_rows import read_new_rows
from gpustump.cli.tables.rows import Rows
from gpustump.cli.tables.training import TrainingTable, read_training
from gpustump.cli.terminal import counted
from gpustump.messages import printable


def run(options: Namespace) -> None:
    """Fit a model, score it on rows that it has not seen, and save it."""
    _check_options(options)
    began = perf_counter()
    table = read_training(options, target_rule(options))
    model_name = choose_model(options, table.has_classes)
    by_class = sort_by_class(table)
    constraints = Constraints.of(table, options.positive)
    reading_seconds = perf_counter() - began

    of_columns = table.parameters() | {"monotonic_cst": constraints.monotonic_cst()}
    fitter = _Fitter(new_estimator(model_name, options, of_columns), options)
    print_columns(options.table, table, by_class)
    print_model_choice(model_name, fitter.estimator, table, is_given(options, "model_name"))
    constraints.print()

    n_rows = n_fitted = len(table.rows)
    split = hold_out(table.rows, by_class, _holdout_share(options), options.random_state or 0)
    if split is not None:
        n_fitted, n_rows = split.n_fitted, split.n_fitted + split.n_held_out
        model = fitter.fit(split.fitted)
        scored = counted(split.n_held_out, "held-out row")
        title = f"Scores on {scored}, after fitting on the other {n_fitted:,}"
        print_metrics(title, model, split.held_out)
    if options.refit or split is None:
        model, n_fitted = fitter.fit(table.rows), n_rows
    if options.test is not None:
        _score_test_table(model, table, options)
    if options.out is not None:
        model.notes_ = table.notes.to_json()
        model.save(options.out)

    if not table.has_classes:
        print_negative_predictions(model, table.rows)
    print_top_terms(model)
    print(
        f"Backend: {model.backend_}. Read in {reading_seconds:.2f} s; "
        f"fitted {_size_of(model, options)} in {fitter.seconds:.2f} s."
    )
    _print_what_was_saved(options, n_fitted, n_rows)


class _Fitter:
    """Fits, simplifies if the options say so, and adds up the time that this takes."""

    def __init__(self, estimator: Any, options: Namespace) -> None:
        self.estimator, self.seconds = estimator, 0.0
        limits = ("max_lines", "min_share")
        self._limits = {name: getattr(options, name) for name in limits if is_given(options, name)}

    def fit(self, rows: Rows) -> Any:
        began = perf_counter()
        arguments = rows.features, rows.target, rows.weights
        model = self.estimator.set_params(verbose=sys.stderr.isatty()).fit(*arguments)
        model.set_params(verbose=False)  # So that the saved file is the same from a script.
        if self._limits:
            model = model.simplify(*arguments, **self._limits)
        self.seconds += perf_counter() - began
        return model


def _check_options(options: Namespace) -> None:
    check_model_options(options)
    require_one_of(options, "min_share", "max_lines")
    check_destination(options.out, options.table, options.test)
    if options.test is not None:
        if options.holdout or options.refit:
            raise ValueError(
                "--test takes the place of held-out rows, so the model is fitted on all of TABLE; "
                "leave out --holdout and --refit"
            )
        check_is_table(options.test)


def _holdout_share(options: Namespace) -> float:
    if options.test is not None:
        return 0.0
    return DEFAULT_HOLDOUT if options.holdout is None else options.holdout


def _score_test_table(model: Any, table: TrainingTable, options: Namespace) -> None:
    rows = read_new_rows(
        options.test, model, table.notes, options, table.target_name, table.weight_name
    )
    print_metrics(f"Scores on {counted(len(rows), 'row')} of {options.test}", model, rows)


def _size_of(model: Any, options: Namespace) -> str:
    if options.max_lines is not None:
        n_lines = sum(line.feature is not None for line in model.scorecard())
        return f"a scorecard of {counted(n_lines, 'line')}"
    if model.model_.history is not None:
        return counted(model.n_estimators_, "round")
    return counted(len(model.model_.terms), "term")


def _print_what_was_saved(options: Namespace, n_fitted: int, n_rows: int) -> None:
    rows = f"all {n_rows:,} rows"
    if n_fitted < n_rows:
        rows = f"{n_fitted:,} of the {n_rows:,} rows; --refit uses them all"
    if options.out is None:
        print(f"Not saved: give --out MODEL. The model was fitted on {rows}.")
    else:
        print(f"Saved {printable(options.out)}, fitted on {rows}.")
