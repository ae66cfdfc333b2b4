"""The scores of a card's lines, by Newton's method on all the rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from gpustump.additive.losses import Loss
from gpustump.backends.formulas import softmax
from gpustump.inputs.arrays import Flags, Floats, Integers, starts_of
from gpustump.inputs.labels import scored_classes
from gpustump.inputs.sample import Portions, portion_limit, spread
from gpustump.inputs.table import ColumnTable, SparseTable, Table
from gpustump.model.term import FEWEST_ROWS
from gpustump.scorecard.divisions import Division, cells_of, shape_of, sum_by_cell
from gpustump.scorecard.merging import TINY

_LEAST_SAMPLED_SHARE = 0.02  # A rarer class is drawn more often, or a sample might miss it.


@dataclass(frozen=True, eq=False)
class EncodedColumns:
    """Some rows of an encoded table. A column is read only when it is asked for."""

    table: Table
    places: dict[int, int]  # of each feature in the table
    rows: Integers | None  # None for all

    def __getitem__(self, feature: int) -> NDArray[Any]:
        rows = slice(0, self.table.n_rows) if self.rows is None else self.rows
        return self.table.columns(np.array([self.places[feature]]), rows)[0]

    def take(self, places: Integers) -> "EncodedColumns":
        """The rows at these places."""
        return replace(self, rows=places if self.rows is None else self.rows[places])

    def on_host(self) -> "EncodedColumns":
        """The same rows as a table of their own, which is quick to read again and again."""
        rows = np.arange(self.table.n_rows) if self.rows is None else self.rows
        if isinstance(self.table, SparseTable):
            return EncodedColumns(self.table.excerpt(rows), self.places, None)
        columns = self.table.columns(np.array(list(self.places.values()), np.int64), rows)
        places = {feature: place for place, feature in enumerate(self.places)}
        return EncodedColumns(ColumnTable(columns, len(rows)), places, None)


@dataclass(frozen=True, eq=False)
class RefitRows:
    """Targets and scores are on the scale that gradient boosting fits. Scores are (outputs, rows).

    With several outputs, the logistic loss sets each class against the rest, as AdaBoost does.
    """

    columns: EncodedColumns
    loss: Loss
    targets: Floats  # (outputs, rows): y, or 1 where a row is of the output's class
    weights: Floats
    first_scores: Floats  # of a model with no terms
    counts: Floats  # how many rows each may stand for: its weight as given, and at least 1

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, places: Integers) -> "RefitRows":
        """The rows at these places."""
        targets, first_scores = self.targets[:, places], self.first_scores[:, places]
        weights, counts = self.weights[places], self.counts[places]
        return RefitRows(
            self.columns.take(places), self.loss, targets, weights, first_scores, counts
        )

    def sample(self, size: int) -> tuple[Integers, "RefitRows"]:
        """The places of at most this many rows, and those rows, weighted to stand for all."""
        total, favours = float(self.weights.sum()), np.ones(len(self))
        for in_class in self.class_members():
            share = self.weights[in_class].sum() / total
            favours[in_class] = max(1.0, _LEAST_SAMPLED_SHARE / share)
        chances = self.weights * favours
        portions = Portions(chances, portion_limit(len(self), float(chances.sum()), size))
        places, weights = portions.locate(spread(portions.before(np.array([len(self)]))[0], size))
        assert weights is not None
        weights = weights / favours[places]
        return places, replace(self.take(places), weights=weights * (total / weights.sum()))

    def class_members(self) -> list[Flags]:
        """Which rows are of each class. With a log link, the rows above 0 count as one."""
        if self.loss.link.name == "identity":
            return []
        members = list(self.targets > 0)
        is_binary = self.loss.link.name == "sigmoid" and len(members) == 1
        return [members[0], ~members[0]] if is_binary else members

    def cells(self, divisions: Sequence[Division]) -> Integers:
        """Each row's place in the flattened table of a term."""
        lines = [division.lines_of(self.columns[division.feature]) for division in divisions]
        return cells_of(lines, shape_of(divisions))

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        """Each row's weighted gradients and hessians, (outputs, rows) both."""
        if self.loss.link.name == "softmax":
            scores = softmax(scores)
        gradients, hessians = self.loss.derivatives(self.targets, scores, self.loss.parameter)
        return gradients * self.weights, np.broadcast_to(hessians, gradients.shape) * self.weights

    def total_loss(self, scores: Floats) -> float:
        """The loss whose derivatives those are."""
        if self.loss.link.name == "softmax":
            by_row = self.loss.of_rows(self.targets.argmax(axis=0), scores)
        else:
            by_output = zip(self.targets, scores, strict=True)
            by_row = np.sum([self.loss.of_rows(y, own[None]) for y, own in by_output], axis=0)
        total = float((by_row * self.weights).sum())
        return total


def class_indicators(codes: NDArray[Any], n_classes: int) -> Floats:
    """(outputs, rows): 1 where a row is of the output's class."""
    return (codes == np.array(scored_classes(n_classes))[:, None]).astype(np.float64)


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
