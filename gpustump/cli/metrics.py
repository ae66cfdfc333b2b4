"""How well a model predicts rows that it was not fitted on, beside how well no model would."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import (
    log_loss,
    mean_tweedie_deviance,
    r2_score,
    roc_auc_score,
    root_mean_squared_error,
)

from gpustump.cli.estimators import loss_of
from gpustump.cli.tables.rows import Rows
from gpustump.cli.terminal import print_section
from gpustump.inputs.arrays import Floats
from gpustump.inputs.labels import read_labels

_JUST_ABOVE_ZERO = 1e-100  # A deviance has no value at a prediction of 0.


def print_metrics(title: str, estimator: Any, rows: Rows) -> None:
    """With no model, every row would get these rows' own class shares, or their own mean."""
    measure = _of_classes if is_classifier(estimator) else _of_numbers
    print_section(title, measure(estimator, rows))


def _line(name: str, with_model: float, with_none: float, form: str = "z.4f") -> list[str]:
    return [name, format(with_model, form), f"({with_none:{form}} with no model)"]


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


def _mean_prediction(rows: Rows, exposure: int | None) -> Floats:
    """The mean target for every row; with exposures, the mean rate times each row's exposure."""
    exposures = np.ones(len(rows)) if exposure is None else rows.features[exposure].to_numpy()
    mean_target = np.average(rows.target.to_numpy(), weights=rows.weights)
    return exposures * (mean_target / np.average(exposures, weights=rows.weights))
