"""All the training rows, in one shard or in many. The sums of several shards add up."""

import math
import pickle
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from gpustump.backends.gradient import NEVER_HELD_OUT, Cells, Step
from gpustump.backends.interface import Bins
from gpustump.backends.shard import LocalShards, Shard, Shards
from gpustump.boosting.gradient.bags import Deal
from gpustump.boosting.gradient.grids import Axis, cells_of
from gpustump.boosting.gradient.losses import Loss
from gpustump.boosting.gradient.rows import BaggedRows, RowValues
from gpustump.boosting.gradient.scaling import OutcomeUnits, Scaling, find_scaling
from gpustump.boosting.gradient.taming import Taming
from gpustump.boosting.training import Training
from gpustump.data.arrays import Floats, Integers, starts_of
from gpustump.data.dataset import Dataset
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
        outcome_units: OutcomeUnits,
        taming: Taming,
        deal: Deal,
        validation: DrawnRows | None,
    ) -> None:
        self._shards, dataset = training.shards, training.dataset
        self.n_bags = deal.n_bags
        tamed = taming.dataset(dataset)
        self.scaling = scaling = find_scaling(tamed, loss)
        """That of the tamed targets, which boosting fits. `sum_outcomes` uses `outcome_units`."""
        self.unit = _weight_unit(dataset)
        """What a row of weight 1 counts for in `sum_outcomes`."""
        holds_out = validation is None or deal.n_bags > 1  # Bags need it to differ.
        units = _weight_unit(tamed), self.unit
        read = _Reader(loss, taming, deal, holds_out, scaling, outcome_units, *units).read
        if self._shards.local is None and dataset.totals.n_rows <= MOST_GATHERED_ROWS:
            self._shards = _gather(training, read, loss, deal.n_bags)
        else:
            start = partial(_start, edges=dataset.edges, read=read, loss=loss, n_bags=deal.n_bags)
            self._shards.tell(start)
        self._validation = None
        if validation is not None:
            bins = training.backend.bin(validation.table, dataset.edges)
            values = _validation_values(validation, loss, scaling)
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

    def count_bins(self, dataset: Dataset) -> Floats:
        """The rows in each bin of all features. A row that is a count is that many."""
        if dataset.summaries[0].is_sparse:
            return self.total("count_sparse_bins")
        n_bins = np.diff(dataset.edges.offsets).tolist()
        axes = [Axis(feature, np.arange(own), own, own) for feature, own in enumerate(n_bins)]
        return np.concatenate([self.total("count_cells", cells_of([axis])) for axis in axes])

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
    shard.state = BaggedRows(shard.backend, _bins_of_pieces(bins, values), values, loss, n_bags)


def _gather(
    training: Training, read: Callable[[Partition], RowValues], loss: Loss, n_bags: int
) -> Shards:
    """All of a cluster's training rows, as one shard in this process."""
    dataset, shard = training.dataset, training.open_empty_shard()
    bins = shard.backend.bin(dataset.draw(np.arange).table, dataset.edges)
    parts = dataset.partitions.ask_partitions(partial(_read_if_any, read=read))
    values = _end_to_end([part for part in parts if part is not None])
    shard.state = BaggedRows(shard.backend, _bins_of_pieces(bins, values), values, loss, n_bags)
    return LocalShards(shard)


def _bins_of_pieces(bins: Bins, values: RowValues) -> Bins:
    return bins if values.is_true_row.all() else bins.take(values.is_true_row.cumsum() - 1)


def _read_if_any(partition: Partition, read: Callable[[Partition], RowValues]) -> RowValues | None:
    return read(partition) if partition.n_training_rows else None


def _end_to_end(parts: list[RowValues]) -> RowValues:
    if len(parts) == 1:
        return parts[0]
    by_field = zip(*(vars(part).values() for part in parts), strict=True)
    return RowValues(*(np.concatenate(own, axis=-1) for own in by_field))


def _weight_unit(dataset: Dataset) -> float:
    return math.ldexp(1.0, _TOTAL_WEIGHT_BITS - math.frexp(dataset.totals.total())[1])


@dataclass(frozen=True, eq=False)
class _Reader:
    """Makes a partition's training rows into the values that boosting holds."""

    loss: Loss
    taming: Taming
    deal: Deal
    holds_out: bool
    scaling: Scaling
    outcome_units: OutcomeUnits
    unit: float
    true_unit: float

    def read(self, partition: Partition) -> RowValues:
        tamed = self.taming.partition(partition)
        by_row = map(tamed.in_training, (tamed.values, tamed.labels.codes, tamed.offset))
        targets = self.loss.reachable(self.scaling.targets(*by_row))
        weights = _weights(tamed, self.unit)
        true_weights = weights if tamed is partition else _weights(partition, self.true_unit)
        true = self.outcome_units.outcomes(partition), true_weights
        rows, counts, held_out_by = self.deal.pieces(partition)
        if not self.holds_out:
            held_out_by[:] = NEVER_HELD_OUT
        scores = self.scaling.first_scores(len(targets), partition.in_training(partition.offset))
        if rows is None:
            is_first = np.ones(len(targets), bool)
            return RowValues(targets, weights, held_out_by, scores, counts, is_first, *true)

        is_first = np.diff(rows, prepend=-1) > 0
        weights = weights[rows] * counts / np.bincount(rows, counts)[rows]
        true = true[0].take(rows, axis=1), true[1][rows] * is_first
        scores = scores.take(rows, axis=1)
        return RowValues(targets[rows], weights, held_out_by, scores, counts, is_first, *true)


def _weights(partition: Partition, unit: float) -> Floats:
    given = partition.in_training(partition.weights)
    return np.full(partition.n_training_rows, unit) if given is None else given * unit


def _validation_values(rows: DrawnRows, loss: Loss, scaling: Scaling) -> RowValues:
    n_rows = rows.table.n_rows
    targets = loss.reachable(scaling.targets(rows.values, rows.codes, rows.offset))
    weights = np.ones(n_rows) if rows.weights is None else rows.weights / rows.weights.max()
    never = np.full(n_rows, NEVER_HELD_OUT, np.uint8)
    scores, ones = scaling.first_scores(n_rows, rows.offset), np.ones(n_rows)
    return RowValues(targets, weights, never, scores, ones, ones > 0, targets[None], weights)
