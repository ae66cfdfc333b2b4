"""The error by round."""

from typing import Any

import numpy as np

from gpustump.explain.plot.canvas import COLOURS, add_legend, new_figure, short, tidy
from gpustump.model.additive import AdditiveModel
from gpustump.model.history import History


def draw_errors(
    model: AdditiveModel, history: History, outputs: list[int], staged_errors: list[float] | None
) -> Any:
    """Each stump's weighted error and, if it was measured on some rows, the model's error."""
    n_panels = 1 if staged_errors is None else 2
    figure = new_figure(1.6 + 4.8 * n_panels, 3.8, "Error by round")
    panels = figure.subplots(1, n_panels, squeeze=False, sharex=True)[0]
    if staged_errors is not None:
        _draw_line(panels[0], staged_errors, "black")
        panels[0].set_title("The model so far, on the rows given", size="medium")
        panels[0].set_ylabel("share of rows misclassified")

    axes = panels[-1]
    handles = [
        _draw_line(axes, [stump.error for stump in history.stumps[output]], colour)
        for output, colour in zip(outputs, COLOURS, strict=False)
    ]
    axes.axhline(0.5, color="grey", linestyle=":", linewidth=1)
    axes.set_title("Each round's stump, in training (0.5 is chance)", size="medium")
    axes.set_ylabel("weighted error")
    if model.n_outputs > 1:
        add_legend(figure, handles, [short(repr(model.output_labels[b])) for b in outputs])
    return figure


def _draw_line(axes: Any, errors: list[float], colour: str) -> Any:
    tidy(axes)
    axes.set_xlabel("round")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    marker = "." if len(errors) <= 50 else None
    return axes.plot(np.arange(1, len(errors) + 1), errors, color=colour, marker=marker)[0]
