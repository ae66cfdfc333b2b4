"""The rows that a model is simplified on, and their loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from gpustump.backends.formulas import LARGEST_EXPONENT
from gpustump.backends.gradient import Family
from gpustump.boosting.gradient.losses import Loss
from gpustump.boosting.simplify.divisions import Division, cells_of, shape_of
from gpustump.data.arrays import Flags, Floats, Integers
from gpustump.data.labels import scored_classes
from gpustump.data.sample import Tickets, spread, ticket_price
from gpustump.data.table import ColumnTable, SparseTable, Table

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
        tickets = Tickets(chances, ticket_price(len(self), float(chances.sum()), size))
        places, weights = tickets.holders(spread(tickets.before(np.array([len(self)]))[0], size))
        assert weights is not None
        weights = weights / favours[places]
        return places, replace(self.take(places), weights=weights * (total / weights.sum()))

    def class_members(self) -> list[Flags]:
        """Which rows are of each class. With a log link, the rows above 0 count as one."""
        if self.loss.family == Family.SQUARED:
            return []
        members = list(self.targets > 0)
        is_binary = self.loss.family == Family.LOGISTIC and len(members) == 1
        return [members[0], ~members[0]] if is_binary else members

    def cells(self, divisions: Sequence[Division]) -> Integers:
        """Each row's place in the flattened table of a term."""
        lines = [division.lines_of(self.columns[division.feature]) for division in divisions]
        return cells_of(lines, shape_of(divisions))

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        """Each row's weighted gradients and hessians, (outputs, rows) both."""
        if self.loss.family == Family.SQUARED:
            gradients, hessians = self.targets - scores, np.ones(scores.shape)
        elif self.loss.family == Family.TWEEDIE:
            logs, power = scores.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT), self.loss.power
            observed = self.targets * np.exp((1 - power) * logs)
            expected = np.exp((2 - power) * logs)
            gradients = observed - expected
            hessians = (power - 1) * observed + (2 - power) * expected
        else:
            is_softmax = self.loss.family == Family.SOFTMAX
            shares = softmax(scores, axis=0) if is_softmax else expit(scores)
            gradients, hessians = self.targets - shares, shares * (1 - shares)
        return gradients * self.weights, hessians * self.weights

    def total_loss(self, scores: Floats) -> float:
        """The loss whose derivatives those are."""
        if self.loss.family == Family.SOFTMAX:
            by_row = self.loss.of_rows(self.targets.argmax(axis=0), scores)
        else:
            by_output = zip(self.targets, scores, strict=True)
            by_row = np.sum([self.loss.of_rows(y, own[None]) for y, own in by_output], axis=0)
        total = float((by_row * self.weights).sum())
        return total / 2 if self.loss.family == Family.SQUARED else total


def class_indicators(codes: NDArray[Any], n_classes: int) -> Floats:
    """(outputs, rows): 1 where a row is of the output's class."""
    return (codes == np.array(scored_classes(n_classes))[:, None]).astype(np.float64)
