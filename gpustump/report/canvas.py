"""What the pictures have in common: the figure, the colours, the axes and the user's text."""

import math
from typing import Any

import numpy as np

from gpustump.inputs.arrays import Floats
from gpustump.messages import printable

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
"""Okabe and Ito's, which stay distinct to colour-blind readers."""

GREY = "#dedede"

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties under which dollar signs and backslashes are drawn as they are."""

_BARS = 36
_DAY = 86400
_LARGEST_LOG = 200  # Even ticks beyond exp of this are finite.
_DURATIONS = {"days": _DAY, "hours": 3600, "minutes": 60, "seconds": 1}


def new_figure(width: float, height: float, title: str) -> Any:
    """An empty figure of this many inches, which `pyplot.show` will show."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            'plot() needs matplotlib; install the plot extra: pip install ".[plot]"'
        ) from error
    figure = pyplot.figure(figsize=(width, height), layout="constrained")
    figure.suptitle(title, **PLAIN)
    return figure


def tidy(axes: Any) -> None:
    """Leave only the left and bottom of the frame."""
    axes.spines[["top", "right"]].set_visible(False)


def short(text: object, length: int = 40) -> str:
    """The user's text on one line, with its middle left out if it is too long."""
    line = printable(text)
    return line if len(line) <= length else f"{line[: length // 2]}…{line[1 - length // 2 :]}"


def add_legend(figure: Any, handles: list[Any], labels: list[str]) -> None:
    """A legend under the panels."""
    place = "outside lower center"
    legend = figure.legend(handles, labels, loc=place, ncols=len(labels), frameon=False)
    for text in legend.get_texts():
        text.set(**PLAIN)


def fits_an_axis(edges: Floats, is_date: bool) -> bool:
    """Whether these thresholds give a scale that matplotlib can do arithmetic on."""
    if len(edges) < 2 or (largest := np.abs(edges).max()) > (2e10 if is_date else 1e150):
        return False
    return bool(edges[-1] - edges[0] > max(1 if is_date else 1e-150, largest * 1e-12))


def distribution(edges: Floats, sizes: Floats, steps: Floats) -> tuple[Floats, Floats]:
    """Bounds of bins that cover every step and nearly all rows, and the share of rows below each.

    The model keeps no lowest or highest value, so an end bin is as wide as the next one.
    """
    bounds = np.r_[2 * edges[0] - edges[1], edges, 2 * edges[-1] - edges[-2]]
    shares = np.r_[0, sizes.cumsum()] / sizes.sum()
    # An edited cut point may lie beyond every training row.
    margin = (bounds[-1] - bounds[0]) / 20
    if len(steps) and steps[0] <= bounds[0]:
        bounds, shares = np.r_[steps[0] - margin, bounds], np.r_[0, shares]
    if len(steps) and steps[-1] >= bounds[-1]:
        bounds, shares = np.r_[bounds, steps[-1] + margin], np.r_[shares, 1]
    first, last = shares.searchsorted(0.01, "right") - 1, shares.searchsorted(0.99)
    if len(steps):
        first = min(first, bounds.searchsorted(steps[0]) - 1)
        last = max(last, bounds.searchsorted(steps[-1], "right"))
    return bounds[first : last + 1], shares[first : last + 1]


def crowds_zero(bounds: Floats, shares: Floats, steps: Floats) -> bool:
    """Whether most rows and most steps are so near zero that a linear axis would hide them."""
    near = 0.1 * (bounds[-1] - bounds[0])
    quartiles = np.interp([0.25, 0.75], shares, bounds)
    return bool(np.abs(quartiles).max() < near and 2 * (np.abs(steps) < near).sum() >= len(steps))


def set_axis(axes: Any, unit: str, bounds: Floats, logarithmic: bool) -> float:
    """Choose the scale and ticks, and return how many of the model's units make one of the axis."""
    if unit == "date":
        from matplotlib import dates

        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
        return _DAY
    span, per_unit = bounds[-1] - bounds[0], 1
    if unit == "duration":
        name = next((name for name, size in _DURATIONS.items() if span >= 3 * size), "seconds")
        axes.set_xlabel(name, size="small")
        per_unit = _DURATIONS[name]
    if logarithmic:
        smallest = max(np.abs(bounds[1:-1]).min(initial=span), 1e-6 * span) / per_unit
        axes.set_xscale("symlog", linthresh=10 ** math.ceil(math.log10(smallest)))
        axes.xaxis.get_major_locator().set_params(numticks=6)
        if np.abs(bounds).max() / per_unit < 1e6:
            axes.xaxis.set_major_formatter("{x:,g}")
    else:
        axes.locator_params("x", nbins=5, steps=[1, 2, 5, 10], integer=True)
    return per_unit


def label_with_factors(axis: Any) -> None:
    """Mark round factors on an axis of logarithms, whose limits have been set."""
    from matplotlib.ticker import LogLocator, MaxNLocator

    low, high = np.exp(np.clip(axis.get_view_interval(), -_LARGEST_LOG, _LARGEST_LOG))
    locator: Any = MaxNLocator(8, steps=[1, 2, 5, 10])
    if high > 8 * low:
        locator = LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,), numticks=7)
    factors = [factor for factor in locator.tick_values(low, high) if low <= factor <= high]
    axis.set_ticks(np.log(factors), [f"{factor:,.7g}" for factor in factors])


def draw_histogram(axes: Any, bounds: Floats, shares: Floats) -> None:
    """Draw the rows behind a panel, from what `distribution` gives."""
    places = axes.xaxis.get_transform().transform(bounds)
    # Bars end where bins do, or a column of whole numbers would look like a comb.
    grid = np.linspace(places[0], places[-1], _BARS + 1)
    ends = np.unique(np.abs(grid[:, None] - places).argmin(axis=1))
    heights = np.diff(shares[ends]) / np.diff(places[ends])
    axes.stairs(as_backdrop(heights), bounds[ends], fill=True, **backdrop_style(axes))


def as_backdrop(heights: Floats) -> Floats:
    """Heights as shares of the panel's, whatever the scale of its scores."""
    return 0.45 * heights / heights.max()


def backdrop_style(axes: Any) -> dict[str, Any]:
    """The properties of a shape whose heights are from `as_backdrop`."""
    return {"color": GREY, "zorder": 0, "transform": axes.get_xaxis_transform()}
