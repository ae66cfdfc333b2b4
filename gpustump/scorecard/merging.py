"""The best ways to merge a term's lines, for each number of lines that may remain.

Merged lines share a score, G / H, and so gain G^2 / H: twice the fall in the loss.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.optimize import isotonic_regression

from gpustump.inputs.arrays import Floats, Integers
from gpustump.scorecard.divisions import Division

TINY = 1e-12
"""Added to a sum of hessians, which is zero for a line that has no rows."""


class Sums(NamedTuple):
    """A term's table of lines.

    A line is large enough if any measure of its size is at least 1. The first measure is the weight
    of its rows, and any others are the weights of rare classes: see `search._row_sizes`.
    """

    gradients: Floats  # (outputs, lines...)
    hessians: Floats  # (outputs, lines...)
    sizes: Floats  # (measures, lines...), of all rows, which the other two may only sample


class RunLimits(NamedTuple):
    """What is worth trying."""

    max_lines: int
    price: float  # the gain that a line must bring
    term_fee: float  # the gain that a term must bring besides
    turn_fee: float  # likewise each turn of a term's scores, from rising to falling or back
    category_fee: float  # and each unordered category, since grouping them fits noise well


class Merging(NamedTuple):
    """One way to merge."""

    n_lines: int  # that have rows
    gain: float
    groups: tuple[Integers, ...]  # for each axis, the group of each ordinary line


class MergedLines(NamedTuple):
    """Lines that are merged with their neighbours."""

    gain: float
    starts: list[int]


def gains_of(gradients: Floats, hessians: Floats) -> Floats:
    """Each line's gain, over all outputs."""
    return (gradients * gradients / (hessians + TINY)).sum(axis=0)


def order_by_likeness(profiles: Floats) -> Integers:
    """An order of (lines, numbers) in which lines that are alike are neighbours."""
    if profiles.shape[1] == 1 or len(profiles) < 3:
        return profiles[:, 0].argsort(kind="stable")
    return leaves_list(linkage(profiles, "ward"))


def merge_single(
    sums: Sums, division: Division, direction: int, limits: RunLimits
) -> list[Merging]:
    """For each number of runs, the runs that gain most, by dynamic programming."""
    n = division.n_ordinary
    alone_gain = float(gains_of(sums.gradients[:, n:], sums.hessians[:, n:]).sum())
    n_alone = int(np.count_nonzero(sums.sizes[0, n:]))
    gradients, hessians, sizes = sums.gradients[:, :n], sums.hessians[:, :n], sums.sizes[:, :n]
    highest_gain = gains_of(gradients, hessians).sum() + alone_gain
    if n == 0 or highest_gain <= 2 * limits.price + limits.term_fee:
        return []
    if sizes.sum(axis=1).max() < 1:  # Nearly all values are special or missing.
        whole = gains_of(gradients.sum(axis=1), hessians.sum(axis=1))
        n_lines = n_alone + int(sizes.any())
        merging = Merging(n_lines, float(whole) + alone_gain, (np.zeros(n, np.int64),))
        return [merging] if 1 < n_lines <= limits.max_lines else []

    order = np.arange(n)
    if not division.is_ordered:
        order = order_by_likeness((gradients / (hessians + TINY)).T)
        gradients, hessians, sizes = gradients[:, order], hessians[:, order], sizes[:, order]
    ordinary, most_runs = Sums(gradients, hessians, sizes), min(n, limits.max_lines - n_alone)

    if direction:
        runs = list(_best_runs(_monotone(ordinary, direction), most_runs, limits))
    elif division.is_ordered and len(gradients) == 1:
        runs = _runs_with_few_turns(ordinary, most_runs, limits)
    else:
        runs = list(_best_runs(ordinary, most_runs, limits))
    return [
        Merging(len(starts) + n_alone, gain + alone_gain, (_groups(order, starts),))
        for gain, starts in runs
        if len(starts) + n_alone > 1
    ]


