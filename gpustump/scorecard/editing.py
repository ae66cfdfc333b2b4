"""The model that an edited scorecard describes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from gpustump.binning.edges import bins_within
from gpustump.binning.own_bins import cut_at, edge_at
from gpustump.binning.special import bounds, outside_order
from gpustump.inputs.arrays import Flags, Floats, Integers
from gpustump.inputs.columns import Label
from gpustump.messages import warn
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.term import Term
from gpustump.scorecard.lines import Row
from gpustump.scorecard.recounting import (
    MOST_EDGES,
    blank_pair,
    recounted,
    split_categories,
)

ROUNDING = 1e-12
"""Numbers this close, relative to their size, were the same before a spreadsheet rounded them."""

_NO_LINE = -1
# A spreadsheet saves the digits that it shows, which may be six, so a score and the logarithm of
# its factor can drift this far apart unedited.
_SHOWN_DIGITS = 1e-5

Sides: TypeAlias = dict[int, Row]
"""One line, as `_sides_of` gives it, by the numbers of its features."""


def edited(model: AdditiveModel, lines: Sequence[Row], negligible: float) -> AdditiveModel:
    """The model with these lines in place of its own.

    A line's `condition` is only used to name it in messages, and its counts are not used at all.
    A card leaves out the lines that had no training rows and score 0, so those need not be given.
    A score up to `negligible` may have been 0 on the card.
    """
    model, schema = model.in_card_order(), model.features.schema
    feature_of = {schema.name(feature): feature for feature in range(schema.n_features)}
    by_term: dict[frozenset[int], list[Sides]] = defaultdict(list)
    base_lines = []
    for line in lines:
        sides = {feature_of[name]: side for name, side in _sides_of(line).items()}
        if model.fitted_with.exposure in sides:
            raise ValueError(
                f"{line.condition} is for the exposure, which is no feature; delete it"
            )
        if sides:
            by_term[frozenset(sides)].append(sides)
        else:
            base_lines.append(line)
    for feature, groups in _groups_by_feature(chain.from_iterable(by_term.values())).items():
        model = split_categories(model, feature, _kinds(schema.categories[feature].labels, groups))
    intercept = _intercept(model, base_lines)

    # Terms are added in order, so keeping the order keeps every bit of a sum.
    singles = [model.term(f) for f in sorted(f for own in by_term if len(own) == 1 for f in own)]
    pairs = {frozenset(pair.features): pair for pair in model.pairs}
    for own in by_term:
        if len(own) == 2 and own not in pairs:
            pairs[own] = blank_pair(model.features, tuple(by_term[own][0]))
    labels = model.output_labels
    terms = [
        _Table(model.features, old, by_term[frozenset(old.features)]).term(labels, negligible)
        for old in [*singles, *(pair for own, pair in pairs.items() if own in by_term)]
    ]
    terms = [term for term in terms if term.scores.any()]
    return replace(model, terms=terms, intercept=intercept, history=None)


def _sides_of(line: Row) -> dict[str | int, Row]:
    """For each of a line's features, the line with that feature's values in the first place."""
    sides = {} if line.feature is None else {line.feature: line}
    if line.feature_2 is not None:
        sides[line.feature_2] = replace(
            line, low=line.low_2, high=line.high_2, categories=line.categories_2
        )
    return sides


def _groups_by_feature(lines: Iterable[Sides]) -> dict[int, set[frozenset[Label]]]:
    """The different groups of categories that the lines list."""
    groups: dict[int, set[frozenset[Label]]] = defaultdict(set)
    for sides in lines:
        for feature, side in sides.items():
            if side.categories is not None:
                groups[feature].add(frozenset(side.categories))
    return groups


def _kinds(labels: Sequence[Label], groups: set[frozenset[Label]]) -> list[int]:
    """A number for each label, which is the same for those that no group parts."""
    numbers: dict[tuple[bool, ...], int] = {}
    memberships = (tuple(label in group for group in groups) for label in labels)
    return [numbers.setdefault(own, len(numbers)) for own in memberships]


def _intercept(model: AdditiveModel, lines: list[Row]) -> Floats:
    intercept = np.empty(model.n_outputs)
    for output, label in enumerate(model.output_labels):
        own = [line for line in lines if line.label == label]
        if not own:
            whose = f" for class {label!r}" if model.n_outputs > 1 else ""
            raise ValueError(
                f"the scorecard has no base line{whose}; keep the line with no feature"
            )
        if len(own) > 1:
            raise ValueError(
                f"{own[0].condition} and {own[1].condition} are both the base; keep one"
            )
        intercept[output] = _score_of(own[0], model.intercept[[output]])
    return intercept


def _score_of(line: Row, old_scores: Floats) -> float:
    """A line's score, given those that its values had. What a spreadsheet rounded is restored."""
    score = line.score
    log_factor = score if line.factor is None else math.log(line.factor)
    if abs(score - log_factor) > _SHOWN_DIGITS:
        score_is_old = np.isclose(old_scores, score, rtol=0, atol=_SHOWN_DIGITS).any()
        factor_is_old = np.isclose(old_scores, log_factor, rtol=0, atol=_SHOWN_DIGITS).any()
        if score_is_old == factor_is_old:
            raise ValueError(
                f"{line.condition} has the score {score:.6g} and the factor "
                f"{line.factor:.6g}, which disagree; change only one of them, or "
                "drop one of the two columns"
            )
        score = log_factor if score_is_old else score
    nearest = float(old_scores.flat[np.abs(old_scores - score).argmin()])
    return nearest if math.isclose(nearest, score, rel_tol=ROUNDING) else score


