"""One partition of a table, and the bounded summaries that may be asked of it.

A table in memory is a single partition. A Dask collection has many, each on its own worker.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpustump.inputs.arrays import Floats, Integers, ParallelMap, moved, to_host
from gpustump.inputs.columns import Column, Label, as_labelled
from gpustump.inputs.labels import ClassTotals, Labels, read_labels
from gpustump.inputs.row_values import check_exposures, read_numbers, read_partition_weights
from gpustump.inputs.schema import Schema, listed_features
from gpustump.inputs.source import open_source
from gpustump.inputs.summary import (
    ColumnSummary,
    NumberRange,
    Outcomes,
    OutcomeSums,
    columns_to_summarise,
    sum_outcomes,
    summarise_column,
)
from gpustump.inputs.table import ArrayTable, SparseTable, Table

Answer = TypeVar("Answer")

Question: TypeAlias = Callable[[Table, Integers | None, Floats | None, ParallelMap], Any]
"""Summarises some rising rows of a table (None for all), given their weights (None for 1).

The rows and weights need not be where the table is.
"""


_LIGHTEST_SHARE = 1e-250  # of the heaviest weight; below this, scales would leave float64
_FEWEST_PARALLEL_ROWS = 1 << 14


class Inputs(NamedTuple):
    """What a user passes to `fit`, or one partition of each."""

    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None
    groups: Any = None


class PartitionSummary(NamedTuple):
    """A partition's shape, columns and classes."""

    number: int
    n_rows: int
    n_features: int
    names: tuple[str, ...] | None
    is_sparse: bool
    classes: NDArray[Any]
    weights: NumberRange
    has_offset: bool


