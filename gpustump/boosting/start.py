"""From the user's table to weighted bins on a backend, ready for the first round."""

from contextvars import ContextVar
from dataclasses import dataclass
from itertools import pairwise
from time import perf_counter
from typing import Protocol

import numpy as np

from gpustump.backends.interface import Backend, Bins, Span, Weights
from gpustump.boosting.factors import unit_for
from gpustump.data.arrays import Floats, Integers
from gpustump.data.binning import find_edges
from gpustump.data.categories import Binning
from gpustump.data.census import Census
from gpustump.data.edges import Edges
from gpustump.data.examples import Examples, Sample
from gpustump.data.outcomes import ClassOutcomes
from gpustump.data.schema import Schema, learn_schema
from gpustump.data.source import Source
from gpustump.data.table import Table

MAX_HISTOGRAM_CELLS = 2**28
"""Bins of all features, times the number of boosters or classes."""

MAX_WEIGHTS = 2**32
"""Rows times classes, with more than two: each class keeps 8 bytes for every row."""

binned_at: ContextVar[float] = ContextVar("binned_at")
"""When this thread last finished binning a table, by which `compare_backends` divides a fit."""


class Training(Protocol):
    """The training rows in bins, on one machine or on many. This is all that boosting asks."""

    @property
    def schema(self) -> Schema: ...

    @property
    def edges(self) -> Edges: ...

    @property
    def census(self) -> Census: ...

    def sample(self) -> Sample:
        """The rows that `draw_by_class` picks."""

    def weigh(self, units: Floats) -> Weights:
        """Start a booster for each class against the rest; of two, for the second only."""


@dataclass(frozen=True, eq=False)
class Binned:
    """A table's training rows in bins, in the order of `examples`."""

    schema: Schema
    table: Table
    edges: Edges
    examples: Examples
    bins: Bins

    @property
    def census(self) -> Census:
        return self.examples.census

    def sample(self) -> Sample:
        return self.examples.sample(self.table)

    def weigh(self, units: Floats) -> Weights:
        bounds = self.examples.bounds.tolist()
        spans = [Span(0, first, last, bounds[-1]) for first, last in pairwise(bounds)]
        return self.bins.weigh(spans[-len(units) :], self.examples.weights, units)


def bin_table(backend: Backend, source: Source, examples: Examples, binning: Binning) -> Binned:
    """Learn the columns and their edges from the examples alone, and bin those rows."""
    check_weight_count(examples)
    outcomes = ClassOutcomes(examples, source.n_rows, examples.census)
    rows = outcomes.rows
    schema, table = learn_schema(source, binning, outcomes, backend.threads.map)
    tickets = examples.tickets_in_table_order(source.n_rows, examples.census)
    edges = find_edges(table, schema, rows, tickets, binning.max_bins, backend.threads.map)
    check_histogram_size(edges, len(examples.classes))
    bins = backend.bin(table, edges).take(examples.rows)
    binned_at.set(perf_counter())
    return Binned(schema, table, edges, examples, bins)


def check_weight_count(examples: Examples) -> None:
    """Raise if one process would keep more than `MAX_WEIGHTS`."""
    n_rows, n_classes = len(examples.rows), len(examples.classes)
    if n_classes > 2 and n_rows * n_classes > MAX_WEIGHTS:
        raise ValueError(
            f"{n_rows:,} rows times {n_classes:,} classes is above the limit of {MAX_WEIGHTS:,}; "
            "merge classes, or use fewer rows"
        )


def check_histogram_size(edges: Edges, n_classes: int) -> None:
    """Raise if the histograms would have more than `MAX_HISTOGRAM_CELLS`."""
    if (cells := int(edges.offsets[-1]) * n_classes) > MAX_HISTOGRAM_CELLS:
        raise ValueError(
            f"the bins of all features times the classes come to {cells:,}, and the limit is "
            f"{MAX_HISTOGRAM_CELLS:,}; lower max_bins or drop features"
        )


@dataclass(frozen=True, eq=False)
class Start:
    """Boosters before their first round."""

    weights: Weights
    offsets: Integers
    units: Floats  # (boosters, 2): the stored weight of a row whose sample weight is 1
    histograms: Integers  # (boosters, 2, bins), as they are now

    @classmethod
    def one_against_rest(cls, training: Training) -> "Start":
        """A booster for each class; of two classes, for the second only."""
        totals = training.census.class_weights()
        boosted = range(len(totals))[-training.census.n_boosters :]
        units = _units([(np.delete(totals, c).sum(), totals[c]) for c in boosted])
        weights = training.weigh(units)
        return cls(weights, training.edges.offsets, units, weights.histograms())

    @classmethod
    def by_class(cls, bins: Bins, offsets: Integers, examples: Examples) -> "Start":
        """A booster for each class that has only that class's rows, to count them."""
        spans = [
            Span(first, first, last, last) for first, last in pairwise(examples.bounds.tolist())
        ]
        units = _units([(1.0, total) for total in examples.class_weights()])
        weights = bins.weigh(spans, examples.weights, units)
        return cls(weights, offsets, units, weights.histograms())

    def counts(self) -> Floats:
        """The sample weight of each class in each bin, (classes, bins)."""
        counts = self.histograms / self.units[:, :, None]
        return counts[0] if len(counts) == 1 else counts[:, 1].copy()

    def scales(self, booster: int) -> list[float]:
        """What makes one booster's stored weights sum to 1."""
        units = self.units[booster]
        total = (self.histograms[booster, :, : self.offsets[1]].sum(axis=1) / units).sum()
        return (1 / (units * total)).tolist()


def _units(label_totals: list[tuple[float, float]]) -> Floats:
    return np.array([[unit_for(total) for total in totals] for totals in label_totals])
