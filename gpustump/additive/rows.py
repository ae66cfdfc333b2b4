"""The training rows during a fit: their scores in every bag, and their sums over all the shards."""

import math
import pickle
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.additive.bags import Deal
from gpustump.additive.losses import Loss
from gpustump.additive.scaling import OutcomeUnits, Scaling, find_scaling
from gpustump.additive.stumps import Axis, cells_of
from gpustump.additive.taming import Taming
from gpustump.backends import formulas
from gpustump.backends.gradient import (
    NEVER_HELD_OUT,
    Cells,
    Derivatives,
    Step,
    Targets,
)
from gpustump.backends.seam import Backend, Bins
from gpustump.backends.shard import LocalShards, Shard, Shards
from gpustump.backends.sparse import SparseBins
from gpustump.binning.dataset import Dataset
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import Array, Bytes, Flags, Floats, Integers, starts_of, to_host
from gpustump.inputs.labels import exact_sum, rounded
from gpustump.inputs.partition import Partition
from gpustump.inputs.sample import SAMPLE_ROWS, DrawnRows
from gpustump.training import Training

_NO_OUTPUTS = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class RowValues:
    """What is known of each row, on the host."""

    targets: Floats
    weights: Floats  # in a unit so small that whole numbers of it are precise enough
    held_out_by: Bytes
    first_scores: Floats  # (outputs, rows)
    counts: Floats  # of observations
    # For `sum_outcomes`: the table's own rows, neither tamed nor divided.
    is_true_row: Flags  # A row that is in several pieces has its whole weight in the first.
    true_outcomes: Floats  # as `OutcomeUnits` gives them
    true_weights: Floats


