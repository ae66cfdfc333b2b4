"""Choosing a card's lines: its terms, their merged categories, and their round cut points.

The card is fitted to the model's scores, which are far less noisy than y, on a sample of the rows.
Each term in turn is fitted to what the others leave, so a column takes over from a similar one that
goes. A line has a price, which rises until few enough lines are worth it.
"""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from gpustump.binning.cuts import quantile_cuts
from gpustump.binning.special import bounds
from gpustump.inputs.arrays import Floats, Integers
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import FEWEST_ROWS, Term
from gpustump.scorecard.divisions import Division, cells_of, shape_of, sum_by_cell
from gpustump.scorecard.merging import (
    TINY,
    Merging,
    RunLimits,
    Sums,
    gains_of,
    merge_only_empty,
    merge_pair,
    merge_single,
    order_by_likeness,
)
from gpustump.scorecard.recounting import bins_of_values
from gpustump.scorecard.rounding import Rounder
from gpustump.scorecard.rows import RefitRows
from gpustump.scorecard.solver import Fitted

_PRICE_RISES = 1.25, 4.0  # the least and the most, from one sweep to the next
_LAST_SWEEPS = 2
_TRACE = 1e-9

_QUANTILES = 32
_LARGEST_STEPS = 16

# These are multiples of the gain that chance alone gives a line.
_LOWEST_PRICE = 2.0
_TERM_FEE = 10.0
_TURN_FEE = 6.0
_CATEGORY_FEE = 1.0
_PRICE_OF_WEAK_LINES = 0.1

_DEFAULT_SHARE = 0.01  # of the rows, which a line must hold unless it has much of a class
_MUCH_OF_A_CLASS = 0.1
_ROUNDING = 1e-9

_SIGNIFICANCE = 0.05
_TESTED_RANGES = 4
_LEAST_SHARE_OF_GAIN = 1e-5  # stands in for the gain by chance where y has no noise


@dataclass(frozen=True, eq=False)
class Rules:
    """What the card must keep to."""

    max_lines: int
    min_share: float | None
    directions: Mapping[int, int]
    own_cuts: Mapping[int, Floats]  # the only cuts that these features may have
    fixed_features: Set[int]  # those that keep all their cuts or groups


@dataclass(frozen=True, eq=False)
class Guide:
    """A sample of the rows, and what the model makes of it, on the scale that is fitted."""

    places: Integers  # of the sample among all rows
    sample: RefitRows
    scores: Floats  # (outputs, rows), without the first scores
    hessians: Floats
    noise: float  # the gain that chance gives a line


def choose_lines(
    model: AdditiveModel, terms: Sequence[Term], rows: RefitRows, guide: Guide, rules: Rules
) -> list[Fitted]:
    """The card that these terms of the model come down to, with rough scores."""
    sizes = _row_sizes(rows, rules.min_share)
    drafts = _drafts(model, terms, rows, sizes, guide, rules)
    search = LineSearch(drafts, guide.scores, guide.hessians)
    noise = max(guide.noise, _LEAST_SHARE_OF_GAIN * search.whole_gain, TINY)
    fees = _LOWEST_PRICE * noise, _TERM_FEE * noise, _TURN_FEE * noise, _CATEGORY_FEE * noise
    limits = RunLimits(rules.max_lines, *fees)
    chosen = search.run(limits)
    if search.n_spare(limits) > 0 and _weak_columns_matter(search, guide):
        search.restart()
        price = _PRICE_OF_WEAK_LINES * noise
        chosen = search.run(limits._replace(price=price, term_fee=0.0, category_fee=0.0))

    card: list[Fitted] = []
    for draft in reversed(chosen):
        gradients = search.gradients + draft.scores.take(draft.cells, axis=1) * guide.hessians
        derivatives = gradients, guide.hessians
        own_limits = limits._replace(max_lines=draft.n_lines)
        rounder = Rounder(
            draft.merged_divisions(), rows, sizes, guide.sample, derivatives, own_limits
        )
        for axis, division in enumerate(draft.divisions):
            if division.cuts is not None and division.feature not in rules.own_cuts:
                rounder.round_axis(axis)
        card.append(_roughly_fitted(rounder.divisions, guide.sample, *derivatives))
    return card