class _Table:
    """One term's lines, laid on a grid that has both their cut points and the old term's."""

    def __init__(self, features: Features, old: Term, lines: list[Sides]) -> None:
        self._features, self._old, self._lines = features, old, lines
        self._axes = [
            CategoryBins(features, feature)
            if feature in features.schema.categories
            else NumberBins(features, feature, edges, [sides[feature] for sides in lines])
            for feature, edges in zip(old.features, old.joined().edges, strict=True)
        ]
        self._edges = tuple(axis.edges for axis in self._axes)
        grid = [np.union1d(*both) for both in zip(self._edges, old.edges, strict=True)]
        self._new_bins = list(map(bins_within, self._edges, grid))
        self._old_bins = list(map(bins_within, old.edges, grid))
        self._old_scores = old.scores[np.ix_(*self._old_bins)]
        self._places: dict[tuple[int, Any], Integers] = {}

    def term(self, labels: list[Any], negligible: float) -> Term:
        """The term that the lines describe. It is the old one if they score as it does."""
        on_grid = np.zeros(self._old_scores.shape)
        is_empty = self._old.sizes[np.ix_(*self._old_bins)] == 0
        for output, label in enumerate(labels):
            lines = [sides for sides in self._lines if self._line(sides).label == label]
            if not lines:
                continue
            old_scores = self._old_scores[..., output]
            was_listed = ~is_empty | (np.abs(old_scores) > negligible)
            owners, scores = self._lay(lines, old_scores)
            for axis in range(owners.ndim):
                self._widen_rare_lines(owners, was_listed, axis)
                if -np.inf in self._edges[axis]:  # Only another class may have a line for it.
                    lowest, second = np.moveaxis(owners[..., None], axis, 0)[:2]
                    np.copyto(lowest, second, where=lowest == _NO_LINE)
            if (gaps := (owners == _NO_LINE) & was_listed).any():
                raise self._gap(lines, owners, np.argwhere(gaps)[0])
            on_grid[..., output] = np.append(scores, 0.0)[owners]
        if np.array_equal(on_grid, self._old_scores):
            return self._old
        firsts = [np.unique(bins, return_index=True)[1] for bins in self._new_bins]
        return recounted(self._features, self._old, self._edges, on_grid[np.ix_(*firsts)])

    def _lay(self, lines: list[Sides], old_scores: Floats) -> tuple[Integers, list[float]]:
        """The number of the line that covers each cell of the grid, and each line's score."""
        owners, scores = np.full(old_scores.shape, _NO_LINE), []
        for number, sides in enumerate(lines):
            line = self._line(sides)
            places = [self._places_of(sides, axis) for axis in range(len(self._axes))]
            cells = np.ix_(*places)
            if (taken := owners[cells] != _NO_LINE).any():
                cell = tuple(own[i] for own, i in zip(places, np.argwhere(taken)[0], strict=True))
                raise ValueError(
                    f"{self._line(lines[owners[cell]]).condition} and {line.condition} overlap: "
                    f"both have {self._in_words(cell)}; give each value one line"
                )
            owners[cells] = number
            scores.append(_score_of(line, old_scores[cells]))
        return owners, scores

    def _line(self, sides: Sides) -> Row:
        """Either side has the line's label, condition and score."""
        return sides[self._old.features[0]]

    def _places_of(self, sides: Sides, axis: int) -> Integers:
        """A line's part of one axis of the grid."""
        side = sides[self._old.features[axis]]
        values = side.low, side.high, side.categories
        if (axis, values) not in self._places:
            bins = self._axes[axis].bins(side)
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

    def _gap(self, lines: list[Sides], owners: Integers, cell: Integers) -> ValueError:
        covered = np.argwhere(owners != _NO_LINE)
        nearest = tuple(covered[np.abs(covered - cell).sum(axis=1).argmin()])
        return ValueError(
            f"the scorecard has a gap beside {self._line(lines[owners[nearest]]).condition}: "
            f"no line has {self._in_words(tuple(cell))}; add a line for it, or widen one"
        )

    def _in_words(self, cell: tuple[int, ...]) -> str:
        parts = zip(self._axes, self._new_bins, cell, strict=True)
        return " with ".join(axis.in_words(int(bins[place])) for axis, bins, place in parts)


