"""Pictures of terms: step functions over the training rows, and heat maps of pairs."""

import math
from typing import Any

import numpy as np

from gpustump.inputs.arrays import Floats
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.term import Term
from gpustump.model.words import ColumnWords, term_name
from gpustump.report.canvas import (
    COLOURS,
    GREY,
    PLAIN,
    add_legend,
    as_backdrop,
    backdrop_style,
    crowds_zero,
    distribution,
    draw_histogram,
    fits_an_axis,
    new_figure,
    set_axis,
    short,
    tick_name,
    tidy,
)
from gpustump.scorecard.lines import Range, add_up, pick, ranges_of

_EVEN_PART = 0.3  # of an axis is shared equally, so that a range with few rows can be seen
_TICK_GAP = 0.075  # of an axis, at least, between two ticks


def draw_pair(axes: Any, features: Features, term: Term, score_name: str) -> None:
    """Draw a pair of one output. The more training rows a range has, the wider it is."""
    both = [_ranges_drawn(features, term, axis) for axis in range(2)]
    scores, sizes = pick(term.scores, both)[..., 0], add_up(term.sizes, both)
    across, up = _borders(sizes.sum(axis=1)), _borders(sizes.sum(axis=0))
    limit = np.abs(scores).max() or 1.0
    mesh = axes.pcolormesh(across, up, scores.T, cmap="RdBu", vmin=-limit, vmax=limit)
    axes.figure.colorbar(mesh, ax=axes).set_label(score_name, size="small", **PLAIN)

    slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(*_ticks(both[0], across), size="x-small", **slanted, **PLAIN)
    axes.set_yticks(*_ticks(both[1], up), size="x-small", **PLAIN)
    axes.set_xlabel(short(both[0][0].words.name), size="small", **PLAIN)
    axes.set_ylabel(short(both[1][0].words.name), size="small", **PLAIN)


def _ranges_drawn(features: Features, term: Term, axis: int) -> list[Range]:
    matters = (term.sizes > 0) | (term.scores[..., 0] != 0)
    matters_by_bin = matters.any(axis=1 - axis)
    return [item for item in ranges_of(features, term, axis) if matters_by_bin[item.bins].any()]


def _borders(sizes: Floats) -> Floats:
    """Where each range starts on an axis from 0 to 1, and where the last one ends."""
    widths = (1 - _EVEN_PART) * sizes / sizes.sum() + _EVEN_PART / len(sizes)
    return np.r_[0, widths.cumsum()]


def _ticks(ranges: list[Range], borders: Floats) -> tuple[list[float], list[str]]:
    """As many as fit. Numbers are marked between their ranges, and the rest in the middle."""
    centres = (borders[:-1] + borders[1:]) / 2
    numeric = [i for i, item in enumerate(ranges) if item.low is not None and not item.special]
    named = [i for i in np.argsort(-np.diff(borders), kind="stable") if i not in numeric]
    wanted = [(centres[i], tick_name(ranges[i])) for i in named]
    wanted += [(borders[i], ranges[i].words.bound(ranges[i].bins[0])) for i in numeric[1:]]
    if len(numeric) == 1:
        wanted.append((centres[numeric[0]], "(any)"))
    ticks: dict[float, str] = {}
    for place, name in wanted:
        if all(abs(place - other) >= _TICK_GAP for other in ticks):
            ticks[place] = name
    return sorted(ticks), [ticks[place] for place in sorted(ticks)]


_MOST_PANELS = 60
_MOST_CATEGORIES = 36
_BAND: dict[str, Any] = {"alpha": 0.25, "linewidth": 0}
_SCORE_NAMES = {"identity": "added to the prediction", "log": "log of the factor"}


def draw_steps(model: AdditiveModel, numbers: list[int] | None, outputs: list[int]) -> Any:
    """A panel for each term, by default the six most important, with a line for each output."""
    numbers = numbers or model.ranked_terms(outputs)[:6]
    if len(numbers) > _MOST_PANELS:
        raise ValueError(f"features has {len(numbers):,} columns; plot {_MOST_PANELS} at most")
    n_columns = max(1, min(3, len(numbers)))
    n_rows = max(1, math.ceil(len(numbers) / n_columns))
    labels = [short(repr(model.output_labels[output])) for output in outputs]
    figure = new_figure(max(6.4, 4.0 * n_columns), 0.8 + 2.9 * n_rows, _title(model, labels))
    if not numbers:
        figure.text(0.5, 0.5, "No feature changes the score.", ha="center")
        return figure

    importances, first = model.term_importances(outputs), None
    terms = [model.term(number).for_outputs(outputs) for number in numbers]
    score_name = _SCORE_NAMES.get(model.link.name, "score")
    for place, (number, term) in enumerate(zip(numbers, terms, strict=True)):
        axes = figure.add_subplot(
            n_rows, n_columns, place + 1, sharey=None if term.is_pair else first
        )
        if term.is_pair:
            output = int(term.mean_sizes.argmax())
            name = score_name if len(labels) == 1 else f"score of {labels[output]}"
            draw_pair(axes, model.features, term.for_outputs([output]), name)
        else:
            _draw_feature(axes, model.features, term)
            axes.set_ylabel(score_name if first is None or place % n_columns == 0 else None)
            first = first or axes
        name = short(term_name(model.features.schema, term.features), 30 if term.is_pair else 26)
        axes.set_title(f"{name} (importance {importances[number]:.0%})", size="medium", **PLAIN)
    if first is not None:
        _add_key(figure, labels, any(term.spread is not None for term in terms))
    return figure


