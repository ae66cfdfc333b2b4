"""From the user's table to numbers and bin edges: one pipeline, over any number of partitions.

Every result is the same however the rows are divided among the partitions.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.categories import (
    MOST_CATEGORY_BINS,
    group_if_needed,
    keep_categories,
    learn_levels,
)
from gpustump.binning.edges import MAX_BINS, Edges
from gpustump.binning.numbers import Sample, dense_edges, draw_for_edges, sparse_edges
from gpustump.binning.own_bins import group_categories, lists_by_feature, read_codes, read_cuts
from gpustump.binning.special import hidden, ordinary_values, with_bins_for
from gpustump.inputs.arrays import Floats, Integers, ParallelMap, starts_of
from gpustump.inputs.categories import Categories
from gpustump.inputs.columns import Label
from gpustump.inputs.labels import ClassTotals, merge_classes
from gpustump.inputs.partition import Partition, Partitions, Question
from gpustump.inputs.row_values import FittedWith, check_total_weight
from gpustump.inputs.sample import (
    SAMPLE_ROWS,
    DrawnRows,
    Portions,
    Strata,
    draw_rows,
    portion_limit,
)
from gpustump.inputs.schema import Schema
from gpustump.inputs.summary import (
    ColumnSummary,
    LabelCounts,
    NumberRange,
    OutcomeSums,
    is_mixed,
    merge_summaries,
)
from gpustump.inputs.table import Table

MAX_HISTOGRAM_SIZE = 2**28
"""Bins of all features, times the number of classes."""
_MOST_LISTED = 100  # categories in a column of a price list


class Binning(NamedTuple):
    """What an estimator's parameters say about the columns' bins."""

    categorical_features: Any
    max_bins: int
    # An ordered level with no rows joins its neighbour. Left unseen, it could break a constraint.
    keeps_levels: bool = False
    min_leaf: int | None = None
    bins: Mapping[Any, Any] | None = None
    special_values: Mapping[Any, Any] | None = None
    min_frequency: int | None = None  # None leaves it to the number of categories
    groups_categories: bool = True  # If not, too many for the bins are left for the fit to group.


class Dataset:
    """What is known of a whole table. Each method is a step that learns some more."""

    totals: ClassTotals
    schema: Schema
    edges: Edges
    sample: Sample | None = None  # the rows that the edges were chosen from

    def __init__(self, partitions: Partitions, has_classes: bool, suffix: str = "") -> None:
        """Read the inputs. `suffix` ends their names in messages, as in "y_val"."""
        self.partitions = partitions
        self.has_classes = has_classes
        self._suffix = suffix
        partitions.tell_partitions(partial(Partition.read, has_classes=has_classes, suffix=suffix))
        self.summaries = partitions.ask_partitions(Partition.summary)
        weights = NumberRange.merge([summary.weights for summary in self.summaries])
        has_offset = any(summary.has_offset for summary in self.summaries)
        self.fitted_with = FittedWith(offset=has_offset, weights=weights.low < weights.high)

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
        self.standardise(weights_are_repeats)

    def standardise(self, weights_are_repeats: bool) -> None:
        """Drop the classes that have no rows, and scale the weights to a mean of 1.

        Weights that count as repeats are only ever scaled up.
        """
        step = partial(
            Partition.standardise, whole=self.totals, keeps_heavy_weights=weights_are_repeats
        )
        given_total = self.totals.total()
        self.partitions.tell_partitions(step)
        self.count()
        self.fitted_with = replace(self.fitted_with, weight_unit=given_total / self.totals.total())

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
        own_bins = self._lists(binning.bins, "bins")
        names = first.names or range(first.n_features)
        summaries = {
            feature: merge_summaries(parts, starts, names[feature]).concluded(names[feature])
            for feature, parts in by_feature.items()
        }
        if binning.min_frequency and self._has_a_row_for_each_cell(summaries, own_bins):
            binning = binning._replace(min_frequency=1)
        categories = {}
        for feature, summary in summaries.items():
            if (counts := summary.counts) is None:
                continue
            if feature in own_bins:
                categories[feature] = group_categories(counts, own_bins[feature], names[feature])
            else:
                categories[feature] = self._learn_categories(feature, counts, binning)
        schema = Schema.of(first.n_features, first.names, summaries, categories)

        special = {
            feature: read_codes(schema, feature, items)
            for feature, items in self._lists(binning.special_values, "special_values").items()
            if items and own_bins.get(feature) != []  # An empty list leaves the column out.
        }
        return replace(schema, special=special or None)

    def encode(self, schema: Schema, estimator: str) -> None:
        """Convert the rows to numbers."""
        self.schema = schema
        step = partial(Partition.encode, schema=schema, estimator=estimator)
        self.partitions.tell_partitions(step)

    def use_exposure(self, schema: Schema, feature: int, estimator: str) -> None:
        """Take one column as the rows' exposure."""
        step = partial(Partition.use_exposure, schema=schema, feature=feature, estimator=estimator)
        self.partitions.tell_partitions(step)
        self.fitted_with = replace(self.fitted_with, exposure=feature)

    def convert_tables(self, convert: Callable[[Table], Table]) -> None:
        """Replace each partition's encoded rows with a function of them."""
        self.partitions.tell_partitions(partial(Partition.convert_table, convert=convert))

    def learn_edges(self, binning: Binning, parallel: ParallelMap) -> None:
        """Choose the bin edges of the encoded rows."""
        schema, max_bins = self.schema, binning.max_bins
        own_bins = self._lists(binning.bins, "bins")
        drawn = self.draw(draw_for_edges)
        self.sample = sample = Sample(drawn.table, drawn.weights, self.totals.n_rows)

        edges = {feature: categories.edges() for feature, categories in schema.categories.items()}
        for feature, own in edges.items():
            if len(own) > min(max_bins, MOST_CATEGORY_BINS) and feature not in own_bins:
                edges[feature] = np.empty(0)  # The fit will group these categories.
        for feature, items in own_bins.items():
            if feature not in edges:
                cuts = read_cuts(schema, feature, items)
                edges[feature] = with_bins_for(schema.special_values(feature), cuts)
        coded = [feature for feature in schema.special or () if feature not in edges]
        edges |= self._edges_around_codes(sample, coded, max_bins, parallel)

        if self.summaries[0].is_sparse:  # A sparse table is never divided.
            [found] = self._ask(partial(sparse_edges, sample, max_bins))
            self.edges = found.replacing(edges)
        else:
            rest = [feature for feature in range(schema.n_features) if feature not in edges]
            found = dense_edges(sample, np.array(rest, np.int64), max_bins, self._ask, parallel)
            edges.update(zip(rest, found, strict=True))
            self.edges = Edges.join([edges[feature] for feature in range(schema.n_features)])

        if left_out := [feature for feature, items in own_bins.items() if not items]:
            self.convert_tables(partial(hidden, features=left_out))

        if (size := int(self.edges.offsets[-1]) * len(self.totals.classes)) > MAX_HISTOGRAM_SIZE:
            raise ValueError(
                f"the bins of all features times the classes come to {size:,}, and the limit is "
                f"{MAX_HISTOGRAM_SIZE:,}; lower max_bins or drop features"
            )

    def draw(self, choose: Callable[[int], Integers]) -> DrawnRows:
        """A sample of the training rows. `choose(n)` picks among their n portions."""
        limit = portion_limit(self.totals.n_rows, self.totals.total(), SAMPLE_ROWS)
        stratify = partial(_one_stratum, limit)
        ask = self.partitions.ask_partitions
        return draw_rows(ask, stratify, lambda bounds: choose(int(bounds[-1])))

    def _lists(self, given: Any, parameter: str) -> dict[int, list[Any]]:
        first = self.summaries[0]
        return lists_by_feature(given, first.names, first.n_features, parameter)

    def _learn_categories(self, feature: int, counts: LabelCounts, binning: Binning) -> Categories:
        # Weights that were scaled down to a mean of 1 would make every category look rare.
        counts = replace(counts, weights=counts.weights * max(1.0, self.fitted_with.weight_unit))
        if counts.ordered:
            return learn_levels(counts, binning.max_bins, binning.keeps_levels)
        is_only_column = self.summaries[0].n_features == 1
        categories = keep_categories(
            counts, binning.max_bins, binning.min_frequency, is_only_column
        )
        if not binning.groups_categories:
            return categories
        ask = partial(self._sum_outcomes, feature)
        return group_if_needed(categories, counts, binning.max_bins, binning.min_leaf, ask)

    def _has_a_row_for_each_cell(
        self, summaries: Mapping[int, ColumnSummary], own_bins: Mapping[int, list[Any]]
    ) -> bool:
        """Whether the table is a tariff or a price list, in which no category is rare."""
        n_cells = 1
        for feature in range(self.summaries[0].n_features):
            counts = summaries[feature].counts if feature in summaries else None
            if own_bins.get(feature) == []:
                continue
            if counts is None or (n_labels := np.count_nonzero(counts.n_rows)) > _MOST_LISTED:
                return False
            n_cells *= int(n_labels)
        return self.totals.n_rows <= n_cells <= 1.5 * self.totals.n_rows

    def _edges_around_codes(
        self, sample: Sample, features: list[int], max_bins: int, parallel: ParallelMap
    ) -> dict[int, Floats]:
        """A bin for each special value, among the edges that the other values would get alone."""
        by_limit: dict[int, dict[int, tuple[float, ...]]] = {}
        for feature in features:
            own = self.schema.special_values(feature)
            by_limit.setdefault(min(max_bins, MAX_BINS - 1 - 2 * len(own)), {})[feature] = own

        found = {}
        for limit, codes in by_limit.items():
            ordinary = sample._replace(table=ordinary_values(sample.table, codes))
            ask = partial(self._ask_of_ordinary_values, codes)
            edges = dense_edges(ordinary, np.arange(len(codes)), limit, ask, parallel)
            for place, (feature, own) in enumerate(codes.items()):
                found[feature] = with_bins_for(own, edges[place])
        return found

    def _ask_of_ordinary_values(
        self, codes: dict[int, tuple[float, ...]], question: Question
    ) -> list[Any]:
        return self._ask(partial(_answer_for_ordinary_values, question, codes))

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


def _answer_for_ordinary_values(
    question: Question, codes: dict[int, tuple[float, ...]], table: Table, *rest: Any
) -> Any:
    return question(ordinary_values(table, codes), *rest)


def _one_stratum(limit: float, partition: Partition) -> Strata:
    portions = Portions(partition.in_training(partition.weights), limit)
    return Strata(partition.rows, np.array([0, partition.n_training_rows]), portions)


def _range_of_target(partition: Partition) -> NumberRange:
    return NumberRange.of(partition.in_training(partition.values))
