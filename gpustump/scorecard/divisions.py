"""How a term divides a feature into lines, and the finest lines that a short card may have."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.cuts import quantile_cuts
from gpustump.binning.special import bins_of_codes, bounds, with_bins_for
from gpustump.inputs.arrays import Floats, Integers
from gpustump.inputs.categories import Categories
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import Term
from gpustump.scorecard.recounting import bins_of_values


@dataclass(frozen=True, eq=False)
class Division:
    """The first `n_ordinary` lines hold ranges or categories, and may be merged.

    Each later line stands alone. It is for a special value, unseen categories, or missing values.
    """

    feature: int
    edges: Floats  # as a term holds them
    line_of_bin: Integers
    n_ordinary: int
    is_ordered: bool = True
    cuts: Floats | None = None  # between the ranges; None for categories
    codes: tuple[float, ...] = ()

    @classmethod
    def of_numbers(cls, feature: int, cuts: Floats, codes: tuple[float, ...]) -> "Division":
        """A line for each range between these cuts, and for each special value."""
        edges, n_ranges = with_bins_for(codes, cuts), len(cuts) + 1
        line_of_bin = np.append(cuts.searchsorted(edges), [len(cuts), n_ranges + len(codes)])
        line_of_bin[bins_of_codes(codes, edges)] = n_ranges + np.arange(len(codes))
        return cls(feature, edges, line_of_bin, n_ranges, cuts=cuts, codes=codes)

    @classmethod
    def of_categories(cls, feature: int, categories: Categories) -> "Division":
        """A line for each bin."""
        lines = np.arange(categories.n_bins + 2)
        return cls(feature, categories.edges(), lines, categories.n_bins, categories.ordered)

    @property
    def n_lines(self) -> int:
        """All the lines, including those that have no rows."""
        return int(self.line_of_bin[-1]) + 1

    def lines_of(self, values: NDArray[Any]) -> Integers:
        """The line of each value."""
        return self.line_of_bin.take(bins_of_values(self.edges, values))

    def renumbering(self, groups: Integers) -> Integers:
        """What each line becomes once ordinary line i has joined `groups[i]`."""
        return np.append(groups, groups.max() + 1 + np.arange(self.n_lines - self.n_ordinary))

    def merged(self, groups: Integers) -> "Division":
        """The division in which ordinary line i has joined `groups[i]`."""
        if self.cuts is not None:
            return self.with_cuts(self.cuts[np.diff(groups) != 0])
        line_of_bin = self.renumbering(groups)[self.line_of_bin]
        return replace(self, line_of_bin=line_of_bin, n_ordinary=int(groups.max()) + 1)

    def with_cuts(self, cuts: Floats) -> "Division":
        """The same feature of numbers, cut elsewhere."""
        return Division.of_numbers(self.feature, cuts, self.codes)


def shape_of(divisions: Sequence[Division]) -> tuple[int, ...]:
    """The lines along each axis of a term."""
    return tuple(division.n_lines for division in divisions)


def ordinary_cells(divisions: Sequence[Division]) -> tuple[slice, ...]:
    """The part of a term's table that has neither missing nor special values."""
    return tuple(slice(division.n_ordinary) for division in divisions)


def cells_of(lines: Sequence[NDArray[Any]], shape: tuple[int, ...]) -> Integers:
    """Each row's place in a term's flattened table, from its line on each axis."""
    first = lines[0].astype(np.intp, copy=False)
    return first if len(lines) == 1 else first * shape[1] + lines[1]


def sum_by_cell(cells: Integers, values: Floats, n_cells: int) -> Floats:
    """(outputs, cells) sums of (outputs, rows) values."""
    return np.array([np.bincount(cells, own, n_cells) for own in values])


FEWEST_PAIR_LINES = 4

_SPARE_COLUMNS = 10
_QUANTILES = 32
_LARGEST_STEPS = 16


def candidate_terms(model: AdditiveModel, max_lines: int, fixed_features: Set[int]) -> list[Term]:
    """Well over as many columns as the lines allow, and as many pairs. The weakest come first.

    The columns whose bins the user has fixed are among them, however weak.
    """

    def variance(term: Term) -> float:
        return float((np.square(term.scores).sum(axis=-1) * term.sizes).sum() / term.sizes.sum())

    terms = sorted(model.terms, key=variance, reverse=True)
    singles = [term for term in terms if not term.is_pair][: max_lines + _SPARE_COLUMNS]
    chosen = {term.features[0] for term in singles}
    singles += [model.term(feature) for feature in sorted(fixed_features - chosen)]
    pairs = [term for term in terms if term.is_pair][: max_lines // FEWEST_PAIR_LINES]
    return (singles + pairs)[::-1]


def finest_divisions(
    model: AdditiveModel, terms: Sequence[Term], own_cuts: Mapping[int, Floats]
) -> dict[int, Division]:
    """For each feature of these terms: its categories, the user's cuts, or a few of the model's."""
    schema, divisions = model.features.schema, {}
    for feature in sorted({feature for term in terms for feature in term.features}):
        if feature in schema.categories:
            divisions[feature] = Division.of_categories(feature, schema.categories[feature])
            continue
        cuts = own_cuts[feature] if feature in own_cuts else _likely_cuts(model, terms, feature)
        divisions[feature] = Division.of_numbers(feature, cuts, schema.special_values(feature))
    return divisions


def _likely_cuts(model: AdditiveModel, terms: Sequence[Term], feature: int) -> Floats:
    """Some quantiles, and the places where the model's scores change most."""
    edges = model.features.edges[feature]
    sizes = model.features.sizes[model.features.edges.bins(feature)]
    sizes = np.where(model.features.bins_outside_order(feature), 0, sizes)[:-1]
    has_few = np.count_nonzero(sizes) <= _QUANTILES
    chosen = [edges if has_few else edges[quantile_cuts(sizes, _QUANTILES)]]
    for term in terms:
        if feature in term.features:
            chosen.append(_largest_steps(term, term.features.index(feature)))
    cuts = np.concatenate(chosen)
    for low, high in map(bounds, model.features.special_values(feature)):
        cuts[cuts == low] = high  # Both edges of a special value part the same rows.
    return np.unique(cuts[cuts < np.inf])


def _largest_steps(term: Term, axis: int) -> Floats:
    scores = np.moveaxis(term.scores, axis, 0)[:-1]
    steps = np.square(np.diff(scores.reshape(len(scores), -1), axis=0)).sum(axis=1)
    most = _LARGEST_STEPS // 4 if term.is_pair else _LARGEST_STEPS
    largest = np.argsort(-steps, kind="stable")[:most]
    return term.edges[axis][largest[steps[largest] > 0]]


def scores_by_line(term: Term, divisions: Sequence[Division]) -> Floats:
    """The term's score for the highest value of each line, (outputs, lines...)."""
    scores = term.scores
    for axis, (edges, division) in enumerate(zip(term.edges, divisions, strict=True)):
        highest = np.zeros(division.n_lines)
        highest[division.line_of_bin] = np.append(division.edges, [np.inf, np.nan])
        scores = scores.take(bins_of_values(edges, highest), axis)
    return np.moveaxis(scores, -1, 0)
