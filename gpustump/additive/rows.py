"""All the training rows, in one shard or in many. The sums of several shards add up."""

import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpustump.additive.bags import Deal
from gpustump.additive.counting import Outcomes
from gpustump.additive.losses import Loss
from gpustump.additive.quantiles import find_quantile
from gpustump.additive.scaling import Scaling, find_scaling, weight_unit
from gpustump.additive.shard_rows import RowValues, ShardRows
from gpustump.additive.stumps import Axis, cells_of
from gpustump.additive.taming import Taming
from gpustump.backends.additive import NEVER_HELD_OUT, Cells, Step
from gpustump.backends.backend import Backend, Bins
from gpustump.backends.shard import LocalShards, Shard, ShardStates
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import Floats, Integers, starts_of, to_host
from gpustump.inputs.labels import rounded
from gpustump.inputs.partition import Partition
from gpustump.inputs.sample import SAMPLE_ROWS, DrawnRows
from gpustump.inputs.schema import Schema
from gpustump.model.features import Features
from gpustump.model.term import Sums
from gpustump.training import Training

Total = TypeVar("Total", int, NDArray[Any])

MOST_GATHERED_ROWS = SAMPLE_ROWS
"""A cluster's client boosts so few rows itself, since messages would take nearly all the time."""

_MOST_CELLS_TOGETHER = 2**16


class Counted(NamedTuple):
    """What the cells of a term hold."""

    n_observations: Floats  # a row that is a count is that many
    sums: Sums

    def features(self, schema: Schema, edges: Edges) -> Features:
        """What a model keeps of these sums, which are those of the bins of all its features."""
        sums = self.sums.pooled(edges.offsets)
        return Features(schema, edges, sums.counts, sums.target_sums, sums.exposures)


class TrainingRows:
    """The rows as the loop sees them. With `validation` rows, those give the held-out loss."""

    def __init__(
        self,
        training: Training,
        loss: Loss,
        outcomes: Outcomes,
        taming: Taming,
        deal: Deal,
        validation: DrawnRows | None,
    ) -> None:
        self._dataset, self._outcomes = training.dataset, outcomes
        self.is_sparse = training.dataset.summaries[0].is_sparse
        tamed = taming.dataset(training.dataset)
        self.scaling = find_scaling(tamed, loss)
        holds_out = validation is None or deal.n_bags > 1  # Bags need it to differ.
        reader = _Reader(loss, outcomes, taming, deal, holds_out, self.scaling, weight_unit(tamed))
        self._shards = reader.start(training)
        self._validation = None
        if validation is not None:
            bins = training.backend.bin(validation.table, training.dataset.edges)
            values = reader.read_validation(validation)
            self._validation = ShardRows(training.backend, bins, values, loss, deal.n_bags)

    def restart(self, in_bags: bool) -> None:
        """Start from the first scores: in all the bags, or in one that holds no row out."""
        self._shards.tell(partial(ShardRows.restart, in_bags=in_bags))
        if self._validation is not None:
            self._validation.restart(in_bags)

    def add(self, step: Step) -> None:
        """Change the scores."""
        if self._shards.local is not None:
            self._shards.local.add(step)
        else:  # A cluster's client keeps every step, in case a worker is lost.
            self._shards.tell(partial(_add_packed, packed=zlib.compress(pickle.dumps(step), 1)))
        if self._validation is not None:
            self._validation.add(step)

    def refresh(self) -> None:
        """Take the exact derivatives at the present scores."""
        self._shards.tell(ShardRows.refresh)

    def held_out_loss(self) -> float:
        """`refresh`, and return a number in proportion to the held-out loss."""
        self.refresh()
        if self._validation is None:
            return rounded(self._total(ShardRows.held_out_loss))
        self._validation.refresh()
        return rounded(self._validation.loss_in_all_bags())

    def sum_derivatives(self, cells: Cells, outputs: Integers) -> Floats:
        """The gradients and hessians in each cell, (outputs, 2, cells, bags)."""
        return self._sum_together([(cells, outputs)])[0]

    def sum_each(self, terms: Iterable[tuple[Cells, Integers]]) -> Iterator[Floats]:
        """`sum_derivatives` of several terms, with one wait for as many as fit in the cache."""
        batch, size = [], 0
        for cells, outputs in terms:
            batch.append((cells, outputs))
            size += cells.n_cells * len(outputs)
            if size >= _MOST_CELLS_TOGETHER:
                yield from self._sum_together(batch)
                batch, size = [], 0
        if batch:
            yield from self._sum_together(batch)

    def sum_sparse_derivatives(self) -> Floats:
        """(2, outputs, bins of all features) for a sparse table, with the bags added together."""
        return self._total(ShardRows.sum_sparse_derivatives)

    def dispersions(self) -> tuple[Floats, Floats]:
        """For each output, the gain that noise alone gives a split, and its sum of hessians."""
        by_kind = self._total(ShardRows.noise)
        squares, hessians = (np.array(list(map(rounded, own))) for own in by_kind)
        return squares / np.maximum(hessians, 1), hessians

    def amounts(self) -> list[float]:
        """For a log link, weighted sums: of the targets, the predictions, and their squares."""
        return [rounded(exact) for exact in self._total(ShardRows.amounts)]

    def holds_rows_out(self) -> bool:
        """Whether some bag holds a row out."""
        return self._total(ShardRows.count_held_out) > 0

    def residual_quantile(self, share: float, held_out: bool = False) -> float:
        """`refresh`, and return a weighted quantile of the targets less their scores."""
        self.refresh()
        weigh = partial(ShardRows.weigh_residuals, held_out=held_out)
        return find_quantile(lambda prefix: self._total(partial(weigh, prefix=prefix)), share)

    def count_bins(self) -> Counted:
        """What the bins of all the features hold."""
        if self.is_sparse:
            return self._counted(self._total(ShardRows.count_sparse_bins))
        n_bins = np.diff(self._dataset.edges.offsets)[: self._dataset.schema.n_features].tolist()
        axes = [Axis(feature, np.arange(own), own, own) for feature, own in enumerate(n_bins)]
        terms = [cells_of([axis]) for axis in axes]
        return self._counted(self._total(partial(ShardRows.count, terms=terms)))

    def count(self, terms: Sequence[Cells]) -> list[Counted]:
        """What the cells of each term hold."""
        if not terms:
            return []
        sums = self._total(partial(ShardRows.count, terms=terms))
        ends = np.cumsum([cells.n_cells for cells in terms])
        return [self._counted(own) for own in np.split(sums, ends[:-1], axis=1)]

    def _counted(self, sums: Floats) -> Counted:
        return Counted(sums[0], self._outcomes.in_users_units(sums[1:]))

    def _sum_together(self, terms: Sequence[tuple[Cells, Integers]]) -> list[Floats]:
        if self._shards.local is not None:
            return self._shards.local.sum_derivatives(terms)
        by_shard = self._shards.ask(partial(ShardRows.sum_derivatives, terms=terms))
        return [np.sum(own, axis=0) for own in zip(*by_shard, strict=True)]

    def _total(self, question: Callable[[ShardRows], Total]) -> Total:
        if self._shards.local is not None:
            return question(self._shards.local)
        first, *others = self._shards.ask(question)
        return reduce(add, others, first + 0)  # An array from a worker may be read-only.


