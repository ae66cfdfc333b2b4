"""Choosing a card's lines: its terms, their merged categories, and their round cut points."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc

from gpustump.boosting.simplify.candidates import finest_divisions, scores_by_line
from gpustump.boosting.simplify.divisions import Division, cells_of, shape_of, sum_by_cell
from gpustump.boosting.simplify.merging import TINY, RunLimits, gains_of
from gpustump.boosting.simplify.refit import Fitted
from gpustump.boosting.simplify.rounding import Rounder
from gpustump.boosting.simplify.rows import RefitRows
from gpustump.boosting.simplify.search import Draft, LineSearch
from gpustump.data.arrays import Floats, Integers
from gpustump.data.quantiles import quantile_cuts
from gpustump.model.additive import AdditiveModel
from gpustump.model.small_cells import FEWEST_ROWS
from gpustump.model.term import Term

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
    unit: float  # what turns such scores into the model's


def choose_lines(
    model: AdditiveModel, terms: Sequence[Term], rows: RefitRows, guide: Guide, rules: Rules
) -> list[Fitted]:
    """The card that these terms of the model come down to, with rough scores."""
    sizes = row_sizes(rows, rules.min_share)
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
    shared: dict[int, Any] = {}  # the cuts of each feature's strongest term
    schema = model.features.schema
    for draft in reversed(chosen):
        gradients = search.gradients + draft.scores.take(draft.cells, axis=1) * guide.hessians
        derivatives = gradients, guide.hessians
        own_limits = limits._replace(max_lines=draft.n_lines)
        rounder = Rounder(
            draft.merged_divisions(), rows, sizes, guide.sample, derivatives, own_limits
        )
        for axis, feature in enumerate(division.feature for division in draft.divisions):
            if feature not in schema.categories and feature not in rules.own_cuts:
                rounder.round_axis(axis, schema, shared.get(feature, ()))
                shared.setdefault(feature, rounder.divisions[axis].cuts)
        card.append(_roughly_fitted(rounder.divisions, guide.sample, *derivatives))
    return card


def row_sizes(rows: RefitRows, min_share: float | None) -> Floats:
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
    finest = finest_divisions(model, terms, rules.own_cuts)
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
        scores = scores_by_line(term, divisions) / guide.unit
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
    return Fitted(divisions, sums / (sum_by_cell(cells, hessians, n_cells) + TINY))
