"""One partition on its worker, and the bounded summaries that the client may ask of it."""

import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Floats, Integers, ParallelMap, as_array, to_host
from gpustump.data.binning import Question
from gpustump.data.census import Census
from gpustump.data.columns import Label, as_labelled
from gpustump.data.examples import Examples, read_some_weights
from gpustump.data.labels import read_labels
from gpustump.data.outcomes import ClassOutcomes, OutcomeTally, tally_outcomes
from gpustump.data.sample import Tickets, spread
from gpustump.data.schema import Schema, listed_features
from gpustump.data.source import open_source
from gpustump.data.survey import Survey, survey_column
from gpustump.data.table import SparseTable

_CHECKED_ROWS = 16


class Outline(NamedTuple):
    """A partition's columns and classes, and a checksum to know it by."""

    n_features: int
    names: tuple[str, ...] | None
    classes: NDArray[Any]
    checksum: int


class Excerpt(NamedTuple):
    """A few rows as numbers, on the host."""

    block: NDArray[Any]
    weights: Floats | None


class Partition:
    """The methods that return nothing are steps, taken in the order in which they are written."""

    def __init__(self, number: int, X: Any, y: Any, weights: Any, parallel: ParallelMap) -> None:
        self.number = number
        self._given = X, y, weights
        self._parallel = parallel

    def read(self, suffix: str) -> None:
        """Open the table, and check the labels and weights. `suffix` ends their names."""
        X, y, weights = self._given
        self._source = source = open_source(X)
        if isinstance(source.table, SparseTable):
            raise TypeError(
                "a Dask array with sparse chunks cannot be trained on; make them dense with "
                "map_blocks, or call compute() and fit on one machine"
            )
        self._labels = read_labels(y, source.n_rows, f"y{suffix}")
        if weights is not None:
            weights = read_some_weights(weights, source.n_rows, f"sample_weight{suffix}")
        self._weights = weights

    def outline(self) -> Outline:
        """What `read` found. The checksum is of every label and weight, and of a few rows."""
        source, X = self._source, self._given[0]
        rows = getattr(X, "iloc", X)[spread(source.n_rows, _CHECKED_ROWS)]
        checksum = zlib.crc32(repr(to_host(as_array(rows)).tolist()).encode())
        for part in (self._labels.codes, self._weights):
            checksum = checksum if part is None else zlib.crc32(part.tobytes(), checksum)
        return Outline(source.n_features, source.names, self._labels.classes, checksum)

    def verify(self, checksums: Mapping[int, int]) -> None:
        """Raise if the partition, computed again after a loss, is not what it was."""
        if self.outline().checksum != checksums[self.number]:
            raise RuntimeError(
                "it was lost with its worker, and has other rows now that Dask has computed it "
                "again; seed whatever is random in the data, or write it to files and read those"
            )

    def group(self, classes: NDArray[Any], suffix: str) -> None:
        """Sort the rows by the classes of the whole table."""
        labels = self._labels.recode(classes, f"y{suffix}")
        self.examples = Examples.group(labels, self._weights, self._parallel)

    def census(self) -> Census:
        """The rows and the weight of each class."""
        return self.examples.census

    def standardise(self, whole: Census) -> None:
        """Make training examples of the rows."""
        self.examples = self.examples.for_training(whole)

    def survey(
        self, categorical_features: Any, mixed: Collection[int], whole: Census
    ) -> list[Survey]:
        """What the examples show of each column."""
        source = self._source
        listed = listed_features(categorical_features, source)
        outcomes = ClassOutcomes(self.examples, source.n_rows, whole)
        return [
            survey_column(source.column(feature), outcomes, feature in listed, feature in mixed)[0]
            for feature in range(source.n_features)
        ]

    def tally_outcomes(self, feature: int, labels: Sequence[Label], whole: Census) -> OutcomeTally:
        """The outcomes of the examples that have each of these labels."""
        outcomes = ClassOutcomes(self.examples, self._source.n_rows, whole)
        return tally_outcomes(as_labelled(self._source.column(feature)), outcomes, labels)

    def encode(self, schema: Schema) -> None:
        """Convert the table to numbers."""
        features = np.arange(schema.n_features)
        self.table, _ = schema.encode(self._source, features, "AdaBoostClassifier")

    def count_tickets(self, whole: Census, by_class: bool) -> Integers:
        """The tickets that each class holds here, or else that all hold together."""
        bounds = self.examples.bounds if by_class else self.examples.bounds[[0, -1]]
        return np.diff(self._tickets(whole, by_class).before(bounds))

    def excerpt(
        self, drawn: Mapping[int, Integers], whole: Census, by_class: bool
    ) -> Excerpt | None:
        """The examples that hold this partition's drawn tickets, in order of class or of row."""
        if (own := drawn.get(self.number)) is None:
            return None
        places, weights = self._tickets(whole, by_class).holders(own)
        rows = self.examples.rows if by_class else self.examples.in_table_order(self.table.n_rows)
        return Excerpt(self.table.host_block(places if rows is None else rows[places]), weights)

    def _tickets(self, whole: Census, by_class: bool) -> Tickets:
        if by_class:
            return self.examples.tickets(whole)
        return self.examples.tickets_in_table_order(self.table.n_rows, whole)

    def answer(self, question: Question, whole: Census) -> Any:
        """The answer to a question about the examples' values, or None if there are none."""
        if len(self.examples.rows) == 0:
            return None
        rows = self.examples.in_table_order(self.table.n_rows)
        weights = self._tickets(whole, by_class=False).weights
        return question(self.table, rows, weights, self._parallel)
