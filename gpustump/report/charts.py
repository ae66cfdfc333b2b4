"""The pictures of a report, as SVG that can stand inside a page."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numpy as np

from gpustump.additive.losses import Pinball
from gpustump.report.canvas import COLOURS, PLAIN, tidy
from gpustump.report.subject import Subject
from gpustump.report.tables import Table
from gpustump.report.terms import draw_terms, room_for_names

_STYLE = {
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "axes.edgecolor": "#8a939c",
    "xtick.color": "#4a545e",
    "ytick.color": "#4a545e",
    "svg.fonttype": "none",  # Text stays text, which a reader can search and copy.
    "svg.hashsalt": "gpustump",
}
_GUIDE: dict[str, Any] = {"color": "#8a939c", "linestyle": ":", "linewidth": 1, "zorder": 0}
_DOTS: dict[str, Any] = {"marker": "o", "markersize": 3.5, "linewidth": 1.3}


@contextmanager
def page_style() -> Iterator[None]:
    """The same look whatever the user's own settings of matplotlib are."""
    from matplotlib import style

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The reader's fonts draw the text.
        yield


def term_chart(subject: Subject, number: int) -> str:
    """A picture of one term, on a scale of its own."""
    model, term = subject.shown, subject.shown.term(number)
    wider, taller = room_for_names(model.features, term)
    has_names = term.is_pair or term.features[0] in model.features.schema.categories
    width, height = 3.8, 2.6 if has_names else 2.1
    if len(subject.outputs) > 1:  # Its table is too wide to stand beside it.
        width, height = 6.5, 2.8
    axes = _new_axes(width + wider, height + taller)
    unit = None if subject.points is None else "points"
    draw_terms(model, [number], subject.outputs, [axes], unit)
    return _as_svg(axes)


def performance_charts(subject: Subject, calibration: Table) -> list[str]:
    """Ranking, calibration and lift, with a point for each band and none for a row."""
    by_class = [list(own) for _, own in groupby(calibration, lambda line: line.get("label"))]
    by_class = [sorted(own, key=lambda line: _rank(subject, line)) for own in by_class]
    drawers = [_draw_ranking, _draw_calibration, _draw_lift]
    if np.isnan([line["lift"] for line in calibration]).all():
        drawers = [_draw_calibration]
    charts = []
    for draw in drawers:
        axes = _new_axes(3.2, 2.9)
        tidy(axes)
        for bands, colour in zip(by_class, COLOURS, strict=False):
            columns = {name: np.array([line[name] for line in bands]) for name in bands[0]}
            draw(axes, subject, columns, colour)
        charts.append(_as_svg(axes))
    return charts


def _rank(subject: Subject, band: dict[str, Any]) -> float:
    """Rises with the prediction. Points may fall with it."""
    return band["expected"] if subject.loss is None else band["low"]


def _draw_ranking(axes: Any, subject: Subject, bands: dict[str, Any], colour: str) -> None:
    sizes = bands.get("exposure", bands["count"])
    if subject.loss is None:
        across, up = (sizes * (1 - bands["actual"]))[::-1], bands["outcome_share"][::-1]
        names = "ROC curve", "false positive rate", "true positive rate"
    else:
        across, up = sizes, bands["outcome_share"]
        whole = "exposure" if "exposure" in bands else "rows"
        names = "Lorenz curve", f"{whole}, lowest prediction first", "share of the outcomes"
    across = across / (across.sum() or np.nan)
    axes.plot(np.r_[0, across.cumsum()], np.r_[0, up.cumsum()], color=colour, **_DOTS)
    axes.plot([0, 1], [0, 1], **_GUIDE)
    axes.set(title=names[0], xlabel=names[1], ylabel=names[2])
    _in_percent(axes.xaxis, axes.yaxis)


def _draw_calibration(axes: Any, subject: Subject, bands: dict[str, Any], colour: str) -> None:
    expected, margins = bands["expected"], 2 * bands["standard_error"]
    is_quantile = isinstance(subject.loss, Pinball)
    across = np.arange(1, len(expected) + 1) if is_quantile else expected
    axes.plot(across, expected, **_GUIDE)
    low, high = (
        np.maximum(expected - margins, 0 if expected.min() > 0 else -np.inf),
        expected + margins,
    )
    axes.fill_between(across, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.plot(across, bands["actual"], color=colour, **_DOTS)
    axes.set(title="Calibration", xlabel="expected", ylabel="actual")
    if is_quantile:
        axes.set(xlabel="band, lowest prediction first", ylabel="share at or below the prediction")
        _in_percent(axes.yaxis)
    elif subject.loss is None:
        _in_percent(axes.xaxis, axes.yaxis)
    axes.locator_params("x", nbins=5, integer=is_quantile)


def _draw_lift(axes: Any, subject: Subject, bands: dict[str, Any], colour: str) -> None:
    sizes = bands.get("exposure", bands["count"])
    bounds = np.r_[0, sizes.cumsum()] / sizes.sum()
    if len(subject.outputs) == 1:
        bars = {"align": "edge", "color": colour, "edgecolor": "white"}
        axes.bar(bounds[:-1], bands["lift"], np.diff(bounds), **bars)
    else:
        axes.stairs(bands["lift"], bounds, baseline=None, color=colour, linewidth=1.3)
    axes.axhline(1, **_GUIDE | {"zorder": 2})
    axes.set_title("Lift")
    axes.set_xlabel("bands, lowest prediction first")
    axes.set_ylabel("outcome, as a multiple of the mean", **PLAIN)
    _in_percent(axes.xaxis)


def _in_percent(*of_axes: Any) -> None:
    from matplotlib.ticker import FuncFormatter

    for axis in of_axes:
        axis.set_major_formatter(FuncFormatter(lambda share, _: f"{round(100 * share, 8):g}%"))


def _new_axes(width: float, height: float) -> Any:
    """Unlike one of pyplot's, this figure opens no window and shows in no notebook."""
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained").subplots()


def _as_svg(axes: Any) -> str:
    text, unsigned = io.StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    axes.figure.savefig(text, format="svg", metadata=unsigned, dpi=200)
    # Inside a page, SVG needs neither its prologue nor its namespaces, which look like links.
    size = re.search(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', text.getvalue())
    assert size is not None
    shapes = re.sub(r"<path [^>]*", _in_fewer_digits, text.getvalue()[size.end() :])
    return f'<svg {size[1]} style="flex-basis: {axes.figure.get_figwidth():.2f}in">{shapes}'


def _in_fewer_digits(path: re.Match[str]) -> str:
    """A hundredth of a point is fine enough, and makes a page much smaller."""
    return re.sub(r"(\.\d\d)\d+", r"\1", path[0]).replace(" \n", "")
