"""The model that an edited scorecard describes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from gpustump.binning.own_bins import cut_at, edge_at
from gpustump.binning.special import bounds, outside_order
from gpustump.inputs.arrays import Flags, Floats, Integers
from gpustump.messages import warn
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.term import Term
from gpustump.scorecard.recounting import (
    MOST_EDGES,
    bins_within,
    blank_pair,
    recounted,
    split_categories,
)

ROUNDING = 1e-12
"""Numbers this close, relative to their size, were the same before a spreadsheet rounded them."""


@dataclass(frozen=True)
class Interval:
    """The numbers with `low < x <= high`. If the two are equal, that one special value."""

    low: float
    high: float


@dataclass(frozen=True)
class Group:
    """Categories, by their places among the labels. With none, all that have no other line."""

    places: frozenset[int]


Values: TypeAlias = Interval | Group | None  # None stands for the missing values.


@dataclass(frozen=True, eq=False)
class Line:
    """One output's score for some values of a feature or a pair. The base has no values."""

    name: str  # for messages
    output: int
    values: dict[int, Values]  # by feature
    score: float
    log_factor: float | None = None  # what a card of factors says of the same score


class NumberBins:
    """The bins that some lines make of a numeric feature."""

    def __init__(
        self, features: Features, feature: int, old_edges: Floats, lines: Iterable[Line]
    ) -> None:
        self._schema, self._feature = features.schema, feature
        self._name = features.schema.name(feature)
        self._codes = np.array(features.special_values(feature), float)
        code_edges = np.array([bounds(code) for code in self._codes.tolist()]).ravel()
        # The values that a cut point may have been before it was rounded, likeliest first.
        self._known = [self._codes, np.setdiff1d(old_edges, code_edges)]
        given = {line.values[feature] for line in lines}
        ends = {x for own in given if isinstance(own, Interval) for x in (own.low, own.high)}
        self._unrounded = {end: self._unround(end) for end in ends}

        cuts = set(self._unrounded.values()) - {-np.inf, np.inf, *self._codes.tolist()}
        if Interval(-np.inf, -np.inf) in given:
            cuts.add(-np.inf)
        self.edges: Floats = np.union1d(np.array(list(cuts), float), code_edges)
        if len(self.edges) > MOST_EDGES:
            raise ValueError(
                f"the lines of column {self._name!r} have {len(self.edges):,} cut points, and the "
                f"limit is {MOST_EDGES}; join some of them"
            )
        self._code_bins = self.edges.searchsorted(self._codes)

    def bins(self, values: Values, line: Line) -> Integers:
        """The bins that hold these values of a line. A range leaves out the special values."""
        if not isinstance(values, Interval):
            return np.array([len(self.edges) + 1])
        low, high = self._unrounded[values.low], self._unrounded[values.high]
        if high == -np.inf == low:
            return np.array([0])
        if low == high and low in self._codes:
            return self._code_bins[self._codes == low]
        if low >= high:
            raise ValueError(
                f"{line.name} has low {low!r} and high {high!r}; low must be below high, unless "
                f"both are one of the special values of column {self._name!r}"
            )
        first, last = self.edges.searchsorted(low, "right"), self.edges.searchsorted(high)
        return np.setdiff1d(np.arange(first, last + 1), self._code_bins)

    def in_words(self, one_bin: int) -> str:
        """A bin, with every digit."""
        if one_bin > len(self.edges):
            return f"missing values of {self._name!r}"
        if one_bin in self._code_bins:
            return f"{self._name!r} = {self._codes[self._code_bins == one_bin][0]:.15g}"
        ends = np.r_[-np.inf, self.edges, np.inf][one_bin : one_bin + 2]
        unit = self._schema.units.get(self._feature, "number")
        low, high = (cut_at(end, unit) for end in ends.tolist())
        return f"{low:.15g} < {self._name!r} <= {high:.15g}"

    def _unround(self, value: float) -> float:
        """The special value or old edge that a line's end stands for, or else its new edge."""
        if not np.isfinite(value):
            return value
        for code in self._codes.tolist():
            low, high = bounds(code)
            if low <= value <= high:
                return code
        edge = edge_at(self._schema, self._feature, value)
        for known in self._known:
            with np.errstate(over="ignore"):
                distances = np.minimum(np.abs(known - value), np.abs(known - edge))
            if distances.min(initial=np.inf) <= ROUNDING * abs(value):
                return float(known[distances.argmin()])
        return edge


class CategoryBins:
    """The bins of a categorical feature, in which no line parts labels that share a bin."""

    def __init__(self, features: Features, feature: int) -> None:
        self._name = features.schema.name(feature)
        self._categories = features.schema.categories[feature]
        self._bin_of_label = np.array(self._categories.bins, np.int64)
        self.edges = self._categories.edges()

    def bins(self, values: Values, line: Line) -> Integers:
        """The bins that hold these values of a line. Labels that no line lists come later."""
        if not isinstance(values, Group):
            return np.array([len(self.edges) + 1])
        if not values.places:
            return np.array([self._categories.unseen_bin])
        return np.unique(self._bin_of_label[list(values.places)])

    def in_words(self, one_bin: int) -> str:
        """A bin, by its first label."""
        if one_bin > len(self.edges):
            return f"missing values of {self._name!r}"
        if one_bin not in self._categories.bins:
            return f"the other categories of {self._name!r}"
        label = self._categories.labels[self._categories.bins.index(one_bin)]
        return f"category {label!r} of {self._name!r}"


