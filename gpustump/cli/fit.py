"""`gpustump fit`, and what it prints about the table as it was read and about the model."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import (
    log_loss,
    mean_pinball_loss,
    mean_tweedie_deviance,
    r2_score,
    roc_auc_score,
    root_mean_squared_error,
)

from gpustump.backends.by_class import RowsByClass
from gpustump.cli.arguments import DEFAULT_HOLDOUT
from gpustump.cli.extras import pa, pc
from gpustump.cli.models import (
    Constraints,
    check_model_options,
    choose_model,
    column_parameters,
    new_estimator,
    target_rule,
)
from gpustump.cli.options import Options, check_destinations
from gpustump.cli.tables.files import check_is_table
from gpustump.cli.tables.formats import Kind
from gpustump.cli.tables.rows import Rows
from gpustump.cli.tables.scoring import read_new_rows
from gpustump.cli.tables.targets import MOST_NUMBERS_AS_CLASSES, loss_of
from gpustump.cli.tables.training import TrainingTable, read_training
from gpustump.cli.terminal import counted, listing, print_section
from gpustump.inputs.arrays import Floats
from gpustump.inputs.labels import Labels, read_labels
from gpustump.messages import printable

_MOST_COLUMNS_SHOWN = 50
_MOST_CLASSES_SHOWN = 4
_N_TOP = 10
_FULL_BAR = 40  # characters
_JUST_ABOVE_ZERO = 1e-100  # A deviance has no value at a prediction of 0.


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


def print_columns(path: Path, table: TrainingTable, by_class: RowsByClass) -> None:
    """Print how the file was read, so that a misreading shows before the fit."""
    kinds, rows = table.kinds, table.rows
    # In a wide table, the columns that are not plain numbers are the ones to check.
    shown = sorted(kinds, key=lambda name: kinds[name] == "number")[:_MOST_COLUMNS_SHOWN]
    lines = [_feature_line(table, name) for name in kinds if name in shown]
    if hidden_kinds := sorted({kinds[name] for name in kinds if name not in shown}):
        lines.append([f"and {len(kinds) - len(shown):,} more", ", ".join(hidden_kinds), "", ""])
    lines += [[name, "unused", "", reason] for name, reason in table.unused.items()]
    if (exposure := table.exposure_name) is not None:
        lines.append([exposure, "exposure", "", _range_and_mean(rows.features[exposure])])
    target = _class_sizes(by_class) if table.has_classes else _range_and_mean(rows.target)
    lines.append([table.target_name, "target", "", target])
    print_section(f"Read {counted(len(rows), 'row')} of {path} ({table.description})", lines)


def print_model_choice(name: str, estimator: Any, table: TrainingTable, is_named: bool) -> None:
    """Print which model will be fitted, and if --model did not name it, what else could be."""
    target, hint = table.rows.target, ""
    if table.has_classes:
        n_classes = len(target.unique())
        if not is_named and pa.types.is_integer(target.type) and n_classes > 2:
            hint = (
                f" Each of the {n_classes} numbers is a class; --model regression predicts a mean."
            )
        print(f"Model: {name}.{hint}\n")
        return
    numbers = np.unique(target)
    are_few_and_whole = len(numbers) <= MOST_NUMBERS_AS_CLASSES and (numbers % 1 == 0).all()
    if not is_named and estimator.loss == "squared_error" and are_few_and_whole:
        hint = f" If the {len(numbers)} numbers name classes, give --model additive."
    print(f"Model: regression, with the {estimator.loss} loss.{hint}\n")


def print_constraints(constraints: Constraints) -> None:
    """Print what each constraint means, if there are any."""
    lines = [
        [name, f"a rise never {'lowers' if direction > 0 else 'raises'} it"]
        for name, direction in constraints.directions.items()
    ]
    if lines:
        print_section(f"Constraints on {constraints.subject}", lines)


def print_metrics(title: str, estimator: Any, rows: Rows) -> None:
    """With no model, every row would get these rows' own class shares, mean or quantile."""
    if is_classifier(estimator):
        lines = _of_classes(estimator, rows)
    elif estimator.loss == "quantile":
        lines = _of_quantile(estimator, rows)
    else:
        lines = _of_numbers(estimator, rows)
    print_section(title, lines)


