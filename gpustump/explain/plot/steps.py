"""Step functions, each over the distribution of its feature in training."""

import math
from typing import Any

import numpy as np

from gpustump.data.arrays import Floats
from gpustump.explain.plot.canvas import COLOURS, GREY, PLAIN, add_legend, new_figure, short, tidy
from gpustump.explain.ranges import Range, ranges_of
from gpustump.explain.words import ColumnWords, feature_name
from gpustump.model.additive import AdditiveModel

_MOST_PANELS = 60
_BARS = 36
_MOST_CATEGORIES = 36
_DAY = 86400
_DURATIONS = {"days": _DAY, "hours": 3600, "minutes": 60, "seconds": 1}


def draw_steps(model: AdditiveModel, features: list[int] | None, outputs: list[int]) -> Any:
    """A panel for each feature, by default the six most important, with a line for each output."""
    features = features or model.ranked_terms(outputs)[:6]
    if len(features) > _MOST_PANELS:
        raise ValueError(f"features has {len(features):,} columns; plot {_MOST_PANELS} at most")
    n_columns = max(1, min(3, len(features)))
    n_rows = max(1, math.ceil(len(features) / n_columns))
    labels = [short(repr(model.output_labels[output])) for output in outputs]
    title = f"A high score means {labels[0] if len(labels) == 1 else 'the class of its line'}"
    if 1 < len(outputs) < model.n_outputs:
        title += f" ({len(outputs)} of {model.n_outputs} classes shown)"
    figure = new_figure(max(6.4, 4.0 * n_columns), 0.8 + 2.9 * n_rows, title)
    if not features:
        figure.text(0.5, 0.5, "No feature changes the score.", ha="center")
        return figure

    importances, first = model.term_importances(outputs), None
    for place, feature in enumerate(features):
        axes = figure.add_subplot(n_rows, n_columns, place + 1, sharey=first)
        first = first or axes
        _draw_feature(axes, model, feature, outputs)
        name = short(feature_name(model.features.schema, feature), 26)
        axes.set_title(f"{name} (importance {importances[feature]:.0%})", size="medium", **PLAIN)
        axes.set_ylabel("score" if place % n_columns == 0 else None)
    handles = [axes.plot([], color=colour)[0] for colour in COLOURS[: len(outputs)]]
    names = labels if len(labels) > 1 else ["added to the score"]
    add_legend(figure, [*handles, *axes.fill([], [], color=GREY)], [*names, "training rows"])
    return figure


def _draw_feature(axes: Any, model: AdditiveModel, feature: int, outputs: list[int]) -> None:
    schema = model.features.schema
    ranges = ranges_of(schema, model.term(feature).for_outputs(outputs))
    edges = model.features.edges[feature]
    unit = model.features.schema.units.get(feature, "number")
    tidy(axes)
    axes.axhline(0, color="black", linewidth=0.5, zorder=1)
    if feature in model.features.schema.categories or not _fits_an_axis(edges, unit == "date"):
        _draw_categories(axes, ranges, ColumnWords(schema, feature, edges).nominal)
        return

    sizes = model.features.sizes[model.features.edges.bins(feature)][:-1]
    present = [item for item in ranges if not item.missing]
    steps = np.array([item.high for item in present[:-1]], float)
    bounds, shares = _distribution(edges, sizes, steps)
    logarithmic = unit != "date" and _crowds_zero(bounds, shares, steps)
    if logarithmic and edges[0] > 0:
        bounds[0] = max(bounds[0], 0)
    per_unit = _set_axis(axes, unit, bounds, logarithmic)
    _draw_histogram(axes, bounds / per_unit, shares)
    corners = np.r_[bounds[0], steps, bounds[-1]] / per_unit
    for scores, colour in zip(np.array([item.scores for item in present]).T, COLOURS, strict=False):
        axes.plot(corners, np.r_[scores, scores[-1]], drawstyle="steps-post", color=colour)
    axes.set_xlim(corners[0], corners[-1])
    if ranges[-1].missing:
        for score, colour in zip(ranges[-1].scores, COLOURS, strict=False):
            axes.plot(corners[[0, -1]], [score, score], color=colour, linestyle=":")
        share = ranges[-1].size / model.features.class_sizes.sum()
        note = f"dotted: missing ({share:.1%} of rows)"
        axes.set_xlabel("; ".join(filter(None, [axes.get_xlabel(), note])), size="small")


