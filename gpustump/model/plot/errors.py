"""The error by round."""

from typing import Any

import numpy as np

from gpustump.model.ensemble import Ensemble
from gpustump.model.plot.canvas import COLOURS, add_legend, new_figure, short, tidy


def draw_errors(model: Ensemble, boosters: list[int], staged_errors: list[float] | None) -> Any:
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
        _draw_line(axes, [stump.error for stump in model.stumps[booster]], colour)
        for booster, colour in zip(boosters, COLOURS, strict=False)
    ]
    axes.axhline(0.5, color="grey", linestyle=":", linewidth=1)
    axes.set_title("Each round's stump, in training (0.5 is chance)", size="medium")
    axes.set_ylabel("weighted error")
    if len(model.stumps) > 1:
        add_legend(figure, handles, [short(repr(model.boosted_classes[b])) for b in boosters])
    return figure


def _draw_line(axes: Any, errors: list[float], colour: str) -> Any:
    tidy(axes)
    axes.set_xlabel("round")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    marker = "." if len(errors) <= 50 else None
    return axes.plot(np.arange(1, len(errors) + 1), errors, color=colour, marker=marker)[0]