def print_negative_predictions(regressor: Any, rows: Rows) -> None:
    """Say so if the model predicts below 0 for a target that never is."""
    lowest = np.min(rows.target.to_numpy())
    if regressor.loss != "squared_error" or lowest < 0:
        return
    if n_negative := int((regressor.predict(rows.features) < 0).sum()):
        losses = "gamma or poisson" if lowest > 0 else "poisson or tweedie"
        print(
            f"The prediction is negative for {n_negative:,} of the {len(rows):,} rows, though the "
            f"target never is. --loss {losses} keeps it above 0.\n"
        )


def print_top_terms(estimator: Any) -> None:
    """Print the features with the largest shares of importance, and then the pairs."""
    names = estimator.feature_names_in_.tolist()
    lines = _bars(names, estimator.feature_importances_)
    print_section("Top features", lines or [["none: no column helps to predict the target"]])
    pairs = [" & ".join(pair) for pair in estimator.terms_[len(names) :]]
    if lines := _bars(pairs, estimator.term_importances_[len(names) :]):
        print_section("Top pairs (each also counts towards its two features above)", lines)


def _feature_line(table: TrainingTable, name: str) -> list[str]:
    column, kind, unit = table.rows.features[name], table.kinds[name], table.notes.units.get(name)
    n_missing = pc.sum(column.is_null(nan_is_null=True)).as_py()
    if name in table.special_values:
        values = _range_and_codes(column.to_numpy(), table.special_values[name])
    else:
        values = _describe_values(column, kind)
    missing = f"{n_missing:,} missing" if n_missing else ""
    return [name, f"{kind} ({unit})" if unit else kind, missing, values]


def _describe_values(column: pa.ChunkedArray, kind: Kind) -> str:
    if kind in ("text", "code", "ordered"):
        labels = column.chunk(0).dictionary
        if kind == "ordered":
            lowest, highest = (listing([labels[end].as_py()], width=20) for end in (0, -1))
            return f"{counted(len(labels), 'value')}, from {lowest} to {highest}"
        first_few = listing(labels[:3].to_pylist(), width=20)
        return f"{counted(len(labels), 'value')}: {first_few}" + ", ..." * (len(labels) > 3)
    if kind == "boolean":
        return ""
    if kind == "duration":
        ends = [end.cast(column.type) for end in pc.min_max(column.cast(pa.int64())).values()]
    elif pa.types.is_floating(column.type):  # NumPy is ten times as fast as Arrow here.
        ends = [pa.scalar(end.reduce(column.to_numpy())) for end in (np.fmin, np.fmax)]
    else:
        ends = list(pc.min_max(column).values())
    if kind == "date":
        return " to ".join(str(end.cast(pa.string()))[:10] for end in ends)
    form = ".7g" if kind == "number" else ""
    return " to ".join(format(end.as_py(), form) for end in ends)


def _range_and_codes(values: Any, codes: list[float]) -> str:
    numbers = values.astype(np.float64)
    is_special = np.isin(numbers, codes)
    ordinary = numbers[~is_special & ~np.isnan(numbers)]
    parts = [f"{ordinary.min():.7g} to {ordinary.max():.7g}"] if len(ordinary) else []
    return ", ".join([*parts, f"{is_special.sum():,} special"])


def _range_and_mean(values: Any) -> str:
    numbers = np.asarray(values)
    return f"{numbers.min():.7g} to {numbers.max():.7g}, mean {numbers.mean():.7g}"


def _class_sizes(by_class: RowsByClass) -> str:
    if len(by_class.classes) > _MOST_CLASSES_SHOWN:
        return f"{len(by_class.classes)} classes"
    sizes = zip(by_class.classes.tolist(), np.diff(by_class.bounds).tolist(), strict=True)
    return ", ".join(f"{label!r} ({size:,})" for label, size in sizes)


