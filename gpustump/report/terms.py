"""Pictures of terms: step functions over the training rows, and heat maps of pairs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpustump.inputs.arrays import Floats, Integers
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.term import Term
from gpustump.model.words import term_name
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
    label_with_factors,
    new_figure,
    set_axis,
    short,
    tidy,
)
from gpustump.scorecard.divisions import Division, add_up, pick, root_mean_square

_MOST_PANELS = 60
_MOST_CATEGORIES = 36
_BAND: dict[str, Any] = {"alpha": 0.25, "linewidth": 0}
_SCORE_NAMES = {"identity": "added to the prediction", "log": "factor"}
_EVEN_PART = 0.3  # of a pair's axis is shared equally, so that a line with few rows can be seen
_TICK_GAP = 0.075  # of a pair's axis, at least, between two ticks
_FEW_NAMES = 9  # fit along a heat map of the usual size
_MOST_NAMES = 64
_NAME_INCHES = 0.17
_LABEL_INCHES = 0.4
_TAIL = 0.01  # of the rows, at each end of a term's scores, do not set the scale
_ROOM_FOR_TAILS = 0.2  # The shared axis may grow by this much at each end, to hold them.


@dataclass(frozen=True, eq=False)
class _Panel:
    """What has been drawn of one feature."""

    axes: Any
    sizes: Floats  # (lines,)
    scores: Floats  # (outputs, lines)
    band: tuple[Floats, Floats]  # its two ends, as `scores`

    @classmethod
    def of(cls, axes: Any, term: Term, division: Division, lines: Integers) -> "_Panel":
        sizes, scores = add_up(term.sizes, [division]), pick(term.scores, [division])
        return cls(axes, sizes[lines], scores[lines].T, _band(term, division, lines))


def draw_steps(model: AdditiveModel, numbers: list[int] | None, outputs: list[int]) -> Any:
    """A panel for each term, by default the six most important, with a line for each output."""
    numbers = numbers or model.ranked_terms(outputs)[:6]
    if len(numbers) > _MOST_PANELS:
        raise ValueError(f"features has {len(numbers):,} columns; plot {_MOST_PANELS} at most")
    n_columns = max(1, min(3, len(numbers)))
    n_rows = max(1, math.ceil(len(numbers) / n_columns))
    labels = [short(repr(model.output_labels[output])) for output in outputs]
    terms = list(map(model.term, numbers))
    room = [room_for_names(model.features, term) for term in terms]
    width, height = np.max([(0.0, 0.0), *room], axis=0) + np.array([4.0, 2.9])
    figure = new_figure(max(6.4, width * n_columns), 0.8 + height * n_rows, _title(model, labels))
    if not numbers:
        figure.text(0.5, 0.5, "No feature changes the score.", ha="center")
        return figure

    all_axes = [figure.add_subplot(n_rows, n_columns, place + 1) for place in range(len(numbers))]
    draw_terms(model, numbers, outputs, all_axes)
    importances = model.term_importances(outputs)
    for axes, number, term in zip(all_axes, numbers, terms, strict=True):
        name = short(term_name(model.features.schema, term.features), 30 if term.is_pair else 26)
        axes.set_title(f"{name} (importance {importances[number]:.0%})", size="medium", **PLAIN)
    if not all(term.is_pair for term in terms):
        one_name = "factor" if model.link.name == "log" else "added to the score"
        has_bands = any(term.standard_errors is not None for term in terms)
        _add_key(figure, labels if len(labels) > 1 else [one_name], has_bands)
    return figure


def draw_terms(
    model: AdditiveModel,
    numbers: list[int],
    outputs: list[int],
    all_axes: list[Any],
    unit: str | None = None,
) -> None:
    """Draw each term on its axes. Those of one column share a scale, where that suits them."""
    has_factors, unit = model.link.name == "log", unit or _SCORE_NAMES.get(model.link.name, "score")
    panels: list[_Panel] = []
    for number, axes in zip(numbers, all_axes, strict=True):
        term = model.term(number).for_outputs(outputs)
        if term.is_pair:
            output = int(term.mean_sizes.argmax())
            label = short(repr(model.output_labels[outputs[output]]))
            name = unit if len(outputs) == 1 else f"{unit} of {label}"
            key = _draw_pair(axes, model.features, term.for_outputs([output]))
            key.set_label(name, size="small", **PLAIN)
            if has_factors:
                label_with_factors(key.ax.yaxis)
        else:
            axes.set_ylabel(unit if not panels or axes.get_subplotspec().is_first_col() else None)
            panels.append(_draw_feature(axes, model.features, term))
    if panels:
        _set_score_axes(panels, has_factors)


def _set_score_axes(panels: list[_Panel], has_factors: bool) -> None:
    """Share an axis that suits nearly all rows. A panel whose scores it would hide gets its own."""
    low, high = _usual_limits(panels)
    room = _ROOM_FOR_TAILS * (high - low)
    sharing = [p for p in panels if low - room <= p.scores.min() and p.scores.max() <= high + room]
    for panel in sharing[1:]:
        panel.axes.sharey(sharing[0].axes)
    for panel in panels:
        group = sharing if panel in sharing else [panel]
        if panel not in sharing and len(panels) > 1:
            panel.axes.set_ylabel(f"{panel.axes.get_ylabel()}\n(own scale)".lstrip())
        shown = np.concatenate([_usual_limits(group), *(own.scores.ravel() for own in group)])
        margin = 0.06 * np.ptp(shown) or 0.05
        panel.axes.set_ylim(shown.min() - margin, shown.max() + margin)
        if has_factors:
            label_with_factors(panel.axes.yaxis)


def _usual_limits(panels: list[_Panel]) -> tuple[float, float]:
    """The limits that hold 0, and the bands of nearly all rows."""
    ends = np.array([_usual_range(end, panel.sizes) for panel in panels for end in panel.band])
    return ends.min(initial=0.0), ends.max(initial=0.0)


def _usual_range(values: Floats, sizes: Floats) -> Floats:
    """The lowest and highest of these values, apart from a thin tail of rows at each end."""
    order = np.argsort(values, axis=None)
    below = np.broadcast_to(sizes, values.shape).ravel()[order].cumsum()
    return values.ravel()[order[below.searchsorted(below[-1] * np.array([_TAIL, 1 - _TAIL]))]]


def _title(model: AdditiveModel, labels: list[str]) -> str:
    if model.link.name == "log":
        return "Each term multiplies the prediction by its factor"
    if model.classes is None:
        return "Each term adds its score to the prediction"
    title = f"A high score means {labels[0] if len(labels) == 1 else 'the class of its line'}"
    if 1 < len(labels) < model.n_outputs:
        title += f" ({len(labels)} of {model.n_outputs} classes shown)"
    return title


def _add_key(figure: Any, names: list[str], has_bands: bool) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    handles: list[Any] = [Line2D([], [], color=colour) for colour in COLOURS[: len(names)]]
    if has_bands:
        handles.append(Patch(color=COLOURS[0], **_BAND))
        names = [*names, "\N{PLUS-MINUS SIGN}2 standard errors"]
    add_legend(figure, [*handles, Patch(color=GREY)], [*names, "training rows"])


def _draw_feature(axes: Any, features: Features, term: Term) -> _Panel:
    [feature], schema = term.features, features.schema
    division = Division.of_term(schema, term, join_categories=False)
    lines = _lines_drawn(term, division, axis=0)
    tidy(axes)
    axes.axhline(0, color="black", linewidth=0.5, zorder=1)
    ranges = lines[lines < division.n_ordinary]
    if division.cuts is None or len(ranges) == 0:
        return _draw_categories(axes, term, division, lines)
    edges, sizes = _ordinary_bins(features, feature)
    unit = schema.units.get(feature, "number")
    steps = np.array([division.describe(line)["high"] for line in ranges[:-1]], float)
    if len(edges) < 2 or not fits_an_axis(np.union1d(edges, steps), unit == "date"):
        return _draw_categories(axes, term, division, lines)

    bounds, shares = distribution(edges, sizes, steps)
    logarithmic = unit != "date" and crowds_zero(bounds, shares, steps)
    if logarithmic and edges[0] > 0 and (steps > 0).all():
        bounds[0] = max(bounds[0], 0)
    per_unit = set_axis(axes, unit, bounds, logarithmic)
    draw_histogram(axes, bounds / per_unit, shares)
    corners = np.r_[bounds[0], steps, bounds[-1]] / per_unit
    for scores, colour in zip(pick(term.scores, [division])[ranges].T, COLOURS, strict=False):
        axes.plot(corners, np.r_[scores, scores[-1]], drawstyle="steps-post", color=colour)
    for low, high, colour in _bands(term, division, ranges):
        low, high = np.r_[low, low[-1]], np.r_[high, high[-1]]
        axes.fill_between(corners, low, high, step="post", color=colour, **_band_style(term))
    axes.set_xlim(corners[0], corners[-1])
    _draw_levels(axes, term, division, lines[len(ranges) :])
    return _Panel.of(axes, term, division, lines)


def _lines_drawn(term: Term, division: Division, axis: int) -> Integers:
    """The lines of one of a term's features that have training rows or a score."""
    matters = np.moveaxis((term.sizes > 0) | term.scores.any(axis=-1), axis, 0)
    return np.unique(division.line_of_bin[matters.reshape(len(matters), -1).any(axis=1)])


