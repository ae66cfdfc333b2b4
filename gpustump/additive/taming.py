"""Keeping a few enormous weights or targets from drowning out all the other rows.

No bag can predict such a row while holding it out, so the fit would stop at once.
"""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpustump.additive.losses import Loss, Pinball
from gpustump.additive.observations import Observations, count_strata, strata_of
from gpustump.additive.scaling import values_less_offsets
from gpustump.binning.dataset import Dataset
from gpustump.inputs.arrays import Flags, Floats, Integers, moved, starts_of, to_host
from gpustump.inputs.labels import count_classes, exact_sum, exact_sums, rounded
from gpustump.inputs.partition import Answer, Partition, Partitions
from gpustump.messages import warn

_SAFE_WEIGHT = 10.0  # times the mean
_MOST_ENORMOUS = 5  # observations
_OTHERS_FOR_EACH = 20  # observations whose target is not zero
_AMOUNT_GAP = 10.0  # Real heavy tails rise more gradually than this.
_MISTAKE_GAP = 100.0  # An amount within this gap may be a real large loss.
_LEVEL_GAP = 3.0
_NAMED_ROWS = 5


@dataclass(frozen=True)
class TargetLimit:
    """A row's amount is its weight times its target's distance from `centre`.

    Its level is that distance alone, or with a log link its rate. An enormous target is beyond the
    limits of both, so a large weight, or a tiny exposure, does not make one.
    """

    is_linear: bool
    centre: float = 0.0
    amount: float = math.inf
    log_level: float = math.inf

    def amounts(self, partition: Partition) -> Floats:
        """Those of the training rows."""
        weights = partition.in_training(partition.weights)
        return self._distances(partition) * (1.0 if weights is None else weights)

    def log_levels(self, partition: Partition) -> Floats:
        """Those of the training rows. A GPU's logarithm would round otherwise than the host's."""
        with np.errstate(divide="ignore"):
            logs = moved(np.log(to_host(self._distances(partition))), partition.xp)
        if self.is_linear or partition.offset is None:
            return logs
        return logs - partition.in_training(partition.offset)

    def is_enormous(self, partition: Partition) -> Flags:
        """For each training row."""
        is_large = self.amounts(partition) > self.amount
        return is_large & (self.log_levels(partition) > self.log_level)

    def enormous_rows(self, partition: Partition) -> Integers:
        """Their places among all the partition's rows."""
        places = partition.in_training(partition.xp.arange(partition.source.n_rows))
        return places[self.is_enormous(partition)]

    def _distances(self, partition: Partition) -> Floats:
        if self.is_linear:
            return np.abs(values_less_offsets(partition) - self.centre)
        return partition.in_training(partition.values)


@dataclass(frozen=True, eq=False)
class Taming:
    """Gives views of a table as a fit should see it. The table itself stays as it is."""

    heaviest: Floats | None = None  # the most that a row of each stratum may weigh
    limit: TargetLimit | None = None
    loading: float = 0.0  # what a log link's intercept needs, to pay for the large losses left out

    def partition(self, partition: Partition) -> Partition:
        """The same training rows. One with an enormous target has weight 0, and another target."""
        if self.heaviest is None and self.limit is None:
            return partition
        tamed = copy(partition)
        given = partition.weights
        tamed.weights = weights = (
            partition.xp.ones(partition.source.n_rows) if given is None else given.copy()
        )
        if self.heaviest is not None:
            rows = slice(None) if partition.rows is None else partition.rows
            caps = moved(self.heaviest, partition.xp)[strata_of(partition)]
            weights[rows] = np.minimum(weights[rows], caps)
        if self.limit is not None and partition.values is not None:
            enormous = self.limit.enormous_rows(tamed)
            weights[enormous] = 0
            tamed.values = partition.values.copy()
            tamed.values[enormous] = self.limit.centre if self.limit.is_linear else 1.0
            if self.limit.is_linear and partition.offset is not None:
                tamed.values[enormous] += partition.offset[enormous]
        return tamed

    def dataset(self, dataset: Dataset) -> Dataset:
        """The table with those partitions. It can be asked questions, but not changed."""
        if self.heaviest is None and self.limit is None:
            return dataset
        tamed = copy(dataset)
        tamed.partitions = _TamedPartitions(dataset.partitions, self)
        tamed.count()
        return tamed


def find_taming(dataset: Dataset, loss: Loss, observations: Observations | None = None) -> Taming:
    """Cap enormous weights, and leave out enormous targets with a warning.

    Without `observations`, each row is one.
    """
    observations = observations or Observations(dataset.totals.n_rows)
    taming = Taming(None if observations.has_counts else _heaviest_weights(dataset))
    if dataset.has_classes or isinstance(loss, Pinball):  # No target can drown out a quantile.
        return taming
    capped = taming.dataset(dataset)
    limit = _target_limit(capped, loss, observations)
    if limit is None or not (rows := _enormous_rows(capped, limit)):
        return taming
    named = " and ".join(f"{value:.10g} at row {row}" for row, value in rows[:_NAMED_ROWS])
    more = f" and in {len(rows) - _NAMED_ROWS:,} more" if len(rows) > _NAMED_ROWS else ""
    loading = 0.0 if limit.is_linear else _loading(capped, limit)
    spread = f" and raises all predictions by {math.expm1(loading):.1%} to keep the total"
    warn(
        f"y is {named}{more}, far beyond all the other rows, so the fit leaves "
        f"{'that row' if len(rows) == 1 else 'those rows'} out{spread if loading else ''}; "
        "correct or cap such values if they are mistakes"
    )
    return replace(taming, limit=limit, loading=loading)


