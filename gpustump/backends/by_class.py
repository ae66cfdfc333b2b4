"""Rows sorted by class, as AdaBoost and the trees keep them: a row's place tells its class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.backend import Bins, RowOrder
from gpustump.backends.portable import portable
from gpustump.backends.shard import Shard
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import (
    Array,
    Floats,
    Integers,
    ParallelMap,
    in_turn,
    moved,
    namespace,
    starts_of,
    to_host,
)
from gpustump.inputs.hashing import mix
from gpustump.inputs.labels import ClassTotals, Labels, count_classes
from gpustump.inputs.partition import Partition
from gpustump.inputs.table import row_slices

MAX_WEIGHTS = 2**32
"""Rows times classes, with more than two: each class keeps 8 bytes for every row."""

_BLOCK_ROWS = 1 << 18
_USUAL_EXPONENT = 58


@dataclass(frozen=True, eq=False)
class RowsByClass:
    """Rows of a table, sorted by class: class c has `rows[bounds[c]:bounds[c + 1]]`.

    The rows and weights may be on a GPU. The bounds are always on the host.
    """

    classes: NDArray[Any]
    rows: Integers
    bounds: Integers
    weights: Floats | None  # beside `rows`; None if all are 1

    @classmethod
    def sort(
        cls, labels: Labels, weights: Floats | None, parallel: ParallelMap = in_turn
    ) -> "RowsByClass":
        """Sort the rows by class, leaving out those of weight zero."""
        rows, bounds = _sort_by_class(labels.codes, len(labels.classes), parallel)
        by_class = cls(labels.classes, rows, bounds, None if weights is None else weights[rows])
        if by_class.weights is None or by_class.weights.all():
            return by_class
        return by_class.select(np.flatnonzero(by_class.weights))

    def select(self, places: Integers) -> "RowsByClass":
        """The rows at these rising places."""
        weights = None if self.weights is None else self.weights[places]
        bounds = to_host(np.searchsorted(places, moved(self.bounds, namespace(places))))
        return RowsByClass(self.classes, self.rows[places], bounds, weights)

    def codes(self) -> Integers:
        """Each row's class."""
        return self.by_row(np.arange(len(self.classes)))

    def by_row(self, by_class: NDArray[Any]) -> Array:
        """For each row, the value of its class."""
        values = namespace(self.rows).empty(len(self.rows), by_class.dtype)
        for value, (start, stop) in zip(by_class, pairwise(self.bounds.tolist()), strict=True):
            values[start:stop] = value
        return values

    def totals(self) -> ClassTotals:
        """The rows and the weight of each class."""
        return ClassTotals.of(Labels(self.classes, self.codes()), self.weights)

    def hold_out(self, fraction: float, random: np.random.RandomState) -> "RowsByClass":
        """A share of every class, as validation rows. Each class keeps a row to train on.

        A class is cut into equal stretches, and a hash picks one row of each.
        """
        xp, places = namespace(self.rows), []
        salt = mix(np.array([random.randint(2**31)], np.uint64))[0]
        for start, stop in pairwise(self.bounds.tolist()):
            size = min(max(1, round(fraction * (stop - start))), stop - start - 1)
            if size > 0:
                ends = start + xp.arange(size + 1, dtype=np.uint64) * (stop - start) // size
                firsts, lengths = ends[:-1], ends[1:] - ends[:-1]
                places.append((firsts + mix(firsts ^ salt) % lengths).astype(np.int64))
        if not places:
            raise ValueError("there are too few rows to hold any out; set early_stopping=False")
        return self.select(np.concatenate(places))


def sort_partition(partition: Partition) -> RowsByClass:
    """A partition's training rows. Call it through `partition.derived`."""
    labels = Labels(partition.labels.classes, partition.in_training(partition.labels.codes))
    weights = partition.in_training(partition.weights)
    by_class = RowsByClass.sort(labels, weights, partition.parallel)
    if partition.rows is None:
        return by_class
    return replace(by_class, rows=partition.rows[by_class.rows])


def bin_by_class(shard: Shard, edges: Edges) -> tuple[RowsByClass, Bins]:
    """A shard's training rows sorted by class, and their bins in that order."""
    partitions = shard.training_partitions()
    parts = [partition.derived(sort_partition) for partition in partitions]
    by_class = _stacked(parts, starts_of([partition.table.n_rows for partition in partitions]))
    return by_class, shard.bin(edges, RowOrder(by_class.rows, by_class.bounds))


def check_weight_count(shard: Shard) -> None:
    """Raise if a shard would keep more than `MAX_WEIGHTS`."""
    n_rows = sum(partition.n_training_rows for partition in shard.partitions)
    n_classes = len(shard.partitions[0].labels.classes)
    if n_classes > 2 and n_rows * n_classes > MAX_WEIGHTS:
        raise ValueError(
            f"{n_rows:,} rows times {n_classes:,} classes is above the limit of {MAX_WEIGHTS:,}; "
            "merge classes, or use fewer rows"
        )


@portable
def unit_for(total: float) -> float:
    """The power of two that makes a total weight large enough to round, yet safe in an int64."""
    return math.ldexp(1.0, _USUAL_EXPONENT - math.frexp(total)[1])


def _stacked(parts: Sequence[RowsByClass], starts: Integers) -> RowsByClass:
    """The rows of tables that start at these rows of their stack, sorted by class again."""
    if len(parts) == 1:
        return parts[0]
    classes = parts[0].classes
    rows, weights = [], []
    for code in range(len(classes)):
        for part, start in zip(parts, starts[:-1].tolist(), strict=True):
            own = slice(*part.bounds[code : code + 2])
            rows.append(part.rows[own] + start)
            if part.weights is not None:
                weights.append(part.weights[own])
    bounds = np.sum([part.bounds for part in parts], axis=0)
    stacked_weights = np.concatenate(weights) if weights else None
    return RowsByClass(classes, np.concatenate(rows), bounds, stacked_weights)


def _sort_by_class(
    codes: NDArray[Any], n_classes: int, parallel: ParallelMap
) -> tuple[Integers, Integers]:
    """The rows in a stable order of class, and where each class starts. Threads share blocks."""
    if len(codes) == 0 or namespace(codes) is not np:
        return np.argsort(codes, kind="stable"), starts_of(count_classes(codes, n_classes))
    blocks = row_slices(len(codes), 1, _BLOCK_ROWS)
    sizes = parallel(lambda block: count_classes(codes[block], n_classes), blocks)
    starts = starts_of(np.transpose(sizes).ravel())
    rows = np.empty(len(codes), np.int64)

    def place(index: int) -> None:
        block = blocks[index]
        firsts, stops = starts[index : -1 : len(blocks)], starts[index + 1 :: len(blocks)]
        if n_classes > 2:
            parts = np.split(codes[block].argsort(kind="stable"), (stops - firsts).cumsum()[:-1])
        else:  # Twice as quick as sorting.
            parts = [np.flatnonzero(codes[block] == code) for code in range(n_classes)]
        for part, first, stop in zip(parts, firsts.tolist(), stops.tolist(), strict=True):
            np.add(part, block.start, out=rows[first:stop])

    parallel(place, range(len(blocks)))
    return rows, starts[:: len(blocks)].copy()
