"""Row weights and histograms, divided into shards for the threads."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from gpustump.backends.dense import DenseBins
from gpustump.backends.interface import Candidates, Criterion, Profile, Span
from gpustump.backends.numba import crew
from gpustump.backends.numba.compiler import compiled
from gpustump.backends.numba.layout import transpose, uncommon_entries
from gpustump.backends.numba.scan import Search, make_search
from gpustump.backends.numba.update import NOT_DENSE, NOT_SPARSE, Dense
from gpustump.backends.plans import PLAN, Plans, lay_out_weights
from gpustump.backends.sparse import SparseBins, with_zero_bins
from gpustump.data.arrays import Floats, Integers
from gpustump.data.edges import MAX_BINS

_CELLS_PER_THREAD = 250_000  # A round on fewer is quicker than sharing it.
_CELLS_PER_SHARD_BIN = 8  # Each shard adds a histogram that every scan must read.

_NO_INTEGERS = np.empty(0, np.int64)
_NO_SEARCH = Search(
    np.empty(0, np.int8), np.empty((2, 0), bool), np.empty(0, bool), np.empty(0), 0.0, False
)


@cache
def _kernels() -> tuple[Any, ...]:
    """The entry points of `work`, `describe` and `post`, which skip Numba's typing of each call.

    They check nothing, so every Job must have exactly the types given here.
    """
    integers, floats = types.int64, types.float64
    fields = (
        numba.typeof(NOT_DENSE), numba.typeof(NOT_SPARSE), integers[::1], integers[:, ::1],
        floats[::1], integers[:, :, :, ::1], integers[:], floats[:, :, :], floats[:, :],
        numba.typeof(_NO_SEARCH), integers[::1], floats[:, ::1], integers[::1],
    )  # fmt: skip
    job = types.NamedTuple(fields, crew.Job)
    signatures = {
        crew.work: (job, integers, integers),
        crew.describe: (job, integers, integers, integers[:, ::1], floats[::1]),
        crew.post: (integers[::1], integers),
    }
    return tuple(compiled(f, *kinds).get_overload(kinds) for f, kinds in signatures.items())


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
            # Reserved before the weights, this can take the space that the unsorted bins have left.
            by_feature = np.empty(bins.by_row.shape[::-1], np.uint8)
            dense, sparse = Dense(bins.by_row, by_feature), NOT_SPARSE
        threads, offsets = bins.threads, bins.offsets
        self.threads = threads
        self._prepared = isinstance(bins, SparseBins)
        self._crew: _Crew | None = None  # that starts on updates before the scan
        self.plans = Plans(np.zeros(len(spans), PLAN), units)
        row_weights, span_table = lay_out_weights(np, spans, weights)

        n_bins, n_rows = int(offsets[-1]), max(span.stop for span in spans)
        cells = (dense.by_row.size + len(sparse.cells) + 8 * n_rows) * len(row_weights) // n_rows
        self.n_threads = max(
            1, min(threads.count, (cells + 8 * len(spans) * n_bins) // _CELLS_PER_THREAD)
        )
        # The fewest shards that give every thread about the same number of tasks.
        n_shards = self.n_threads // np.gcd(self.n_threads, len(spans))
        n_shards = min(n_shards, -(-8 * self.n_threads // len(spans)))
        n_shards = max(1, min(n_shards, cells // (len(spans) * n_bins * _CELLS_PER_SHARD_BIN)))
        shards = np.zeros((len(spans), n_shards, 2, n_bins + 1), np.int64)
        plans = self.plans.features, self.plans.factors, self.plans.scales
        self.job = crew.Job(
            dense, sparse, offsets, span_table, row_weights, shards, *plans,
            _NO_SEARCH, np.zeros(1, np.int64), np.empty((len(spans), 0)), _NO_INTEGERS,
        )  # fmt: skip

    def reweight(self, booster: int, feature: int, factors: Floats) -> None:
        self._prepare()
        self.plans.reweight(booster, feature, factors)
        if self._crew is not None:
            self._crew.post(booster)

    def histograms(self) -> Integers:
        if self._crew is not None:  # It may have started on the updates.
            self._crew.run_round()
        else:
            with closing(_Crew(self, self.job)) as updater:
                updater.run_round()
        sums = self.job.shards.sum(axis=1)
        if len(zero_bins := self.job.sparse.zero_bins):
            return with_zero_bins(sums, self.job.offsets, zero_bins)
        return sums[:, :, :-1]

    def scanner(self, candidates: Candidates, criterion: Criterion) -> "NumbaScanner":
        self._prepare()
        scanner = NumbaScanner(self, candidates, criterion)
        if self.n_threads > 1 and len(self.job.spans) > 1:
            self._crew = scanner
        return scanner

    def _prepare(self) -> None:
        """Lay a dense table out for many rounds, which counting rows for a tree never needs."""
        if self._prepared:
            return
        job, self._prepared = self.job, True
        transpose(job.dense, self.threads)
        entries = uncommon_entries(job.dense.by_row, job.offsets, self.threads)
        if len(entries.zero_bins):  # From here on, a common bin is the total minus the others.
            job.shards[..., -1] = job.shards[..., : job.offsets[1]].sum(axis=-1)
            job.shards[..., job.offsets[:-1] + entries.zero_bins] = 0
            self.job = job._replace(sparse=entries)


class _Crew:
    """The calling thread and its helpers, for one job."""

    def __init__(self, weights: NumbaWeights, job: crew.Job) -> None:
        n_boosters, n_shards = job.shards.shape[:2]
        n_tasks = n_boosters * (n_shards + len(job.chunks) - 1)
        self._job = job._replace(board=np.zeros(crew.CLAIMS + crew.LINE * n_tasks, np.int64))
        self._work, self._describe, self._post = _kernels()
        self._plans = weights.plans
        self._threads = weights.threads
        self._n_threads = min(weights.n_threads, n_tasks)
        self._helpers: dict[int, Future[int]] = {}
        self._n_started = 0
        self._n_gone = 0
        self._n_posted = 0

    def run_round(self) -> None:
        """Apply the waiting updates, then scan."""
        if self._n_started - self._n_gone < self._n_threads - 1:
            self._call_helpers()
        self._n_gone = self._work(self._job, 0, self._n_threads)
        self._plans.clear()
        self._n_posted += len(self._job.spans) + 1

    def post(self, booster: int) -> None:
        """Let the helpers start on the next round's updates, up to this booster's."""
        self._post(self._job.board, self._n_posted + booster + 1)

    def close(self) -> None:
        self._job.board[crew.POSTED] = crew.DISMISSED

    def _call_helpers(self) -> None:
        for thread in range(1, self._n_threads):
            if thread not in self._helpers or self._helpers[thread].done():
                self._helpers[thread] = self._threads.submit(
                    self._work, self._job, thread, self._n_threads
                )
                self._n_started += 1


class NumbaScanner(_Crew):
    """Applies all boosters' waiting updates and scans their histograms."""

    def __init__(self, weights: NumbaWeights, candidates: Candidates, criterion: Criterion) -> None:
        offsets, n_boosters = candidates.offsets, len(weights.job.spans)
        search = make_search(candidates, criterion)
        n_chunks = weights.job.shards.shape[1] if n_boosters > 1 else weights.n_threads
        chunks = np.unique(offsets.searchsorted(np.linspace(0, offsets[-1], n_chunks + 1)))
        self._costs = np.empty((n_boosters, len(search.kinds)))
        self._n_bins = np.diff(offsets).tolist()
        self._profile = np.empty((4, MAX_BINS), np.int64), np.empty(2 * MAX_BINS)
        self._views: dict[int, Profile] = {}
        super().__init__(
            weights, weights.job._replace(search=search, chunks=chunks, lowest=self._costs)
        )

    def scan(self, scales: Sequence[Sequence[float]]) -> Floats:
        self._plans.scales[:] = scales
        self.run_round()
        return self._costs

    def profile(self, booster: int, feature: int) -> Profile:
        sums, costs = self._profile
        self._describe(self._job, booster, feature, sums, costs)
        n_bins = self._n_bins[feature]
        if n_bins not in self._views:
            self._views[n_bins] = Profile(sums[:2, :n_bins], costs[: 2 * n_bins])
        return self._views[n_bins]

    def constrain(self, bin: int, direction: int) -> None:
        self._job.search.directions[bin] = direction
