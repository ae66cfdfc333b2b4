"""Row weights and histograms, divided into shards for the threads."""

import math
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from gpustump.backends.dense import DenseBins
from gpustump.backends.numba import crew
from gpustump.backends.numba.across_lanes import padded_zeros
from gpustump.backends.numba.job import Job
from gpustump.backends.numba.layout import laid_out, transposed, uncommon_entries
from gpustump.backends.numba.scan import Search, make_search
from gpustump.backends.numba.scanner import NumbaScanner
from gpustump.backends.numba.update import (
    NO_TABLE,
    NOT_DENSE,
    NOT_SPARSE,
    Dense,
    Packing,
    make_scratch,
)
from gpustump.backends.plans import Plans, lay_out_weights
from gpustump.backends.seam import Candidates, Span, StumpCriterion
from gpustump.backends.sparse import SparseBins, with_zero_bins
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Floats, Integers

_CELLS_PER_THREAD = 250_000  # A round on fewer is quicker than sharing it.
_CELLS_PER_SHARD_BIN = 8  # Each shard adds a histogram that every scan must read.
_FEWEST_PACKED_ROWS = 4096  # in a shard, to repay unpacking its sums in every round
_MANY_BOOSTERS = 6  # Just filling their histograms repays listing the uncommon cells.

_NO_SEARCH = Search(
    np.empty(0, np.int8), np.empty((2, 0), bool), np.empty(0, bool), np.empty(0), 0.0, False
)


class NumbaWeights:
    """Each shard of a booster's rows has its own histogram, which one thread updates at a time."""

    def __init__(
        self,
        bins: DenseBins | SparseBins,
        spans: Sequence[Span],
        weights: Floats | None,
        units: Floats,
    ) -> None:
        if isinstance(bins, SparseBins):
            dense, sparse = NOT_DENSE, bins.entries()
        else:
            dense, sparse = Dense(bins.by_row, Packing.none(bins.offsets), NO_TABLE), NOT_SPARSE
        self._threads = bins.threads
        self._prepared = isinstance(bins, SparseBins)
        n_boosters, n_bins = len(spans), int(bins.offsets[-1])
        factors, scales = np.zeros((n_boosters, 2, MAX_BINS)), np.zeros((n_boosters, 2))
        self._plans = Plans(factors, scales, np.zeros(n_boosters, np.int64), units)
        row_weights, span_table = lay_out_weights(np, spans, weights)

        n_rows = max(span.stop for span in spans)
        cells = (dense.by_row.size + len(sparse.cells) + 8 * n_rows) * len(row_weights) // n_rows
        n_threads, n_shards = _share_out(cells, n_boosters, n_bins, self._threads.count)
        self._job = Job(
            dense=dense,
            sparse=sparse,
            offsets=np.array(bins.offsets, np.int64),
            spans=span_table,
            weights=row_weights,
            shards=padded_zeros((n_boosters, n_shards, 2, n_bins + 1)),
            features=self._plans.features,
            factors=factors,
            scales=scales,
            search=_NO_SEARCH,
            chunks=np.zeros(1, np.int64),
            lowest=np.empty((n_boosters, 0)),
            n_tasks=np.empty(0, np.int64),
            board=np.empty(0, np.int64),
            is_helping=np.empty(0, bool),
            scratch=make_scratch(n_threads),
            sums=np.empty((n_threads, 4, MAX_BINS), np.int64),
            costs=np.empty((n_threads, 2, MAX_BINS)),
        )
        if n_boosters >= _MANY_BOOSTERS and not self._has_entries():
            self._list_uncommon_cells()

    def reweight(self, booster: int, feature: int, factors: Floats) -> None:
        if self._plans.is_waiting(booster):
            self._update()
        self._prepare()
        self._plans.reweight(booster, feature, factors)

    def histograms(self) -> Integers:
        self._update()
        shards, zero_bins = self._job.shards, self._job.sparse.zero_bins
        sums = shards.sum(axis=1) if shards.shape[1] > 1 else shards[:, 0]
        if len(zero_bins):
            return with_zero_bins(sums, self._job.offsets, zero_bins)
        return sums[:, :, :-1].copy()

    def scanner(self, candidates: Candidates, criterion: StumpCriterion) -> NumbaScanner:
        self._prepare()
        return NumbaScanner(self._job, self._threads, make_search(candidates, criterion))

    def _update(self) -> None:
        """Apply the waiting updates."""
        with closing(crew.Crew(self._job, self._threads)) as updater:
            updater.run_round()

    def _prepare(self) -> None:
        """Lay a dense table out for many rounds, which counting rows for a tree never needs."""
        if self._prepared:
            return
        self._prepared = True
        if len(self._job.spans) < _MANY_BOOSTERS:  # Otherwise this was done at the start.
            self._list_uncommon_cells()
        job = self._job
        if self._has_entries():
            dense = transposed(job.dense, self._threads)
        else:
            may_pack = len(job.dense.by_row) >= _FEWEST_PACKED_ROWS * job.shards.shape[1]
            dense = laid_out(job.dense, may_pack, self._threads)
        self._job = job._replace(dense=dense)

    def _has_entries(self) -> bool:
        return len(self._job.sparse.row_starts) > 0

    def _list_uncommon_cells(self) -> None:
        """Add a dense table as sparse entries from now on, if it has few enough."""
        job = self._job
        entries = uncommon_entries(job.dense.by_row, job.offsets, self._threads)
        if len(entries.zero_bins):  # From here on, a common bin is the total minus the others.
            job.shards[..., -1] = job.shards[..., : job.offsets[1]].sum(axis=-1)
            job.shards[..., job.offsets[:-1] + entries.zero_bins] = 0
            self._job = job._replace(sparse=entries)


def _share_out(cells: int, n_boosters: int, n_bins: int, most_threads: int) -> tuple[int, int]:
    """How many threads a round on this many cells repays, and into how many shards to cut rows."""
    work = cells + 8 * n_boosters * n_bins
    n_threads = max(1, min(most_threads, work // _CELLS_PER_THREAD))
    # The fewest shards that give every thread about the same number of tasks.
    for_equal_shares = n_threads // math.gcd(n_threads, n_boosters)
    for_eight_tasks_each = math.ceil(8 * n_threads / n_boosters)
    worth_scanning = cells // (n_boosters * n_bins * _CELLS_PER_SHARD_BIN)
    return n_threads, max(1, min(for_equal_shares, for_eight_tasks_each, worth_scanning))
