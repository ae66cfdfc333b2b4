"""A bounded sample that draws alike on every class, for calibration and for early stopping.

Below, a pattern is a row's features, without its class.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpustump.backends.by_class import RowsByClass, sort_partition
from gpustump.binning.dataset import Dataset
from gpustump.inputs.arrays import Flags, Floats, Integers
from gpustump.inputs.hashing import hash_rows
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
from gpustump.inputs.table import ArrayTable, Table

MOST_REPEATS = 10_000  # of one row, which keeps a class's total within what NumPy can deal

_STUDIED_ROWS = 2**13  # of a large table. Copies of more rows than this would hardly be overfitted.
_CLEAR_SHARE = 0.25
_FEWEST_COPIES = 10
_FEWEST_ORIGINALS = 10  # A class of fewer different rows may be a few codes, each its own rule.
_FEW_PATTERNS = 32
_MOST_ROWS_PER_GROUP = 1.1  # Pooling rare categories makes a few lines of counts equal.


class ClassSample(NamedTuple):
    """A few rows on the host, weighted to stand for all. The table has just those, in order."""

    table: Table
    rows: RowsByClass


class Repeats(NamedTuple):
    """What it means that some rows of a table are equal, or weigh more than 1.

    Copies must be held out together, or every stump that fits one looks good on the other. Counts
    must be held out unit by unit, or a "yes" that is held out is judged by its "no" alone.
    """

    is_copied: Flags  # by class
    sizes: Floats  # by class: its weight, or if it is copied, its different rows
    are_counts: bool  # whether the table has one weighted line for each pattern and class


def class_sample_size(totals: ClassTotals) -> int:
    """The most rows that a sample takes from one class."""
    return SAMPLE_ROWS // (1 if totals.n_rows <= SAMPLE_ROWS else len(totals.classes))


def draw_by_class(dataset: Dataset) -> ClassSample:
    """A sample of a table's rows."""
    order = partial(_in_class_order, totals=dataset.totals)
    choose = partial(_choose_portions, size=class_sample_size(dataset.totals))
    drawn = draw_rows(dataset.partitions.ask_partitions, order, choose)
    return _standing_for(drawn, dataset.totals)


def draw_from(dataset: Dataset, rows: RowsByClass) -> ClassSample:
    """A sample of some rows of a table that is in this process."""
    totals = rows.totals()
    choose = partial(_choose_portions, size=class_sample_size(totals))
    drawn = draw_rows(dataset.partitions.ask_partitions, lambda _: _strata(rows, totals), choose)
    return _standing_for(drawn, totals)


def count_repeats(rows: RowsByClass, is_whole: Flags) -> Floats:
    """How many rows each row of a sample is. `is_whole` flags the classes that it has in full."""
    assert rows.weights is not None
    # A row that stands for others which were not drawn is still only one row.
    return np.where(is_whole[rows.codes()], np.rint(rows.weights).clip(1, MOST_REPEATS), 1)


def find_repeats(sample: ClassSample, dataset: Dataset) -> Repeats:
    """Tell copies from rows that are equal by chance. A row of weight n counts as n equal rows.

    Chance also gives equal features to rows of different classes, which copying never does.
    """
    totals, n_classes = dataset.totals, len(dataset.totals.classes)
    size = SAMPLE_ROWS if totals.n_rows <= SAMPLE_ROWS else _STUDIED_ROWS // n_classes + 1
    rows = sample.rows.select(_choose_portions(sample.rows.bounds, size))
    is_whole = totals.sizes <= size
    codes, repeats = rows.codes(), count_repeats(rows, is_whole)
    table = sample.table.excerpt(rows.rows)
    if (repeats == 1).all() and _differ_at_a_glance(table):
        return Repeats(np.zeros(n_classes, bool), totals.weights(), are_counts=False)

    _, patterns = np.unique(hash_rows(table), return_inverse=True)
    different_rows = np.unique(patterns * n_classes + codes)
    n_classes_of_pattern = np.bincount(different_rows // n_classes)

    n_rows, n_different = np.bincount(codes, repeats), np.bincount(different_rows % n_classes)
    n_mixed = np.bincount(codes, repeats * (n_classes_of_pattern[patterns] > 1))
    meet_by_chance = bool((n_mixed >= _CLEAR_SHARE * n_rows).any())
    # Part of a class shows most of its different rows only once it shows them twice on average.
    enough = np.where(is_whole, _CLEAR_SHARE, 1) * n_different
    is_copied = n_rows - n_different >= np.maximum(enough, _FEWEST_COPIES)
    is_copied &= n_different >= _FEWEST_ORIGINALS
    if meet_by_chance or _is_lookup_table(dataset, len(n_classes_of_pattern)):
        is_copied[:] = False
    is_grouped = len(codes) <= _MOST_ROWS_PER_GROUP * len(different_rows)
    are_counts = meet_by_chance and is_grouped and bool((repeats > 1).any())
    return Repeats(is_copied, np.where(is_copied, n_different, totals.weights()), are_counts)


def _differ_at_a_glance(table: Table) -> bool:
    """Whether three columns already tell all the rows apart, which spares reading the others."""
    columns = table.columns(spread(table.n_features, 3), slice(None))
    return bool(np.diff(np.sort(hash_rows(ArrayTable(np.column_stack(columns))))).all())


def _is_lookup_table(dataset: Dataset, n_patterns: int) -> bool:
    """Whether there is about one pattern for each category, so that none can be held out whole."""
    n_edges = np.diff(dataset.edges.starts)
    has_one_column = np.count_nonzero(n_edges) == 1
    is_categorical = dataset.schema.nominal() | (n_edges == 1) | has_one_column
    return n_patterns <= max(_FEW_PATTERNS, 1 + n_edges[is_categorical].sum())


def _in_class_order(partition: Partition, totals: ClassTotals) -> Strata:
    return _strata(partition.derived(sort_partition), totals)


def _strata(rows: RowsByClass, totals: ClassTotals) -> Strata:
    portions = Portions(None, np.inf)
    if rows.weights is not None:
        by_class = zip(totals.sizes.tolist(), totals.weights().tolist(), strict=True)
        limits = [portion_limit(n, weight, class_sample_size(totals)) for n, weight in by_class]
        portions = Portions(rows.weights, rows.by_row(np.array(limits)))
    return Strata(rows.rows, rows.bounds, portions)


def _choose_portions(bounds: Integers, size: int) -> Integers:
    classes = pairwise(bounds.tolist())
    return np.concatenate([start + spread(stop - start, size) for start, stop in classes])


def _standing_for(drawn: DrawnRows, totals: ClassTotals) -> ClassSample:
    """The drawn rows, weighted so that each class weighs what it does in the whole table."""
    bounds = drawn.codes.searchsorted(np.arange(len(totals.classes) + 1))
    rows = RowsByClass(totals.classes, np.arange(len(drawn.codes)), bounds, drawn.weights)
    weights = totals.weights()[drawn.codes] / rows.totals().weights()[drawn.codes]
    if drawn.weights is not None:
        weights *= drawn.weights
    return ClassSample(drawn.table, replace(rows, weights=weights))