def merge_only_empty(sums: Sums, division: Division) -> Merging:
    """Keep every line that has rows. Each of the others joins the nearest of those."""
    n = division.n_ordinary
    places = np.arange(n, dtype=np.float64)[:, None]
    if not division.is_ordered:
        places = (sums.gradients[:, :n] / (sums.hessians[:, :n] + TINY)).T
    kept = np.flatnonzero(sums.sizes[0, :n])
    groups = np.zeros(n, np.int64)
    if len(kept):
        groups = np.abs(places[:, None] - places[kept]).sum(axis=2).argmin(axis=1)
        groups[kept] = np.arange(len(kept))
    gain = float(gains_of(sums.gradients, sums.hessians).sum())
    return Merging(int(np.count_nonzero(sums.sizes[0])), gain, (groups,))


def _monotone(sums: Sums, direction: int) -> Sums:
    """The nearest sums whose scores only rise, or only fall. So then do those of any runs."""
    weights = sums.hessians[0] + TINY
    scores = isotonic_regression(
        sums.gradients[0] / weights, weights=weights, increasing=direction > 0
    )
    return sums._replace(gradients=sums.hessians * scores.x)


def _runs_with_few_turns(sums: Sums, most_runs: int, limits: RunLimits) -> list[MergedLines]:
    """`_best_runs` less the fees for their turns, or runs with no turn where those do better."""
    best, turns_at_all = [], False
    for gain, starts in _best_runs(sums, most_runs, limits):
        gradients, hessians = (np.add.reduceat(table[0], starts) for table in sums[:2])
        rises = np.diff(gradients / (hessians + TINY)) > 0
        n_turns = np.count_nonzero(rises[1:] != rises[:-1])
        turns_at_all |= bool(n_turns)
        best.append(MergedLines(gain - n_turns * limits.turn_fee, starts))
    if turns_at_all:
        trends = _monotone(sums, 1), _monotone(sums, -1)
        trend = max(trends, key=lambda own: gains_of(own.gradients, own.hessians).sum())
        for place, runs in enumerate(_best_runs(trend, len(best), limits)):
            best[place] = max(best[place], runs)
    return best


def _best_runs(sums: Sums, most_runs: int, limits: RunLimits) -> Iterator[MergedLines]:
    """The highest gain of one run, of two, and so on, and where those runs start."""
    gradients, hessians, sizes = map(_sums_of_runs, sums)
    gains = np.where(sizes.max(axis=0) >= 1, gains_of(gradients, np.abs(hessians)), -np.inf)
    highest_gain = gains_of(sums.gradients, sums.hessians).sum()

    best = gains[:, 0]  # of the lines before each stop, in so many runs
    last_starts: list[Integers] = []
    stops = np.arange(len(gains))
    for _ in range(most_runs):
        if best[-1] == -np.inf:
            return
        starts = [len(gains) - 1]
        for by_stop in reversed(last_starts):
            starts.append(int(by_stop[starts[-1]]))
        yield MergedLines(float(best[-1]), [0, *starts[:0:-1]])

        if highest_gain - best[-1] <= limits.price:
            return
        totals = gains + best
        last_starts.append(totals.argmax(axis=1))
        best = totals[stops, last_starts[-1]]


def _sums_of_runs(values: Floats) -> Floats:
    """The sum of `values[..., start:stop]` at [..., stop, start]; negative if start > stop."""
    running = _running(values, -1)
    return running[..., :, None] - running[..., None, :]


def _running(values: Floats, axis: int) -> Floats:
    """The sums before each place along an axis, and after the last."""
    zeros = np.zeros_like(values.take([0], axis))
    return np.concatenate([zeros, values.cumsum(axis)], axis)


def _groups(order: Integers, starts: Sequence[int]) -> Integers:
    """The run that each line is in, when the lines are put in this order."""
    groups = np.empty(len(order), np.int64)
    groups[order] = np.searchsorted(starts, np.arange(len(order)), "right") - 1
    return groups