def _ordinary_bins(features: Features, feature: int) -> tuple[Floats, Floats]:
    """A feature's edges and the training rows between them, without empty or special bins."""
    edges, sizes = features.edges[feature], features.sizes[features.edges.bins(feature)]
    is_kept = (sizes > 0) & ~features.bins_outside_order(feature)
    return edges[np.flatnonzero(is_kept)[1:] - 1], sizes[is_kept]


def _band(term: Term, division: Division, lines: Integers) -> tuple[Floats, Floats]:
    """The lines' scores less and plus two standard errors, if they are known, (outputs, lines)."""
    scores = pick(term.scores, [division])[lines].T
    if term.standard_errors is None:
        return scores, scores
    errors = root_mean_square(term.standard_errors, term.sizes, [division])[lines].T
    return scores - 2 * errors, scores + 2 * errors


def _band_style(term: Term) -> dict[str, Any]:
    """The bands of several classes overlap, so they are paler."""
    return _BAND if term.scores.shape[-1] == 1 else _BAND | {"alpha": 0.1}


def _bands(term: Term, division: Division, lines: Integers) -> list[tuple[Floats, Floats, str]]:
    """The band of each output that has one, and its colour."""
    if term.standard_errors is None:
        return []
    return list(zip(*_band(term, division, lines), COLOURS, strict=False))


