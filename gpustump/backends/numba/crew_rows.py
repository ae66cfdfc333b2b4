"""Compiled rounds for rows that are on the CPU, where a crew of threads updates and scans them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gpustump.backends.numba import crew
from gpustump.backends.numba.compiler import add_methods, called
from gpustump.backends.numba.job import Job, describe
from gpustump.backends.numba.rows import CompilingRows
from gpustump.backends.rows import Result, WeightedRows
from gpustump.backends.seam import Scanner
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Floats, Integers

_work, _describe_feature = called(crew.work), called(describe)


def _scan(job: Job) -> None:
    _work(job, 0)


def _describe(job: Job, booster: int, feature: int, histogram: Integers, costs: Floats) -> None:
    _describe_feature(job, booster, feature, histogram, costs)


def _plan(job: Job, booster: int, feature: int, factors: Floats) -> None:
    job.features[booster] = feature
    for label in range(2):
        for bin in range(MAX_BINS):
            job.factors[booster, label, bin] = factors[label, bin]


def _constrain(job: Job, bin: int, direction: int) -> None:
    job.search.directions[bin] = direction


# Compiled rounds take the job itself as their scanner.
add_methods(Job, scan=_scan, describe=_describe, plan=_plan, constrain=_constrain)


class CrewRows(CompilingRows):
    """The rows of some boosters, with the helper threads at hand throughout a kernel."""

    def __init__(
        self, rows: WeightedRows, boosters: range, scanner: Scanner, helpers: crew.Crew
    ) -> None:
        first_histograms = rows.first_histograms[boosters.start : boosters.stop]
        super().__init__(rows.weights, scanner, rows.branchings, first_histograms)
        job = helpers.job
        self.use_scanner(job, job.scales, job.lowest)
        self.boosters = boosters
        teams_at_once = max(1, helpers.threads.count // helpers.n_threads)
        self.side_by_side = partial(helpers.threads.map, most=teams_at_once)
        self._crew = helpers

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        self._crew.call_helpers()
        return super().run(function, *arguments)
