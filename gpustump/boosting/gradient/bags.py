"""Dealing the rows into folds. Each bag holds one fold out, and trains on all the others.

A row's fold depends on its place in the whole table, or on its group. So a cluster deals the rows
as one machine does. Where no groups are given, a row and its copies may count as one.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.gradient import NEVER_HELD_OUT, Family
from gpustump.boosting.gradient.copies import hash_rows
from gpustump.boosting.gradient.losses import Loss
from gpustump.data.arrays import Bytes, Integers
from gpustump.data.dataset import Dataset
from gpustump.data.hashing import hash_values, mix
from gpustump.data.partition import Partition
from gpustump.data.totals import count_classes

MAX_BAGS = 64

_USUAL_BAGS = 8
_MOST_BAGGED_VALUES = 2**25  # rows times outputs times bags, each of which takes 20 bytes
_MOST_BAGGED_ROWS = 250_000
_FEWEST_FOLDS = 8
_MOST_FOLD_ROWS = 100_000
_FEW_GROUPS = 4096  # These are dealt evenly. More are dealt by chance, which is even enough.


def default_bag_count(n_rows: int, n_outputs: int) -> int:
    """Bags steady a small table's model. A large one gains too little for their cost."""
    fits = n_rows * n_outputs * _USUAL_BAGS <= _MOST_BAGGED_VALUES
    return _USUAL_BAGS if n_rows <= _MOST_BAGGED_ROWS and fits else 1


@dataclass(frozen=True, eq=False)
class Deal:
    """All that a partition needs to know of the others, to deal its own rows."""

    n_bags: int
    n_folds: int
    seed: int
    by_zeros: bool  # Rows are stratified by class, or else by whether y is zero.
    rows_before: Mapping[int, Integers]  # for each partition, by stratum
    by_groups: bool
    few_groups: NDArray[np.uint64] | None  # the sorted keys of all groups, if they are few

    def held_out_by(self, partition: Partition) -> Bytes:
        """The bag that holds out each of the partition's training rows."""
        if not self.by_groups:
            return self._held_out_by_place(partition)
        keys = _group_keys(partition, self.seed)
        if self.few_groups is not None:
            keys = self.few_groups.searchsorted(keys).astype(np.uint64)
        folds = keys % np.uint64(self.n_folds)
        return np.where(folds < self.n_bags, folds, NEVER_HELD_OUT).astype(np.uint8)

    def _held_out_by_place(self, partition: Partition) -> Bytes:
        """Each run of `n_folds` rows in a stratum gives one to every fold, from a random start."""
        strata, n_folds = _strata(partition, self.by_zeros), self.n_folds
        held_out_by = np.full(len(strata), NEVER_HELD_OUT, np.uint8)
        for stratum, n_before in enumerate(self.rows_before[partition.number].tolist()):
            rows = np.flatnonzero(strata == stratum)
            runs = np.arange(n_before // n_folds, (n_before + len(rows)) // n_folds + 1)
            salt = mix(np.array([self.seed << 16 | stratum], np.uint64))
            first_folds = (mix(runs.astype(np.uint64) ^ salt) % np.uint64(n_folds)).astype(np.int64)
            for bag in range(self.n_bags):
                places = runs * n_folds + (bag - first_folds) % n_folds - n_before
                held_out_by[rows[places[(places >= 0) & (places < len(rows))]]] = bag
        return held_out_by


def plan_deal(dataset: Dataset, loss: Loss, n_bags: int, seed: int, by_groups: bool) -> Deal:
    """Gather what the partitions need."""
    n_rows = dataset.totals.n_rows
    n_folds = max(_FEWEST_FOLDS, n_bags, n_rows // _MOST_FOLD_ROWS)
    if n_bags > max(n_rows, _USUAL_BAGS):
        raise ValueError(f"n_bags={n_bags} is too many for {n_rows} rows; each bag holds some out")
    by_zeros = loss.family == Family.TWEEDIE
    ask = dataset.partitions.ask_partitions
    sizes = np.array(ask(partial(_count_strata, by_zeros=by_zeros)))
    numbers = [summary.number for summary in dataset.summaries]
    rows_before = dict(zip(numbers, sizes.cumsum(axis=0) - sizes, strict=True))

    few_groups = None
    if by_groups:
        keys = np.unique(np.concatenate(ask(partial(_some_groups, seed=seed))))
        if len(keys) < 2:
            raise ValueError("groups has only one group; at least two are needed, to hold one out")
        few_groups = keys if len(keys) <= _FEW_GROUPS else None
    return Deal(n_bags, n_folds, seed, by_zeros, rows_before, by_groups, few_groups)


def _strata(partition: Partition, by_zeros: bool) -> NDArray[np.integer]:
    if by_zeros:
        return (partition.in_training(partition.values) > 0).view(np.uint8)
    return partition.in_training(partition.labels.codes)


def _count_strata(partition: Partition, by_zeros: bool) -> Integers:
    n_strata = 2 if by_zeros else len(partition.labels.classes)
    return count_classes(_strata(partition, by_zeros), n_strata)


def _group_keys(partition: Partition, seed: int) -> NDArray[np.uint64]:
    if partition.inputs.groups is None:
        return mix(hash_rows(partition) ^ np.uint64(seed))
    hashes, n_rows = hash_values(partition.inputs.groups), partition.source.n_rows
    if len(hashes) != n_rows:
        raise ValueError(f"groups has {len(hashes):,} values; expected one per row, {n_rows:,}")
    return mix(mix(partition.in_training(hashes)) ^ np.uint64(seed))


def _some_groups(partition: Partition, seed: int) -> NDArray[np.uint64]:
    return np.unique(_group_keys(partition, seed))[: _FEW_GROUPS + 1]
