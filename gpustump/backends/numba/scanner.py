"""The Python side of a round: keeping the helper threads at work, and calling the kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.branching import Branchings
from gpustump.backends.interface import Candidates, Profile, StumpCriterion, Weights
from gpustump.backends.numba import crew
from gpustump.backends.numba.compiler import run_compiled
from gpustump.backends.numba.rows import CompiledRows, describe, register_portable_functions
from gpustump.backends.numba.scan import make_search
from gpustump.backends.portable import Numbers
from gpustump.backends.rows import Result, WeightedRows
from gpustump.backends.threads import Threads
from gpustump.data.arrays import Floats, Integers
from gpustump.data.edges import MAX_BINS


class Crew:
    """The calling thread and its helpers, for one job."""

    def __init__(self, job: crew.Job, threads: Threads) -> None:
        n_boosters, n_shards = job.shards.shape[:2]
        n_tasks = n_boosters * (n_shards + len(job.chunks) - 1)
        board = np.zeros(crew.CLAIMS + crew.LINE * n_tasks, np.int64)
        self.job = job._replace(board=board, is_helping=np.zeros(len(job.sums), bool))
        self._threads = threads
        self._n_threads = min(len(job.sums), n_tasks)

    def run_round(self) -> None:
        """Apply the waiting updates, then scan."""
        self.call_helpers()
        run_compiled(crew.work, self.job, 0)

    def close(self) -> None:
        self.job.board[crew.ROUND] = crew.DISMISSED

    def call_helpers(self) -> None:
        """Start the helpers that have not started, or have left for want of rounds."""
        for thread in range(1, self._n_threads):
            if not self.job.is_helping[thread]:
                self.job.is_helping[thread] = True
                self._threads.submit(run_compiled, crew.work, self.job, thread)


class NumbaScanner(Crew):
    """Applies all boosters' waiting updates and scans their histograms."""

    def __init__(
        self, job: crew.Job, threads: Threads, candidates: Candidates, criterion: StumpCriterion
    ) -> None:
        n_boosters, n_shards = job.shards.shape[:2]
        n_chunks = n_shards if n_boosters > 1 else len(job.sums)
        chunks = np.unique(job.offsets.searchsorted(np.linspace(0, job.offsets[-1], n_chunks + 1)))
        lowest = np.empty((n_boosters, len(candidates.nominal)))
        search = make_search(candidates, criterion)
        super().__init__(job._replace(search=search, chunks=chunks, lowest=lowest), threads)

    def scan(self, scales: Sequence[Sequence[float]]) -> Floats:
        self.job.scales[:] = scales
        self.run_round()
        return self.job.lowest

    def profile(self, booster: int, feature: int) -> Profile:
        costs = np.empty(2 * MAX_BINS)
        run_compiled(describe, self.job, booster, feature, costs)
        n_bins = self.job.offsets[feature + 1] - self.job.offsets[feature]
        return Profile(self.job.sums[0, :2, :n_bins], costs[: 2 * n_bins])

    def constrain(self, bin: int, direction: int) -> None:
        self.job.search.directions[bin] = direction

    def rows(
        self, weights: Weights, branchings: Branchings, first_histograms: Integers
    ) -> "NumbaRows":
        """As `CompilingScanner.rows`."""
        return NumbaRows(weights, self, branchings, first_histograms)


class NumbaRows(WeightedRows):
    """Runs a portable function as one kernel, with the helper threads at hand throughout."""

    def __init__(
        self,
        weights: Weights,
        scanner: NumbaScanner,
        branchings: Branchings,
        first_histograms: Integers,
    ) -> None:
        super().__init__(weights, scanner, branchings, first_histograms)
        register_portable_functions()
        self._crew = scanner
        self.scales = scanner.job.scales
        self._compiled = CompiledRows(
            scanner.job,
            self.scales,
            np.ascontiguousarray(first_histograms),
            np.array(branchings.candidates.nominal),
            branchings.category_branches,
            np.empty(2 * MAX_BINS),
        )

    def to_numbers(self, array: NDArray[Any]) -> Numbers:
        return array.copy()

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        self._crew.call_helpers()
        return run_compiled(function, self._compiled, *arguments)