def _draw_levels(axes: Any, term: Term, division: Division, lines: Integers) -> None:
    """A line across the panel for each special value, and one for the missing values."""
    notes = [axes.get_xlabel()]
    if special := list(filter(division.is_special, lines)):
        share = add_up(term.sizes, [division])[special].sum() / term.sizes.sum()
        notes.append(f"dashed: special ({share:.1%})")
    for place, line in enumerate(lines):
        style = ":" if division.is_missing(line) else "--"
        scores = pick(term.scores, [division])[line]
        for score, colour in zip(scores, COLOURS, strict=False):
            axes.plot(axes.get_xlim(), [score, score], color=colour, linestyle=style, linewidth=1.2)
        if division.is_missing(line):
            notes.append(f"dotted: missing ({term.sizes[-1] / term.sizes.sum():.1%} of rows)")
        else:
            where = 0.99 - 0.12 * (place % 8), scores[0]
            placing = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "bottom"}
            axes.text(*where, _tick_name(division, line), size="small", **placing, **PLAIN)
    axes.set_xlabel("; ".join(filter(None, notes)), size="small")


def _draw_categories(axes: Any, term: Term, division: Division, lines: Integers) -> _Panel:
    sizes = add_up(term.sizes, [division])[lines]
    effects = sizes * np.abs(pick(term.scores, [division])[lines]).sum(axis=1)
    chosen = np.sort(np.lexsort((-sizes, -effects))[:_MOST_CATEGORIES])
    if len(chosen) < len(lines):
        axes.set_xlabel(f"the {len(chosen)} of {len(lines)} that matter most", size="small")
    shown = lines[chosen]
    places, names = np.arange(len(shown)), [_tick_name(division, line) for line in shown]
    axes.bar(places, as_backdrop(sizes[chosen]), **backdrop_style(axes))
    for scores, colour in zip(pick(term.scores, [division])[shown].T, COLOURS, strict=False):
        axes.hlines(scores, places - 0.4, places + 0.4, color=colour, linewidth=2)
    for low, high, colour in _bands(term, division, shown):
        axes.bar(places, high - low, bottom=low, color=colour, **_band_style(term))
    crowded = len(names) * (max(map(len, names)) + 1) > 40
    slanted = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    style = {"rotation": 90, "size": "x-small"} if len(names) > 14 else slanted if crowded else {}
    axes.set_xticks(places, names, **({"size": "small"} | style | PLAIN))
    axes.set_xlim(-0.6, len(places) - 0.4)
    return _Panel.of(axes, term, division, shown)


def _draw_pair(axes: Any, features: Features, term: Term) -> Any:
    """Draw a pair of one output, and return its colour bar. A line with more rows is wider."""
    first, second = sides = [_Side.of(features, term, axis) for axis in range(2)]
    divisions, cells = [side.division for side in sides], np.ix_(first.lines, second.lines)
    scores, sizes = (
        pick(term.scores[..., 0], divisions)[cells],
        add_up(term.sizes, divisions)[cells],
    )
    across, up = first.borders(sizes.sum(axis=1)), second.borders(sizes.sum(axis=0))
    largest = np.abs(scores).max() or 1.0
    limit = min(largest, 2 * np.abs(_usual_range(scores, sizes)).max() or largest)
    mesh = axes.pcolormesh(across, up, scores.T, cmap="RdBu", vmin=-limit, vmax=limit)
    mesh.set_rasterized(True)  # As shapes in SVG, a smooth pair would take megabytes.

    slant = 90 if first.n_named > _FEW_NAMES else 45
    slanted = {"rotation": slant, "ha": "right", "va": "center_baseline", "rotation_mode": "anchor"}
    axes.set_xticks(*first.ticks(across), size="x-small", **slanted, **PLAIN)
    axes.set_yticks(*second.ticks(up), size="x-small", **PLAIN)
    axes.set_xlabel(first.title, size="small", **PLAIN)
    axes.set_ylabel(second.title, size="small", **PLAIN)
    return axes.figure.colorbar(mesh, ax=axes, extend="both" if limit < largest else "neither")


