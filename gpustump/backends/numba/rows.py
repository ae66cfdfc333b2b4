"""`WeightedRows` in compiled form, and what else Numba needs to compile portable functions."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import numba
from numba import types
from numba.extending import overload, overload_method, register_jitable

from gpustump.backends.branching import WHOLE
from gpustump.backends.numba.compiler import PART_OPTIONS, called, inlined
from gpustump.backends.numba.crew import Job, work_inside
from gpustump.backends.numba.intrinsics import bits_of, float_of
from gpustump.backends.numba.scan import NOMINAL, scan_features
from gpustump.backends.portable import PORTABLE_FUNCTIONS, commonest
from gpustump.backends.rows import Candidate
from gpustump.backends.threads import no_fork
from gpustump.data.arrays import Bytes, Flags, Floats, Integers
from gpustump.model.history import NO_BRANCH


def describe(job: Job, booster: int, feature: int, costs: Floats) -> None:
    """Write one feature's histogram in job.sums[0, :2], and costs[2 * bin + side]."""
    by_side = job.costs[0]
    scan_features(
        job.shards[booster], job.offsets, job.sparse.zero_bins, job.search, job.scales[booster],
        feature, feature + 1, job.lowest[booster], job.sums[0], by_side,
    )  # fmt: skip
    kind = job.search.kinds[feature]
    for bin in range(job.offsets[feature + 1] - job.offsets[feature]):
        for side in range(2):
            costs[2 * bin + side] = by_side[side, bin] if side < kind else math.inf
    if kind == NOMINAL:
        costs[0] = by_side[0, 0]


_describe = numba.njit(inline="always", **PART_OPTIONS)(describe)


class CompiledRows(NamedTuple):
    """Compiled code calls these methods in place of those of `WeightedRows`."""

    job: Job
    scales: Floats  # the job's
    first_histograms: Integers
    nominal: Flags
    category_branches: Bytes
    costs: Floats  # for `describe` to write in

    def scan(self) -> None:
        work_inside(self.job, numba.int64(0))  # A literal 0 would compile its parts again.

    def lowest_cost(self, booster: int) -> float:
        costs = self.job.lowest[booster]
        lowest = bits_of(math.inf)  # Comparing costs as integers lets the loop be vectorised.
        for feature in range(len(costs)):
            lowest = min(lowest, bits_of(costs[feature]))
        return float_of(lowest)

    def first_within(
        self, booster: int, limit: float, sums: Integers, sizes: Integers
    ) -> Candidate:
        job = self.job
        feature = _first_at_most(job.lowest[booster], limit)
        _describe(job, booster, feature, self.costs)
        place = _first_at_most(self.costs, limit)
        start, stop = job.offsets[feature], job.offsets[feature + 1]
        number, categories = 2 * start + place, self.category_branches[start:stop]
        n_branches = 0
        for label in range(2):
            histogram = job.sums[0, label, : stop - start]
            first_histogram = self.first_histograms[booster, label, start:stop]
            if self.nominal[feature]:
                n_branches = _add_by_category(histogram, categories, sums[label])
                _add_by_category(first_histogram, categories, sizes[label])
            else:
                n_branches = _add_by_side(histogram, place, sums[label])
                _add_by_side(first_histogram, place, sizes[label])
        return Candidate(feature, number, n_branches, self.costs[place])

    def reweight(self, booster: int, split: Candidate, factors: Floats) -> None:
        job = self.job
        start, stop = job.offsets[split.feature], job.offsets[split.feature + 1]
        n_bins, last_branch = stop - start, split.n_branches - 1
        for label in range(2):
            by_branch, by_bin = factors[label], job.factors[booster, label]
            if split.number == WHOLE or self.nominal[split.feature]:
                for bin in range(n_bins):
                    by_bin[bin] = by_branch[min(self.category_branches[start + bin], last_branch)]
            else:
                left, right, n_left = by_branch[0], by_branch[1], split.number // 2 - start + 1
                for bin in range(n_bins):
                    by_bin[bin] = left if bin < n_left else right
                by_bin[n_bins - 1] = left if split.number % 2 else right
        job.features[booster] = split.feature

    def constrain(self, bin: int, direction: int) -> None:
        self.job.search.directions[bin] = direction


@inlined
def _first_at_most(costs: Floats, limit: float) -> int:
    place = 0
    while costs[place] > limit:
        place += 1
    return place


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


def _register_method(method: Callable[..., Any]) -> None:
    @overload_method(types.NamedTuple, method.__name__, strict=False, jit_options=PART_OPTIONS)
    @wraps(method)  # Numba reads the parameters from here.
    def find(rows: Any, *arguments: Any) -> Any:
        return method if rows.instance_class is CompiledRows else None


for _name in ("scan", "lowest_cost", "first_within", "reweight", "constrain"):
    _register_method(getattr(CompiledRows, _name))
overload(commonest, strict=False, jit_options=PART_OPTIONS)(
    lambda values, counts, length: _commonest
)

_registered: set[Callable[..., Any]] = set()


def register_portable_functions() -> None:
    """Let compiled code call the portable functions that have been imported so far."""
    with no_fork:
        for function in PORTABLE_FUNCTIONS:
            if function not in _registered:
                register_jitable(**PART_OPTIONS)(function)
                _registered.add(function)
