"""From the bags' grids to the model's terms: centred, averaged, and in the units of y."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpustump.additive.columns import TermMaker
from gpustump.additive.rows import Counted, TrainingRows
from gpustump.additive.stumps import Axis, Grid, cells_of
from gpustump.inputs.arrays import Floats, Integers
from gpustump.model.features import Features
from gpustump.model.term import Term

_CENTRING_PASSES = 8


class TermBuilder:
    """Until the end, a table of scores has the shape (bins..., outputs, bags)."""

    def __init__(
        self,
        maker: TermMaker,
        rows: TrainingRows,
    ) -> None:
        self._maker, self._features = maker, maker.features
        self._rows, self._score_unit = rows, rows.scaling.score_unit
        self._singles: dict[int, Floats] = {}

    def build(self, intercept: Grid, grids: Sequence[Grid]) -> tuple[list[Term], Floats]:
        """The terms of the grids that took any stump, and what they add to the intercept."""
        grids = [grid for grid in grids if grid.scores.any()]
        for grid in grids:
            if not grid.is_pair:
                [axis] = grid.axes
                self._singles[axis.feature] = np.moveaxis(grid.scores, 1, 0)[axis.group_of_bin]
        pair_grids = [grid for grid in grids if grid.is_pair]
        runs = [[_runs_of_bins(self._features, axis) for axis in own.axes] for own in pair_grids]
        counted = self._rows.count([cells_of([axis for axis, _ in own]) for own in runs])
        pairs = list(map(self._pair, pair_grids, runs, counted))

        singles, shift = [], intercept.scores[:, 0]
        for feature, scores in sorted(self._singles.items()):
            bins = self._features.edges.bins(feature)
            # Two stumps can isolate a few missing or special values, which one stump may not.
            is_few = self._maker.counts[bins] < self._maker.min_leaf
            is_unscored = is_few & self._features.bins_outside_order(feature)
            sizes = self._features.sizes[bins] * ~is_unscored
            if not sizes.any():
                continue
            scores = self._exactly_monotone(feature, scores)
            mean = np.average(scores, axis=0, weights=sizes)
            shift = shift + mean
            centred = np.where(sizes[:, None, None] > 0, scores - mean, 0.0)
            singles.append(self._features.term(feature, *self._over_bags(centred)))
        return singles + pairs, shift.mean(axis=-1) * self._score_unit

    def _pair(self, grid: Grid, runs: list[tuple[Axis, Integers]], counted: Counted) -> Term:
        """A pair's term. What either column explains alone moves to that column's own term."""
        (first, first_starts), (second, second_starts) = runs
        edges = tuple(self._features.edges[axis.feature][starts[1:-1] - 1] for axis, starts in runs)
        term = counted.sums.pair(grid.cells.features, edges)

        by_group = np.moveaxis(grid.scores, 1, 0).reshape(*grid.shape, *grid.scores.shape[::2])
        down, across = grid.axes
        scores = by_group[down.group_of_bin[first_starts]][:, across.group_of_bin[second_starts]]
        for axis, means in zip((first, second), _main_effects(scores, term.sizes), strict=True):
            own = self._singles.get(axis.feature, 0.0)
            self._singles[axis.feature] = own + means[axis.group_of_bin]

        mean, spread = self._over_bags(scores)
        return replace(term, scores=mean, spread=spread)

    def _exactly_monotone(self, feature: int, scores: Floats) -> Floats:
        """Rounding the steps can leave a constrained column a tiny step the wrong way."""
        if (direction := self._maker.directions.get(feature)) is None:
            return scores
        is_empty = self._features.sizes[self._features.edges.bins(feature)] == 0
        in_order = ~self._features.bins_outside_order(feature) & ~is_empty
        scores = scores.copy()
        scores[in_order] = direction * np.maximum.accumulate(direction * scores[in_order])
        return scores

    def _over_bags(self, scores: Floats) -> tuple[Floats, Floats | None]:
        """The mean, and the standard deviation if there are several bags."""
        spread = scores.std(axis=-1, ddof=1) * self._score_unit if scores.shape[-1] > 1 else None
        return scores.mean(axis=-1) * self._score_unit, spread


def _runs_of_bins(features: Features, axis: Axis) -> tuple[Axis, Integers]:
    """A pair's axis as its term stores it, and the first bin of each of that axis's groups.

    Neighbouring numbers of one group share a bin. Categories, missing and special values do not.
    """
    starts_run = np.ones(len(axis.group_of_bin), bool)
    if axis.feature not in features.schema.categories:
        alone = features.bins_outside_order(axis.feature)
        starts_run[1:] = (np.diff(axis.group_of_bin) != 0) | alone[1:] | alone[:-1]
    n_runs = int(starts_run.sum())
    return Axis(axis.feature, np.cumsum(starts_run) - 1, n_runs, n_runs), np.flatnonzero(starts_run)


def _main_effects(scores: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """Take the weighted means of its rows and of its columns off a pair's scores, and return them.

    A row or a column that had no training rows is left with zeros.
    """
    row_sizes, column_sizes = sizes.sum(axis=1), sizes.sum(axis=0)
    along_rows = sizes / np.where(row_sizes > 0, row_sizes, 1)[:, None]
    along_columns = sizes / np.where(column_sizes > 0, column_sizes, 1)
    row_means = np.einsum("rc,rc...->r...", along_rows, scores)
    column_means = np.einsum("rc,rc...->c...", along_columns, scores)
    # Taking off one set of means changes the other, unless the two columns are independent.
    of_rows, of_columns = row_means, np.zeros(column_means.shape)
    for _ in range(_CENTRING_PASSES):
        of_columns = column_means - np.einsum("rc,r...->c...", along_columns, of_rows)
        of_rows = row_means - np.einsum("rc,c...->r...", along_rows, of_columns)
    scores -= of_rows[:, None] + of_columns
    scores[row_sizes == 0] = 0
    scores[:, column_sizes == 0] = 0
    return of_rows, of_columns
