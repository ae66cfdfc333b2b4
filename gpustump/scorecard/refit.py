"""The model that a card's lines make: their scores are fitted to the rows, and the rows counted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import logsumexp

from gpustump.additive.losses import Pinball
from gpustump.binning.edges import Edges, bins_within
from gpustump.inputs.arrays import Flags, Floats, Integers, starts_of
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.score_bands import BANDED_ROWS, ScoreBands
from gpustump.model.term import FEWEST_ROWS, Sums, Term
from gpustump.scorecard.divisions import (
    Division,
    add_up,
    largest_line,
    line_of_each_bin,
    pick,
    shape_of,
    sum_by_cell,
)
from gpustump.scorecard.merging import TINY
from gpustump.scorecard.recounting import MOST_EDGES, scores_of_values
from gpustump.scorecard.reference import shifted
from gpustump.scorecard.rows import Counter, GivenRows, RefitRows
from gpustump.scorecard.solver import Fitted, Solver

DOUBT = 0.25
"""How far off a card's scores may be, as a share of their usual size, before the rows show more."""

_ROUNDING = 1e-9  # A score this near its term's average, beside the largest, is that average.
_BALANCED = 1e-9
_FIXED_WEIGHT = 1e12  # times that of all the rows


def refit(
    model: AdditiveModel,
    card: Sequence[Fitted],
    rows: GivenRows,
    directions: Mapping[int, int],
    doubts: Floats,
    fixed_base: Floats,
) -> AdditiveModel:
    """The model with the card's lines in place of its own, and scores and counts from the rows.

    The card's scores are a prior for the new ones. `doubts` says how far off each term's may be, as
    a share of their usual size. `fixed_base` is each output's intercept, or NaN where that is free.
    """
    # While some term has no fixed line, a fixed base is fitted as if it were free. What it has then
    # gained, its excess, is shared among those terms.
    n_free = sum((_is_free(term) for term in card), np.zeros(model.n_outputs))
    is_held = ~np.isnan(fixed_base) & (n_free == 0)
    base = Fitted.free([], np.where(is_held, fixed_base - rows.intercept, 0.0)[:, None])
    base = replace(base, is_fixed=is_held[:, None])

    solved, covariances = _fit([base, *card], rows, directions, doubts)
    intercept = rows.intercept + solved[0].scores[:, 0]
    excess = np.nan_to_num(intercept - fixed_base) / np.maximum(n_free, 1)

    features = _count_features(model.features, solved[1:], rows.counter)
    terms = []
    for place, fitted in enumerate(solved[1:], 1):
        term = _counted(fitted.divisions, features, rows.counter)
        term = replace(term, scores=_by_bin(fitted.scores, fitted.divisions))
        if covariances is not None and not fitted.is_fixed.all():
            term = _with_errors(term, fitted, covariances[place], features, rows.to_fit.unit)
        if (own_excess := excess * _is_free(fitted)).any():
            term = shifted(features.schema, term, own_excess)
        if term.scores.any():  # A constraint may have joined all its lines.
            terms.append(term)
    model = replace(
        model,
        features=features,
        terms=sorted(terms, key=lambda term: (term.is_pair, () if term.is_pair else term.features)),
        intercept=np.where(np.isnan(fixed_base), intercept, fixed_base),
        history=None,
        edited_lines=(),
        fitted_with=rows.fitted_with,
    )
    return replace(model, score_bands=_score_bands(model, rows.to_fit))


def _score_bands(model: AdditiveModel, rows: RefitRows) -> ScoreBands:
    """Those of a sample."""
    _, sample = rows.sample(BANDED_ROWS)
    scores = scores_of_values(model.intercept, model.terms, sample.columns.__getitem__, len(sample))
    return ScoreBands.of(scores, sample.weights)


def _is_free(term: Fitted) -> Flags:
    """For each output, whether the term has no fixed line."""
    return term.is_fixed.sum(axis=1) == 0


def _fit(
    card: Sequence[Fitted], rows: GivenRows, directions: Mapping[int, int], doubts: Floats
) -> tuple[list[Fitted], list[Floats] | None]:
    """A base and its terms with better scores, centred and balanced, and their covariances."""
    base, to_fit, solver = card[0], rows.to_fit, Solver(card, rows.to_fit)

    def levelled(card: Sequence[Fitted], prior: Sequence[Fitted]) -> list[Fitted]:
        """The card with its terms centred, and the base that balances them."""
        terms = [_centred(card[i], prior[i], solver.cells[i], rows) for i in range(1, len(card))]
        return [_balanced(base, solver.scores_of([base, *terms]), to_fit), *terms]

    card = prior = levelled(card, card)
    scores = solver.scores_of(card)
    noise = to_fit.noise(scores)
    least = np.append(0, np.square(doubts) * _usual_square(card[1:], to_fit.unit))
    variances = solver.variances(card, to_fit.first_scores + scores, noise, least)
    while True:  # Lines that break a constraint are joined, until none does.
        solved = solver.solve(card, penalties=noise / (variances + TINY))
        joined = [
            _in_order(term, new, to_fit, directions) for term, new in zip(card, solved, strict=True)
        ]
        if all(np.array_equal(a.owners, b.owners) for a, b in zip(card, joined, strict=True)):
            return levelled(solved, prior), solver.covariances(solved, noise)
        card = joined