class Draft:
    """A term whose lines are being chosen. Its tables have a cell for each of its finest lines."""

    def __init__(
        self,
        divisions: Sequence[Division],
        direction: int,
        sizes: Floats,
        cells: Integers,
        scores: Floats,
        is_fixed: bool,
    ) -> None:
        """`sizes` counts all rows, `cells` places the sampled ones, and `scores` is the model's.

        A fixed term is on the card at any price, with all its lines.
        """
        self.is_fixed = is_fixed
        self.divisions, self.shape = divisions, shape_of(divisions)
        self.cells = cells
        self.scores = scores.reshape(len(scores), -1)  # (outputs, cells)
        self.merging: Merging | None = None  # None if the card lacks the term
        self._direction, self._sizes, self._model_scores = direction, sizes, self.scores
        self._orders = [_order(scores, axis, own) for axis, own in enumerate(divisions)]

    @property
    def n_lines(self) -> int:
        """The lines that the term takes at present."""
        return 0 if self.merging is None else self.merging.n_lines

    def fee(self, limits: RunLimits) -> float:
        """The gain that the term must bring, beyond the price of its lines."""
        n_categories = sum(own.n_ordinary for own in self.divisions if not own.is_ordered)
        return limits.term_fee + n_categories * limits.category_fee

    def mergings(self, gradients: Floats, hessians: Floats, limits: RunLimits) -> list[Merging]:
        """The ways to merge that are worth a look, given (outputs, cells) sums."""
        # A trace of the model's scores tells where a category belongs that the sample lacks.
        gradients, hessians = gradients + _TRACE * self._model_scores, hessians + _TRACE
        shape = -1, *self.shape
        sums = Sums(gradients.reshape(shape), hessians.reshape(shape), self._sizes)
        if self.is_fixed:
            return [merge_only_empty(sums, self.divisions[0])]
        if len(self.divisions) == 2:
            return merge_pair(sums, self.divisions, self._orders, limits)
        return merge_single(sums, self.divisions[0], self._direction, limits)

    def merged_divisions(self) -> list[Division]:
        """The divisions that it has at present."""
        assert self.merging is not None
        return list(map(Division.merged, self.divisions, self.merging.groups))

    def merged_cells(self) -> Integers:
        """The cell that each of its finest cells is part of at present."""
        assert self.merging is not None
        by_axis = list(map(Division.renumbering, self.divisions, self.merging.groups))
        lines = [own.ravel() for own in np.meshgrid(*by_axis, indexing="ij")]
        return cells_of(lines, tuple(own[-1] + 1 for own in by_axis))


def _order(scores: Floats, axis: int, division: Division) -> Integers:
    if division.is_ordered or scores.ndim < 3 or division.n_ordinary == 0:
        return np.arange(division.n_ordinary)
    by_line = np.moveaxis(scores, axis + 1, 0)[: division.n_ordinary]
    return order_by_likeness(by_line.reshape(len(by_line), -1))


