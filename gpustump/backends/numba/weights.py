"""Row weights and histograms, divided into shards for the threads."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from gpustump.backends.interface import Candidates, Criterion, Profile, Span
from gpustump.backends.numba import crew
from gpustump.backends.numba.compiler import compiled
from gpustump.backends.numba.locate import transpose_block
from gpustump.backends.numba.scan import MISSING_RIGHT, NOMINAL, Search
from gpustump.backends.numba.update import Dense
from gpustump.backends.plans import PLAN, Plans, lay_out_weights
from gpustump.backends.sparse import Entries, with_zero_bins
from gpustump.backends.threads import Threads
from gpustump.data.arrays import Floats, Integers
from gpustump.data.edges import MAX_BINS
from gpustump.data.table import row_slices

_TRANSPOSED_CELLS = 1 << 20
_CELLS_PER_THREAD = 40_000  # A round on fewer is quicker than sharing it.
_CELLS_PER_SHARD_BIN = 8  # Each shard adds a histogram that every scan must read.

_NO_BYTES = np.empty(0, np.uint8)
_NO_INDICES = np.empty(0, np.uint32)
_NO_INTEGERS = np.empty(0, np.int64)
NOT_DENSE = Dense(_NO_BYTES.reshape(0, 0), _NO_BYTES.reshape(0, 0))
NOT_SPARSE = Entries(_NO_INTEGERS, _NO_INDICES, _NO_INTEGERS, _NO_INDICES, _NO_BYTES, _NO_BYTES)
_NO_SEARCH = Search(_NO_BYTES, np.empty((2, 0), bool), False, _NO_INTEGERS, 0.0)


@cache
def _kernels() -> tuple[Any, Any]:
    """The entry points of `work` and `describe`, which skip Numba's typing of each call.

    They check nothing, so every Job must have exactly the types given here.
    """
    integers, floats = types.int64, types.float64
    fields = (
        numba.typeof(NOT_DENSE), numba.typeof(NOT_SPARSE), integers[::1], integers[:, ::1],
        floats[::1], integers[:, :, :, ::1], integers[:], floats[:, :, :], floats[:, :],
        numba.typeof(_NO_SEARCH), integers[::1], integers[:, ::1], integers[::1],
    )  # fmt: skip
    job = types.NamedTuple(fields, crew.Job)
    signatures = {
        crew.work: (job, integers, integers),
        crew.describe: (job, integers, integers, integers[:, ::1], floats[::1]),
    }
    work, describe = (compiled(f, *kinds).get_overload(kinds) for f, kinds in signatures.items())
    return work, describe


class NumbaWeights:
    """Each shard of a booster's rows has its own histogram, which one thread updates at a time."""

    def __init__(
        self,
        threads: Threads,
        dense: Dense,
        sparse: Entries,
        offsets: Integers,
        spans: Sequence[Span],
        weights: Floats | None,
        units: Floats,
    ) -> None:
        self.threads = threads
        self.plans = Plans(np.zeros(len(spans), PLAN), units)
        self._transposed = False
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
            _NO_SEARCH, np.zeros(1, np.int64), np.empty((len(spans), 0), np.int64), _NO_INTEGERS,
        )  # fmt: skip

    def reweight(self, booster: int, feature: int, factors: Floats) -> None:
        self._transpose()
        self.plans.reweight(booster, feature, factors)

    def histograms(self) -> Integers:
        updater = _Crew(self, self.job)
        try:
            updater.run_round()
        finally:
            updater.close()
        sums = self.job.shards.sum(axis=1)
        if len(zero_bins := self.job.sparse.zero_bins):
            return with_zero_bins(sums, self.job.offsets, zero_bins)
        return sums[:, :, :-1]

    def scanner(self, candidates: Candidates, criterion: Criterion) -> "NumbaScanner":
        self._transpose()
        return NumbaScanner(self, candidates, criterion)

    def _transpose(self) -> None:
        """Fill `by_feature`, which counting rows, as a tree does, never needs."""
        if self._transposed:
            return
        by_row, by_feature = self.job.dense
        matrix, index = types.uint8[:, ::1], types.int64
        kernel = compiled(transpose_block, matrix, index, index, matrix)
        blocks = row_slices(len(by_row), len(by_feature), _TRANSPOSED_CELLS)
        self.threads.map(lambda rows: kernel(by_row, rows.start, rows.stop, by_feature), blocks)
        self._transposed = True


class _Crew:
    """The calling thread and its helpers, for one job."""

    def __init__(self, weights: NumbaWeights, job: crew.Job) -> None:
        n_boosters, n_shards = job.shards.shape[:2]
        n_tasks = n_boosters * (n_shards + len(job.chunks) - 1)
        self._job = job._replace(board=np.zeros(crew.CLAIMS + crew.LINE * n_tasks, np.int64))
        self._work, self._describe = _kernels()
        self._plans = weights.plans
        self._threads = weights.threads
        self._n_threads = min(weights.n_threads, n_tasks)
        self._helpers: dict[int, Future[int]] = {}
        self._n_started = 0
        self._n_gone = 0

    def run_round(self) -> None:
        """Apply the waiting updates, then scan."""
        if self._n_started - self._n_gone < self._n_threads - 1:
            self._call_helpers()
        self._n_gone = self._work(self._job, 0, self._n_threads)
        self._plans.clear()

    def close(self) -> None:
        self._job.board[crew.ROUND] = crew.DISMISSED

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
        either_side = np.logical_or.reduceat(candidates.allowed[:, 1], offsets[:-1])
        kinds = np.where(candidates.nominal, NOMINAL, MISSING_RIGHT + either_side).astype(np.uint8)
        allowed, exponential = candidates.allowed.T.copy(), criterion == Criterion.EXPONENTIAL
        directions = np.zeros(len(kinds), np.int64)
        if candidates.directions is not None:
            directions[:] = candidates.directions
        search = Search(kinds, allowed, exponential, directions, float(candidates.smoothing))
        n_chunks = weights.job.shards.shape[1] if n_boosters > 1 else weights.n_threads
        chunks = np.unique(offsets.searchsorted(np.linspace(0, offsets[-1], n_chunks + 1)))
        self._costs = np.empty((n_boosters, len(kinds)))
        self._n_bins = np.diff(offsets).tolist()
        self._profile = Profile(np.empty((2, MAX_BINS), np.int64), np.empty(2 * MAX_BINS))
        self._views: dict[int, Profile] = {}
        lowest = self._costs.view(np.int64)
        super().__init__(weights, weights.job._replace(search=search, chunks=chunks, lowest=lowest))

    def scan(self, scales: Sequence[Sequence[float]]) -> Floats:
        self._plans.scales[:] = scales
        self.run_round()
        return self._costs.copy()

    def profile(self, booster: int, feature: int) -> Profile:
        histogram, costs = self._profile
        self._describe(self._job, booster, feature, histogram, costs)
        n_bins = self._n_bins[feature]
        if n_bins not in self._views:
            self._views[n_bins] = Profile(histogram[:, :n_bins], costs[: 2 * n_bins])
        return self._views[n_bins]