def merge_pair(
    sums: Sums, divisions: Sequence[Division], orders: Sequence[Integers], limits: RunLimits
) -> list[Merging]:
    """Grids that grow from the best cross of four cells, one cut at a time.

    `orders` has, for each axis, the order to follow among its ordinary lines.
    """
    height, width = (division.n_ordinary for division in divisions)
    if height == 0 or width == 0 or 0 < sums.sizes[:, :height, :width].sum(axis=(1, 2)).max() < 1:
        return []
    alone = [list(range(division.n_ordinary, division.n_lines)) for division in divisions]
    down, across = (np.append(*both) for both in zip(orders, alone, strict=True))
    sums = Sums(*(table.take(down, -2).take(across, -1) for table in sums))
    flipped = Sums(*(table.swapaxes(-1, -2) for table in sums))

    starts = _best_cross(Sums(*(table[..., :height, :width] for table in sums)))
    mergings: list[Merging] = []
    while True:
        by_column = Sums(*(np.add.reduceat(table, starts[1] + alone[1], -1) for table in sums))
        grid = Sums(*(np.add.reduceat(table, starts[0] + alone[0], -2) for table in by_column))
        has_rows = grid.sizes[0] > 0
        n_lines = int(np.count_nonzero(has_rows))
        if n_lines > limits.max_lines:
            return mergings
        if min(has_rows.any(axis=0).sum(), has_rows.any(axis=1).sum()) > 1:
            gain = float(gains_of(grid.gradients, grid.hessians).sum())
            mergings.append(Merging(n_lines, gain, tuple(map(_groups, orders, starts))))

        by_row = Sums(*(np.add.reduceat(table, starts[0] + alone[0], -1) for table in flipped))
        cuts = [
            _best_cut(by_column, [*starts[0], height], len(starts[1])),
            _best_cut(by_row, [*starts[1], width], len(starts[0])),
        ]
        axis = int(cuts[1][0] > cuts[0][0])
        gain_per_line, cut = cuts[axis]
        if gain_per_line <= limits.price:
            return mergings
        starts[axis] = sorted([*starts[axis], cut])


def _best_cross(sums: Sums) -> list[list[int]]:
    """The starts of the runs on both axes: two each, or one if no four cells are large enough."""

    def quadrants(table: Floats) -> Floats:
        corner = table.cumsum(axis=-2).cumsum(axis=-1)
        top, left, whole = corner[..., -1:], corner[..., -1:, :], corner[..., -1:, -1:]
        return np.stack([corner, top - corner, left - corner, whole - top - left + corner], -3)

    gradients, hessians, sizes = map(quadrants, sums)
    is_allowed = sizes.max(axis=0).min(axis=0) >= 1
    if not is_allowed.any():
        return [[0], [0]]
    gains = np.where(is_allowed, gains_of(gradients, np.abs(hessians)).sum(axis=0), -np.inf)
    row, column = np.unravel_index(gains.argmax(), gains.shape)
    return [[0, int(row) + 1], [0, int(column) + 1]]


def _best_cut(sums: Sums, bounds: list[int], n_ordinary: int) -> tuple[float, int]:
    """The highest gain per new line from parting a run of a table's rows, and where.

    `bounds` are those of the runs. The table's first `n_ordinary` columns must keep their size.
    """
    cuts = np.arange(bounds[-1])
    runs = np.searchsorted(bounds, cuts, "right")
    starts, stops = np.take(bounds, runs - 1), np.take(bounds, runs)
    running = [_running(table, -2) for table in sums]
    above = Sums(*(table[..., cuts, :] - table[..., starts, :] for table in running))
    below = Sums(*(table[..., stops, :] - table[..., cuts, :] for table in running))
    whole = gains_of(above.gradients + below.gradients, above.hessians + below.hessians)
    gains = gains_of(*above[:2]) + gains_of(*below[:2]) - whole
    smaller = np.minimum(above.sizes.max(axis=0), below.sizes.max(axis=0))
    n_new_lines = np.maximum(np.count_nonzero(smaller, axis=1), 1)
    if sums.sizes[:, : bounds[-1], :n_ordinary].any():
        is_allowed = smaller[:, :n_ordinary].min(axis=1) >= 1
    else:  # Every row has a special or missing value.
        is_allowed = smaller.sum(axis=1) >= 1
    rates = np.where(is_allowed, gains.sum(axis=1) / n_new_lines, -np.inf)
    return float(rates.max()), int(rates.argmax())