class LineSearch:
    """Fits drafts to `wanted`, the (outputs, rows) scores of the sample, weighted by `hessians`."""

    def __init__(self, drafts: Sequence[Draft], wanted: Floats, hessians: Floats) -> None:
        self.drafts, self.hessians = drafts, hessians
        self._cell_hessians = {
            draft: sum_by_cell(draft.cells, hessians, draft.scores.shape[1]) for draft in drafts
        }
        errors = _centred(wanted, hessians)
        self.whole_gain = float((errors * errors * hessians).sum())
        for draft in drafts:
            draft.scores = _centred(draft.scores, self._cell_hessians[draft])
            errors = errors - draft.scores.take(draft.cells, axis=1)
        self._first_scores = [draft.scores for draft in drafts]
        self._first_gradients = errors * hessians
        self.restart()

    def restart(self) -> None:
        """Give every draft the model's scores."""
        self.gradients = self._first_gradients.copy()  # what the drafts leave of each row
        for draft, scores in zip(self.drafts, self._first_scores, strict=True):
            draft.merging, draft.scores = None, scores

    def run(self, limits: RunLimits) -> list[Draft]:
        """The drafts that make the card. `limits.price` is the lowest price."""
        price, drafts = limits.price, list(self.drafts)
        while True:
            for draft in drafts:
                self._buy(draft, limits._replace(price=price))
            drafts = [draft for draft in drafts if draft.merging is not None]
            excess = sum(draft.n_lines for draft in drafts) / limits.max_lines
            if excess <= 1:
                break
            price *= float(np.clip(excess, *_PRICE_RISES))

        for _ in range(_LAST_SWEEPS):
            self._spend_spare_lines(limits)
            for draft in self.drafts:
                if draft.merging is not None:
                    self._buy(draft, limits._replace(max_lines=draft.n_lines))
        return [draft for draft in self.drafts if draft.merging is not None]

    def _buy(self, draft: Draft, limits: RunLimits) -> None:
        """Give a draft the lines that gain most beyond their price."""

        def profit(merging: Merging) -> float:
            return merging.gain - draft.fee(limits) - merging.n_lines * limits.price

        gradients = self._sum_gradients(draft)
        mergings = draft.mergings(gradients, self._cell_hessians[draft], limits)
        best = max(mergings, key=profit, default=None)
        is_bought = best is not None and (draft.is_fixed or profit(best) > 0)
        self._take(draft, best if is_bought else None, gradients)

    def _spend_spare_lines(self, limits: RunLimits) -> None:
        """The last rise of the price may have left lines over. Give each where it gains most."""
        if self.n_spare(limits) == 0:
            return
        offers = {draft: self._offers(draft, limits) for draft in self.drafts}
        while (n_spare := self.n_spare(limits)) > 0:
            best_rate, chosen = limits.price, None
            for draft, own in offers.items():
                for rate, merging in own:
                    if rate > best_rate and merging.n_lines - draft.n_lines <= n_spare:
                        best_rate, chosen = rate, (draft, merging)
            if chosen is None:
                return
            # Another draft may since have taken what this one was after, so ask it again.
            draft, merging = chosen
            offers[draft] = self._offers(draft, limits)
            for rate, fresh in offers[draft]:
                if fresh.n_lines == merging.n_lines and rate >= best_rate:
                    self._take(draft, fresh, self._sum_gradients(draft))
                    offers[draft] = self._offers(draft, limits)
                    break

    def n_spare(self, limits: RunLimits) -> int:
        """The lines that no draft takes."""
        return limits.max_lines - sum(draft.n_lines for draft in self.drafts)

    def _offers(self, draft: Draft, limits: RunLimits) -> list[tuple[float, Merging]]:
        """The longer mergings that the spare lines allow, after their gain for each added line."""
        limits = limits._replace(max_lines=draft.n_lines + self.n_spare(limits))
        gradients, hessians = self._sum_gradients(draft), self._cell_hessians[draft]
        gain = float((draft.scores * (2 * gradients - hessians * draft.scores)).sum())
        if draft.merging is None:
            gain += draft.fee(limits)
        return [
            ((merging.gain - gain) / (merging.n_lines - draft.n_lines), merging)
            for merging in draft.mergings(gradients, hessians, limits)
            if merging.n_lines > draft.n_lines
        ]

    def _sum_gradients(self, draft: Draft) -> Floats:
        """What the other drafts leave, in each of this one's cells."""
        left = sum_by_cell(draft.cells, self.gradients, draft.scores.shape[1])
        return left + self._cell_hessians[draft] * draft.scores

    def _take(self, draft: Draft, merging: Merging | None, gradients: Floats) -> None:
        draft.merging, scores = merging, np.zeros(draft.scores.shape)
        if merging is not None:
            merged, n_cells = draft.merged_cells(), math.prod(draft.shape)
            hessians = sum_by_cell(merged, self._cell_hessians[draft], n_cells)
            scores = (sum_by_cell(merged, gradients, n_cells) / (hessians + TINY))[:, merged]
        self.gradients -= (scores - draft.scores).take(draft.cells, axis=1) * self.hessians
        draft.scores = scores


def _centred(values: Floats, weights: Floats) -> Floats:
    totals = weights.sum(axis=1, keepdims=True) + TINY
    return values - (values * weights).sum(axis=1, keepdims=True) / totals


def _row_sizes(rows: RefitRows, min_share: float | None) -> Floats:
    """(measures, rows): each row's part of the least that a line may hold.

    The first measure is of all rows. With the default share, each rare class has one too.
    """
    weights = rows.weights
    least = float(weights.sum()) * max(_DEFAULT_SHARE if min_share is None else min_share, TINY)
    # Sums are rounded, and a line must be large enough however it is added up.
    if (weights == 1).all():
        least = max(math.ceil(least), 1) - 0.5
    measures = [weights / (least * (1 + _ROUNDING))]
    if min_share is None:
        for in_class in rows.class_members():
            much = max(_MUCH_OF_A_CLASS * float(weights[in_class].sum()), FEWEST_ROWS)
            if much < least:
                measures.append(weights * in_class / much)
    return np.array(measures)


