"""Choosing a card's lines: its terms, their merged categories, and their round cut points."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpustump.boosting.simplify.candidates import finest_divisions, scores_by_line
from gpustump.boosting.simplify.divisions import Division, cells_of, shape_of, sum_by_cell
from gpustump.boosting.simplify.merging import TINY, Limits
from gpustump.boosting.simplify.refit import Fitted
from gpustump.boosting.simplify.rounding import Rounder
from gpustump.boosting.simplify.rows import Rows
from gpustump.boosting.simplify.search import Draft, Search
from gpustump.data.arrays import Floats, Integers
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import Term

_LOWEST_PRICE = 2.0  # as a multiple of what noise alone gives a line
_LEAST_SHARE_OF_GAIN = 1e-5  # the lowest price where y has no noise


@dataclass(frozen=True, eq=False)
class Rules:
    """What the card must keep to."""

    max_lines: int
    min_share: float
    directions: Mapping[int, int]
    own_cuts: Mapping[int, Floats]  # the only cuts that these features may have


@dataclass(frozen=True, eq=False)
class Guide:
    """A sample of the rows, and what the model makes of it, on the scale that is fitted."""

    places: Integers  # of the sample among all rows
    sample: Rows
    scores: Floats  # (outputs, rows), without the first scores
    hessians: Floats
    noise: float  # the gain that chance gives a line
    unit: float  # what turns such scores into the model's


def choose_lines(
    model: AdditiveModel, terms: Sequence[Term], rows: Rows, guide: Guide, rules: Rules
) -> list[Fitted]:
    """The card that these terms of the model come down to, with rough scores."""
    search = Search(_drafts(model, terms, rows, guide, rules), guide.scores, guide.hessians)
    total = float(rows.weights.sum())
    # Sums of weights are rounded, and a line must be large enough however it is added up.
    min_size = total * max(rules.min_share, TINY) * (1 + TINY)
    if (rows.weights == 1).all():
        min_size = max(total * rules.min_share, 1)
    price = max(_LOWEST_PRICE * guide.noise, _LEAST_SHARE_OF_GAIN * search.whole_gain, TINY)
    limits = Limits(rules.max_lines, min_size, price)

    card: list[Fitted] = []
    schema, shared = model.features.schema, {}
    for draft in reversed(search.run(limits)):
        gradients = search.gradients + draft.scores.take(draft.cells, axis=1) * guide.hessians
        derivatives = gradients, guide.hessians
        own_limits = limits._replace(max_lines=draft.n_lines)
        rounder = Rounder(draft.merged_divisions(), rows, guide.sample, derivatives, own_limits)
        for axis, feature in enumerate(division.feature for division in draft.divisions):
            if feature not in schema.categories and feature not in rules.own_cuts:
                rounder.round_axis(
                    axis, schema.units.get(feature, "number"), shared.get(feature, ())
                )
                shared.setdefault(feature, rounder.divisions[axis].cuts)
        card.append(_roughly_fitted(rounder.divisions, guide.sample, *derivatives))
    return card


def _drafts(
    model: AdditiveModel, terms: Sequence[Term], rows: Rows, guide: Guide, rules: Rules
) -> list[Draft]:
    finest = finest_divisions(model, terms, rules.own_cuts)
    lines = {f: own.lines_of(rows.columns[f]).astype(np.uint16) for f, own in finest.items()}
    drafts = []
    for term in terms:
        divisions = [finest[feature] for feature in term.features]
        shape = shape_of(divisions)
        cells = cells_of([lines[feature] for feature in term.features], shape)
        sizes = np.bincount(cells, rows.weights, math.prod(shape)).reshape(shape)
        scores = scores_by_line(term, divisions) / guide.unit
        if term.is_pair and not rules.directions.keys().isdisjoint(term.features):
            continue
        direction = rules.directions.get(term.features[0], 0)
        drafts.append(Draft(divisions, direction, sizes, cells[guide.places], scores))
    return drafts


def _roughly_fitted(
    divisions: Sequence[Division], sample: Rows, gradients: Floats, hessians: Floats
) -> Fitted:
    cells, n_cells = sample.cells(divisions), math.prod(shape_of(divisions))
    sums = sum_by_cell(cells, gradients, n_cells)
    return Fitted(divisions, sums / (sum_by_cell(cells, hessians, n_cells) + TINY))