class NumberBins:
    """The bins that some lines make of a numeric feature."""

    def __init__(
        self, features: Features, feature: int, old_edges: Floats, lines: Iterable[Row]
    ) -> None:
        self._schema, self._feature = features.schema, feature
        self._name = features.schema.name(feature)
        self._codes = np.array(features.special_values(feature), float)
        code_edges = np.array([bounds(code) for code in self._codes.tolist()]).ravel()
        # The values that a cut point may have been before it was rounded, likeliest first.
        self._known = [self._codes, np.setdiff1d(old_edges, code_edges)]
        ranges = {(line.low, line.high) for line in lines}
        ends = {end for both in ranges for end in both if end is not None}
        self._unrounded = {end: self._unround(end) for end in ends}

        cuts = set(self._unrounded.values()) - {-np.inf, np.inf, *self._codes.tolist()}
        if (-np.inf, -np.inf) in ranges:
            cuts.add(-np.inf)
        self.edges: Floats = np.union1d(np.array(list(cuts), float), code_edges)
        if len(self.edges) > MOST_EDGES:
            raise ValueError(
                f"the lines of column {self._name!r} have {len(self.edges):,} cut points, and the "
                f"limit is {MOST_EDGES}; join some of them"
            )
        self._code_bins = self.edges.searchsorted(self._codes)

    def bins(self, line: Row) -> Integers:
        """The bins that hold a line's values. A range leaves out the special values."""
        if line.low is None or line.high is None:
            return np.array([len(self.edges) + 1])
        low, high = self._unrounded[line.low], self._unrounded[line.high]
        if high == -np.inf == low:
            return np.array([0])
        if low == high and low in self._codes:
            return self._code_bins[self._codes == low]
        if low >= high:
            raise ValueError(
                f"{line.condition} has low {low!r} and high {high!r}; low must be below high, "
                f"unless both are one of the special values of column {self._name!r}"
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
        self._bin_of_label = dict(zip(self._categories.labels, self._categories.bins, strict=True))
        self.edges = self._categories.edges()

    def bins(self, line: Row) -> Integers:
        """The bins that hold a line's values. Labels that no line lists come later."""
        if line.categories is None:
            return np.array([len(self.edges) + 1])
        if not line.categories:
            return np.array([self._categories.unseen_bin])
        return np.unique([self._bin_of_label[label] for label in line.categories])

    def in_words(self, one_bin: int) -> str:
        """A bin, by its first label."""
        if one_bin > len(self.edges):
            return f"missing values of {self._name!r}"
        if one_bin not in self._categories.bins:
            return f"the other categories of {self._name!r}"
        label = self._categories.labels[self._categories.bins.index(one_bin)]
        return f"category {label!r} of {self._name!r}"


def bins_of_line(features: Features, term: Term, line: Row) -> Integers:
    """The bins of one column's term that have any of a line's values."""
    [feature], [edges] = term.features, term.edges
    if feature in features.schema.categories:
        return CategoryBins(features, feature).bins(line)
    own = NumberBins(features, feature, edges, [line])
    grid = np.union1d(edges, own.edges)
    is_inside = np.isin(bins_within(own.edges, grid), own.bins(line))
    if -np.inf in edges:  # That value has a bin of its own, which may be another line.
        is_inside[0] = line.high == -np.inf
    return bins_within(edges, grid)[is_inside]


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