_NO_LINE = -1
# A spreadsheet saves the digits that it shows, which may be six, so a score and the logarithm of
# its factor can drift this far apart unedited.
_SHOWN_DIGITS = 1e-5


def edited(model: AdditiveModel, lines: Sequence[Line], negligible: float) -> AdditiveModel:
    """The model with these lines in place of its own.

    A card leaves out the lines that had no training rows and score 0, so those need not be given.
    A score up to `negligible` may have been 0 on the card.
    """
    for line in lines:
        if model.fitted_with.exposure in line.values:
            raise ValueError(f"{line.name} is for the exposure, which is no feature; delete it")
    for feature, kinds in _kinds_of_labels(model, lines).items():
        model = split_categories(model, feature, kinds)
    by_term: dict[frozenset[int], list[Line]] = defaultdict(list)
    for line in lines:
        by_term[frozenset(line.values)].append(line)
    intercept = _intercept(model, by_term.pop(frozenset(), []))

    # Terms are added in order, so keeping the order keeps every bit of a sum.
    singles = [model.term(f) for f in sorted(f for own in by_term if len(own) == 1 for f in own)]
    pairs = {frozenset(pair.features): pair for pair in model.pairs}
    for own in by_term:
        if len(own) == 2 and own not in pairs:
            pairs[own] = blank_pair(model.features, tuple(by_term[own][0].values))
    terms = [
        _Table(model.features, old, by_term[frozenset(old.features)]).term(negligible)
        for old in [*singles, *(pair for own, pair in pairs.items() if own in by_term)]
    ]
    terms = [term for term in terms if term.scores.any()]
    return replace(model, terms=terms, intercept=intercept, history=None)


def _kinds_of_labels(model: AdditiveModel, lines: Sequence[Line]) -> dict[int, list[int]]:
    """For each categorical feature, a number for each label: the same for those no line parts."""
    groups: dict[int, dict[Group, None]] = defaultdict(dict)
    for line in lines:
        for feature, values in line.values.items():
            if isinstance(values, Group):
                groups[feature][values] = None
    kinds = {}
    for feature, own_groups in groups.items():
        memberships: list[list[int]] = [[] for _ in model.features.schema.categories[feature].bins]
        for number, group in enumerate(own_groups):
            for place in group.places:
                memberships[place].append(number)
        numbers: dict[tuple[int, ...], int] = {}
        kinds[feature] = [numbers.setdefault(tuple(own), len(numbers)) for own in memberships]
    return kinds


def _intercept(model: AdditiveModel, lines: list[Line]) -> Floats:
    intercept = np.empty(model.n_outputs)
    for output, label in enumerate(model.output_labels):
        own = [line for line in lines if line.output == output]
        if not own:
            whose = f" for class {label!r}" if model.n_outputs > 1 else ""
            raise ValueError(
                f"the scorecard has no base line{whose}; keep the line with no feature"
            )
        if len(own) > 1:
            raise ValueError(f"{own[0].name} and {own[1].name} are both the base; keep one")
        intercept[output] = _score_of(own[0], model.intercept[[output]])
    return intercept


def _score_of(line: Line, old_scores: Floats) -> float:
    """A line's score, given those that its values had. What a spreadsheet rounded is restored."""
    score = line.score
    if line.log_factor is not None and abs(score - line.log_factor) > _SHOWN_DIGITS:
        score_is_old = np.isclose(old_scores, score, rtol=0, atol=_SHOWN_DIGITS).any()
        factor_is_old = np.isclose(old_scores, line.log_factor, rtol=0, atol=_SHOWN_DIGITS).any()
        if score_is_old == factor_is_old:
            raise ValueError(
                f"{line.name} has the score {score:.6g} and the factor "
                f"{math.exp(line.log_factor):.6g}, which disagree; change only one of them, or "
                "drop one of the two columns"
            )
        score = line.log_factor if score_is_old else score
    nearest = float(old_scores.flat[np.abs(old_scores - score).argmin()])
    return nearest if math.isclose(nearest, score, rel_tol=ROUNDING) else score


