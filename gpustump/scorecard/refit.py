"""The model that a card's lines make: their scores are fitted to the rows, and the rows counted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from gpustump.additive.losses import Pinball
from gpustump.binning.edges import Edges, bins_within
from gpustump.inputs.arrays import Floats, Integers, starts_of
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.term import FEWEST_ROWS, Sums, Term
from gpustump.scorecard.divisions import Division, shape_of, sum_by_cell
from gpustump.scorecard.merging import TINY
from gpustump.scorecard.recounting import MOST_EDGES
from gpustump.scorecard.rows import Counter, GivenRows, RefitRows

_DOUBT = 0.25  # how far off the card's scores may be, as a share of their usual size
_LEAST_PENALTY = 1e-8  # as a share of all the rows' hessian; terms overlap in their means
_MOST_STEPS = 50
_MOST_HALVINGS = 30
_SETTLED = 1e-8  # a fall in the loss, for each row
_HELD = 1e12  # times the penalty, for a line so small that its score would be its rows' outcome
_STALE_HESSIAN = 1e-2  # After such a fall for each row, the hessian is taken anew.


class Fitted(NamedTuple):
    """A term of the card."""

    divisions: Sequence[Division]
    scores: Floats  # (outputs, cells), on the scale that is fitted


def refit(
    model: AdditiveModel, card: Sequence[Fitted], rows: GivenRows, directions: Mapping[int, int]
) -> AdditiveModel:
    """The model with the card's lines in place of its own, and scores and counts from the rows.

    The card's scores are a prior for the new ones. Lines that break a constraint are merged.
    """
    card, intercept = _fit_scores(card, rows.to_fit, directions)
    intercept = _balanced(card, intercept, rows.to_fit)
    features = _count_features(model.features, card, rows.counter)
    terms, shift = [], np.zeros(model.n_outputs)
    for divisions, scores in card:
        term, mean = _centred_term(divisions, scores * rows.unit, features, rows.counter)
        shift += mean
        if term is not None:
            terms.append(term)
    return replace(
        model,
        features=features,
        terms=sorted(terms, key=lambda term: (term.is_pair, term.features)),
        intercept=rows.intercept + intercept * rows.unit + shift,
        history=None,
        fitted_with=rows.fitted_with,
    )


def _fit_scores(
    card: Sequence[Fitted], rows: RefitRows, directions: Mapping[int, int]
) -> tuple[list[Fitted], Floats]:
    """The card with better scores, and the intercept."""
    penalty = _penalty(card, rows)
    while True:
        solved, intercept = _Newton(card, rows, penalty).solve()
        wrong_steps = [_worst_step(term, directions) for term in solved]
        if all(place is None for place in wrong_steps):
            return solved, intercept
        card = list(map(_without_step, card, wrong_steps))


def _penalty(card: Sequence[Fitted], rows: RefitRows) -> float:
    """Each score is drawn towards the card's, as if rows with this hessian had agreed on it."""
    scores = np.concatenate([np.zeros(0), *(term.scores.ravel() for term in card)])
    variance = np.square(scores).sum() / max(np.count_nonzero(scores), 1)
    noise = rows.noise(rows.with_best_intercept(_scores_of(card, rows)))
    least = _LEAST_PENALTY * rows.derivatives(rows.first_scores)[1].sum()
    return float(max(noise / (_DOUBT**2 * variance + TINY), least))


def _scores_of(card: Sequence[Fitted], rows: RefitRows) -> Floats:
    """What the card's terms add to each row, (outputs, rows)."""
    scores = np.zeros(rows.targets.shape)
    for term in card:
        scores += term.scores[:, rows.cells(term.divisions)]
    return scores


def _balanced(card: Sequence[Fitted], intercept: Floats, rows: RefitRows) -> Floats:
    """The intercept with which the rows' predictions add up to their targets, as after `fit`.

    Only the gamma and Tweedie losses do not see to that themselves. A quantile's intercept
    instead puts its share of the rows at or below their predictions.
    """
    if isinstance(rows.loss, Pinball):
        residuals = rows.targets - rows.first_scores - _scores_of(card, rows)
        share = rows.loss.quantile
        return np.quantile(residuals, share, axis=1, weights=rows.weights, method="inverted_cdf")
    if rows.loss.power <= 1:
        return intercept
    [scores] = rows.first_scores + intercept + _scores_of(card, rows)
    actual = (rows.weights * rows.targets[0]).sum()
    return intercept + math.log(actual) - logsumexp(scores, b=rows.weights)


def _worst_step(term: Fitted, directions: Mapping[int, int]) -> int | None:
    """The line before the term's largest step against a constraint, if it has any."""
    division = term.divisions[0]
    if division.feature not in directions:
        return None
    steps = np.diff(term.scores[0, : division.n_ordinary]) * directions[division.feature]
    return int(steps.argmin()) if (steps < 0).any() else None


def _without_step(term: Fitted, line: int | None) -> Fitted:
    """The term with this line and the next merged."""
    if line is None:
        return term
    [division] = term.divisions
    lines = np.arange(division.n_ordinary)
    return Fitted([division.merged(lines - (lines > line))], np.delete(term.scores, line, axis=1))


