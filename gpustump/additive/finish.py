"""From the halves' grids to the model's terms: averaged, centred, and in the units of y."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gpustump.additive.columns import TermMaker
from gpustump.additive.rows import Counted, TrainingRows
from gpustump.additive.stumps import Axis, Grid, cells_of
from gpustump.inputs.arrays import Floats, Integers
from gpustump.model.term import Term

_CENTRING_PASSES = 8
_THIN_TAIL = 25.0  # in information, which for counts is the number of events
_WIDEST_TAIL = 0.05  # as a share of the information
_DOUBT_IN_TAILS = 2.0  # chosen so that two standard errors cover simulated tails


@dataclass(frozen=True, eq=False)
class Half:
    """What one of the two fits has found. Only the smooth half has the last two tables.

    Both are (outputs, cells). `information` is a curve's hessians over the noise.
    """

    intercept: Grid
    grids: Sequence[Grid]
    variances: Mapping[Grid, Floats] = field(default_factory=dict)
    information: Mapping[Grid, Floats] = field(default_factory=dict)


class Part(NamedTuple):
    """What one half says of a term. Its tables have the shape (groups of each axis..., outputs)."""

    axes: Sequence[Axis]
    share: float
    scores: Floats
    variances: Floats | None = None
    information: Floats | None = None

    @classmethod
    def all_of(cls, half: Half, share: float) -> list["Part"]:
        """A half's terms, and those that it has found to be nothing."""
        parts = []
        for grid in dict.fromkeys([*half.grids, *half.variances]):
            shape = [axis.n_groups for axis in grid.axes]
            scores = grid.scores.mean(axis=2)
            if grid not in half.grids:
                scores = np.zeros(scores.shape)
            tables = [
                scores,
                *(own[grid] for own in (half.variances, half.information) if grid in own),
            ]
            parts.append(cls(grid.axes, share, *(own.T.reshape(*shape, -1) for own in tables)))
        return parts

    def grid(self) -> Grid:
        """A column's scores, as a grid with one bag."""
        grid = Grid(self.axes, self.scores.shape[-1], n_bags=1)
        grid.scores[..., 0] = self.scores.T
        return grid

    def at(self, table: Floats, bins: Sequence[Integers]) -> Floats:
        """One of its tables, at these bins of each feature."""
        return table[
            np.ix_(*(axis.group_of_bin[own] for axis, own in zip(self.axes, bins, strict=True)))
        ]


class TermBuilder:
    """Averages the halves' parts of each term."""

    def __init__(self, maker: TermMaker, rows: TrainingRows, unpaired: Set[int]) -> None:
        """The smooth half puts the `unpaired` columns in no pair."""
        self._unpaired = unpaired
        self._maker, self._features, self._rows = maker, maker.features, rows
        self._from_pairs: dict[int, Floats | float] = defaultdict(float)

    def build(self, parts: Sequence[Part]) -> tuple[list[Term], Floats]:
        """The terms that are not all 0, and what they add to the intercept."""
        by_term: dict[tuple[int, ...], list[Part]] = defaultdict(list)
        for part in parts:
            by_term[tuple(axis.feature for axis in part.axes)].append(part)
        used = [key for key, own in by_term.items() if any(part.scores.any() for part in own)]

        of_pairs = [by_term[key] for key in used if len(key) == 2]
        runs = [[self._runs_of_bins(own, axis) for axis in (0, 1)] for own in of_pairs]
        counted = self._rows.count([cells_of([axis for axis, _ in own]) for own in runs])
        pairs = list(map(self._pair, of_pairs, runs, counted))

        singles, shift = [], np.zeros(self._maker.n_outputs)
        for feature in sorted({feature for key in used for feature in key}):
            term, mean = self._single(feature, by_term[feature,])
            shift += mean
            if term.scores.any():
                singles.append(term)
        return singles + pairs, shift

    def _single(self, feature: int, parts: list[Part]) -> tuple[Term, Floats]:
        """A column's term, and the mean that was taken off it."""
        features, bins = self._features, self._features.edges.bins(feature)
        every_bin = [np.arange(bins.stop - bins.start)]
        scores = np.zeros((len(every_bin[0]), self._maker.n_outputs))
        parts = _with_quiet_tails(parts, self._maker)
        scores += sum(part.share * part.at(part.scores, every_bin) for part in parts)
        scores = self._exactly_monotone(feature, scores + self._from_pairs[feature])

        # The score of a few missing or special values would be little but their own outcome.
        is_few = self._maker.counts[bins] < self._maker.min_leaf
        sizes = features.sizes[bins] * ~(is_few & features.bins_outside_order(feature))
        mean = sizes @ scores / (sizes.sum() or 1.0)
        scores = np.where(sizes[:, None] > 0, scores - mean, 0.0)
        errors = _standard_errors(parts, every_bin, scores, sizes)
        return features.term(feature, scores, errors), mean

    def _pair(self, parts: list[Part], runs: list[tuple[Axis, Integers]], counted: Counted) -> Term:
        """A pair's term. What either column explains alone moves to that column's own term."""
        axes, starts = zip(*runs, strict=True)
        features = tuple(axis.feature for axis in axes)
        edges = tuple(self._features.edges[axis.feature][own[1:-1] - 1] for axis, own in runs)
        term = counted.sums.pair(features, edges)

        scores = np.sum([part.share * part.at(part.scores, starts) for part in parts], axis=0)
        for axis, means in zip(axes, _main_effects(scores, term.sizes), strict=True):
            self._from_pairs[axis.feature] += means[axis.group_of_bin]
        if not self._unpaired.isdisjoint(features):
            scores /= parts[0].share  # There is no other half to make up the rest.
        errors = _standard_errors(parts, starts, scores, term.sizes)
        return replace(term, scores=scores, standard_errors=errors)

    def _runs_of_bins(self, parts: list[Part], place: int) -> tuple[Axis, Integers]:
        """A pair's axis as its term stores it, and the first bin of each of that axis's groups.

        Neighbouring numbers share a bin if every part groups them. Other values do not.
        """
        feature = parts[0].axes[place].feature
        groups = np.array([part.axes[place].group_of_bin for part in parts])
        starts_run = np.ones(groups.shape[1], bool)
        if feature not in self._features.schema.categories:
            alone = self._features.bins_outside_order(feature)
            starts_run[1:] = np.diff(groups).any(axis=0) | alone[1:] | alone[:-1]
        n_runs = int(starts_run.sum())
        return Axis(feature, np.cumsum(starts_run) - 1, n_runs, n_runs), np.flatnonzero(starts_run)

    def _exactly_monotone(self, feature: int, scores: Floats) -> Floats:
        """Rounding the steps can leave a constrained column a tiny step the wrong way."""
        if (direction := self._maker.directions.get(feature)) is None:
            return scores
        is_empty = self._features.sizes[self._features.edges.bins(feature)] == 0
        in_order = ~self._features.bins_outside_order(feature) & ~is_empty
        scores[in_order] = direction * np.maximum.accumulate(direction * scores[in_order])
        return scores


