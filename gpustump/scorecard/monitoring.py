"""How new rows fall into a model's terms, and how they turn out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from gpustump.binning.edges import bins_within
from gpustump.inputs.arrays import Floats, Integers, to_host
from gpustump.inputs.labels import read_labels, scored_classes
from gpustump.inputs.row_values import exposures_of, read_numbers, read_weights
from gpustump.inputs.table import Table, row_slices
from gpustump.model.additive import AdditiveModel
from gpustump.scorecard.recounting import (
    bins_of_values,
    edges_by_feature,
    shared_out_like,
)
from gpustump.scoring import Scorer, add_offset

_BLOCK_CELLS = 1 << 22
_EMPTY_SHARE = 1e-4  # Stands in for a share of 0, whose logarithm is infinite.


@dataclass(frozen=True, eq=False)
class NewRows:
    """Rows that a model is checked on."""

    table: Table
    columns: dict[int, int]  # where each used feature is in the table
    weights: Floats  # (rows,)
    exposures: Floats | None  # (rows,), under a log link: from the column, the offset or both
    scores: Floats  # (rows, outputs), the model's own
    scores_with_offset: Floats  # the same, plus any offset that is not in `exposures`
    predicted: Floats  # (rows, outputs): a probability, or a number for each unit of exposure
    actual: Floats | None  # (rows, outputs): 1 for the row's class, or the row's number

    @classmethod
    def read(
        cls, model: AdditiveModel, scorer: Scorer, X: Any, y: Any, sample_weight: Any, offset: Any
    ) -> "NewRows":
        """Read and score the user's rows. New categories and gaps get no warning."""
        scorer, steps = replace(scorer, handle_unknown="ignore"), model.steps
        table, columns, exposures = scorer.read_for(model, X, allow_zero_exposure=False)
        weights = read_weights(sample_weight, table.n_rows)
        with scorer.open_backend(table, columns) as backend:
            scores = to_host(backend.predict(table, columns, steps)[0])
        with_offset = scores
        if offset is not None and model.link.name == "log":
            of_offset = exposures_of(read_numbers(offset, table.n_rows, "offset"))
            exposures = of_offset if exposures is None else of_offset * exposures
        elif offset is not None:
            with_offset = scores.copy()
            add_offset(with_offset, offset)
        return cls(
            table,
            dict(zip(steps.all_features.tolist(), columns.tolist(), strict=True)),
            np.ones(table.n_rows) if weights is None else weights,
            exposures,
            scores,
            with_offset,
            _predicted(model, with_offset),
            None if y is None else _actual(model, y, table.n_rows),
        )


def _predicted(model: AdditiveModel, scores: Floats) -> Floats:
    if model.classes is None:
        return model.link.predictions(scores)[:, None]
    return model.link.probabilities(scores)[:, -model.n_outputs :]


def _actual(model: AdditiveModel, y: Any, n_rows: int) -> Floats:
    if model.classes is None:
        return read_numbers(y, n_rows, "y")[:, None]
    codes = read_labels(y, n_rows).recode(model.classes, "y").codes
    return (codes[:, None] == np.array(scored_classes(len(model.classes)))).astype(float)


@dataclass(frozen=True, eq=False)
class Observed:
    """Sums over the new rows in each cell of a term."""

    ALL_ROWS: ClassVar[int] = -1  # In place of a term's number.

    sizes: Floats  # (bins...), their weight
    exposures: Floats  # (bins...), weight times exposure, which is 1 for a row that has none
    predicted: Floats  # (bins..., outputs), weight times prediction
    totals: Floats | None  # (bins..., outputs), weight times outcome


def observe(model: AdditiveModel, rows: NewRows) -> dict[int, Observed]:
    """The sums for each used term, by its number, and those for all the rows."""
    shapes = {number: term.sizes.shape for number, term in model.numbered_terms.items()}
    shapes[Observed.ALL_ROWS] = ()
    exposures = (
        np.ones((rows.table.n_rows, 1)) if rows.exposures is None else rows.exposures[:, None]
    )
    outcomes = [exposures, exposures * rows.predicted]
    if rows.actual is not None:
        outcomes.append(rows.actual)
    n_sums = 1 + sum(part.shape[1] for part in outcomes)
    sums = {number: np.zeros((n_sums, math.prod(shape))) for number, shape in shapes.items()}
    for block in row_slices(rows.table.n_rows, len(rows.columns) + n_sums, _BLOCK_CELLS):
        weights = rows.weights[block]
        addends = [weights, *(weights * own for part in outcomes for own in part[block].T)]
        sums[Observed.ALL_ROWS][:, 0] += [addend.sum() for addend in addends]
        for number, cells in _cells_of_rows(model, rows, block):
            for total, addend in zip(sums[number], addends, strict=True):
                total += np.bincount(cells, addend, len(total))

    observed = {}
    for number, shape in shapes.items():
        by_cell = sums[number].T.reshape(*shape, n_sums)
        predicted = by_cell[..., 2 : 2 + model.n_outputs]
        totals = None if rows.actual is None else by_cell[..., 2 + model.n_outputs :]
        observed[number] = Observed(by_cell[..., 0], by_cell[..., 1], predicted, totals)
    return observed


def _cells_of_rows(
    model: AdditiveModel, rows: NewRows, block: slice
) -> Iterator[tuple[int, Integers]]:
    """Each used term's number, and the cell that each row of a block is in."""
    # A feature may be in many terms, so it is binned once, by the edges of them all.
    edges = edges_by_feature(model.terms)
    columns = rows.table.columns(np.array([rows.columns[f] for f in edges], np.int64), block)
    bins = {f: bins_of_values(edges[f], values) for f, values in zip(edges, columns, strict=True)}
    for number, term in model.numbered_terms.items():
        cells: Any = 0
        for feature, own in zip(term.features, term.edges, strict=True):
            cells = cells * (len(own) + 2) + bins_within(own, edges[feature]).take(bins[feature])
        yield number, cells


def with_cut_bins_divided(model: AdditiveModel, rows: NewRows) -> AdditiveModel:
    """The model, with each training bin that a cut point divides shared out as the new rows are.

    Only an edit puts a cut point inside a bin, and the model cannot know on which side that bin's
    rows lay. A wrong guess would look like drift.
    """
    features, terms = model.features, []
    for term in model.terms:
        for axis, (feature, edges) in enumerate(zip(term.features, term.edges, strict=True)):
            if not np.isin(edges, features.edges[feature]).all():
                place = np.array([rows.columns[feature]])
                [values] = rows.table.columns(place, slice(0, rows.table.n_rows))
                term = shared_out_like(features, term, axis, values, rows.weights)
        terms.append(term)
    return replace(model, terms=terms)


def stability_index(sizes: Floats, new_sizes: Floats) -> float:
    """The sum over lines of (new share - share) * ln(new share / share)."""
    if not sizes.any() or not new_sizes.any():
        return math.nan
    shares, new_shares = (
        np.where(own > 0, own / own.sum(), _EMPTY_SHARE) for own in (sizes, new_sizes)
    )
    return float(((new_shares - shares) * np.log(new_shares / shares)).sum())


def information_value(sizes: Floats, events: Floats) -> float:
    """The same sum, between the lines' shares of the events and of the other rows."""
    others = sizes - events
    return stability_index(events, np.where(others > 1e-12 * sizes, others, 0.0))
