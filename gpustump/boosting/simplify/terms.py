"""From a card's lines to a model's terms, with the rows counted anew."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.boosting.simplify.divisions import bins_of_values, cells_of, shape_of, sum_by_cell
from gpustump.boosting.simplify.refit import Fitted
from gpustump.boosting.simplify.rows import Columns
from gpustump.data.arrays import Floats, Integers
from gpustump.data.edges import MAX_BINS, Edges
from gpustump.data.labels import scored_classes
from gpustump.data.schema import Schema
from gpustump.model.features import Features
from gpustump.model.term import Term


@dataclass(frozen=True, eq=False)
class Counter:
    """Counts the rows, as the user gave them, by bin."""

    columns: Columns
    weights: Floats
    codes: NDArray[Any]  # of the classes; a target of numbers has one
    n_classes: int
    values: Floats | None  # a target of numbers

    def count(
        self, features: Sequence[int], edges: Sequence[Floats]
    ) -> tuple[Floats, Floats | None]:
        """The weight of each class, (classes, bins...), and the weighted sum of y, (bins...)."""
        shape = tuple(len(own) + 2 for own in edges)
        bins = [
            bins_of_values(own, self.columns[f]) for f, own in zip(features, edges, strict=True)
        ]
        return self.count_cells(cells_of(bins, shape), shape)

    def count_cells(self, cells: Integers, shape: tuple[int, ...]) -> tuple[Floats, Floats | None]:
        """`count`, for rows whose cells are known."""
        n_cells = math.prod(shape)
        slots = self.codes.astype(np.intp) * n_cells + cells
        counts = sum_by_cell(slots, self.weights[None], self.n_classes * n_cells).reshape(
            -1, *shape
        )
        if self.values is None:
            return counts, None
        return counts, sum_by_cell(cells, self.weights[None] * self.values, n_cells).reshape(shape)


def make_terms(card: Sequence[Fitted], counter: Counter, unit: float) -> tuple[list[Term], Floats]:
    """The terms in a model's order, centred, and the sum of the means that were taken off them."""
    terms, shift = [], np.zeros(len(scored_classes(counter.n_classes)))
    for divisions, fitted_scores in card:
        features = tuple(division.feature for division in divisions)
        edges = tuple(division.edges for division in divisions)
        counts, target_sums = counter.count(features, edges)
        sizes = counts.sum(axis=0)
        totals = counts[scored_classes(len(counts))] if target_sums is None else target_sums[None]

        lines = np.ix_(*(division.line_of_bin for division in divisions))
        line_sizes = np.zeros(shape_of(divisions))
        np.add.at(line_sizes, lines, sizes)
        scores = fitted_scores.T.reshape(*line_sizes.shape, -1) * unit
        mean = np.average(scores.reshape(line_sizes.size, -1), axis=0, weights=line_sizes.ravel())
        shift += mean
        if np.count_nonzero(line_sizes) > 1:  # A constraint may have merged all of its lines.
            scores = np.where(line_sizes[..., None] > 0, scores - mean, 0.0)[lines]
            terms.append(Term(features, edges, scores, sizes, np.moveaxis(totals, 0, -1)))
    return sorted(terms, key=lambda term: (term.is_pair, term.features)), shift


def make_features(schema: Schema, terms: Sequence[Term], counter: Counter) -> Features:
    """The bins of these terms. Any other column is left out, as if all its values were missing."""
    own_edges: dict[int, Floats] = {}
    for term in terms:
        for feature, new in zip(term.features, term.edges, strict=True):
            united = np.union1d(own_edges.get(feature, ()), new)
            if len(united) + 2 <= MAX_BINS:
                own_edges[feature] = united
    no_edges = Edges(np.empty(0), np.zeros(schema.n_features + 1, np.int64))
    of_categories = {feature: own.edges() for feature, own in schema.categories.items()}
    edges = no_edges.replacing(of_categories | own_edges)

    counts, target_sums = (
        np.zeros((counter.n_classes, edges.offsets[-1])),
        np.zeros(edges.offsets[-1]),
    )
    all_counts, all_sums = counter.count_cells(np.zeros(len(counter.weights), np.intp), (1,))
    missing_bins = edges.offsets[1:] - 1
    counts[:, missing_bins] = all_counts
    target_sums[missing_bins] = 0 if all_sums is None else all_sums
    for feature, own in own_edges.items():
        bins = edges.bins(feature)
        counts[:, bins], own_sums = counter.count([feature], [own])
        target_sums[bins] = 0 if own_sums is None else own_sums

    special = {f: codes for f, codes in (schema.special or {}).items() if f in own_edges}
    schema = replace(schema, special=special or None)
    return Features(schema, edges, counts, None if counter.values is None else target_sums)
