"""Compiled rounds for rows that are on the CPU, where a crew of threads updates and scans them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpustump.backends.numba import crew
from gpustump.backends.numba.compiler import add_methods, kernel_address
from gpustump.backends.numba.intrinsics import call_kernel
from gpustump.backends.numba.job import Job, describe
from gpustump.backends.numba.rows import CompilingRows
from gpustump.backends.rows import Result, WeightedRows
from gpustump.backends.seam import Scanner
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Floats, Integers


class JobScanner(NamedTuple):
    """A scanner for compiled code: a job, and the addresses of its two kernels."""

    job: Job
    work_kernel: int
    describe_kernel: int

    @classmethod
    def of(cls, job: Job) -> "JobScanner":
        histogram, costs = np.empty((2, MAX_BINS), np.int64), np.empty(2 * MAX_BINS)
        describe_kernel = kernel_address(describe, job, 0, 0, histogram, costs)
        return cls(job, kernel_address(crew.work, job, 0), describe_kernel)


def _scan(scanner: JobScanner) -> None:
    call_kernel(scanner.work_kernel, scanner.job, 0)


def _describe(
    scanner: JobScanner, booster: int, feature: int, histogram: Integers, costs: Floats
) -> None:
    call_kernel(scanner.describe_kernel, scanner.job, booster, feature, histogram, costs)


def _plan(scanner: JobScanner, booster: int, feature: int, factors: Floats) -> None:
    scanner.job.features[booster] = feature
    for label in range(2):
        for bin in range(MAX_BINS):
            scanner.job.factors[booster, label, bin] = factors[label, bin]


def _constrain(scanner: JobScanner, bin: int, direction: int) -> None:
    scanner.job.search.directions[bin] = direction


add_methods(JobScanner, scan=_scan, describe=_describe, plan=_plan, constrain=_constrain)


class CrewRows(CompilingRows):
    """The rows of some boosters, with the helper threads at hand throughout a kernel."""

    def __init__(
        self, rows: WeightedRows, boosters: range, scanner: Scanner, helpers: crew.Crew
    ) -> None:
        first_histograms = rows.first_histograms[boosters.start : boosters.stop]
        super().__init__(rows.weights, scanner, rows.branchings, first_histograms)
        job = helpers.job
        self.use_scanner(JobScanner.of(job), job.scales, job.lowest)
        self.boosters = boosters
        teams_at_once = max(1, helpers.threads.count // helpers.n_threads)
        self.side_by_side = partial(helpers.threads.map, most=teams_at_once)
        self._crew = helpers

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        self._crew.call_helpers()
        return super().run(function, *arguments)
