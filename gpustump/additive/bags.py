"""Dealing the rows into folds. Each bag holds one fold out, and trains on all the others.

A row's fold depends on its place in the whole table, or on its group. So a cluster deals the rows
as one machine does. Where no groups are given, a row and its copies are a group, and a row that
is a count is divided among the folds.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gpustump.additive.observations import Observations, count_strata, strata_of
from gpustump.backends.additive import NEVER_HELD_OUT
from gpustump.binning.dataset import Dataset
from gpustump.inputs.arrays import Bytes, Floats, Integers, moved, to_host
from gpustump.inputs.hashing import Hashes, hash_values, mix
from gpustump.inputs.partition import Partition

MAX_BAGS = 64

_USUAL_BAGS = 8
_MOST_BAGGED_VALUES = 2**25  # rows times outputs times bags, each of which takes 20 bytes
_MOST_BAGGED_ROWS = 250_000
_FEWEST_FOLDS = 8
_MOST_FOLD_ROWS = 100_000
_FEW_GROUPS = 4096  # These are dealt evenly. More are dealt by chance, which is even enough.


def default_bag_count(n_rows: int, observations: Observations, n_outputs: int) -> int:
    """Bags steady a small table's model. A large one gains too little for their cost."""
    if observations.has_counts:
        n_rows = min(n_rows * _FEWEST_FOLDS, int(observations.total))
    fits = n_rows * n_outputs * _USUAL_BAGS <= _MOST_BAGGED_VALUES
    return _USUAL_BAGS if min(n_rows, observations.total) <= _MOST_BAGGED_ROWS and fits else 1


class Pieces(NamedTuple):
    """A partition's training rows as boosting holds them. A count has a piece in each fold."""

    rows: Integers | None  # each piece's place among those rows; None if each is one piece
    counts: Floats  # of observations
    held_out_by: Bytes


@dataclass(frozen=True, eq=False)
class Deal:
    """All that a partition needs to know of the others, to deal its own rows."""

    n_bags: int
    n_folds: int
    seed: int
    observations: Observations
    rows_before: Mapping[int, Integers]  # for each partition, by stratum
    by_groups: bool
    few_groups: Hashes | None  # the sorted keys of all groups, if they are few

    def pieces(self, partition: Partition) -> Pieces:
        """The partition's training rows, and the bag that holds out each."""
        counts = self.observations.counts(partition)
        if self.by_groups:
            return Pieces(None, counts, self._held_out_by_group(partition))
        if self.observations.has_counts:
            pieces = self._divide(to_host(counts), int(self.rows_before[partition.number].sum()))
            return Pieces(*(moved(array, partition.xp) for array in pieces))
        return Pieces(None, counts, self._held_out_by_place(partition))

    def _divide(self, counts: Floats, first_row: int) -> Pieces:
        """Each observation falls into a fold by chance. Even shares would hide the noise."""
        from scipy.stats import binom  # It is slow to import.

        keys = mix(np.arange(first_row, first_row + len(counts), dtype=np.uint64))
        by_fold, left = np.zeros((len(counts), self.n_bags + 1)), counts
        for bag in range(self.n_bags):
            keys = mix(keys ^ np.uint64(self.seed))
            uniforms = ((keys >> np.uint64(12)) + 0.5) / 2**52
            by_fold[:, bag] = binom.ppf(uniforms, left, 1 / (self.n_folds - bag))
            left = left - by_fold[:, bag]
        by_fold[:, -1] = left
        rows, folds = np.nonzero(by_fold)
        return Pieces(rows, by_fold[rows, folds], self._bags_of(folds))

    def _held_out_by_group(self, partition: Partition) -> Bytes:
        keys = _group_keys(partition, self.seed)
        if self.few_groups is not None:
            keys = np.searchsorted(moved(self.few_groups, partition.xp), keys).astype(np.uint64)
        return self._bags_of(keys % np.uint64(self.n_folds))

    def _bags_of(self, folds: Integers | Hashes) -> Bytes:
        return np.where(folds < self.n_bags, folds, NEVER_HELD_OUT).astype(np.uint8)

    def _held_out_by_place(self, partition: Partition) -> Bytes:
        """Each run of `n_folds` rows in a stratum gives one to every fold, from a random start."""
        xp, strata, n_folds = partition.xp, strata_of(partition), self.n_folds
        bags = xp.arange(self.n_bags)
        held_out_by = xp.full(len(strata), NEVER_HELD_OUT, np.uint8)
        for stratum, n_before in enumerate(self.rows_before[partition.number].tolist()):
            rows = np.flatnonzero(strata == stratum)
            runs = xp.arange(n_before // n_folds, (n_before + len(rows)) // n_folds + 1)
            salt = mix(np.array([self.seed << 16 | stratum], np.uint64))[0]
            first_folds = (mix(runs.astype(np.uint64) ^ salt) % np.uint64(n_folds)).astype(np.int64)
            places = runs * n_folds + (bags[:, None] - first_folds) % n_folds - n_before
            is_here = (places >= 0) & (places < len(rows))  # (bags, runs)
            held_out_by[rows[places[is_here]]] = np.nonzero(is_here)[0].astype(np.uint8)
        return held_out_by


def plan_deal(
    dataset: Dataset, observations: Observations, n_bags: int, seed: int, has_groups: bool
) -> Deal:
    """Gather what the partitions need."""
    n_rows = dataset.totals.n_rows
    n_folds = max(_FEWEST_FOLDS, n_bags, int(min(n_rows, observations.total)) // _MOST_FOLD_ROWS)
    if n_bags > max(n_rows, observations.total, _USUAL_BAGS):
        raise ValueError(f"n_bags={n_bags} is too many for {n_rows} rows; each bag holds some out")
    by_partition = count_strata(dataset)
    sizes = np.array(list(by_partition.values()))
    rows_before = dict(zip(by_partition, sizes.cumsum(axis=0) - sizes, strict=True))

    ask, by_groups = dataset.partitions.ask_partitions, has_groups or observations.has_copies
    few_groups = None
    if by_groups:
        keys = np.unique(np.concatenate(ask(partial(_some_groups, seed=seed))))
        if len(keys) < 2:
            raise ValueError("groups has only one group; at least two are needed, to hold one out")
        few_groups = keys if len(keys) <= _FEW_GROUPS else None
    return Deal(n_bags, n_folds, seed, observations, rows_before, by_groups, few_groups)


def _group_keys(partition: Partition, seed: int) -> Hashes:
    if partition.inputs.groups is None:
        return mix(Observations.keys(partition) ^ np.uint64(seed))
    hashes, n_rows = hash_values(partition.inputs.groups), partition.source.n_rows
    if len(hashes) != n_rows:
        raise ValueError(f"groups has {len(hashes):,} values; expected one per row, {n_rows:,}")
    return mix(mix(partition.in_training(moved(hashes, partition.xp))) ^ np.uint64(seed))


def _some_groups(partition: Partition, seed: int) -> Hashes:
    return to_host(np.unique(_group_keys(partition, seed))[: _FEW_GROUPS + 1])