class _Newton:
    """The values to find are (outputs, lines of all terms), with the intercept as a last line."""

    def __init__(self, terms: Sequence[Fitted], rows: RefitRows, penalty: float) -> None:
        self._terms, self._rows = terms, rows
        self._cells = [rows.cells(term.divisions) for term in terms] + [np.zeros(len(rows), int)]
        self._lengths = [math.prod(shape_of(term.divisions)) for term in terms] + [1]
        self._starts = starts_of(self._lengths)
        n_rows = self._sum_by_line(rows.counts[None])[0]
        self._penalties = np.where(n_rows < FEWEST_ROWS, _HELD * penalty, penalty)
        self._penalties[-1] = 0  # The intercept is free.
        no_intercept = np.zeros((len(rows.targets), 1))
        self._first_values = np.hstack([*(term.scores for term in terms), no_intercept])

    def solve(self) -> tuple[list[Fitted], Floats]:
        rows, values = self._rows, self._first_values
        scores, loss = self._score(values)
        fall, inverse = math.inf, None
        for _ in range(_MOST_STEPS):
            gradients, hessians = rows.derivatives(scores)
            if inverse is None or fall > _STALE_HESSIAN:
                inverse = _inverted(self._hessian(hessians))
            slopes = self._sum_by_line(gradients) - self._penalties * (values - self._first_values)
            step = np.einsum("oij,oj->oi", inverse, slopes)
            for _ in range(_MOST_HALVINGS):
                new_scores, new_loss = self._score(values + step)
                if new_loss <= loss:
                    break
                step /= 2
            else:
                break
            fall = (loss - new_loss) / float(hessians.sum() + TINY)
            values, scores, loss = values + step, new_scores, new_loss
            if fall < _SETTLED:
                break
        *tables, intercept = np.split(values, self._starts[1:-1], axis=1)
        terms = [term._replace(scores=own) for term, own in zip(self._terms, tables, strict=True)]
        return terms, intercept[:, 0]

    def _score(self, values: Floats) -> tuple[Floats, float]:
        """The rows' scores, and the loss with its penalty."""
        scores = self._rows.first_scores.copy()
        for table, cells in zip(np.split(values, self._starts[1:-1], 1), self._cells, strict=True):
            scores += table.take(cells, axis=1)
        penalty = float((self._penalties * np.square(values - self._first_values)).sum()) / 2
        return scores, self._rows.total_loss(scores) + penalty

    def _sum_by_line(self, by_row: Floats) -> Floats:
        terms = zip(self._cells, self._lengths, strict=True)
        return np.hstack([sum_by_cell(cells, by_row, length) for cells, length in terms])

    def _hessian(self, hessians: Floats) -> Floats:
        """(outputs, lines, lines). Each output moves as if the others did not."""
        starts, lengths = self._starts, self._lengths
        matrix = np.zeros((len(hessians), starts[-1], starts[-1]))
        for a, b in combinations_with_replacement(range(len(lengths)), 2):
            both: Integers = self._cells[a] * lengths[b] + self._cells[b]
            block = sum_by_cell(both, hessians, lengths[a] * lengths[b])
            block = block.reshape(-1, lengths[a], lengths[b])
            of_a, of_b = slice(*starts[a : a + 2]), slice(*starts[b : b + 2])
            matrix[:, of_a, of_b], matrix[:, of_b, of_a] = block, block.swapaxes(1, 2)
        return matrix + np.diag(self._penalties + TINY)


def _inverted(matrices: Floats) -> Floats:
    """The inverses of positive definite matrices, by Gauss-Jordan elimination.

    LAPACK would wake its threads for this, which takes long on a busy machine, and its roundings
    would depend on their number.
    """
    inverses = matrices.copy()
    for place in range(inverses.shape[1]):
        pivots = inverses[:, place, place, None].copy()
        factors = inverses[:, :, place].copy()
        factors[:, place] = 0
        inverses[:, :, place] = 0
        inverses[:, place, place] = 1
        inverses[:, place] /= pivots
        inverses -= factors[:, :, None] * inverses[:, None, place]
    return inverses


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


def _centred_term(
    divisions: Sequence[Division], scores: Floats, features: Features, counter: Counter
) -> tuple[Term | None, Floats]:
    """The term that has these (outputs, cells) scores less their mean, and that mean.

    The term is None if all the rows are in one line, as they may be under a constraint.
    """
    term = _counted(divisions, features, counter)
    lines = np.ix_(*(division.line_of_bin for division in divisions))
    sizes = np.zeros(shape_of(divisions))
    np.add.at(sizes, lines, term.sizes)
    mean = np.average(scores, axis=1, weights=sizes.ravel())
    if np.count_nonzero(sizes) < 2:
        return None, mean
    by_line = np.where(sizes[..., None] > 0, (scores.T - mean).reshape(*sizes.shape, -1), 0.0)
    return replace(term, scores=by_line[lines]), mean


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
