"""Running AdaBoost's rounds as one kernel, for rows that are on the CPU or on a GPU.

For a GPU, the kernel decides each round from what the device has reported to pinned memory. It
goes back to Python only to launch the next round, since CuPy has no other way in.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba.extending import overload, register_jitable
from numpy.typing import NDArray

from gpustump.backends.adaboost import Candidate, Result, Scanner, WeightedRows
from gpustump.backends.numba.compiler import (
    INLINE_OPTIONS,
    add_methods,
    called,
    inlined,
    kernel_address,
    run_compiled,
)
from gpustump.backends.numba.intrinsics import bits_of, call_kernel, call_python, float_of
from gpustump.backends.numba.tasks import TaskRunner, Workspace, describe, work
from gpustump.backends.portable import PORTABLE_FUNCTIONS, Numbers, commonest
from gpustump.backends.splits import WHOLE
from gpustump.backends.threads import no_fork
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Bytes, Flags, Floats, Integers
from gpustump.model.history import NO_BRANCH

_METHODS = "scan", "lowest_cost", "first_within", "reweight", "constrain"

_registered: set[Callable[..., Any]] = set()


class CompiledRows(WeightedRows):
    """Rows that run a portable function as one kernel. A subclass calls `use_scanner` first."""

    def use_scanner(self, scanner: Any, scales: Floats, lowest: Floats) -> None:
        """Take a scanner for compiled code, which reads `scales` and writes `lowest`."""
        _register_portable_functions()
        candidates = self.branchings.candidates
        self.scales = scales
        self._compiled = KernelView(
            scanner=scanner,
            scales=scales,
            lowest=lowest,
            offsets=np.array(candidates.offsets, np.int64),
            first_histograms=np.ascontiguousarray(self.first_histograms),
            nominal=np.array(candidates.nominal),
            category_branches=self.branchings.category_branches,
            histogram=np.empty((2, MAX_BINS), np.int64),
            costs=np.empty(2 * MAX_BINS),
            factors=np.ones((2, MAX_BINS)),
        )

    def to_numbers(self, array: NDArray[Any]) -> Numbers:
        return array.copy()

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return run_compiled(function, self._compiled, *arguments, form=type(self))


class KernelView(NamedTuple):
    """What a kernel sees of the rows. It calls these methods in place of `WeightedRows`'s.

    The scanner is a `CpuScanner` or a `GpuScanner`.
    """

    scanner: Any
    scales: Floats
    lowest: Floats  # (boosters, features), from the latest scan
    offsets: Integers
    first_histograms: Integers
    nominal: Flags
    category_branches: Bytes
    histogram: Integers  # these two are for the scanner to describe a feature in
    costs: Floats
    factors: Floats  # (2, MAX_BINS), to hand an update to the scanner in

    def scan(self) -> None:
        self.scanner.scan()

    def lowest_cost(self, booster: int) -> float:
        costs = self.lowest[booster]
        lowest = bits_of(math.inf)  # Comparing costs as integers lets the loop be vectorised.
        for feature in range(len(costs)):
            lowest = min(lowest, bits_of(costs[feature]))
        return float_of(lowest)

    def first_within(
        self, booster: int, limit: float, sums: Integers, sizes: Integers
    ) -> Candidate:
        feature = _first_at_most(self.lowest[booster], limit)
        self.scanner.describe(booster, feature, self.histogram, self.costs)
        start, stop = self.offsets[feature], self.offsets[feature + 1]
        place = _first_at_most(self.costs[: 2 * (stop - start)], limit)
        number, categories = 2 * start + place, self.category_branches[start:stop]
        n_branches = 0
        for label in range(2):
            histogram = self.histogram[label, : stop - start]
            first_histogram = self.first_histograms[booster, label, start:stop]
            if self.nominal[feature]:
                n_branches = _add_by_category(histogram, categories, sums[label])
                _add_by_category(first_histogram, categories, sizes[label])
            else:
                n_branches = _add_by_side(histogram, place, sums[label])
                _add_by_side(first_histogram, place, sizes[label])
        return Candidate(feature, number, n_branches, self.costs[place])

    def reweight(self, booster: int, split: Candidate, factors: Floats) -> None:
        start, stop = self.offsets[split.feature], self.offsets[split.feature + 1]
        n_bins, last_branch = stop - start, split.n_branches - 1
        for label in range(2):
            by_branch, by_bin = factors[label], self.factors[label]
            if split.number == WHOLE or self.nominal[split.feature]:
                for bin in range(n_bins):
                    by_bin[bin] = by_branch[min(self.category_branches[start + bin], last_branch)]
            else:
                left, right, n_left = by_branch[0], by_branch[1], split.number // 2 - start + 1
                for bin in range(n_bins):
                    by_bin[bin] = left if bin < n_left else right
                by_bin[n_bins - 1] = left if split.number % 2 else right
        self.scanner.plan(booster, split.feature, self.factors)

    def constrain(self, bin: int, direction: int) -> None:
        self.scanner.constrain(bin, direction)


@inlined
def _first_at_most(costs: Floats, limit: float) -> int:
    for place in range(len(costs)):
        if costs[place] <= limit:
            return place
    return 0  # Only a scanner that was closed during its rounds has none.


@called
def _add_by_side(histogram: Integers, place: int, sums: Integers) -> int:
    """Add a histogram up on each side of the threshold at a place, 2 * bin + side."""
    left = total = 0
    for bin in range(len(histogram)):
        total += histogram[bin]
        left += histogram[bin] if bin <= place // 2 else 0
    if place % 2:
        left += histogram[-1]
    sums[0], sums[1] = left, total - left
    return 2


@called
def _add_by_category(histogram: Integers, branches: Bytes, sums: Integers) -> int:
    """Add a histogram up by branch, and count the branches."""
    n_branches = 0
    for branch in range(len(sums)):
        sums[branch] = 0
    for bin in range(len(histogram)):
        if branches[bin] != NO_BRANCH:
            sums[branches[bin]] += histogram[bin]
            n_branches = max(n_branches, branches[bin] + 1)
    return n_branches


def _commonest(values: Floats, counts: Integers, length: int) -> float:
    best, best_total = values[0], -1
    for place in range(length):
        total = 0
        for other in range(length):
            total += counts[other] if values[other] == values[place] else 0
        if total > best_total:
            best, best_total = values[place], total
    return best


add_methods(KernelView, **{name: getattr(KernelView, name) for name in _METHODS})
overload(commonest, strict=False, jit_options=INLINE_OPTIONS)(
    lambda values, counts, length: _commonest
)


def _register_portable_functions() -> None:
    """Let compiled code call the portable functions that have been imported so far."""
    with no_fork:
        for function in PORTABLE_FUNCTIONS:
            if function not in _registered:
                register_jitable(**INLINE_OPTIONS)(function)
                _registered.add(function)


class CpuScanner(NamedTuple):
    """A scanner for compiled code: a workspace, and the address of the kernel `work`."""

    workspace: Workspace
    work_kernel: int


_describe = called(describe)


def _scan_on_cpu(scanner: CpuScanner) -> None:
    call_kernel(scanner.work_kernel, scanner.workspace, 0)


def _describe_on_cpu(
    scanner: CpuScanner, booster: int, feature: int, histogram: Integers, costs: Floats
) -> None:
    _describe(scanner.workspace, booster, feature, histogram, costs)


def _plan_on_cpu(scanner: CpuScanner, booster: int, feature: int, factors: Floats) -> None:
    scanner.workspace.features[booster] = feature
    for label in range(2):
        for bin in range(MAX_BINS):
            scanner.workspace.factors[booster, label, bin] = factors[label, bin]


def _constrain_on_cpu(scanner: CpuScanner, bin: int, direction: int) -> None:
    scanner.workspace.search.directions[bin] = direction


add_methods(
    CpuScanner,
    scan=_scan_on_cpu,
    describe=_describe_on_cpu,
    plan=_plan_on_cpu,
    constrain=_constrain_on_cpu,
)


class CpuRows(CompiledRows):
    """The rows of some boosters, with the helper threads at hand throughout a kernel."""

    def __init__(
        self, rows: WeightedRows, boosters: range, scanner: Scanner, runner: TaskRunner
    ) -> None:
        first_histograms = rows.first_histograms[boosters.start : boosters.stop]
        super().__init__(rows.weights, scanner, rows.branchings, first_histograms)
        workspace = runner.workspace
        compiled = CpuScanner(workspace, kernel_address(work, workspace, 0))
        self.use_scanner(compiled, workspace.scales, workspace.lowest)
        self.boosters = boosters
        groups_at_once = max(1, runner.threads.count // runner.n_threads)
        self.side_by_side = partial(runner.threads.map, most=groups_at_once)
        self._runner = runner

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        self._runner.call_helpers()
        return super().call(function, *arguments)


class ReportingScanner(Scanner, Protocol):
    """A scanner that reads and writes these arrays, which have a row for each booster."""

    host_plans: NDArray[Any]  # of PLAN
    reports: NDArray[Any]  # of REPORT
    feature_costs: Floats

    def report(self, booster: int, feature: int) -> None:
        """Make a feature the leader in a booster's report."""