def _with_quiet_tails(parts: list[Part], maker: TermMaker) -> list[Part]:
    """A curve's parts, with the stumps' steps giving way to the smooth half's in thin tails.

    A few rows at the end of a column can earn a stump by chance. The smooth half follows its prior
    there, which was learned from the rest of the curve. So its variance is raised.
    """
    if not parts or parts[0].information is None or parts[0].variances is None:
        return parts
    smooth, ordered = parts[0], slice(parts[0].axes[0].n_ordered)
    shares = maker.shares(smooth.axes[0])[ordered]
    thinness = _thinness(parts[0].information[ordered], shares)
    variances = parts[0].variances.copy()
    variances[ordered] *= 1 + _DOUBT_IN_TAILS * np.maximum(thinness[:-1], thinness[1:])

    quiet = [smooth._replace(variances=variances)]
    for stumps in parts[1:]:
        steps = np.diff((smooth.scores - stumps.scores)[ordered], axis=0, prepend=0)
        changes = (thinness[:-1] * steps).cumsum(axis=0)
        scores = stumps.scores.copy()
        scores[ordered] += changes - np.average(changes, axis=0, weights=shares)
        quiet.append(stumps._replace(scores=scores))
    return quiet


def _thinness(information: Floats, shares: Floats) -> Floats:
    """For each boundary of a curve's groups: near 1 if little information lies on one side."""
    total = information.sum(axis=0)
    # Rows that the model is sure of have no hessian, so each counts at least as an average row.
    below = np.maximum(information, shares[:, None] * total).cumsum(axis=0)
    beyond = np.minimum(below, below[-1] - below)[:-1]
    thin = np.minimum(_THIN_TAIL, _WIDEST_TAIL * total)
    return np.pad(thin**4 / (thin**4 + beyond**4), ((1, 1), (0, 0)))


def _standard_errors(
    parts: list[Part], bins: Sequence[Integers], scores: Floats, sizes: Floats
) -> Floats:
    """The root mean square distance from these centred scores to the smooth half's posterior.

    If that half has no such term, the term's own size stands in for its variance.
    """
    shares = (sizes / (sizes.sum() or 1.0))[..., None]
    over_cells = tuple(range(sizes.ndim))
    for part in parts:
        if part.variances is not None:
            smooth = part.at(part.scores, bins)
            smooth -= (shares * smooth).sum(axis=over_cells)
            return np.sqrt(part.at(part.variances, bins) + np.square(scores - smooth))
    return np.sqrt((shares * np.square(scores)).sum(axis=over_cells) + np.square(scores))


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