def _weak_columns_matter(search: LineSearch, guide: Guide) -> bool:
    """Whether the columns that the card lacks together explain more of y than chance would.

    This is a score test. It takes their quartiles, since the model chose its own cuts to suit y.
    """
    scores = guide.scores - search.gradients / (guide.hessians + TINY)
    gradients, _ = guide.sample.derivatives(guide.sample.first_scores + scores)
    statistic, freedom = 0.0, 0
    for draft in search.drafts:
        [division, *partners] = draft.divisions
        if draft.merging is not None or partners:
            continue
        groups = draft.cells
        sizes = np.bincount(groups, minlength=division.n_lines)[: division.n_ordinary]
        if division.is_ordered and np.count_nonzero(sizes) > _TESTED_RANGES:
            quartiles = quantile_cuts(sizes, _TESTED_RANGES).searchsorted(np.arange(len(sizes)))
            groups = division.renumbering(quartiles)[groups]
        sums = sum_by_cell(groups, gradients, division.n_lines)
        squares = sum_by_cell(groups, gradients * gradients, division.n_lines)
        statistic += float(gains_of(sums, squares).sum())
        freedom += int(np.count_nonzero(squares)) - len(squares)
    return freedom > 0 and bool(chdtrc(freedom, statistic) < _SIGNIFICANCE)


def _drafts(
    model: AdditiveModel,
    terms: Sequence[Term],
    rows: RefitRows,
    sizes: Floats,
    guide: Guide,
    rules: Rules,
) -> list[Draft]:
    finest = _finest_divisions(model, terms, rules.own_cuts)
    lines = {f: own.lines_of(rows.columns[f]).astype(np.uint16) for f, own in finest.items()}
    drafts = []
    fixed_lines: dict[str | int, int] = {}
    for term in terms:
        if term.is_pair and not rules.directions.keys().isdisjoint(term.features):
            continue  # The constraint was set after the fit.
        divisions = [finest[feature] for feature in term.features]
        shape = shape_of(divisions)
        cells = cells_of([lines[feature] for feature in term.features], shape)
        by_cell = sum_by_cell(cells, sizes, math.prod(shape)).reshape(-1, *shape)
        n_lines = int(np.count_nonzero(by_cell[0]))
        is_fixed = not term.is_pair and term.features[0] in rules.fixed_features and n_lines > 1
        if is_fixed:
            fixed_lines[model.features.schema.name(term.features[0])] = n_lines
        scores = _scores_by_line(term, divisions) / rows.unit
        direction = rules.directions.get(term.features[0], 0)
        drafts.append(Draft(divisions, direction, by_cell, cells[guide.places], scores, is_fixed))
    if (needed := sum(fixed_lines.values())) > rules.max_lines:
        each = ", ".join(f"{n_lines} for {name!r}" for name, n_lines in fixed_lines.items())
        raise ValueError(
            f"the cut points and groups in bins need {needed} lines ({each}), and max_lines is "
            f"{rules.max_lines}; raise max_lines, or list fewer in bins"
        )
    return drafts


def _roughly_fitted(
    divisions: Sequence[Division], sample: RefitRows, gradients: Floats, hessians: Floats
) -> Fitted:
    cells, n_cells = sample.cells(divisions), math.prod(shape_of(divisions))
    sums = sum_by_cell(cells, gradients, n_cells)
    scores = sums / (sum_by_cell(cells, hessians, n_cells) + TINY)
    return Fitted.free(divisions, scores * sample.unit)


def _finest_divisions(
    model: AdditiveModel, terms: Sequence[Term], own_cuts: Mapping[int, Floats]
) -> dict[int, Division]:
    """For each feature of these terms: its categories, the user's cuts, or a few of the model's."""
    schema, divisions = model.features.schema, {}
    for feature in sorted({feature for term in terms for feature in term.features}):
        if feature in schema.categories:
            divisions[feature] = Division.of_categories(schema, feature)
            continue
        cuts = own_cuts[feature] if feature in own_cuts else _likely_cuts(model, terms, feature)
        divisions[feature] = Division.of_numbers(schema, feature, cuts)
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
    largest = np.argsort(-steps, kind="stable")[:_LARGEST_STEPS]
    return term.edges[axis][largest[steps[largest] > 0]]


def _scores_by_line(term: Term, divisions: Sequence[Division]) -> Floats:
    """The term's score for the highest value of each line, (outputs, lines...)."""
    scores = term.scores
    for axis, (edges, division) in enumerate(zip(term.edges, divisions, strict=True)):
        highest = np.zeros(division.n_lines)
        highest[division.line_of_bin] = np.append(division.edges, [np.inf, np.nan])
        scores = scores.take(bins_of_values(edges, highest), axis)
    return np.moveaxis(scores, -1, 0)