def _of_classes(classifier: Any, rows: Rows) -> list[list[str]]:
    classes, weights = classifier.classes_, rows.weights
    probabilities = classifier.predict_proba(rows.features)
    truth = read_labels(rows.target, len(rows)).recode(classes, "the target").codes
    shares = np.bincount(truth, weights, len(classes))
    shares = shares / shares.sum()
    present = np.flatnonzero(shares)

    accuracy = np.average(probabilities.argmax(axis=1) == truth, weights=weights)
    loss = log_loss(truth, probabilities, sample_weight=weights, labels=range(len(classes)))
    entropy = -shares[present] @ np.log(shares[present])
    auc = ["AUC", "none", "(it needs two classes among these rows)"]
    if len(present) > 1:
        areas = [
            roc_auc_score(truth == code, probabilities[:, code], sample_weight=weights)
            for code in (present[1:] if len(classes) == 2 else present)
        ]
        auc = ["AUC", f"{np.mean(areas):.4f}", "(mean over classes)" if len(classes) > 2 else ""]
    return [_line("accuracy", accuracy, shares.max()), auc, _line("log loss", loss, entropy)]


def _of_numbers(regressor: Any, rows: Rows) -> list[list[str]]:
    truth, weights, power = rows.target.to_numpy(), rows.weights, loss_of(regressor).power
    with_model = regressor.predict(rows.features)
    with_none = _mean_prediction(rows, regressor.model_.fitted_with.exposure)
    if power > 0:
        with_none = np.maximum(with_none, _JUST_ABOVE_ZERO)

    def measured(metric: Any, **settings: float) -> tuple[float, float]:
        return (
            metric(truth, with_model, sample_weight=weights, **settings),
            metric(truth, with_none, sample_weight=weights, **settings),
        )

    r2 = ["R²", "none", "(it needs two different targets among these rows)"]
    if truth.min() < truth.max():
        r2 = _line("R²", *measured(r2_score))
    return [
        _line("RMSE", *measured(root_mean_squared_error), form=",.6g"),
        r2,
        _line("deviance", *measured(mean_tweedie_deviance, power=power), form=",.6g"),
        [
            "mean",
            f"{np.average(with_model, weights=weights):,.6g}",
            f"(predicted; the actual mean is {np.average(truth, weights=weights):,.6g})",
        ],
    ]


def _of_quantile(regressor: Any, rows: Rows) -> list[list[str]]:
    truth, weights, quantile = rows.target.to_numpy(), rows.weights, regressor.quantile
    with_model = regressor.predict(rows.features)
    constant = np.quantile(truth, quantile, weights=weights, method="inverted_cdf")
    loss, loss_with_none = (
        mean_pinball_loss(truth, predicted, sample_weight=weights, alpha=quantile)
        for predicted in (with_model, np.full(len(truth), constant))
    )
    coverage = np.average(truth <= with_model, weights=weights)
    return [
        _line("pinball loss", loss, loss_with_none, form=",.6g"),
        ["coverage", f"{coverage:.4f}", f"(at or below the prediction; the aim is {quantile:g})"],
    ]


def _line(name: str, with_model: float, with_none: float, form: str = "z.4f") -> list[str]:
    return [name, format(with_model, form), f"({with_none:{form}} with no model)"]


def _mean_prediction(rows: Rows, exposure: int | None) -> Floats:
    """The mean target for every row; with exposures, the mean rate times each row's exposure."""
    exposures = np.ones(len(rows)) if exposure is None else rows.features[exposure].to_numpy()
    mean_target = np.average(rows.target.to_numpy(), weights=rows.weights)
    return exposures * (mean_target / np.average(exposures, weights=rows.weights))


def _bars(names: list[str], shares: Floats) -> list[list[str]]:
    top = [place for place in np.argsort(-shares, kind="stable")[:_N_TOP] if shares[place]]
    return [[names[p], f"{shares[p]:6.1%}", "#" * round(_FULL_BAR * shares[p])] for p in top]
