"""All the training rows, in one shard or in many. The sums of several shards add up."""

import math
import pickle
import zlib
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from gpustump.backends.gradient import NEVER_HELD_OUT, Cells, Step
from gpustump.backends.shard import LocalShards, Shard, Shards
from gpustump.boosting.gradient.bags import Deal
from gpustump.boosting.gradient.losses import Loss
from gpustump.boosting.gradient.rows import BaggedRows, RowValues
from gpustump.boosting.gradient.scaling import Scaling
from gpustump.boosting.training import Training
from gpustump.data.arrays import Floats, Integers, starts_of
from gpustump.data.drawing import DrawnRows
from gpustump.data.edges import Edges
from gpustump.data.partition import Partition
from gpustump.data.sample import SAMPLE_ROWS
from gpustump.data.totals import rounded

MOST_GATHERED_ROWS = SAMPLE_ROWS
"""A cluster's client boosts so few rows itself, since messages would take nearly all the time."""

_TOTAL_WEIGHT_BITS = 42  # This leaves sums of derivatives room below 2^53.


class TrainingRows:
    """The rows as the loop sees them. With `validation` rows, those give the held-out loss."""

    def __init__(
        self,
        training: Training,
        loss: Loss,
        scaling: Scaling,
        deal: Deal,
        validation: DrawnRows | None,
    ) -> None:
        self._shards, dataset = training.shards, training.dataset
        self.n_bags = deal.n_bags
        self.unit = math.ldexp(1.0, _TOTAL_WEIGHT_BITS - math.frexp(dataset.totals.total())[1])
        """What a row of weight 1 counts for in the sums."""
        holds_out = validation is None or deal.n_bags > 1  # Bags need it to differ.
        read = partial(_row_values, scaling=scaling, deal=deal, unit=self.unit, holds_out=holds_out)
        if self._shards.local is None and dataset.totals.n_rows <= MOST_GATHERED_ROWS:
            self._shards = _gather(training, read, loss, deal.n_bags)
        else:
            start = partial(_start, edges=dataset.edges, read=read, loss=loss, n_bags=deal.n_bags)
            self._shards.tell(start)
        self._validation = None
        if validation is not None:
            bins = training.backend.bin(validation.table, dataset.edges)
            values = _validation_values(validation, scaling)
            self._validation = BaggedRows(training.backend, bins, values, loss, deal.n_bags)

    def add(self, step: Step) -> None:
        """Change the scores."""
        if self._shards.local is not None:
            self._shards.local.state.add(step)
        else:  # A cluster's client keeps every step, in case a worker is lost.
            self._shards.tell(partial(_add_packed, packed=zlib.compress(pickle.dumps(step), 1)))
        if self._validation is not None:
            self._validation.add(step)

    def refresh(self) -> float:
        """Take the exact derivatives, and return a number in proportion to the held-out loss."""
        self.tell("refresh")
        if self._validation is None:
            return rounded(self.total("held_out_loss"))
        self._validation.refresh()
        return rounded(self._validation.loss_in_all_bags())

    def sum_derivatives(self, cells: Cells, outputs: Integers) -> Floats:
        """The gradients and hessians in each cell, (outputs, 2, cells, bags)."""
        return self.total("sum_derivatives", cells, outputs)

    def dispersions(self) -> tuple[Floats, Floats]:
        """For each output, the gain that noise alone gives a split, and its sum of hessians."""
        squares, hessians = (np.array(list(map(rounded, own))) for own in self.total("noise"))
        return squares / np.maximum(hessians, 1), hessians

    def tell(self, method: str) -> None:
        """Call a method of `BaggedRows` on every shard."""
        self._shards.tell(partial(_call, call=methodcaller(method)))

    def total(self, method: str, *arguments: Any) -> Any:
        """The sum over the shards of what a method of `BaggedRows` returns."""
        answers = self._shards.ask(partial(_call, call=methodcaller(method, *arguments)))
        first, *others = (answer for answer in answers if answer is not None)
        # An array that came over the network may be read-only.
        return first if self._shards.local is not None else sum(others, first + 0)


def _call(shard: Shard, call: Callable[[BaggedRows], Any]) -> Any:
    return None if shard.state is None else call(shard.state)


def _add_packed(shard: Shard, packed: bytes) -> None:
    _call(shard, methodcaller("add", pickle.loads(zlib.decompress(packed))))


def _start(
    shard: Shard, edges: Edges, read: Callable[[Partition], RowValues], loss: Loss, n_bags: int
) -> None:
    if not (partitions := shard.training_partitions()):
        return
    bins = shard.bin(edges)
    if any(partition.rows is not None for partition in partitions):
        starts = starts_of([partition.table.n_rows for partition in partitions])
        rows = [
            start + partition.in_training(np.arange(partition.table.n_rows))
            for partition, start in zip(partitions, starts[:-1], strict=True)
        ]
        bins = bins.take(np.concatenate(rows))
    values = _end_to_end([read(partition) for partition in partitions])
    shard.state = BaggedRows(shard.backend, bins, values, loss, n_bags)


def _gather(
    training: Training, read: Callable[[Partition], RowValues], loss: Loss, n_bags: int
) -> Shards:
    """All of a cluster's training rows, as one shard in this process."""
    dataset, shard = training.dataset, training.open_empty_shard()
    bins = shard.backend.bin(dataset.draw(np.arange).table, dataset.edges)
    parts = dataset.partitions.ask_partitions(partial(_read_if_any, read=read))
    values = _end_to_end([part for part in parts if part is not None])
    shard.state = BaggedRows(shard.backend, bins, values, loss, n_bags)
    return LocalShards(shard)


def _read_if_any(partition: Partition, read: Callable[[Partition], RowValues]) -> RowValues | None:
    return read(partition) if partition.n_training_rows else None


def _end_to_end(parts: list[RowValues]) -> RowValues:
    if len(parts) == 1:
        return parts[0]
    by_field = zip(*(vars(part).values() for part in parts), strict=True)
    return RowValues(*(np.concatenate(own, axis=-1) for own in by_field))


def _row_values(
    partition: Partition, scaling: Scaling, deal: Deal, unit: float, holds_out: bool
) -> RowValues:
    n_rows, training = partition.n_training_rows, partition.in_training
    offset = training(partition.offset)
    targets = scaling.targets(training(partition.values), training(partition.labels.codes), offset)
    given = training(partition.weights)
    weights = np.full(n_rows, unit) if given is None else given * unit
    held_out_by = np.full(n_rows, NEVER_HELD_OUT, np.uint8)
    if holds_out:
        held_out_by = deal.held_out_by(partition)
    return RowValues(targets, weights, held_out_by, scaling.first_scores(n_rows, offset))


def _validation_values(rows: DrawnRows, scaling: Scaling) -> RowValues:
    n_rows = rows.table.n_rows
    targets = scaling.targets(rows.values, rows.codes, rows.offset)
    weights = np.ones(n_rows) if rows.weights is None else rows.weights / rows.weights.max()
    never = np.full(n_rows, NEVER_HELD_OUT, np.uint8)
    return RowValues(targets, weights, never, scaling.first_scores(n_rows, rows.offset))