class _Table:
    """One term's lines, laid on a grid that has both their cut points and the old term's."""

    def __init__(self, features: Features, old: Term, lines: list[Line]) -> None:
        self._features, self._old, self._lines = features, old, lines
        self._axes = [
            CategoryBins(features, feature)
            if feature in features.schema.categories
            else NumberBins(features, feature, edges, lines)
            for feature, edges in zip(old.features, old.joined().edges, strict=True)
        ]
        self._edges = tuple(axis.edges for axis in self._axes)
        grid = [np.union1d(*both) for both in zip(self._edges, old.edges, strict=True)]
        self._new_bins = list(map(bins_within, self._edges, grid))
        self._old_bins = list(map(bins_within, old.edges, grid))
        self._old_scores = old.scores[np.ix_(*self._old_bins)]
        self._places: dict[tuple[int, Any], Integers] = {}

    def term(self, negligible: float) -> Term:
        """The term that the lines describe. It is the old one if they score as it does."""
        on_grid = np.zeros(self._old_scores.shape)
        is_empty = self._old.sizes[np.ix_(*self._old_bins)] == 0
        for output in sorted({line.output for line in self._lines}):
            lines = [line for line in self._lines if line.output == output]
            old_scores = self._old_scores[..., output]
            was_listed = ~is_empty | (np.abs(old_scores) > negligible)
            owners, scores = self._lay(lines, old_scores)
            for axis in range(owners.ndim):
                self._widen_rare_lines(owners, was_listed, axis)
            if (gaps := (owners == _NO_LINE) & was_listed).any():
                raise self._gap(lines, owners, np.argwhere(gaps)[0])
            on_grid[..., output] = np.append(scores, 0.0)[owners]
        if np.array_equal(on_grid, self._old_scores):
            return self._old
        firsts = [np.unique(bins, return_index=True)[1] for bins in self._new_bins]
        return recounted(self._features, self._old, self._edges, on_grid[np.ix_(*firsts)])

    def _lay(self, lines: list[Line], old_scores: Floats) -> tuple[Integers, list[float]]:
        """The number of the line that covers each cell of the grid, and each line's score."""
        owners, scores = np.full(old_scores.shape, _NO_LINE), []
        for number, line in enumerate(lines):
            places = [self._places_of(line, axis) for axis in range(len(self._axes))]
            cells = np.ix_(*places)
            if (taken := owners[cells] != _NO_LINE).any():
                cell = tuple(own[i] for own, i in zip(places, np.argwhere(taken)[0], strict=True))
                raise ValueError(
                    f"{lines[owners[cell]].name} and {line.name} overlap: both have "
                    f"{self._in_words(cell)}; give each value one line"
                )
            owners[cells] = number
            scores.append(_score_of(line, old_scores[cells]))
        return owners, scores

    def _places_of(self, line: Line, axis: int) -> Integers:
        """A line's part of one axis of the grid."""
        values = line.values[self._old.features[axis]]
        if (axis, values) not in self._places:
            bins = self._axes[axis].bins(values, line)
            self._places[axis, values] = np.flatnonzero(np.isin(self._new_bins[axis], bins))
        return self._places[axis, values]

    def _widen_rare_lines(self, owners: Integers, was_listed: Flags, axis: int) -> None:
        """The line for rare categories also takes the labels that no line lists."""
        feature = self._old.features[axis]
        categories = self._features.schema.categories.get(feature)
        if categories is None or categories.pool is None:
            return
        by_bin = np.moveaxis(owners, axis, 0)
        for one_bin in range(categories.unseen_bin):
            if (by_bin[one_bin] == _NO_LINE).all() and was_listed.take(one_bin, axis).any():
                by_bin[one_bin] = by_bin[categories.unseen_bin]

    def _gap(self, lines: list[Line], owners: Integers, cell: Integers) -> ValueError:
        covered = np.argwhere(owners != _NO_LINE)
        nearest = tuple(covered[np.abs(covered - cell).sum(axis=1).argmin()])
        return ValueError(
            f"the scorecard has a gap beside {lines[owners[nearest]].name}: no line has "
            f"{self._in_words(tuple(cell))}; add a line for it, or widen one"
        )

    def _in_words(self, cell: tuple[int, ...]) -> str:
        parts = zip(self._axes, self._new_bins, cell, strict=True)
        return " with ".join(axis.in_words(int(bins[place])) for axis, bins, place in parts)


def warn_of_broken_constraints(model: AdditiveModel, directions: Mapping[int, int]) -> None:
    """Warn of each constrained feature along which some term now moves the wrong way."""
    for feature, direction in directions.items():
        terms = [term for term in model.terms if feature in term.features]
        if not all(_keeps_to(model.features, term, feature, direction) for term in terms):
            warn(
                f"the edited scores of column {model.features.schema.name(feature)!r} break its "
                f"monotonic_cst of {direction:+d}; they are used as they are"
            )


def _keeps_to(features: Features, term: Term, feature: int, direction: int) -> bool:
    axis = term.features.index(feature)
    scores = np.moveaxis(term.scores, axis, 0).reshape(term.scores.shape[axis], -1)
    sizes = np.moveaxis(term.sizes, axis, 0).reshape(len(scores), -1)
    in_order = sizes.any(axis=1) | scores.any(axis=1)
    in_order &= ~outside_order(features.special_values(feature), term.edges[axis])
    if feature in features.schema.categories:
        in_order[-2] = False  # The bin for new categories.
    return bool((direction * np.diff(scores[in_order], axis=0) >= 0).all())