def _usual_square(terms: Sequence[Fitted], unit: float) -> float:
    """The mean square of the scores that are not 0."""
    scores = np.concatenate([np.zeros(0), *(term.scores.ravel() for term in terms)]) / unit
    return float(np.square(scores).sum() / max(np.count_nonzero(scores), 1))


def _in_order(
    term: Fitted, solved: Fitted, rows: RefitRows, directions: Mapping[int, int]
) -> Fitted:
    """The term, with the lines joined whose solved scores break its constraint.

    A line that joins a fixed one takes its score. Two fixed lines never join.
    """
    if len(term.divisions) != 1 or not (direction := directions.get(term.divisions[0].feature)):
        return term
    n_ordinary, n_cells = term.divisions[0].n_ordinary, term.scores.shape[1]
    lines = np.unique(term.owners[0, :n_ordinary])
    if (direction * np.diff(solved.scores[0, lines]) >= 0).all():
        return term
    weights = np.bincount(term.owners[0, rows.cells(term.divisions)], rows.weights, n_cells) + TINY
    is_fixed = term.is_fixed[0]
    weights[is_fixed] = _FIXED_WEIGHT * weights.sum()
    fit = isotonic_regression(
        solved.scores[0, lines], weights=weights[lines], increasing=direction > 0
    )
    scores, owner_of = term.scores.copy(), np.arange(n_cells)
    for block in np.split(lines, fit.blocks[1:-1]):
        for run in np.split(block, np.flatnonzero(is_fixed[block])[1:]):
            owner_of[run] = owner = run[weights[run].argmax()]
            if len(run) > 1 and not is_fixed[owner]:
                scores[0, owner] = np.average(scores[0, run], weights=weights[run])
    owners = owner_of[term.owners]
    return Fitted(term.divisions, scores[0, owners], owners, is_fixed[owners])


def _centred(term: Fitted, prior: Fitted, cells: Integers, rows: GivenRows) -> Fitted:
    """The term about its average, in each output that has no fixed line.

    A line of few rows or none, which scored 0 or the average in `prior`, scores 0 again.
    """
    n_cells = term.scores.shape[1]
    sums = sum_by_cell(cells, np.array([rows.to_fit.counts, rows.counter.weights]), n_cells)
    scores = term.scores.copy()
    for output in np.flatnonzero(_is_free(term)):
        owners, own, before = term.owners[output], term.scores[output], prior.scores[output]
        n_rows, sizes = np.bincount(owners, sums[0], n_cells)[owners], sums[1]
        distances = np.minimum(np.abs(before), np.abs(before - np.average(before, weights=sizes)))
        is_neutral = (n_rows < FEWEST_ROWS) & (distances <= _ROUNDING * np.abs(before).max())
        sizes = np.where(is_neutral, 0, sizes)
        if sizes.any() and np.ptp(own[~is_neutral]) > 0:
            scores[output] = np.where(is_neutral, 0, own - np.average(own, weights=sizes))
        else:
            scores[output] = 0
    return replace(term, scores=scores)


def _balanced(base: Fitted, scores: Floats, rows: RefitRows) -> Fitted:
    """The base with which the rows' predictions add up to their targets, as after `fit`.

    A quantile's instead puts its share of the rows at or below their predictions. `scores` are
    those of the whole card, with a base that is 0 unless it is fixed.
    """
    if isinstance(rows.loss, Pinball):
        residuals, share = rows.targets - rows.first_scores - scores, rows.loss.quantile
        level = np.quantile(residuals, share, axis=1, weights=rows.weights, method="inverted_cdf")
    elif rows.loss.link.name == "log":
        actual = (rows.weights * rows.targets[0]).sum()
        level = math.log(actual) - logsumexp(rows.first_scores + scores, axis=1, b=rows.weights)
    else:
        level = (rows.with_best_intercept(scores, _BALANCED) - scores)[:, 0]
    return replace(base, scores=np.where(base.is_fixed, base.scores, level[:, None] * rows.unit))


def _with_errors(
    term: Term, fitted: Fitted, covariances: Floats, features: Features, unit: float
) -> Term:
    """The term with the standard errors of its scores, and of those less its largest line's."""
    schema, divisions = features.schema, fitted.divisions
    sizes = add_up(term.sizes, divisions).ravel()

    def errors_about(shares: Floats) -> Floats:
        """Those of each score less a mean of the scores, which has these shares of the cells."""
        with_mean = (covariances * shares[:, None, :]).sum(axis=2)
        of_mean = (with_mean * shares).sum(axis=1, keepdims=True)
        variances = np.einsum("oii->oi", covariances) - 2 * with_mean + of_mean
        is_estimated = ~fitted.is_fixed & (sizes > 0)
        return np.sqrt(np.maximum(variances, 0)) * unit * is_estimated

    is_largest = np.array(
        [
            pick(line_of_each_bin(schema, term, output), divisions).ravel()
            == largest_line(schema, term, output)
            for output in range(len(covariances))
        ]
    )
    errors = errors_about(_is_free(fitted)[:, None] * sizes / sizes.sum())
    reference_errors = errors_about(is_largest / is_largest.sum(axis=1, keepdims=True))
    return replace(
        term,
        standard_errors=_by_bin(errors, divisions),
        reference_errors=_by_bin(reference_errors * ~is_largest, divisions),
    )