def _title(model: AdditiveModel, labels: list[str]) -> str:
    if model.link.name == "log":
        return "Each term multiplies the prediction by exp(score)"
    if model.classes is None:
        return "Each term adds its score to the prediction"
    title = f"A high score means {labels[0] if len(labels) == 1 else 'the class of its line'}"
    if 1 < len(labels) < model.n_outputs:
        title += f" ({len(labels)} of {model.n_outputs} classes shown)"
    return title


def _add_key(figure: Any, labels: list[str], has_bands: bool) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    handles: list[Any] = [Line2D([], [], color=colour) for colour in COLOURS[: len(labels)]]
    names = list(labels) if len(labels) > 1 else ["added to the score"]
    if has_bands:
        handles.append(Patch(color=COLOURS[0], **_BAND))
        names.append("\N{PLUS-MINUS SIGN}1 s.d. over the bags")
    add_legend(figure, [*handles, Patch(color=GREY)], [*names, "training rows"])


def _draw_feature(axes: Any, features: Features, term: Term) -> None:
    [feature], schema = term.features, features.schema
    ranges = ranges_of(features, term, join_categories=False)
    ranges = [own for own in ranges if term.sizes[own.bins].any() or term.scores[own.bins].any()]
    tidy(axes)
    axes.axhline(0, color="black", linewidth=0.5, zorder=1)
    edges, sizes = _ordinary_bins(features, feature)
    present = [item for item in ranges if not item.missing and not item.special]
    is_numeric = feature not in schema.categories and len(present) > 0
    unit = schema.units.get(feature, "number")
    steps = np.array([item.high for item in present[:-1]] if is_numeric else [], float)
    if not (
        is_numeric and len(edges) > 1 and fits_an_axis(np.union1d(edges, steps), unit == "date")
    ):
        _draw_categories(axes, term, ranges)
        return

    bounds, shares = distribution(edges, sizes, steps)
    logarithmic = unit != "date" and crowds_zero(bounds, shares, steps)
    if logarithmic and edges[0] > 0 and (steps > 0).all():
        bounds[0] = max(bounds[0], 0)
    per_unit = set_axis(axes, unit, bounds, logarithmic)
    draw_histogram(axes, bounds / per_unit, shares)
    corners = np.r_[bounds[0], steps, bounds[-1]] / per_unit
    for scores, colour in zip(pick(term.scores, [present]).T, COLOURS, strict=False):
        axes.plot(corners, np.r_[scores, scores[-1]], drawstyle="steps-post", color=colour)
    for low, high, colour in _bands(term, present):
        low, high = np.r_[low, low[-1]], np.r_[high, high[-1]]
        axes.fill_between(corners, low, high, step="post", color=colour, **_BAND)
    axes.set_xlim(corners[0], corners[-1])
    _draw_levels(axes, term, ranges[len(present) :])


def _ordinary_bins(features: Features, feature: int) -> tuple[Floats, Floats]:
    """A feature's edges and the training rows between them, without empty or special bins."""
    edges, sizes = features.edges[feature], features.sizes[features.edges.bins(feature)][:-1]
    is_kept = sizes > 0
    is_kept[list(ColumnWords.of(features, feature).codes)] = False
    return edges[np.flatnonzero(is_kept)[1:] - 1], sizes[is_kept]


def _bands(term: Term, ranges: list[Range]) -> list[tuple[Floats, Floats, str]]:
    """For each output, the ranges' scores less and plus their spread over the bags."""
    if term.spread is None:
        return []
    scores, spread = pick(term.scores, [ranges]).T, pick(term.spread, [ranges]).T
    return list(zip(scores - spread, scores + spread, COLOURS, strict=False))


def _draw_levels(axes: Any, term: Term, ranges: list[Range]) -> None:
    """A line across the panel for each special value, and one for the missing values."""
    notes = [axes.get_xlabel()]
    if special := [item for item in ranges if item.special]:
        share = add_up(term.sizes, [special]).sum() / term.sizes.sum()
        notes.append(f"dashed: special ({share:.1%})")
    for place, item in enumerate(ranges):
        style, scores = ":" if item.missing else "--", term.scores[item.bins[0]]
        for score, colour in zip(scores, COLOURS, strict=False):
            axes.plot(axes.get_xlim(), [score, score], color=colour, linestyle=style, linewidth=1.2)
        if item.missing:
            notes.append(f"dotted: missing ({term.sizes[-1] / term.sizes.sum():.1%} of rows)")
        else:
            where = 0.99 - 0.12 * (place % 8), scores[0]
            placing = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "bottom"}
            axes.text(*where, tick_name(item), size="small", **placing, **PLAIN)
    axes.set_xlabel("; ".join(filter(None, notes)), size="small")


def _draw_categories(axes: Any, term: Term, ranges: list[Range]) -> None:
    sizes = add_up(term.sizes, [ranges])
    largest = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CATEGORIES])
    if len(largest) < len(ranges):
        axes.set_xlabel(f"the {len(largest)} largest of {len(ranges)}", size="small")
    shown = [ranges[index] for index in largest]
    places, names = np.arange(len(shown)), list(map(tick_name, shown))
    axes.bar(places, as_backdrop(sizes[largest]), **backdrop_style(axes))
    for scores, colour in zip(pick(term.scores, [shown]).T, COLOURS, strict=False):
        axes.hlines(scores, places - 0.4, places + 0.4, color=colour, linewidth=2)
    axes.use_sticky_edges = False
    for low, high, colour in _bands(term, shown):
        axes.bar(places, high - low, bottom=low, color=colour, **_BAND)
    crowded = len(names) * (max(map(len, names)) + 1) > 48
    slanted = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    style = {"rotation": 90, "size": "x-small"} if len(names) > 14 else slanted if crowded else {}
    axes.set_xticks(places, names, **({"size": "small"} | style | PLAIN))
    axes.set_xlim(-0.6, len(places) - 0.4)
