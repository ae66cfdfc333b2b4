"""`gpustump fit`, and the rows that it holds out to score on."""

import sys
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from gpustump.backends.by_class import RowsByClass
from gpustump.cli.arguments import DEFAULT_HOLDOUT
from gpustump.cli.models import (
    Constraints,
    check_model_options,
    choose_model,
    column_parameters,
    new_estimator,
    target_rule,
)
from gpustump.cli.options import Options, check_destinations
from gpustump.cli.report import (
    print_columns,
    print_constraints,
    print_metrics,
    print_model_choice,
    print_negative_predictions,
    print_top_terms,
)
from gpustump.cli.tables.files import check_is_table
from gpustump.cli.tables.rows import Rows
from gpustump.cli.tables.scoring import read_new_rows
from gpustump.cli.tables.training import TrainingTable, read_training
from gpustump.cli.terminal import counted
from gpustump.inputs.arrays import Floats
from gpustump.inputs.labels import Labels, read_labels
from gpustump.messages import printable


def run(options: Options) -> None:
    """Fit a model, score it on rows that it has not seen, and save it."""
    _check_options(options)
    began = perf_counter()
    table = read_training(options.table, options.target, target_rule(options), options)
    model_name = choose_model(options, table.has_classes)
    by_class = _sort_by_class(table)
    constraints = Constraints.of(table, options.positive)
    reading_seconds = perf_counter() - began

    estimator = new_estimator(model_name, options)
    fitter = _Fitter(estimator.set_params(**column_parameters(table, constraints)), options)
    print_columns(options.table, table, by_class)
    print_model_choice(model_name, estimator, table, options.has("model_name"))
    print_constraints(constraints)

    n_rows = n_fitted = len(table.rows)
    split = _hold_out(table.rows, by_class, _holdout_share(options), options.random_state or 0)
    if split is not None:
        n_fitted, n_rows = split.n_fitted, split.n_fitted + split.n_held_out
        model = fitter.fit(split.fitted)
        scored = counted(split.n_held_out, "held-out row")
        title = f"Scores on {scored}, after fitting on the other {n_fitted:,}"
        print_metrics(title, model, split.held_out)
    if options.refit or split is None:
        model, n_fitted = fitter.fit(table.rows), n_rows
    if options.test is not None:
        rows = read_new_rows(
            options.test, model, table.notes, options, table.target_name, table.weight_name
        )
        print_metrics(f"Scores on {counted(len(rows), 'row')} of {options.test}", model, rows)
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


@dataclass(frozen=True)
class _Split:
    """In a table of counts, the sizes are of the rows that its lines stand for."""

    fitted: Rows
    held_out: Rows
    n_fitted: int
    n_held_out: int


class _Fitter:
    """Fits, simplifies if the options say so, and adds up the time that this takes."""

    def __init__(self, estimator: Any, options: Options) -> None:
        self._estimator, self.seconds = estimator, 0.0
        self._limits = options.given(["max_lines", "min_share"])

    def fit(self, rows: Rows) -> Any:
        began = perf_counter()
        arguments = rows.features, rows.target, rows.weights
        model = self._estimator.set_params(verbose=sys.stderr.isatty()).fit(*arguments)
        model.set_params(verbose=False)  # So that the saved file is the same from a script.
        if self._limits:
            model = model.simplify(*arguments, **self._limits)
        self.seconds += perf_counter() - began
        return model


def _check_options(options: Options) -> None:
    check_model_options(options)
    options.require_one_of("min_share", "max_lines")
    check_destinations([options.out], [options.table, options.test])
    if options.test is not None:
        if options.holdout or options.refit:
            raise ValueError(
                "--test takes the place of held-out rows, so the model is fitted on all of TABLE; "
                "leave out --holdout and --refit"
            )
        check_is_table(options.test)


def _sort_by_class(table: TrainingTable) -> RowsByClass:
    """The rows of each class, but for those of weight 0. A target of numbers has one class."""
    rows, target = table.rows, f"the target {table.target_name!r}"
    if table.has_classes:
        labels = read_labels(rows.target, len(rows), target)
    else:
        labels = Labels(np.zeros(1), np.zeros(len(rows), np.uint8))
    by_class = RowsByClass.sort(labels, rows.weights)
    has_rows = np.diff(by_class.bounds) > 0
    if table.has_classes and has_rows.sum() < 2:
        raise ValueError(f"{target} needs rows of at least two classes")
    if not has_rows.any():
        raise ValueError("--weight is 0 in every row; give some rows a weight above 0")
    bounds = np.append(0, by_class.bounds[1:][has_rows])
    return RowsByClass(by_class.classes[has_rows], by_class.rows, bounds, by_class.weights)


def _holdout_share(options: Options) -> float:
    if options.test is not None:
        return 0.0
    return DEFAULT_HOLDOUT if options.holdout is None else options.holdout


def _hold_out(rows: Rows, by_class: RowsByClass, share: float, seed: int) -> _Split | None:
    """Set aside that share of each class. None if the share is 0, or no row can be spared."""
    if share == 0 or len(by_class.rows) <= len(by_class.classes):
        return None
    random = np.random.RandomState(seed)
    if rows.weights is not None and _are_counts(rows.weights, rows):
        # Holding out a whole line would hide every case of one outcome in its group.
        spare = rows.weights.astype(np.int64)
        spare[by_class.rows[by_class.bounds[:-1]]] -= 1  # So that every class is fitted on.
        held = random.binomial(spare, share).astype(np.float64)
        if not held.any():
            return None
        kept = rows.weights - held
        fitted, scored = (replace(rows, weights=own).where(own > 0) for own in (kept, held))
        return _Split(fitted, scored, int(kept.sum()), int(held.sum()))
    is_held_out = np.zeros(len(rows), bool)
    is_held_out[by_class.hold_out(share, random).rows] = True
    if not is_held_out.any():
        return None
    fitted, scored = rows.where(~is_held_out), rows.where(is_held_out)
    return _Split(fitted, scored, len(fitted), len(scored))


def _are_counts(weights: Floats, rows: Rows) -> bool:
    """Whether each line stands for a number of rows that have its features and its outcome."""
    if (weights % 1).any() or weights.mean() < 2:
        return False
    n_groups = len(rows.features.group_by(rows.features.column_names).aggregate([]))
    return n_groups <= 0.75 * len(rows)


def _size_of(model: Any, options: Options) -> str:
    if options.max_lines is not None:
        n_lines = sum(line.feature is not None for line in model.scorecard())
        return f"a scorecard of {counted(n_lines, 'line')}"
    if model.model_.history is not None:
        return counted(model.n_estimators_, "round")
    return counted(len(model.model_.terms), "term")


def _print_what_was_saved(options: Options, n_fitted: int, n_rows: int) -> None:
    rows = f"all {n_rows:,} rows"
    if n_fitted < n_rows:
        rows = f"{n_fitted:,} of the {n_rows:,} rows; --refit uses them all"
    if options.out is None:
        print(f"Not saved: give --out MODEL. The model was fitted on {rows}.")
    else:
        print(f"Saved {printable(options.out)}, fitted on {rows}.")
