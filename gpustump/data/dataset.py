"""From the user's table to numbers and bin edges: one pipeline, over any number of partitions.

Every result is the same however the rows are divided among the partitions.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Integers, ParallelMap, starts_of
from gpustump.data.binning import Question, draw_for_edges, edges_from_sample, sparse_edges
from gpustump.data.categories import Binning
from gpustump.data.columns import Label
from gpustump.data.drawing import DrawnRows, TicketedRows, draw_rows
from gpustump.data.edges import Edges
from gpustump.data.labels import merge_classes
from gpustump.data.outcomes import NumberRange, OutcomeSums
from gpustump.data.partition import Partition
from gpustump.data.pooling import learn_categories
from gpustump.data.row_values import check_total_weight
from gpustump.data.sample import SAMPLE_ROWS, Tickets, ticket_price
from gpustump.data.schema import Schema
from gpustump.data.summary import ColumnSummary, is_mixed, merge_summaries
from gpustump.data.totals import ClassTotals

Answer = TypeVar("Answer")

MAX_HISTOGRAM_CELLS = 2**28
"""Bins of all features, times the number of classes."""


class Partitions(Protocol):
    """The partitions of a table, wherever they are. Steps and questions must be picklable."""

    def tell_partitions(self, step: Callable[[Partition], None]) -> None:
        """Have every partition take a step, at the latest before the next question."""

    def ask_partitions(self, question: Callable[[Partition], Answer]) -> list[Answer]:
        """Each partition's answer, in the order of the rows."""


class Dataset:
    """What is known of a whole table. Each method is a step that learns some more."""

    totals: ClassTotals
    schema: Schema
    edges: Edges

    def __init__(self, partitions: Partitions, has_classes: bool, suffix: str = "") -> None:
        """Read the inputs. `suffix` ends their names in messages, as in "y_val"."""
        self.partitions = partitions
        self.has_classes = has_classes
        self._suffix = suffix
        partitions.tell_partitions(partial(Partition.read, has_classes=has_classes, suffix=suffix))
        self.summaries = partitions.ask_partitions(Partition.summary)

    def use_classes(self, classes: NDArray[Any]) -> None:
        """Number the rows by these classes, and count them."""
        step = partial(Partition.use_classes, classes=classes, suffix=self._suffix)
        self.partitions.tell_partitions(step)
        self.count()
        check_total_weight(self.totals.total(), f"sample_weight{self._suffix}")

    def learn_classes(self, weights_are_repeats: bool) -> None:
        """Find the classes that have training rows, and standardise the weights."""
        self.use_classes(merge_classes([summary.classes for summary in self.summaries], "y"))
        if self.has_classes:
            self.totals.require_two_classes()
        step = partial(
            Partition.standardise, whole=self.totals, keeps_heavy_weights=weights_are_repeats
        )
        self.partitions.tell_partitions(step)
        self.count()

    def count(self) -> None:
        """Bring `totals` up to date with the partitions' weights."""
        self.totals = ClassTotals.merge(self.partitions.ask_partitions(Partition.totals))

    def learn_schema(self, binning: Binning) -> Schema:
        """Decide what each column is."""
        first = self.summaries[0]
        for other in self.summaries:
            if (other.n_features, other.names) != (first.n_features, first.names):
                raise ValueError(
                    f"partitions {first.number} and {other.number} of X have different columns; "
                    "select the same ones, in the same order, with X[columns]"
                )
        by_feature = self._summarise_columns(binning, mixed=set())
        if mixed := {feature for feature, parts in by_feature.items() if is_mixed(parts)}:
            by_feature = self._summarise_columns(binning, mixed)

        starts = starts_of([summary.n_rows for summary in self.summaries])[:-1].tolist()
        summaries, categories = {}, {}
        for feature, parts in by_feature.items():
            name = feature if first.names is None else first.names[feature]
            summaries[feature] = merge_summaries(parts, starts, name).concluded(name)
            if (counts := summaries[feature].counts) is not None:
                ask = partial(self._sum_outcomes, feature)
                categories[feature] = learn_categories(counts, binning, ask, first.n_features == 1)
        return Schema.of(first.n_features, first.names, summaries, categories)

    def encode(self, schema: Schema, estimator: str) -> None:
        """Convert the rows to numbers."""
        self.schema = schema
        step = partial(Partition.encode, schema=schema, estimator=estimator)
        self.partitions.tell_partitions(step)

    def learn_edges(self, max_bins: int, parallel: ParallelMap) -> None:
        """Choose the bin edges of the encoded rows."""
        if self.summaries[0].is_sparse:  # A sparse table is never divided.
            [self.edges] = self._ask(partial(sparse_edges, self._ticket_price(), max_bins))
        else:
            sample = self.draw(draw_for_edges)
            ask = None if sample.table.n_rows == self.totals.n_rows else self._ask
            self.edges = edges_from_sample(
                sample.table, self.schema, sample.weights, ask, max_bins, parallel
            )
        if (cells := int(self.edges.offsets[-1]) * len(self.totals.classes)) > MAX_HISTOGRAM_CELLS:
            raise ValueError(
                f"the bins of all features times the classes come to {cells:,}, and the limit is "
                f"{MAX_HISTOGRAM_CELLS:,}; lower max_bins or drop features"
            )

    def draw(self, choose: Callable[[int], Integers]) -> DrawnRows:
        """A sample of the training rows: the holders of the tickets that `choose` picks of all."""
        order = partial(_in_table_order, price=self._ticket_price())
        return draw_rows(self.partitions.ask_partitions, order, lambda ends: choose(int(ends[-1])))

    def _ticket_price(self) -> float:
        return ticket_price(self.totals.n_rows, self.totals.total(), SAMPLE_ROWS)

    def _ask(self, question: Question) -> list[Any]:
        answers = self.partitions.ask_partitions(partial(Partition.answer, question=question))
        return [answer for answer in answers if answer is not None]

    def _summarise_columns(
        self, binning: Binning, mixed: set[int]
    ) -> dict[int, list[ColumnSummary]]:
        question = partial(
            Partition.summarise_columns,
            categorical_features=binning.categorical_features,
            mixed=mixed,
            whole=self.totals,
        )
        answers = self.partitions.ask_partitions(question)
        features = sorted({feature for answer in answers for feature in answer})
        plain = ColumnSummary("number")
        return {feature: [answer.get(feature, plain) for answer in answers] for feature in features}

    def _sum_outcomes(self, feature: int, labels: Sequence[Label]) -> OutcomeSums:
        span = None
        if not self.has_classes:
            span = NumberRange.merge(self.partitions.ask_partitions(_range_of_target))
        question = partial(
            Partition.sum_outcomes, feature=feature, whole=self.totals, span=span, labels=labels
        )
        return OutcomeSums.merge(self.partitions.ask_partitions(question))


def _in_table_order(partition: Partition, price: float) -> TicketedRows:
    tickets = Tickets(partition.in_training(partition.weights), price)
    return TicketedRows(partition.rows, np.array([0, partition.n_training_rows]), tickets)


def _range_of_target(partition: Partition) -> NumberRange:
    return NumberRange.of(partition.in_training(partition.values))
