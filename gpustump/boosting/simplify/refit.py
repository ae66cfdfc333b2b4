"""The scores of a card's lines, by Newton's method on all the rows."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from gpustump.boosting.simplify.divisions import Division, shape_of, sum_by_cell
from gpustump.boosting.simplify.merging import TINY
from gpustump.boosting.simplify.rows import RefitRows
from gpustump.data.arrays import Floats, Integers, starts_of
from gpustump.model.small_cells import FEWEST_ROWS

_MOST_STEPS = 50
_MOST_HALVINGS = 30
_SETTLED = 1e-8  # a fall in the loss, for each row
_HELD = 1e12  # times the penalty, for a line so small that its score would be its rows' outcome
_STALE_HESSIAN = 1e-2  # After such a fall for each row, the hessian is taken anew.


class Fitted(NamedTuple):
    """A term of the card."""

    divisions: Sequence[Division]
    scores: Floats  # (outputs, cells)


def refit(
    terms: Sequence[Fitted], rows: RefitRows, directions: Mapping[int, int], penalty: float
) -> tuple[list[Fitted], Floats]:
    """Better scores than the terms', and the intercept. Lines that break a constraint are merged.

    Each score is drawn towards the term's, as if rows with a hessian of `penalty` had agreed on it.
    """
    while True:
        solved, intercept = _Newton(terms, rows, penalty).solve()
        wrong_steps = [_worst_step(term, directions) for term in solved]
        if all(place is None for place in wrong_steps):
            return solved, intercept
        terms = list(map(_without_step, terms, wrong_steps))


def balanced(terms: Sequence[Fitted], intercept: Floats, rows: RefitRows) -> Floats:
    """The intercept with which the rows' predictions add up to their targets, as after `fit`.

    Only the gamma and Tweedie losses do not see to that themselves.
    """
    if rows.loss.power <= 1:
        return intercept
    scores = rows.first_scores[0] + intercept
    for term in terms:
        scores += term.scores[0, rows.cells(term.divisions)]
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
