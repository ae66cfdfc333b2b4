"""A bounded sample that draws alike on every class, for calibration and for early stopping."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpustump.backends.by_class import RowsByClass, sort_partition
from gpustump.binning.dataset import Dataset
from gpustump.inputs.arrays import Integers
from gpustump.inputs.labels import ClassTotals
from gpustump.inputs.partition import Partition
from gpustump.inputs.sample import (
    SAMPLE_ROWS,
    DrawnRows,
    Portions,
    Strata,
    draw_rows,
    portion_limit,
    spread,
)
from gpustump.inputs.table import Table
from gpustump.training import Training


class ClassSample(NamedTuple):
    """A few rows on the host, weighted to stand for all. The table has just those, in order."""

    table: Table
    rows: RowsByClass


def class_sample_size(totals: ClassTotals) -> int:
    """The most rows that a sample takes from one class."""
    return SAMPLE_ROWS // (1 if totals.n_rows <= SAMPLE_ROWS else len(totals.classes))


def draw_by_class(dataset: Dataset) -> ClassSample:
    """A sample of a table's rows."""
    order = partial(_in_class_order, totals=dataset.totals)
    choose = partial(_choose_portions, totals=dataset.totals)
    drawn = draw_rows(dataset.partitions.ask_partitions, order, choose)
    return _standing_for(drawn, dataset.totals)


def hold_out(
    training: Training, fraction: float, random: np.random.RandomState
) -> Callable[[], ClassSample]:
    """Leave part of each class out of training. The result samples it, once rows are encoded."""
    if training.shards.local is None:
        raise ValueError(
            "validation_fraction cannot hold rows out of a Dask collection; for "
            "early_stopping pass X_val and y_val, in memory or as Dask collections"
        )
    [partition] = training.shards.local.partitions
    held = partition.derived(sort_partition).hold_out(fraction, random)
    partition.leave_out(held.rows)
    training.dataset.count()

    def sample_held_out() -> ClassSample:
        totals = held.totals()
        order = partial(_strata, held, totals)
        choose = partial(_choose_portions, totals=totals)
        drawn = draw_rows(training.shards.ask_partitions, lambda _: order(), choose)
        return _standing_for(drawn, totals)

    return sample_held_out


def _in_class_order(partition: Partition, totals: ClassTotals) -> Strata:
    return _strata(partition.derived(sort_partition), totals)


def _strata(rows: RowsByClass, totals: ClassTotals) -> Strata:
    portions = Portions(None, np.inf)
    if rows.weights is not None:
        by_class = zip(totals.sizes.tolist(), totals.weights().tolist(), strict=True)
        limits = [portion_limit(n, weight, class_sample_size(totals)) for n, weight in by_class]
        portions = Portions(rows.weights, np.repeat(limits, np.diff(rows.bounds)))
    return Strata(rows.rows, rows.bounds, portions)


def _choose_portions(bounds: Integers, totals: ClassTotals) -> Integers:
    size, classes = class_sample_size(totals), pairwise(bounds.tolist())
    return np.concatenate([start + spread(stop - start, size) for start, stop in classes])


def _standing_for(drawn: DrawnRows, totals: ClassTotals) -> ClassSample:
    """The drawn rows, weighted so that each class weighs what it does in the whole table."""
    bounds = drawn.codes.searchsorted(np.arange(len(totals.classes) + 1))
    rows = RowsByClass(totals.classes, np.arange(len(drawn.codes)), bounds, drawn.weights)
    weights = totals.weights()[drawn.codes] / rows.totals().weights()[drawn.codes]
    if drawn.weights is not None:
        weights *= drawn.weights
    return ClassSample(drawn.table, replace(rows, weights=weights))
