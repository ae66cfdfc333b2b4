"""What `fit` prints about the table as it was read, and about the model."""

from __future__ import annotations

from pathlib import Path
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
from gpustump.cli.extras import pa, pc
from gpustump.cli.models import Constraints
from gpustump.cli.tables.kinds import Kind
from gpustump.cli.tables.rows import Rows
from gpustump.cli.tables.targets import MOST_NUMBERS_AS_CLASSES, loss_of
from gpustump.cli.tables.training import TrainingTable
from gpustump.cli.terminal import counted, listing, print_section
from gpustump.inputs.arrays import Floats
from gpustump.inputs.labels import read_labels

_MOST_COLUMNS_SHOWN = 50
_MOST_CLASSES_SHOWN = 4
_N_TOP = 10
_FULL_BAR = 40  # characters
_JUST_ABOVE_ZERO = 1e-100  # A deviance has no value at a prediction of 0.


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
