"""A pair's scores, as a heat map."""

from typing import Any

import numpy as np

from gpustump.data.arrays import Floats
from gpustump.explain.plot.canvas import PLAIN, short, tick_name
from gpustump.explain.ranges import Range, add_up, pick, ranges_of
from gpustump.model.features import Features
from gpustump.model.term import Term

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