class GpuScanner(NamedTuple):
    """A `ReportingScanner` for compiled code. Its functions are given as their `id`."""

    plans: NDArray[Any]
    reports: NDArray[Any]
    offsets: Integers
    scan_function: int
    report_function: int
    constrain_function: int


def _scan_on_gpu(scanner: GpuScanner) -> None:
    call_python(scanner.scan_function)


def _describe_on_gpu(
    scanner: GpuScanner, booster: int, feature: int, histogram: Integers, costs: Floats
) -> None:
    report = scanner.reports[booster]
    if report.leader != feature:
        call_python(scanner.report_function, booster, feature)
    for bin in range(scanner.offsets[feature + 1] - scanner.offsets[feature]):
        for side in range(2):
            costs[2 * bin + side] = report.costs[2 * bin + side]
        for label in range(2):
            histogram[label, bin] = report.histogram[label, bin]


def _plan_on_gpu(scanner: GpuScanner, booster: int, feature: int, factors: Floats) -> None:
    plan = scanner.plans[booster]
    plan.feature = feature
    for label in range(2):
        for bin in range(MAX_BINS):
            plan.factors[label, bin] = factors[label, bin]


def _constrain_on_gpu(scanner: GpuScanner, bin: int, direction: int) -> None:
    call_python(scanner.constrain_function, bin, direction)


add_methods(
    GpuScanner,
    scan=_scan_on_gpu,
    describe=_describe_on_gpu,
    plan=_plan_on_gpu,
    constrain=_constrain_on_gpu,
)


class GpuRows(CompiledRows):
    """The same rows, with their portable functions compiled."""

    def __init__(self, rows: WeightedRows, scanner: ReportingScanner) -> None:
        super().__init__(rows.weights, scanner, rows.branchings, rows.first_histograms)
        scales: Numbers = np.zeros((len(rows.boosters), 2))
        functions = partial(scanner.scan, scales), scanner.report, scanner.constrain
        self._functions = functions  # An id is good only while its function lives.
        offsets = np.array(rows.branchings.offsets, np.int64)
        compiled = GpuScanner(scanner.host_plans, scanner.reports, offsets, *map(id, functions))
        self.use_scanner(compiled, scales, scanner.feature_costs)