def _loading(dataset: Dataset, limit: TargetLimit) -> float:
    """As in a tariff, a large loss is spread over all the rows. A sure mistake is not."""
    parts = dataset.partitions.ask_partitions(partial(_ordinary_and_large, limit=limit))
    ordinary, large = (rounded(sum(own)) for own in zip(*parts, strict=True))
    return math.log1p(large / ordinary)


def _ordinary_and_large(partition: Partition, limit: TargetLimit) -> tuple[int, int]:
    amounts, is_enormous = limit.amounts(partition), limit.is_enormous(partition)
    is_large_loss = is_enormous & (amounts < limit.amount * (_MISTAKE_GAP / _AMOUNT_GAP))
    return exact_sum(amounts[~is_enormous]), exact_sum(amounts[is_large_loss])


def _heaviest_weights(dataset: Dataset) -> Floats | None:
    """Among n rows, a weight is capped at the root of n times the mean of the capped weights.

    Each stratum has its own cap, since a rare class may be given large weights on purpose.
    """
    if dataset.totals.heaviest == 1:
        return None
    sizes = np.sum(list(count_strata(dataset).values()), axis=0)
    ratios = np.maximum(np.sqrt(sizes), _SAFE_WEIGHT) / np.maximum(sizes, 1)
    uncapped = caps = np.full(len(sizes), dataset.totals.heaviest)
    while True:
        parts = dataset.partitions.ask_partitions(partial(_sum_below_caps, caps=caps))
        light_sums, n_capped = np.sum(parts, axis=0)
        # This solves cap = ratio * (light_sum + n_capped * cap).
        room = 1 - ratios * n_capped.astype(np.float64)
        solved = ratios * [rounded(own) for own in light_sums] / np.where(room > 0, room, 1)
        lower = np.where(room > 0, np.minimum(solved, caps), caps)
        if (lower >= caps).all():
            return None if (caps == uncapped)[sizes > 0].all() else caps
        caps = lower


def _sum_below_caps(partition: Partition, caps: Floats) -> Any:
    """For each stratum, the exact sum of the weights within its cap, and how many are above."""
    strata, weights = strata_of(partition), partition.in_training(partition.weights)
    is_capped = weights > moved(caps, partition.xp)[strata]
    n_capped = count_classes(strata[is_capped], len(caps))
    return np.array([exact_sums(weights * ~is_capped, strata, len(caps)), n_capped], object)


def _target_limit(dataset: Dataset, loss: Loss, observations: Observations) -> TargetLimit | None:
    """The limit beyond which a few targets lie, if there is a wide gap below them."""
    per_row = observations.total / dataset.totals.n_rows
    n_not_zero = per_row * sum(sizes[0] for sizes in count_strata(dataset).values())
    most = math.ceil(min(_MOST_ENORMOUS, n_not_zero // _OTHERS_FOR_EACH) / min(per_row, 1))
    if most == 0:
        return None

    def highest(values_of: Callable[[Partition], Floats]) -> Floats:
        question = partial(_highest, values_of=values_of, how_many=most + 1)
        return np.sort(np.concatenate(dataset.partitions.ask_partitions(question)))[-most - 1 :]

    limit = TargetLimit(is_linear=loss.link.name == "identity")
    if limit.is_linear:
        high, low = highest(values_less_offsets)[0], -highest(_negated)[0]
        limit = replace(limit, centre=low / 2 + high / 2)
    amounts = highest(partial(_amount_of_each, limit=limit, observations=observations))
    below_gaps = amounts[:-1][(amounts[1:] / _AMOUNT_GAP > amounts[:-1]) & (amounts[:-1] > 0)]
    if len(below_gaps) == 0:
        return None
    log_level = highest(limit.log_levels)[0] + math.log(_LEVEL_GAP)
    return replace(limit, amount=below_gaps[0] * _AMOUNT_GAP, log_level=log_level)


def _highest(
    partition: Partition, values_of: Callable[[Partition], Floats], how_many: int
) -> Floats:
    values = values_of(partition)
    if len(values) > how_many:
        values = np.partition(values, -how_many)[-how_many:]
    return to_host(values)


def _amount_of_each(partition: Partition, limit: TargetLimit, observations: Observations) -> Floats:
    """Of each observation, as far as it matters: a larger count than this is not a few."""
    if not observations.has_counts:
        return limit.amounts(partition)
    counts = observations.counts(partition)
    repeats = np.minimum(counts, _MOST_ENORMOUS + 1).astype(np.int64)
    return to_host(limit.amounts(partition) / counts).repeat(to_host(repeats))


def _negated(partition: Partition) -> Floats:
    return -values_less_offsets(partition)


def _enormous_rows(dataset: Dataset, limit: TargetLimit) -> list[tuple[int, float]]:
    """Each one's place in the whole table, and its target."""
    parts = dataset.partitions.ask_partitions(partial(_enormous_targets, limit=limit))
    starts = starts_of([summary.n_rows for summary in dataset.summaries]).tolist()
    return [(start + row, y) for start, own in zip(starts, parts, strict=False) for row, y in own]


def _enormous_targets(partition: Partition, limit: TargetLimit) -> list[tuple[int, float]]:
    assert partition.values is not None
    rows = limit.enormous_rows(partition)
    return list(zip(rows.tolist(), partition.values[rows].tolist(), strict=True))


@dataclass(frozen=True)
class _TamedPartitions:
    partitions: Partitions
    taming: Taming

    def tell_partitions(self, step: Callable[[Partition], None]) -> None:
        raise TypeError("a tamed table is only a view, so it takes no steps")

    def ask_partitions(self, question: Callable[[Partition], Answer]) -> list[Answer]:
        return self.partitions.ask_partitions(partial(_ask, question=question, taming=self.taming))


def _ask(partition: Partition, question: Callable[[Partition], Answer], taming: Taming) -> Answer:
    return question(taming.partition(partition))
