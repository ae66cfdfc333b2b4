"""A short model from a fitted one: choose its lines, and fit their scores again."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpustump.binning.own_bins import lists_by_feature, read_cuts
from gpustump.inputs.arrays import Floats, to_host
from gpustump.inputs.partition import Inputs
from gpustump.inputs.schema import Schema
from gpustump.messages import warn
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import FEWEST_ROWS, Term
from gpustump.scorecard.divisions import ordinary_cells, shape_of, sum_by_cell
from gpustump.scorecard.merging import TINY
from gpustump.scorecard.refit import DOUBT, refit
from gpustump.scorecard.rows import Reading, RefitRows, read_rows
from gpustump.scorecard.search import Guide, Rules, choose_lines
from gpustump.scorecard.solver import Fitted
from gpustump.scoring import Scorer

_SAMPLE_ROWS = 2**13
_FEWEST_PAIR_LINES = 4
_CHANCE = 2.0  # times the gain that chance gives a line on average
_SHARE_OF_A_LIST = 0.2  # With more of its rows in small lines, a table is like a price list.
_LEAST_HESSIAN = 0.005  # of a row, as a share of its gradient in a model with no terms


def simplify(
    model: AdditiveModel,
    inputs: Inputs,
    reading: Reading,
    *,
    max_lines: int,
    min_share: float | None,
    directions: Mapping[int, int],
    bins: Any,
) -> AdditiveModel:
    """The model in at most `max_lines` lines, refitted on these rows."""
    rules = Rules(max_lines, min_share, directions, *_read_bins(model.features.schema, bins))
    terms = _candidate_terms(model, rules)
    rows = read_rows(model, inputs, reading, terms)
    guide = _guide(model, reading.scorer, rows.to_fit)
    card = choose_lines(model, terms, rows.to_fit, guide, rules)
    card = [_without_chance(term, rows.to_fit, guide) for term in card]
    doubts, free_base = np.full(len(card), DOUBT), np.full(model.n_outputs, np.nan)
    return refit(replace(model, card_order=None), card, rows, directions, doubts, free_base)


def _without_chance(term: Fitted, rows: RefitRows, guide: Guide) -> Fitted:
    """The term about its average, with no extreme score that a few rows may have got by chance.

    A line of under five rows scores the average, or if it has a place in an order, at most half as
    much as the others. Lines for missing and special values are on the card however weak, so they
    keep only the part of their score that is beyond chance.
    """
    cells, n_cells = rows.cells(term.divisions), term.scores.shape[1]
    n_rows, sizes = sum_by_cell(cells, np.array([rows.counts, rows.weights]), n_cells)
    is_small = n_rows < FEWEST_ROWS
    if n_rows[is_small].sum() > _SHARE_OF_A_LIST * n_rows.sum():
        is_small = n_rows == 0
    scores = term.scores - np.average(term.scores, 1, sizes * ~is_small, keepdims=True)

    is_ordinary = np.zeros(shape_of(term.divisions), bool)
    is_ordinary[ordinary_cells(term.divisions)] = True
    is_ordinary = is_ordinary.ravel()
    hessians = sum_by_cell(cells[guide.places], guide.hessians, n_cells)
    gains = hessians * np.square(scores / rows.unit) + TINY
    scores *= np.where(is_ordinary, 1, np.maximum(1 - _CHANCE * guide.noise / gains, 0))

    filled = scores[:, ~is_small]
    halved = scores.clip(filled.min(1, keepdims=True) / 2, filled.max(1, keepdims=True) / 2)
    is_in_order = is_ordinary & (len(term.divisions) == 1 and term.divisions[0].is_ordered)
    quiet = np.where(is_in_order & (n_rows > 0), halved, 0.0)
    return replace(term, scores=np.where(is_small, quiet, scores))


def _read_bins(schema: Schema, bins: Any) -> tuple[dict[int, Floats], set[int]]:
    """The user's cuts by feature, and the features whose cuts or groups the card must keep."""
    own_bins = lists_by_feature(bins, schema.names, schema.n_features, "bins")
    own_cuts = {
        feature: read_cuts(schema, feature, items)
        for feature, items in own_bins.items()
        if feature not in schema.categories
    }
    fixed = {feature for feature, items in own_bins.items() if items}
    for feature in sorted(fixed & schema.categories.keys()):
        if schema.categories[feature].n_hidden_bins:
            fixed.remove(feature)
            warn(
                f"bins has groups for column {schema.name(feature)!r}, but the model has not kept "
                "its categories, so the short card lacks it; fit the model again with these bins"
            )
    return own_cuts, fixed


def _candidate_terms(model: AdditiveModel, rules: Rules) -> list[Term]:
    """The strongest columns and pairs, more than the lines allow. The weakest come first.

    The columns whose bins the user has fixed are among them, however weak.
    """

    def variance(term: Term) -> float:
        return float((np.square(term.scores).sum(axis=-1) * term.sizes).sum() / term.sizes.sum())

    terms = sorted(model.terms, key=variance, reverse=True)
    singles = [term for term in terms if not term.is_pair][: rules.max_lines]
    chosen = {term.features[0] for term in singles}
    singles += [model.term(feature) for feature in sorted(rules.fixed_features - chosen)]
    pairs = [term for term in terms if term.is_pair][: rules.max_lines // _FEWEST_PAIR_LINES]
    return (singles + pairs)[::-1]


def _guide(model: AdditiveModel, scorer: Scorer, rows: RefitRows) -> Guide:
    """Score a sample. The model's own intercept is no use, as it may include class weights."""
    places, sample = rows.sample(_SAMPLE_ROWS)
    sample = replace(sample, columns=sample.columns.on_host())
    steps = replace(model, intercept=np.zeros(model.n_outputs)).steps
    columns = np.array([sample.columns.places[f] for f in steps.all_features.tolist()], np.int64)
    table, columns = sample.columns.table.narrow(columns)
    with scorer.open_backend(table, columns) as backend:
        by_row = to_host(backend.predict(table, columns, steps).values)
    scores = sample.with_best_intercept(np.ascontiguousarray(by_row.T) / rows.unit)

    _, hessians = sample.derivatives(sample.first_scores + scores)
    if model.classes is not None:
        # A row that the model is sure of has no hessian, and if all were so, no line would gain.
        first_gradients, _ = sample.derivatives(sample.first_scores)
        hessians = np.maximum(hessians, _LEAST_HESSIAN * np.abs(first_gradients))
    return Guide(places, sample, scores, hessians, sample.noise(scores))
