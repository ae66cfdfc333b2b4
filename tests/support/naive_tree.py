"""The greedy tree as a textbook states it, in exact fractions, on lists of rows.

A cell is a number, a text category, or None for missing. Weights are integers.
"""

from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple


class Row(NamedTuple):
    cells: list
    label: int
    weight: int


class NaiveTree:
    def __init__(self, rows, criterion, max_depth=None, min_leaf=1):
        self.rows = rows
        self.classes = sorted({row.label for row in rows})
        self.measures = [self.error, self.gini] if criterion == "error" else [self.gini]
        self.min_leaf = min_leaf
        self.root = self.grow(rows, max_depth or len(rows))

    def weights(self, rows):
        return [sum(row.weight for row in rows if row.label == label) for label in self.classes]

    def error(self, rows):
        return sum(self.weights(rows)) - max(self.weights(rows))

    def gini(self, rows):
        total = sum(self.weights(rows))
        return total - Fraction(sum(weight**2 for weight in self.weights(rows)), total)

    def questions(self, rows, feature):
        """Each way to split, as a function from a cell to its branch, lowest threshold first."""
        cells = {row.cells[feature] for row in rows}
        values = sorted(cells - {None})
        everywhere = sorted({row.cells[feature] for row in self.rows} - {None})
        if isinstance(everywhere[0], str):
            yield lambda cell: cell
            return
        above = {low: (low + high) / 2 for low, high in pairwise(everywhere)}
        for value in values[:-1]:
            for missing in ("high", "low") if None in cells else ("nowhere",):
                yield (
                    lambda cell, limit=above[value], missing=missing: (
                        missing if cell is None else "low" if cell <= limit else "high"
                    )
                )
        yield lambda cell: cell is None

    def best(self, rows, features):
        """(costs, feature, question, branches) of the first split with the lowest costs."""
        found = []
        for feature in features:
            for question in self.questions(rows, feature):
                branches = {}
                for row in rows:
                    branches.setdefault(question(row.cells[feature]), []).append(row)
                smallest = min(sum(self.weights(branch)) for branch in branches.values())
                if len(branches) > 1 and smallest >= self.min_leaf:
                    costs = [sum(map(measure, branches.values())) for measure in self.measures]
                    found.append((costs, feature, question, branches))
        return min(found, key=lambda split: split[0], default=None)

    def grow(self, rows, depth):
        split = self.best(rows, range(len(rows[0].cells))) if depth and self.error(rows) else None
        if split is None:
            return rows, 0, lambda cell: None, {}
        _, feature, question, branches = split
        children = {answer: self.grow(branch, depth - 1) for answer, branch in branches.items()}
        return rows, feature, question, children

    def shares(self, cells):
        rows, feature, question, children = self.root
        while (answer := question(cells[feature])) in children:
            rows, feature, question, children = children[answer]
        return [weight / sum(self.weights(rows)) for weight in self.weights(rows)]


def random_rows(random, n_rows, n_classes, categories="abcd"):
    """Few distinct values, so that ties, gaps and empty bins are common."""
    columns = [range(12), [-1.5, 0, 0, 2, None], [0, 1], [7], [0, 0, 0, 1, 2, 3, None, None]]
    if categories:
        columns.insert(2, [*categories, None])
    return [
        Row(
            [column[random.integers(len(column))] for column in columns],
            int(random.integers(n_classes)),
            int(random.integers(1, 4)),
        )
        for _ in range(n_rows)
    ]