class BaggedRows:
    """Steps wait, so that one pass can add a step and also take the next sums."""

    def __init__(
        self, backend: Backend, bins: Bins, values: RowValues, loss: Loss, n_bags: int
    ) -> None:
        self._loops = loops = backend.row_loops(bins)
        self._sparse_bins = bins if isinstance(bins, SparseBins) else None
        self._loss, self._values = loss, values
        by_row: tuple[Any, ...] = values.targets, values.weights, values.held_out_by
        self._targets = Targets(loss, *map(loops.upload, by_row))
        first_scores = loops.upload(values.first_scores)
        self._scores = loops.zeros((*first_scores.shape, n_bags), np.float64)
        self._scores[...] = first_scores[:, :, None]
        arrays = (loops.zeros(self._scores.shape, np.float32) for _ in range(3))
        self._derivatives = Derivatives(*arrays)
        self._waiting: Step | None = None
        self._outcomes: Derivatives | None = None

        held_out = np.flatnonzero(values.held_out_by != NEVER_HELD_OUT)
        self._held_out_places = loops.upload(held_out * n_bags + values.held_out_by[held_out])
        self._held_out_targets = values.targets[held_out]
        self._held_out_weights = values.weights[held_out]

    def add(self, step: Step) -> None:
        """Change the scores."""
        self._add_waiting()
        self._waiting = step

    def refresh(self) -> None:
        """Take the exact derivatives at the present scores."""
        self._add_waiting()
        self._loops.refresh(self._targets, self._scores, self._derivatives)

    def sum_derivatives(self, cells: Cells, outputs: Integers) -> Floats:
        """The gradients and hessians in each cell, (outputs, 2, cells, bags)."""
        step, self._waiting = self._waiting, None
        return self._loops.add_and_sum(self._derivatives, step, cells, outputs)

    def held_out_loss(self) -> int:
        """The exact sum of each held-out row's weighted loss in its bag, at the last refresh."""
        by_output = self._scores.reshape(len(self._scores), -1)
        scores = to_host(by_output.take(self._held_out_places, axis=1))
        losses = self._loss.of_rows(self._held_out_targets, scores)
        return exact_sum(losses * self._held_out_weights)

    def loss_in_all_bags(self) -> int:
        """The same for every row in every bag."""
        targets, weights = to_host(self._targets.values), to_host(self._targets.weights)
        by_bag = np.moveaxis(to_host(self._scores), 2, 0)
        return sum(exact_sum(self._loss.of_rows(targets, scores) * weights) for scores in by_bag)

    def amounts(self) -> NDArray[Any]:
        """For a log link, exact weighted sums: of the targets, the predictions, and their squares.

        The predictions are those of the bags' mean score.
        """
        targets, weights = to_host(self._targets.values), to_host(self._targets.weights)
        by_bag = to_host(self._scores[0])
        # Unlike `mean`, this adds the bags in one order however many rows there are.
        predicted = weights * formulas.exp(by_bag.cumsum(axis=1)[:, -1] / by_bag.shape[1])
        summed = weights * targets, predicted, np.square(predicted) / self._values.counts
        return np.array([exact_sum(values) for values in summed], object)

    def noise(self) -> NDArray[Any]:
        """Exact sums of the first bag's squared gradients and of its hessians, (2, outputs)."""
        gradients, hessians = self._derivatives.gradients, self._derivatives.hessians
        counts = self._loops.upload(self._values.counts)
        squares = [exact_sum(np.square(_first_bag(own)) / counts) for own in gradients]
        return np.array([squares, [exact_sum(_first_bag(own)) for own in hessians]], object)

    def count_cells(self, cells: Cells) -> Floats:
        """Each cell's rows, (cells,). A row that is a count is that many."""
        counts = self._loops.upload(np.ceil(self._values.counts, dtype=np.float32)[None, :, None])
        summed = Derivatives(counts, counts, self._loops.zeros(counts.shape, np.float32))
        return self._loops.add_and_sum(summed, None, cells, np.arange(1))[0, 0, :, 0]

    def count_sparse_bins(self) -> Floats:
        """`count_cells` for the bins of all the features of a sparse table at once."""
        assert self._sparse_bins is not None
        return self._sparse_bins.sum_by_bin(np.ceil(self._values.counts)[None])[0]

    def sum_outcomes(self, cells: Cells, n_classes: int) -> Floats:
        """Each cell's count of rows, then its weight of each class, (1 + classes, cells).

        For a target of numbers, the one class is followed by the weighted sum of each outcome.
        """
        outcomes = self._outcomes = self._outcomes or self._lay_out_outcomes(n_classes)
        sums = self._loops.add_and_sum(outcomes, None, cells, np.arange(len(outcomes.changes)))
        return np.vstack([sums[0, 1, :, 0], sums[:, 0, :, 0]])

    def forget_outcomes(self) -> None:
        """Free the memory that `sum_outcomes` took."""
        self._outcomes = None

    def sum_sparse_outcomes(self, n_classes: int) -> Floats:
        """`sum_outcomes` for the bins of all the features of a sparse table at once."""
        assert self._sparse_bins is not None
        outcomes = to_host(self._outcome_values(n_classes))
        return self._sparse_bins.sum_by_bin(np.vstack([self._values.is_true_row, outcomes]))

    def sum_sparse_derivatives(self) -> Floats:
        """(2, outputs, bins of all features) for a sparse table, with the bags added together."""
        assert self._sparse_bins is not None
        arrays = self._derivatives.gradients, self._derivatives.hessians
        by_row = np.vstack([to_host(array).sum(axis=2, dtype=np.float64) for array in arrays])
        return self._sparse_bins.sum_by_bin(by_row).reshape(2, len(self._scores), -1)

    def _add_waiting(self) -> None:
        if self._waiting is not None:
            self._loops.add_and_sum(self._derivatives, self._waiting, None, _NO_OUTPUTS)
            self._waiting = None

    def _lay_out_outcomes(self, n_classes: int) -> Derivatives:
        """The kernels add up any whole numbers: here outcomes for gradients, and 1 for hessians."""
        outcomes = self._outcome_values(n_classes)[:, :, None]
        zeros = self._loops.zeros(outcomes.shape, np.float32)
        ones = self._loops.upload(self._values.is_true_row.astype(np.float32))
        return Derivatives(outcomes, zeros + ones[:, None], zeros)

    def _outcome_values(self, n_classes: int) -> Array:
        """(outcomes, rows) of float32, where the rows are."""
        true = self._loops.upload(self._values.true_outcomes)
        weights = self._loops.upload(np.ceil(self._values.true_weights))
        n_sums = 1 + len(true) if n_classes == 1 else n_classes
        outcomes = self._loops.zeros((n_sums, len(weights)), np.float32)
        if n_classes == 1:
            outcomes[0], outcomes[1:] = weights, np.rint(weights * true)
        else:
            for code in range(n_classes):
                outcomes[code] = (true[0] == code) * weights
        return outcomes


def _first_bag(array: Array) -> Array:
    return array[:, 0].astype(np.float64)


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