def _by_bin(by_cell: Floats, divisions: Sequence[Division]) -> Floats:
    """(outputs, cells) as a term holds it, (bins..., outputs)."""
    lines = np.ix_(*(division.line_of_bin for division in divisions))
    return by_cell.T.reshape(*shape_of(divisions), -1)[lines]


def _count_features(full: Features, card: Sequence[Fitted], counter: Counter) -> Features:
    """The counts by the full model's bins, which plots and moved cut points need.

    The card's columns are counted on these rows. The others keep the full model's proportions.
    """
    divisions: dict[int, Division] = {}  # that of a column's own term, if it has one
    own_edges: dict[int, Floats] = {}
    for term in sorted(card, key=lambda term: len(term.divisions)):
        for division in term.divisions:
            divisions.setdefault(division.feature, division)
            known = own_edges.get(division.feature, division.edges)
            own_edges[division.feature] = _with_more_edges(known, division.edges)
    edges = full.edges.replacing(
        {f: _with_more_edges(own, full.edges[f]) for f, own in own_edges.items()}
    )
    features = _in_proportion(full, edges, counter.count([], []))
    for feature, division in divisions.items():
        bins, sums = edges.bins(feature), _count_column(counter, division, edges[feature])
        features.counts[:, bins] = sums.counts
        if features.target_sums is not None:
            features.target_sums[bins] = sums.target_sums
        if features.exposures is not None:
            features.exposures[bins] = sums.exposures
    return features


def _with_more_edges(edges: Floats, more: Floats) -> Floats:
    """The edges, and as many more as there is room for, evenly."""
    spare = np.setdiff1d(more, edges)
    n_kept = min(len(spare), MOST_EDGES - len(edges))
    return np.union1d(edges, spare[np.linspace(0, len(spare) - 1, n_kept).round().astype(int)])


def _count_column(counter: Counter, division: Division, edges: Floats) -> Sums:
    """Small bins are pooled within their line, which so keeps its exact outcome.

    A line that is itself small counts as part of the largest.
    """
    sums = counter.count([division.feature], [edges])
    lines = division.line_of_bin[bins_within(division.edges, edges)]
    line_rows = np.bincount(lines, sums.n_rows)
    lines = np.where(line_rows[lines] < FEWEST_ROWS, line_rows.argmax(), lines)
    offsets = starts_of(np.unique(lines, return_counts=True)[1])
    by_line = lines.argsort(kind="stable")
    return sums.take(by_line).pooled(offsets).take(by_line.argsort())


def _in_proportion(full: Features, edges: Edges, all_rows: Sums) -> Features:
    """The full model's sums, scaled so that each column's add up to those of the new rows.

    They mean nothing in a column whose edges have changed.
    """
    shifts = np.repeat(full.edges.offsets[:-1] - edges.offsets[:-1], np.diff(edges.offsets))
    bins = np.minimum(np.arange(edges.offsets[-1]) + shifts, full.edges.offsets[-1] - 1)
    counts = full.counts[:, bins] * (all_rows.counts / full.class_sizes[:, None])
    shares = full.sizes[bins] / full.class_sizes.sum()

    def scaled(sums: Floats | None, total: Floats | None) -> Floats | None:
        if total is None:
            return None
        if sums is None:
            return shares * total
        sums = sums * (all_rows.sizes / full.class_sizes.sum())
        return sums[bins] + shares * (total - sums[full.edges.bins(0)].sum())

    target_sums = scaled(full.target_sums, all_rows.target_sums)
    exposures = scaled(full.exposures, all_rows.exposures)
    if exposures is not None:
        exposures = np.maximum(exposures, 0)
    return Features(full.schema, edges, counts, target_sums, exposures)


def _counted(divisions: Sequence[Division], features: Features, counter: Counter) -> Term:
    """A term with no scores yet. One column's sums come from its bins, and so tell no more."""
    if len(divisions) == 2:
        pair = tuple(division.feature for division in divisions)
        edges = tuple(division.edges for division in divisions)
        return counter.count(pair, edges).pair(pair, edges)
    [division] = divisions
    bins = bins_within(division.edges, features.edges[division.feature])
    starts = bins.searchsorted(np.arange(len(division.edges) + 2))
    term = features.term(division.feature, np.empty(0))
    term = term.with_sums(partial(np.add.reduceat, indices=starts, axis=0))
    return replace(term, edges=(division.edges,))
