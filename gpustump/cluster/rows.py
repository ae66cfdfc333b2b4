"""The client's view of a table on a cluster: its partitions' summaries, merged."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpustump.cluster.partition import Excerpt, Partition
from gpustump.cluster.pieces import Piece, active_client, computed_pieces
from gpustump.cluster.shards import Shards
from gpustump.data.arrays import Integers, ParallelMap, starts_of
from gpustump.data.binning import Question, draw_for_edges, edges_from_sample
from gpustump.data.categories import Binning
from gpustump.data.census import Census
from gpustump.data.columns import Label
from gpustump.data.edges import Edges
from gpustump.data.examples import Examples, Sample, check_total_weight, draw_by_class
from gpustump.data.labels import merge_classes
from gpustump.data.outcomes import OutcomeTally
from gpustump.data.pooling import learn_categories
from gpustump.data.schema import Schema
from gpustump.data.survey import Survey, is_mixed, merge_surveys
from gpustump.data.table import ArrayTable


class ClusterRows:
    """Every result is the one that a single machine would find from the partitions, joined."""

    def __init__(self, shards: Shards, pieces: list[Piece], suffix: str) -> None:
        self.shards = shards
        self._suffix = suffix
        self._numbers = [piece.number for piece in pieces]
        self._starts = starts_of([piece.n_rows for piece in pieces])[:-1].tolist()
        shards.tell_partitions(partial(Partition.read, suffix=suffix))
        self._outlines = shards.ask_partitions(Partition.outline)
        checksums = {n: own.checksum for n, own in zip(self._numbers, self._outlines, strict=True)}
        shards.tell_partitions(partial(Partition.verify, checksums=checksums))

    @classmethod
    @contextmanager
    def open(
        cls, X: Any, y: Any, weights: Any, n_jobs: int | None, suffix: str = ""
    ) -> Iterator[Self]:
        """Put the rows in shards, until the context ends. `suffix` ends the inputs' names."""
        with (
            active_client() as client,
            computed_pieces(client, X, y, weights, suffix) as pieces,
            closing(Shards(client, pieces, n_jobs)) as shards,
        ):
            yield cls(shards, pieces, suffix)

    def group(self, classes: NDArray[Any]) -> None:
        """Sort the rows by these classes, and count them."""
        self.shards.tell_partitions(partial(Partition.group, classes=classes, suffix=self._suffix))
        self._count()
        check_total_weight(self.census.total(), f"sample_weight{self._suffix}")

    def group_for_training(self) -> None:
        """Find the classes, and make training examples of the rows."""
        self.group(merge_classes([outline.classes for outline in self._outlines], "y"))
        self.census.require_two_classes()
        self.shards.tell_partitions(partial(Partition.standardise, whole=self.census))
        self._count()

    def learn_schema(self, binning: Binning) -> Schema:
        """Decide what each column is."""
        n_features, names, *_ = self._outlines[0]
        for number, outline in zip(self._numbers, self._outlines, strict=True):
            if (outline.n_features, outline.names) != (n_features, names):
                raise ValueError(
                    f"partitions {self._numbers[0]} and {number} of X have different columns; "
                    "select the same ones, in the same order, with X[columns]"
                )
        by_feature = self._survey(binning.categorical_features, set())
        if mixed := {feature for feature, parts in enumerate(by_feature) if is_mixed(parts)}:
            by_feature = self._survey(binning.categorical_features, mixed)
        surveys, categories = {}, {}
        for feature, parts in enumerate(by_feature):
            name = feature if names is None else names[feature]
            surveys[feature] = merge_surveys(parts, self._starts, name).concluded(name)
            if (tally := surveys[feature].tally) is not None:
                ask = partial(self._tally_outcomes, feature)
                categories[feature] = learn_categories(tally, binning, ask, n_features == 1)
        return Schema.of(n_features, names, surveys, categories)

    def encode(self, schema: Schema) -> None:
        """Convert the rows to numbers."""
        self.shards.tell_partitions(partial(Partition.encode, schema=schema))

    def find_edges(self, schema: Schema, max_bins: int, parallel: ParallelMap) -> Edges:
        """The bin edges of the encoded rows."""

        def ask_partitions(question: Question) -> list[Any]:
            request = partial(Partition.answer, question=question, whole=self.census)
            return [part for part in self.shards.ask_partitions(request) if part is not None]

        sizes = self._count_tickets(by_class=False)
        block, weights = self._gather(draw_for_edges(int(sizes.sum())), sizes, by_class=False)
        ask = None if len(block) == self.census.n_rows else ask_partitions
        table, every_row = ArrayTable(block), np.arange(len(block))
        return edges_from_sample(table, schema, every_row, weights, ask, max_bins, parallel)

    def sample(self) -> Sample:
        """The encoded rows that `draw_by_class` picks."""
        sizes = self._count_tickets(by_class=True)
        drawn = draw_by_class(self.census, class_starts := starts_of(sizes.sum(axis=1)))
        block, weights = self._gather(drawn, sizes, by_class=True)
        bounds = drawn.searchsorted(class_starts)
        examples = Examples(self.census.classes, np.arange(len(block)), bounds, weights)
        return Sample(ArrayTable(block), examples.standing_for(self.census))

    def _count(self) -> None:
        self.census = Census.merge(self.shards.ask_partitions(Partition.census))

    def _count_tickets(self, by_class: bool) -> Integers:
        """(classes or 1, partitions)."""
        question = partial(Partition.count_tickets, whole=self.census, by_class=by_class)
        return np.column_stack(self.shards.ask_partitions(question))

    def _survey(self, categorical_features: Any, mixed: set[int]) -> list[tuple[Survey, ...]]:
        question = partial(
            Partition.survey,
            categorical_features=categorical_features,
            mixed=mixed,
            whole=self.census,
        )
        return list(zip(*self.shards.ask_partitions(question), strict=True))

    def _tally_outcomes(self, feature: int, labels: Sequence[Label]) -> OutcomeTally:
        question = partial(
            Partition.tally_outcomes, feature=feature, labels=labels, whole=self.census
        )
        return OutcomeTally.merge(self.shards.ask_partitions(question))

    def _gather(self, drawn: Integers, sizes: Integers, by_class: bool) -> Excerpt:
        """The examples that hold these of the tickets that `_count_tickets` found."""
        # All the tickets are a run for each class and partition; a partition has its own runs.
        starts, own_starts = starts_of(sizes.ravel()), (sizes.cumsum(axis=0) - sizes).ravel()
        runs = starts.searchsorted(drawn, "right") - 1
        owners = np.take(self._numbers, runs % sizes.shape[1])
        order = owners.argsort(kind="stable")
        numbers, firsts = np.unique(owners[order], return_index=True)
        own_tickets = np.split((drawn - starts[runs] + own_starts[runs])[order], firsts[1:])

        wanted = dict(zip(numbers.tolist(), own_tickets, strict=True))
        question = partial(Partition.excerpt, drawn=wanted, whole=self.census, by_class=by_class)
        blocks, weights = zip(*filter(None, self.shards.ask_partitions(question)), strict=True)
        back = order.argsort()
        block = np.concatenate(blocks)[back]
        return Excerpt(block, None if weights[0] is None else np.concatenate(weights)[back])


def validation_sample(
    X: Any, y: Any, weights: Any, schema: Schema, classes: NDArray[Any], n_jobs: int | None
) -> Sample:
    """The sample that early stopping watches, from validation rows on the cluster."""
    with ClusterRows.open(X, y, weights, n_jobs, "_val") as rows:
        rows.group(classes)
        rows.encode(schema)
        return rows.sample()
