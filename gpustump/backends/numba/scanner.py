"""Scanning on the CPU, and dividing the boosters among the threads."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gpustump.backends.numba import crew
from gpustump.backends.numba.compiler import run_compiled
from gpustump.backends.numba.crew_rows import CrewRows
from gpustump.backends.numba.job import Job, describe
from gpustump.backends.numba.scan import Search
from gpustump.backends.numba.update import make_scratch
from gpustump.backends.rows import WeightedRows
from gpustump.backends.seam import Profile
from gpustump.backends.threads import Threads
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Floats, Integers

# Each team has scratch of its own, so very many boosters share teams.
_MOST_TEAMS = 32
_TEAMS_PER_THREAD = 4


class NumbaScanner:
    """Applies all boosters' waiting updates and scans their histograms."""

    def __init__(self, job: Job, threads: Threads, search: Search) -> None:
        n_boosters, n_shards = job.shards.shape[:2]
        chunks = _even_chunks(job.offsets, n_shards if n_boosters > 1 else len(job.sums))
        lowest = np.empty((n_boosters, len(search.kinds)))
        self.crew = crew.Crew(job._replace(search=search, chunks=chunks, lowest=lowest), threads)
        self.job, self.threads = self.crew.job, threads

    def scan(self, scales: Sequence[Sequence[float]]) -> Floats:
        self.job.scales[:] = scales
        self.crew.run_round()
        return self.job.lowest

    def profile(self, booster: int, feature: int) -> Profile:
        histogram, costs = np.empty((2, MAX_BINS), np.int64), np.empty(2 * MAX_BINS)
        run_compiled(describe, self.job, booster, feature, histogram, costs)
        n_bins = self.job.offsets[feature + 1] - self.job.offsets[feature]
        return Profile(histogram[:, :n_bins], costs[: 2 * n_bins])

    def constrain(self, bin: int, direction: int) -> None:
        self.job.search.directions[bin] = direction

    def close(self) -> None:
        self.crew.close()

    def teams(self, rows: WeightedRows, n_rounds: int) -> list[WeightedRows]:
        """As `CompilingScanner.teams`.

        Unless a booster's rows are shared among threads, it does best on one thread of its own: it
        waits for no other, and its histograms stay in the cache.
        """
        n_boosters, n_shards = self.job.shards.shape[:2]
        if n_boosters == 1 or n_shards > 1:
            return [self._rows_of(rows, rows.boosters)]
        n_teams = min(n_boosters, max(_MOST_TEAMS, _TEAMS_PER_THREAD * self.threads.count))
        bounds = [n_boosters * team // n_teams for team in range(n_teams + 1)]
        teams = [range(first, stop) for first, stop in pairwise(bounds)]
        return [self._for_one_thread(team)._rows_of(rows, team) for team in teams]

    def _rows_of(self, rows: WeightedRows, boosters: range) -> CrewRows:
        return CrewRows(rows, boosters, self, self.crew)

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


def _even_chunks(offsets: Integers, n_chunks: int) -> Integers:
    """Where to part the features so that each chunk has about as many bins."""
    n_bins = int(offsets[-1])
    starts = offsets.searchsorted([n_bins * chunk // n_chunks for chunk in range(n_chunks + 1)])
    return np.array(sorted(set(starts.tolist())), np.int64)