def room_for_names(features: Features, term: Term) -> tuple[float, float]:
    """The inches of width and of height that a heat map needs beyond the usual, for its labels."""
    if not term.is_pair:
        return 0.0, 0.0
    first, second = (_Side.of(features, term, axis).n_named for axis in range(2))
    wider, taller = (_NAME_INCHES * max(n - _FEW_NAMES, 0) for n in (first, second))
    return wider + _LABEL_INCHES * (second > 2), taller + _LABEL_INCHES * (first > 2)


@dataclass(frozen=True, eq=False)
class _Side:
    """One axis of a heat map. Each line has its name, unless it is one of many ranges."""

    division: Division
    lines: Integers  # those that are drawn; any ranges come first
    title: str
    has_one_edge: bool  # whether the column had only two values in training

    @classmethod
    def of(cls, features: Features, term: Term, axis: int) -> "_Side":
        division = Division.of_term(features.schema, term, axis, join_categories=False)
        lines, title = _lines_drawn(term, division, axis), short(division.words.name)
        if division.cuts is None and len(lines) > _MOST_NAMES:
            title += f" (the {_MOST_NAMES} largest of {len(lines)})"
            sizes = add_up(term.sizes.sum(axis=1 - axis), [division])[lines]
            lines = lines[np.sort(np.argsort(-sizes, kind="stable")[:_MOST_NAMES])]
        return cls(division, lines, title, len(features.edges[division.feature]) == 1)

    @property
    def n_unnamed(self) -> int:
        """The ranges that are marked only by some of the numbers between them."""
        n_ranges = np.count_nonzero(self.lines < self.division.n_ordinary)
        return 0 if self.division.cuts is None or n_ranges <= 2 else int(n_ranges)

    @property
    def n_named(self) -> int:
        return len(self.lines) - self.n_unnamed

    def borders(self, sizes: Floats) -> Floats:
        """Where each line starts on an axis from 0 to 1, and where the last one ends."""
        least = np.full(len(sizes), _EVEN_PART / len(sizes))
        least[self.n_unnamed :] = min(_TICK_GAP, (1 - _EVEN_PART) / max(self.n_named, 1))
        widths = least + (1 - least.sum()) * sizes / (sizes.sum() or 1.0)
        return np.r_[0, widths.cumsum()]

    def ticks(self, borders: Floats) -> tuple[list[float], list[str]]:
        """Each name in the middle of its line, and as many numbers as fit."""
        centres = (borders[:-1] + borders[1:]) / 2
        ticks = {centres[i]: self._name(self.lines[i]) for i in range(self.n_unnamed, len(centres))}
        for i in range(1, self.n_unnamed):
            if all(abs(borders[i] - other) >= _TICK_GAP for other in ticks):
                ticks[borders[i]] = self.division.words.bound(self.division.bins[self.lines[i]][0])
        return sorted(ticks), [ticks[place] for place in sorted(ticks)]

    def _name(self, line: int) -> str:
        division = self.division
        if division.cuts is None or line >= division.n_ordinary:
            return _tick_name(division, line)
        if division.n_ordinary == 1:
            return "(any)"
        # The model keeps no values, so a flag is known only by its one cut.
        if division.cuts.tolist() == [0.5] and self.has_one_edge:
            return ("no (<= 0.5)", "yes (> 0.5)")[line]
        return _tick_name(division, line)


def _tick_name(division: Division, line: int) -> str:
    """A line in so few words that it fits under a bar."""
    words, bins = division.words, division.bins[line]
    if division.is_missing(line):
        return "(missing)"
    if division.is_special(line):
        return words.bound(bins[0])
    if division.cuts is not None:
        return short(words.range(bins), 30)
    if words.labels_are_hidden:
        return "(any)"
    labels, n_pooled = words.labels(bins), words.n_pooled(bins)
    if not labels:
        return f"({n_pooled:,} rare)" if n_pooled else "(new)"
    first, *rest = labels
    if not rest and not n_pooled:
        return short(first, 20)
    if words.nominal:
        return f"{short(first, 12)} and {len(rest) + n_pooled:,} more"
    return f"{short(first, 12)} to {short(rest[-1], 12)}"
