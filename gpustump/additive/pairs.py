"""Finding the pairs of columns that interact, and dividing each into cells."""

import math
from collections.abc import Container, Mapping, Sequence
from itertools import combinations

import numpy as np

from gpustump.additive.columns import TermMaker
from gpustump.additive.rows import TrainingRows
from gpustump.additive.stumps import Axis, Grid, Learner, RegionLearner, RegionPool, cells_of
from gpustump.backends.formulas import newton_step
from gpustump.inputs.arrays import Floats

Pair = tuple[int, int]

NEGLIGIBLE_SHARE = 5e-5
"""A change that explains less than this share of the noise is not worth a pass over the rows."""

_SHORTLIST = 64  # columns, whose every pair is tried
_RANKING_GROUPS = 15
_PAIRS_PER_CLEAR_PAIR = 6
_THINNEST_END = 0.001  # as a share of the rows. A thinner tail would earn stumps by chance.
_FEWEST_CELLS, _MOST_CELLS = 16**2, 64**2


def default_pair_count(n_features: int) -> int:
    """The most pairs, where the user has not said."""
    return min(100, max(45, 3 * n_features))


def choose_pairs(
    rows: TrainingRows,
    maker: TermMaker,
    columns: Mapping[int, Grid],
    grouped: Container[int],
    most: int,
    smoothing: float,
) -> list[Pair]:
    """The pairs whose best cross of four quadrants explains most of what the columns have left.

    The held-out rows take part in this, so they would approve even of pairs that fit noise. Hence
    only a few pairs are kept for each one whose gain is clearly beyond chance.

    The bins of the `grouped` columns were chosen by the rows' own outcomes, so chance gains more
    there. A pair with such a column must be clear itself.
    """
    axes = {f: _axis(maker, columns, f, _RANKING_GROUPS) for f in shortlist(maker, columns)}
    pairs = list(combinations(sorted(axes), 2))
    if not pairs:
        return []
    outputs = np.arange(maker.n_outputs)
    all_sums = rows.sum_each((cells_of([axes[a], axes[b]]), outputs) for a, b in pairs)
    by_pair = zip(pairs, all_sums, strict=True)
    gains = np.array([_best_cross(sums, axes[a].n_groups, smoothing) for (a, _), sums in by_pair])
    n_crosses = gains.size * _RANKING_GROUPS**2
    n_bins = {f: columns[f].cells.n_cells if f in grouped else 0 for f in axes}
    freedom = np.array([n_bins[a] + n_bins[b] for a, b in pairs])
    noise = rows.dispersions()[0]
    is_clear = (gains > np.outer(2 * math.log(n_crosses) + freedom, noise)).any(axis=1)
    best_first = np.argsort(-gains.sum(axis=1), kind="stable")
    matters = (gains > NEGLIGIBLE_SHARE * maker.n_rows * noise).any(axis=1)
    is_allowed = is_clear | (matters & (freedom == 0))
    allowed = [pairs[place] for place in best_first[is_allowed[best_first]]]
    return allowed[: min(most, _PAIRS_PER_CLEAR_PAIR * int(is_clear.sum()))]


def pair_learners(
    rows: TrainingRows, maker: TermMaker, columns: Mapping[int, Grid], pairs: Sequence[Pair]
) -> list[Learner]:
    """What learns each pair that allows a stump."""
    n_cells = int(np.clip(maker.n_rows, _FEWEST_CELLS, _MOST_CELLS))
    grids = []
    for first, second in pairs:
        # A column with few values leaves the rest of the cells to its partner.
        side = math.isqrt(n_cells)
        height = max(side, n_cells // _axis(maker, columns, second, side).n_groups)
        down = _axis(maker, columns, first, height)
        across = _axis(maker, columns, second, max(side, n_cells // down.n_groups))
        grids.append(Grid([down, across], maker.n_outputs, maker.n_bags))

    learners: list[Learner] = []
    for grid, counted in zip(grids, rows.count([grid.cells for grid in grids]), strict=True):
        if len(regions := RegionPool(grid, counted.n_observations, maker.min_leaf, maker.random)):
            learners.append(RegionLearner(grid, regions, maker.fit_stumps))
    return learners


def shortlist(maker: TermMaker, grids: Mapping[int, Grid]) -> list[int]:
    """The columns whose own scores vary most. A constrained one takes part in no pair."""

    def size(feature: int) -> float:
        scores = _scores_by_bin(grids[feature])
        counts = maker.counts[maker.features.edges.bins(feature)]
        deviations = scores - np.average(scores, axis=1, weights=counts, keepdims=True)
        return float((np.abs(deviations) * counts).sum())

    free = [feature for feature in sorted(grids) if feature not in maker.directions]
    return sorted(free, key=size, reverse=True)[:_SHORTLIST]


def _scores_by_bin(grid: Grid) -> Floats:
    return grid.scores.mean(axis=2)[:, grid.axes[0].group_of_bin]


def _axis(maker: TermMaker, columns: Mapping[int, Grid], feature: int, most: int) -> Axis:
    """Categories with no order are put in the order of their own scores."""
    if not maker.is_nominal(feature):
        axis = maker.axis(feature, most)
        return axis.with_joined_ends(maker.shares(axis), _THINNEST_END)
    if feature not in columns:
        return maker.axis(feature, most)
    scores = _scores_by_bin(columns[feature])
    widest = scores[np.ptp(scores, axis=1).argmax()]
    return maker.axis(feature, most, widest.argsort(kind="stable"))


def _best_cross(sums: Floats, height: int, smoothing: float) -> Floats:
    """For each output, the highest gain of four quadrants that meet at one corner."""
    # A row is in all the bags but one.
    tables = sums.sum(axis=3) / max(1, sums.shape[3] - 1)
    tables = tables.reshape(len(tables), 2, height, -1)
    top_left = tables.cumsum(axis=2).cumsum(axis=3)
    top, left, whole = top_left[..., -1:], top_left[..., -1:, :], top_left[..., -1:, -1:]
    quadrants = np.array([top_left, top - top_left, left - top_left, whole - top - left + top_left])
    gradients, hessians = quadrants[:, :, 0], quadrants[:, :, 1]
    crosses = (gradients * newton_step(gradients, hessians, smoothing)).sum(axis=0)
    # What either column would gain alone is no interaction. Those are the crosses at the far edges.
    alone = crosses[:, :, -1:] + crosses[:, -1:, :] - crosses[:, -1:, -1:]
    return (crosses - alone).max(axis=(1, 2))
