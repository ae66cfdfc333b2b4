"""The Python side of a round: keeping the helper threads at work, and calling the kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from gpustump.backends.interface import Profile
from gpustump.backends.numba import crew
from gpustump.backends.numba.compiler import run_compiled
from gpustump.backends.numba.rows import CompilingRows
from gpustump.backends.numba.scan import Search
from gpustump.backends.numba.update import make_scratch
from gpustump.backends.rows import Result, WeightedRows
from gpustump.backends.threads import Threads
from gpustump.data.arrays import Floats, Integers
from gpustump.data.edges import MAX_BINS

# Each team has scratch of its own, so very many boosters share teams.
_MOST_TEAMS = 32
_TEAMS_PER_THREAD = 4


class Crew:
    """The calling thread and its helpers, for one job."""

    def __init__(self, job: crew.Job, threads: Threads) -> None:
        n_boosters, n_shards = job.shards.shape[:2]
        n_tasks = n_boosters * (n_shards + len(job.chunks) - 1)
        board = np.zeros(crew.CLAIMS + crew.LINE * n_tasks, np.int64)
        self.job = job._replace(board=board, is_helping=np.zeros(len(job.sums), bool))
        self.threads = threads
        self.n_threads = min(len(job.sums), n_tasks)

    def run_round(self) -> None:
        """Apply the waiting updates, then scan."""
        self.call_helpers()
        run_compiled(crew.work, self.job, 0)

    def close(self) -> None:
        self.job.board[crew.ROUND] = crew.DISMISSED

    def call_helpers(self) -> None:
        """Start the helpers that have not started, or have left for want of rounds."""
        for thread in range(1, self.n_threads):
            if not self.job.is_helping[thread]:
                self.job.is_helping[thread] = True
                self.threads.submit(run_compiled, crew.work, self.job, thread)


class NumbaScanner(Crew):
    """Applies all boosters' waiting updates and scans their histograms."""

    def __init__(self, job: crew.Job, threads: Threads, search: Search) -> None:
        n_boosters, n_shards = job.shards.shape[:2]
        chunks = _even_chunks(job.offsets, n_shards if n_boosters > 1 else len(job.sums))
        lowest = np.empty((n_boosters, len(search.kinds)))
        super().__init__(job._replace(search=search, chunks=chunks, lowest=lowest), threads)

    def scan(self, scales: Sequence[Sequence[float]]) -> Floats:
        self.job.scales[:] = scales
        self.run_round()
        return self.job.lowest

    def profile(self, booster: int, feature: int) -> Profile:
        histogram, costs = np.empty((2, MAX_BINS), np.int64), np.empty(2 * MAX_BINS)
        run_compiled(crew.describe, self.job, booster, feature, histogram, costs)
        n_bins = self.job.offsets[feature + 1] - self.job.offsets[feature]
        return Profile(histogram[:, :n_bins], costs[: 2 * n_bins])

    def constrain(self, bin: int, direction: int) -> None:
        self.job.search.directions[bin] = direction

    def teams(self, rows: WeightedRows, n_rounds: int) -> list[WeightedRows]:
        """As `CompilingScanner.teams`.

        Unless a booster's rows are shared among threads, it does best on one thread of its own: it
        waits for no other, and its histograms stay in the cache.
        """
        n_boosters, n_shards = self.job.shards.shape[:2]
        if n_boosters == 1 or n_shards > 1:
            return [NumbaRows(rows, self, rows.boosters)]
        n_teams = min(n_boosters, max(_MOST_TEAMS, _TEAMS_PER_THREAD * self.threads.count))
        bounds = [n_boosters * team // n_teams for team in range(n_teams + 1)]
        teams = [range(first, stop) for first, stop in pairwise(bounds)]
        return [NumbaRows(rows, self._for_one_thread(team), team) for team in teams]

    def _for_one_thread(self, boosters: range) -> "NumbaScanner":
        job, own = self.job, slice(boosters.start, boosters.stop)
        job = job._replace(
            spans=job.spans[own],
            shards=job.shards[own],
            features=job.features[own],
            factors=job.factors[own],
            scales=job.scales[own],
            scratch=make_scratch(1),
            sums=np.empty_like(job.sums[:1]),
            costs=np.empty_like(job.costs[:1]),
        )
        return NumbaScanner(job, self.threads, job.search)


class NumbaRows(CompilingRows):
    """The rows of some boosters, with the helper threads at hand throughout a kernel."""

    def __init__(self, rows: WeightedRows, scanner: NumbaScanner, boosters: range) -> None:
        first_histograms = rows.first_histograms[boosters.start : boosters.stop]
        super().__init__(rows.weights, scanner, rows.branchings, first_histograms)
        self.use_scanner(scanner.job, scanner.job.scales, scanner.job.lowest)
        self.boosters = boosters
        self.teams_at_once = max(1, scanner.threads.count // scanner.n_threads)
        self.side_by_side = partial(scanner.threads.map, most=self.teams_at_once)
        self._crew = scanner

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        self._crew.call_helpers()
        return super().run(function, *arguments)


def _even_chunks(offsets: Integers, n_chunks: int) -> Integers:
    """Where to part the features so that each chunk has about as many bins."""
    n_bins = int(offsets[-1])
    starts = offsets.searchsorted([n_bins * chunk // n_chunks for chunk in range(n_chunks + 1)])
    return np.array(sorted(set(starts.tolist())), np.int64)