def _fits_an_axis(edges: Floats, is_date: bool) -> bool:
    """Whether these thresholds give a scale that matplotlib can do arithmetic on."""
    if len(edges) < 2 or (largest := np.abs(edges).max()) > (2e10 if is_date else 1e150):
        return False
    return bool(edges[-1] - edges[0] > max(1 if is_date else 1e-150, largest * 1e-12))


def _distribution(edges: Floats, sizes: Floats, steps: Floats) -> tuple[Floats, Floats]:
    """Bounds of bins that cover every step and nearly all rows, and the share of rows below each.

    The model keeps no lowest or highest value, so an end bin is as wide as the next one.
    """
    bounds = np.r_[2 * edges[0] - edges[1], edges, 2 * edges[-1] - edges[-2]]
    shares = np.r_[0, sizes.cumsum()] / sizes.sum()
    first, last = shares.searchsorted(0.01, "right") - 1, shares.searchsorted(0.99)
    if len(steps):
        first = min(first, bounds.searchsorted(steps[0]) - 1)
        last = max(last, bounds.searchsorted(steps[-1], "right"))
    return bounds[first : last + 1], shares[first : last + 1]


def _crowds_zero(bounds: Floats, shares: Floats, steps: Floats) -> bool:
    """Whether most rows and most steps are so near zero that a linear axis would hide them."""
    near = 0.03 * (bounds[-1] - bounds[0])
    quartiles = np.interp([0.25, 0.75], shares, bounds)
    return bool(np.abs(quartiles).max() < near and 2 * (np.abs(steps) < near).sum() >= len(steps))


def _set_axis(axes: Any, unit: str, bounds: Floats, logarithmic: bool) -> float:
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
    else:
        axes.locator_params("x", nbins=5, steps=[1, 2, 5, 10], integer=True)
    return per_unit


def _draw_histogram(axes: Any, bounds: Floats, shares: Floats) -> None:
    places = axes.xaxis.get_transform().transform(bounds)
    # Bars end where bins do, or a column of whole numbers would look like a comb.
    grid = np.linspace(places[0], places[-1], _BARS + 1)
    ends = np.unique(np.abs(grid[:, None] - places).argmin(axis=1))
    heights = np.diff(shares[ends]) / np.diff(places[ends])
    axes.stairs(_as_backdrop(heights), bounds[ends], fill=True, **_backdrop_style(axes))


def _draw_categories(axes: Any, ranges: list[Range], nominal: bool) -> None:
    sizes = np.array([item.size for item in ranges])
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CATEGORIES])
    if len(shown) < len(ranges):
        axes.set_xlabel(f"the {len(shown)} largest of {len(ranges)}", size="small")
    places, names = np.arange(len(shown)), [_tick_name(ranges[i], nominal) for i in shown]
    axes.bar(places, _as_backdrop(sizes[shown]), **_backdrop_style(axes))
    scores = np.array([ranges[i].scores for i in shown])
    for own, colour in zip(scores.T, COLOURS, strict=False):
        axes.hlines(own, places - 0.4, places + 0.4, color=colour, linewidth=2)
    crowded = len(names) * (max(map(len, names)) + 1) > 48
    slanted = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    style = {"rotation": 90, "size": "x-small"} if len(names) > 14 else slanted if crowded else {}
    axes.set_xticks(places, names, **({"size": "small"} | style | PLAIN))
    axes.set_xlim(-0.6, len(places) - 0.4)


def _tick_name(item: Range, nominal: bool) -> str:
    if item.missing:
        return "(missing)"
    if item.categories is None:
        return short(item.condition, 30)
    if not item.categories:
        return f"({item.n_pooled:,} rare)" if item.n_pooled else "(any)"
    first, *rest = item.categories
    if not rest:
        return short(first, 20)
    if nominal:
        return f"{short(first, 12)} and {len(rest):,} more"
    return f"{short(first, 12)} to {short(rest[-1], 12)}"


def _as_backdrop(heights: Floats) -> Floats:
    """Heights as shares of the panel's, whatever the scale of its scores."""
    return 0.45 * heights / heights.max()


def _backdrop_style(axes: Any) -> dict[str, Any]:
    return {"color": GREY, "zorder": 0, "transform": axes.get_xaxis_transform()}