class Partition:
    """The methods that return nothing are steps, taken in the order in which they are written.

    The labels, values, offset, weights and rows are arrays of `xp`, which is numpy or cupy. They
    start beside the table, and move to the backend once the bins are known.
    """

    table: Table  # the rows as numbers, once they are encoded

    def __init__(self, number: int, inputs: Inputs, parallel: ParallelMap) -> None:
        self.number = number
        self.inputs = inputs
        self.parallel = parallel
        self.xp: Any = np
        self.values: Floats | None = None  # a target of numbers
        self.offset: Floats | None = None
        self.weights: Floats | None = None  # None if the training rows' are all 1
        self.rows: Integers | None = None  # the training rows, or None for all
        self._columns: dict[int, Column] = {}
        self._derived: dict[Callable[..., Any], Any] = {}

    def read(self, has_classes: bool, suffix: str) -> None:
        """Open the table, and check what comes with it. `suffix` ends the inputs' names."""
        X, y, weights, offset, _ = self.inputs
        self.source = open_source(X)
        n_rows, table = self.source.n_rows, self.source.table
        self.xp = xp = np if table is None else table.xp
        if has_classes:
            self.labels = read_labels(y, n_rows, f"y{suffix}", xp)
        else:
            self.values = read_numbers(y, n_rows, f"y{suffix}", xp)
            self.labels = Labels(np.zeros(1), xp.zeros(n_rows, np.uint8))
        if weights is not None:
            self.use_weights(read_partition_weights(weights, n_rows, f"sample_weight{suffix}", xp))
        if offset is not None:
            self.offset = read_numbers(offset, n_rows, f"offset{suffix}", xp)

    def summary(self) -> PartitionSummary:
        """What `read` found."""
        source, is_sparse = self.source, isinstance(self.source.table, SparseTable)
        shape = source.n_rows, source.n_features
        weights = NumberRange.of(np.ones(1) if self.weights is None else self.weights)
        has_offset = self.offset is not None and bool(self.offset.any())
        return PartitionSummary(
            self.number, *shape, source.names, is_sparse, self.labels.classes, weights, has_offset
        )

    def use_classes(self, classes: NDArray[Any], suffix: str) -> None:
        """Number the rows by the classes of the whole table."""
        if classes is not self.labels.classes:
            self.labels = self.labels.recode(classes, f"y{suffix}")

    def use_weights(self, weights: Floats) -> None:
        """Give the rows these weights. A row of weight zero is left out from now on."""
        self.weights = weights = moved(weights, self.xp)
        self.rows = None if weights.all() else np.flatnonzero(weights)
        self._derived.clear()

    def leave_out(self, rows: Integers) -> None:
        """Treat these rows from now on as if their weight were zero."""
        is_kept = self.xp.ones(self.source.n_rows, bool)
        is_kept[rows] = False
        if self.weights is None:
            self.rows = np.flatnonzero(is_kept)
            self._derived.clear()
        else:
            self.use_weights(self.weights * is_kept)

    def totals(self) -> ClassTotals:
        """The rows and the weight of each class."""
        labels = Labels(self.labels.classes, self.in_training(self.labels.codes))
        return ClassTotals.of(labels, self.in_training(self.weights))

    def standardise(self, whole: ClassTotals, keeps_heavy_weights: bool) -> None:
        """Drop the classes that have no rows, and scale the weights to a mean of 1.

        If `keeps_heavy_weights`, weights whose mean is higher stay as they are.
        """
        present = whole.sizes > 0
        if not present.all():
            new_codes = np.maximum(np.cumsum(present) - 1, 0).astype(np.uint16)
            self.labels = self.labels.renumbered(whole.classes[present], new_codes)
        if self.weights is None:
            return
        weights, heaviest, total = self.weights, whole.heaviest, whole.total()
        if total < whole.n_rows or not keeps_heavy_weights:
            weights, heaviest = weights / total * whole.n_rows, heaviest / total * whole.n_rows
        lightest = heaviest * _LIGHTEST_SHARE
        self.use_weights(np.where(self.weights > 0, np.maximum(weights, lightest), 0.0))

    def summarise_columns(
        self, categorical_features: Any, mixed: Collection[int], whole: ClassTotals
    ) -> dict[int, ColumnSummary]:
        """What the training rows show of each column that may hold more than plain numbers."""
        listed = listed_features(categorical_features, self.source)
        features = columns_to_summarise(self.source, listed | set(mixed))
        if not features:
            return {}
        outcomes = self._outcomes(whole, None)

        def summarise(feature: int) -> ColumnSummary:
            column = self.source.column(feature)
            summary, column = summarise_column(
                column, outcomes, feature in listed, feature in mixed
            )
            self._columns[feature] = column  # Reading text again would take as long again.
            return summary

        return dict(zip(features, self._map_columns(summarise, features), strict=True))

    def sum_outcomes(
        self, feature: int, whole: ClassTotals, span: NumberRange | None, labels: Sequence[Label]
    ) -> OutcomeSums:
        """The outcomes of the training rows that have each of these labels."""
        return sum_outcomes(as_labelled(self._column(feature)), self._outcomes(whole, span), labels)

    def encode(self, schema: Schema, estimator: str) -> None:
        """Convert the table to numbers."""
        source = self.source.reading(self._column)
        features = np.arange(schema.n_features)
        self.table, places = schema.encode(source, features, estimator, "ignore", self._map_columns)
        if not np.array_equal(places, features):  # Its columns are in another order.
            self.table = ArrayTable(self.table.host_block(slice(None))[:, places])
        self._columns = {}

    def use_exposure(self, schema: Schema, feature: int, estimator: str) -> None:
        """Add the logarithm of a column to the offset."""
        table, places = schema.encode(self.source, np.array([feature]), estimator)
        exposures = table.columns(places, slice(0, table.n_rows))[0].astype(np.float64)
        if self.weights is not None:
            exposures[to_host(self.weights == 0)] = 1  # Such a row is left out, whatever it holds.
        check_exposures(exposures, schema.name(feature))
        logs = moved(np.log(exposures), self.xp)  # A GPU's logarithm would round otherwise.
        self.offset = logs + (0.0 if self.offset is None else self.offset)

    def convert_table(self, convert: Callable[[Table], Table]) -> None:
        """Replace the encoded rows with a function of them."""
        self.table = convert(self.table)

    def move_to(self, xp: Any) -> None:
        """Keep what comes with the rows as arrays of this module from now on."""
        if xp is self.xp:
            return
        self.xp = xp
        self.labels = Labels(self.labels.classes, moved(self.labels.codes, xp))
        self.values, self.offset = moved(self.values, xp), moved(self.offset, xp)
        self.weights, self.rows = moved(self.weights, xp), moved(self.rows, xp)
        self._derived.clear()

    def answer(self, question: Question) -> Any:
        """The answer to a question about the training rows' values, or None if there are none."""
        if self.n_training_rows == 0:
            return None
        return question(self.table, self.rows, self.in_training(self.weights), self.parallel)

    @property
    def n_training_rows(self) -> int:
        """How many rows have a weight above zero."""
        return self.source.n_rows if self.rows is None else len(self.rows)

    def in_training(self, by_row: Any) -> Any:
        """The training rows' part of an array that has a value for every row. None stays None."""
        return by_row if by_row is None or self.rows is None else by_row[self.rows]

    def training_weights(self) -> Floats:
        """The training rows' weights, even if they are all 1."""
        if self.weights is None:
            return self.xp.ones(self.n_training_rows)
        return self.in_training(self.weights)

    def derived(self, derive: Callable[["Partition"], Answer]) -> Answer:
        """`derive(self)`, worked out only once."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        return self._derived[derive]

    def _column(self, feature: int) -> Column:
        return self._columns.get(feature) or self.source.read(feature)

    def _outcomes(self, whole: ClassTotals, span: NumberRange | None) -> Outcomes:
        """On the host, where the labels of a column are counted."""
        by_row = self.labels.codes, self.values, self.rows, self.weights
        codes, values, rows, weights = (moved(array, np) for array in by_row)
        labels = Labels(self.labels.classes, codes)
        return Outcomes(labels, values, span, rows, weights, whole.total())

    def _map_columns(self, work: Callable[[Any], Any], features: Any) -> list[Any]:
        if self.source.table is None and self.source.n_rows >= _FEWEST_PARALLEL_ROWS:
            return self.parallel(work, features)
        return [work(feature) for feature in features]


class Partitions(Protocol):
    """The partitions of a table, wherever they are. Steps and questions must be picklable."""

    def tell_partitions(self, step: Callable[[Partition], None]) -> None:
        """Have every partition take a step, at the latest before the next question."""

    def ask_partitions(self, question: Callable[[Partition], Answer]) -> list[Answer]:
        """Each partition's answer, in the order of the rows."""
