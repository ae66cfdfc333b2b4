"""From a card's lines to a model's terms, with the rows counted anew."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import Floats, starts_of
from gpustump.inputs.labels import scored_classes
from gpustump.model.features import Features
from gpustump.model.term import FEWEST_ROWS, Sums, Term
from gpustump.scorecard.divisions import (
    Division,
    cells_of,
    shape_of,
    sum_by_cell,
)
from gpustump.scorecard.recounting import MOST_EDGES, bins_of_values, bins_within
from gpustump.scorecard.refit import EncodedColumns, Fitted


@dataclass(frozen=True, eq=False)
class Counter:
    """Counts the rows, as the user gave them, by bin."""

    columns: EncodedColumns
    weights: Floats
    codes: NDArray[Any]  # of the classes; a target of numbers has one
    n_classes: int
    values: Floats | None  # a target of numbers
    exposures: Floats | None

    def count(self, features: Sequence[int], edges: Sequence[Floats]) -> Sums:
        """The sums in each cell of a term. With no features, its one cell has all the rows."""
        shape = tuple(len(own) + 2 for own in edges)
        bins = [
            bins_of_values(own, self.columns[f]) for f, own in zip(features, edges, strict=True)
        ]
        cells = cells_of(bins, shape) if features else np.zeros(len(self.weights), np.intp)
        n_cells = math.prod(shape)

        def weighted_sums(values: Floats | None) -> Floats | None:
            if values is None:
                return None
            return sum_by_cell(cells, self.weights[None] * values, n_cells)[0]

        slots = self.codes.astype(np.intp) * n_cells + cells
        counts = sum_by_cell(slots, self.weights[None], self.n_classes * n_cells)
        return Sums(
            np.bincount(cells, minlength=n_cells).astype(np.float64),
            counts.reshape(self.n_classes, n_cells),
            weighted_sums(self.values),
            weighted_sums(self.exposures),
        )


def count_features(full: Features, card: Sequence[Fitted], counter: Counter) -> Features:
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


def make_terms(
    card: Sequence[Fitted], features: Features, counter: Counter, unit: float
) -> tuple[list[Term], Floats]:
    """The terms in a model's order, centred, and the sum of the means that were taken off them."""
    terms, shift = [], np.zeros(len(scored_classes(counter.n_classes)))
    for divisions, fitted_scores in card:
        term = _counted(divisions, features, counter)
        lines = np.ix_(*(division.line_of_bin for division in divisions))
        line_sizes = np.zeros(shape_of(divisions))
        np.add.at(line_sizes, lines, term.sizes)
        scores = fitted_scores.T.reshape(*line_sizes.shape, -1) * unit
        mean = np.average(scores.reshape(line_sizes.size, -1), axis=0, weights=line_sizes.ravel())
        shift += mean
        if np.count_nonzero(line_sizes) > 1:  # A constraint may have merged all of its lines.
            scores = np.where(line_sizes[..., None] > 0, scores - mean, 0.0)[lines]
            terms.append(replace(term, scores=scores))
    return sorted(terms, key=lambda term: (term.is_pair, term.features)), shift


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