def _add_packed(rows: ShardRows, packed: bytes) -> None:
    rows.add(pickle.loads(zlib.decompress(packed)))


@dataclass(frozen=True, eq=False)
class _Reader:
    """Makes the partitions' training rows into the rows that boosting holds."""

    loss: Loss
    outcomes: Outcomes
    taming: Taming
    deal: Deal
    holds_out: bool
    scaling: Scaling
    weight_unit: float

    def start(self, training: Training) -> ShardStates[ShardRows]:
        dataset = training.dataset
        if training.shards.local is not None or dataset.totals.n_rows > MOST_GATHERED_ROWS:
            return training.shards.start(partial(self._read_shard, edges=dataset.edges))
        shard = training.open_empty_shard()
        bins = shard.backend.bin(dataset.draw(np.arange).table, dataset.edges)
        parts = dataset.partitions.ask_partitions(self._read_if_any)
        rows = self._shard_rows(shard.backend, bins, [part for part in parts if part is not None])
        return LocalShards(shard).start(lambda _: rows)

    def read_validation(self, rows: DrawnRows) -> RowValues:
        n_rows = rows.table.n_rows
        targets = self.loss.reachable(self.scaling.targets(rows.values, rows.codes, rows.offset))
        weights = np.ones(n_rows) if rows.weights is None else rows.weights / rows.weights.max()
        never = np.full(n_rows, NEVER_HELD_OUT, np.uint8)
        scores = self.scaling.first_scores(n_rows, rows.offset)
        no_outcomes = np.empty((0, n_rows), np.float32)
        return RowValues(targets, weights, never, scores, np.ones(n_rows), no_outcomes)

    def _read_shard(self, shard: Shard, edges: Edges) -> ShardRows:
        partitions, bins = shard.training_partitions(), shard.bin(edges)
        if any(partition.rows is not None for partition in partitions):
            starts = starts_of([partition.table.n_rows for partition in partitions])
            rows = [
                start + partition.in_training(partition.xp.arange(partition.table.n_rows))
                for partition, start in zip(partitions, starts[:-1], strict=True)
            ]
            bins = bins.take(np.concatenate(rows))
        return self._shard_rows(shard.backend, bins, [self._read(own) for own in partitions])

    def _shard_rows(self, backend: Backend, bins: Bins, parts: list[RowValues]) -> ShardRows:
        values = RowValues.end_to_end(parts)
        is_first_piece = values.outcomes[0] > 0
        if not is_first_piece.all():
            bins = bins.take(is_first_piece.cumsum() - 1)
        return ShardRows(backend, bins, values, self.loss, self.deal.n_bags)

    def _read_if_any(self, partition: Partition) -> RowValues | None:
        """On the host, since a client may have no GPU."""
        if partition.n_training_rows == 0:
            return None
        return RowValues(*map(to_host, vars(self._read(partition)).values()))

    def _read(self, partition: Partition) -> RowValues:
        tamed, own = self.taming.partition(partition), partition.in_training
        offset = own(tamed.offset)
        targets = self.scaling.targets(own(tamed.values), own(tamed.labels.codes), offset)
        targets = self.loss.reachable(targets)
        weights = tamed.training_weights() * self.weight_unit
        scores = self.scaling.first_scores(len(targets), offset, partition.xp)
        outcomes = self.outcomes.of_rows(partition)

        rows, counts, held_out_by = self.deal.pieces(partition)
        if not self.holds_out:
            held_out_by[:] = NEVER_HELD_OUT
        if rows is not None:
            targets, scores = targets[rows], scores.take(rows, axis=1)
            weights = weights[rows] * counts / np.bincount(rows, counts)[rows]
            outcomes = outcomes.take(rows, axis=1) * (np.diff(rows, prepend=-1) > 0)
        return RowValues(targets, weights, held_out_by, scores, counts, outcomes)
