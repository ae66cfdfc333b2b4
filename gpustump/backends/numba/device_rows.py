"""Compiled rounds on the host, for rows that are on a GPU.

The kernel decides each round from what the device has reported to pinned memory. It goes back to
Python only to launch the next round, since CuPy has no other way in.
"""

from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.numba.compiler import add_methods
from gpustump.backends.numba.intrinsics import call_python
from gpustump.backends.numba.rows import CompilingRows
from gpustump.backends.portable import Numbers
from gpustump.backends.rows import WeightedRows
from gpustump.backends.seam import Scanner
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Floats, Integers


class ReportingScanner(Scanner, Protocol):
    """A scanner that reads and writes these arrays, which have a row for each booster."""

    host_plans: NDArray[Any]  # of PLAN
    reports: NDArray[Any]  # of REPORT
    feature_costs: Floats

    def report(self, booster: int, feature: int) -> None:
        """Make a feature the leader in a booster's report."""


class DeviceScanner(NamedTuple):
    """A `ReportingScanner` for compiled code. Its functions are given as their `id`."""

    plans: NDArray[Any]
    reports: NDArray[Any]
    offsets: Integers
    scan_function: int
    report_function: int
    constrain_function: int


def _scan(scanner: DeviceScanner) -> None:
    call_python(scanner.scan_function)


def _describe(
    scanner: DeviceScanner, booster: int, feature: int, histogram: Integers, costs: Floats
) -> None:
    report = scanner.reports[booster]
    if report.leader != feature:
        call_python(scanner.report_function, booster, feature)
    for bin in range(scanner.offsets[feature + 1] - scanner.offsets[feature]):
        for side in range(2):
            costs[2 * bin + side] = report.costs[2 * bin + side]
        for label in range(2):
            histogram[label, bin] = report.histogram[label, bin]


def _plan(scanner: DeviceScanner, booster: int, feature: int, factors: Floats) -> None:
    plan = scanner.plans[booster]
    plan.feature = feature
    for label in range(2):
        for bin in range(MAX_BINS):
            plan.factors[label, bin] = factors[label, bin]


def _constrain(scanner: DeviceScanner, bin: int, direction: int) -> None:
    call_python(scanner.constrain_function, bin, direction)


add_methods(DeviceScanner, scan=_scan, describe=_describe, plan=_plan, constrain=_constrain)


class DeviceRows(CompilingRows):
    """The same rows, with their portable functions compiled."""

    def __init__(self, rows: WeightedRows, scanner: ReportingScanner) -> None:
        super().__init__(rows.weights, scanner, rows.branchings, rows.first_histograms)
        scales: Numbers = np.zeros((len(rows.boosters), 2))
        functions = partial(scanner.scan, scales), scanner.report, scanner.constrain
        self._functions = functions  # An id is good only while its function lives.
        offsets = np.array(rows.branchings.offsets, np.int64)
        compiled = DeviceScanner(scanner.host_plans, scanner.reports, offsets, *map(id, functions))
        self.use_scanner(compiled, scales, scanner.feature_costs)
