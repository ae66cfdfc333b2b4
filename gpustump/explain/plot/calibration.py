"""What a model predicts for some rows, against how they turned out."""

from typing import Any

import numpy as np

from gpustump.data.arrays import Floats
from gpustump.explain.monitoring import NewRows
from gpustump.explain.plot.canvas import COLOURS, PLAIN, add_legend, new_figure, short, tidy
from gpustump.explain.words import figure_of
from gpustump.model.additive import AdditiveModel

_GROUPS = 10


def draw_calibration(model: AdditiveModel, rows: NewRows, outputs: list[int]) -> Any:
    """For each output, a point for each tenth of the rows, from the lowest prediction up.

    Rows with an exposure give rates, and tenths of that exposure.
    """
    assert rows.actual is not None
    actual, weights = rows.actual, rows.weights
    outcome, parts = "mean outcome", "tenths of the rows"
    if rows.exposures is not None:
        actual, weights = actual / rows.exposures[:, None], weights * rows.exposures
        outcome, parts = "outcome per unit of exposure", "tenths of the exposure"
    labels = [short(repr(model.output_labels[output])) for output in outputs]
    title = "Predicted against actual"
    if len(outputs) == 1:
        means = (np.average(x[:, outputs[0]], weights=weights) for x in (rows.predicted, actual))
        title = "Predicted {} against actual {} overall".format(*map(figure_of, means))
    figure = new_figure(6.4, 5.2, title)
    axes = figure.subplots()
    tidy(axes)
    handles = []
    for output, colour in zip(outputs, COLOURS, strict=False):
        points = _by_tenth(rows.predicted[:, output], actual[:, output], weights)
        handles.append(axes.errorbar(*points, color=colour, marker="o", elinewidth=0.8))
    low, high = np.sort([*axes.get_xlim(), *axes.get_ylim()])[[0, -1]]
    axes.set(xlim=(low, high), ylim=(low, high))
    handles += axes.plot([low, high], [low, high], color="grey", linestyle=":", zorder=0)

    if model.classes is not None:
        outcome = f"share of {labels[0] if len(labels) == 1 else 'the class'}"
    axes.set_xlabel(f"predicted {outcome}", **PLAIN)
    axes.set_ylabel(f"actual {outcome}, \N{PLUS-MINUS SIGN}2 standard errors", **PLAIN)
    add_legend(figure, handles, [*(labels if len(labels) > 1 else [parts]), "ideal"])
    return figure


def _by_tenth(predicted: Floats, actual: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Each group's mean prediction and outcome, and two standard errors of that outcome.

    Rows with the same prediction stay together, so there may be fewer than ten groups.
    """
    order = np.argsort(predicted)
    shares = weights[order].cumsum() / weights.sum()
    # The allowance keeps rounding from pushing a cut past a row that completes a tenth exactly.
    cuts = predicted[order[shares.searchsorted(np.arange(1, _GROUPS) / _GROUPS - 1e-12)]]
    groups = cuts.searchsorted(predicted)
    sizes = np.bincount(groups, weights)
    shares_of_group = weights / np.where(sizes > 0, sizes, 1)[groups]
    mean_predicted: Any = np.bincount(groups, shares_of_group * predicted)
    mean_actual: Any = np.bincount(groups, shares_of_group * actual)
    variances = np.bincount(groups, (shares_of_group * (actual - mean_actual[groups])) ** 2)
    has_rows = sizes > 0
    return mean_predicted[has_rows], mean_actual[has_rows], 2 * np.sqrt(variances[has_rows])
