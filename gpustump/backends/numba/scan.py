"""The kernel that adds up the shards' histograms and costs every candidate split."""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from gpustump.backends.interface import CLEAR_MARGIN, Candidates, StumpCriterion, is_exponential
from gpustump.backends.numba.compiler import called, inlined
from gpustump.backends.numba.intrinsics import bits_of, float_of
from gpustump.data.arrays import Bytes, Flags, Floats, Integers

BARRED, NOMINAL, MISSING_RIGHT, MISSING_EITHER = -1, 0, 1, 2
"""Kinds of feature. An ordered one's kind is how many sides its missing values may take."""

_FLAG_BINS = 3


class Search(NamedTuple):
    """Candidates and a criterion, in the form that the kernel reads."""

    kinds: np.ndarray  # (features,)
    allowed: Flags  # (2, bins)
    constrained: Flags  # (features,)
    directions: Floats  # (bins,)
    smoothing: float
    exponential: bool


def make_search(candidates: Candidates, criterion: StumpCriterion) -> Search:
    """Lay the candidates out for the kernel."""
    allowed = candidates.allowed.T.copy()
    right, left = np.logical_or.reduceat(allowed, candidates.offsets[:-1], axis=1)
    kinds = np.select(
        [left, ~right, candidates.nominal], [MISSING_EITHER, BARRED, NOMINAL], MISSING_RIGHT
    )
    constrained, directions = np.zeros(len(kinds), bool), np.empty(0)
    if candidates.directions is not None:
        directions = candidates.directions.astype(np.float64)
        constrained = np.logical_or.reduceat(directions != 0, candidates.offsets[:-1])
    exponential, smoothing = is_exponential(criterion), float(candidates.smoothing)
    return Search(kinds.astype(np.int8), allowed, constrained, directions, smoothing, exponential)


@called
def scan_features(
    shards: Integers,
    offsets: Integers,
    zero_bins: Bytes,
    search: Search,
    scales: Floats,
    first: int,
    stop: int,
    lowest: Floats,
    sums: Integers,
    costs: Floats,
) -> None:
    """Write each feature's lowest cost, from one booster's shards[shard, label, bin].

    Leaves the last feature's histogram in the first two of the four rows of `sums`, and its
    costs[side, bin].
    """
    histogram, below, units = sums[:2], sums[2:], (scales[0], scales[1])
    totals, to_beat = _add_cells(shards, uint64(offsets[-1]), uint64(1)), math.inf
    for feature in range(uint64(first), uint64(stop)):
        kind, may_skip = search.kinds[feature], feature + uint64(1) < uint64(stop)
        lowest[feature] = math.inf
        if kind == BARRED and may_skip:
            continue
        offset = uint64(offsets[feature])
        n_bins = uint64(offsets[feature + uint64(1)]) - offset
        absent = 0, 0
        if len(zero_bins):
            # Rows with no entry stay in one branch, whose cost alone rules out most rare features.
            if (
                n_bins == _FLAG_BINS
            ):  # The usual case, which a known count makes 1.6 times as quick.
                stored = _add_cells(shards, offset, uint64(_FLAG_BINS))
            else:
                stored = _add_cells(shards, offset, n_bins)
            absent = totals[0] - stored[0], totals[1] - stored[1]
            if may_skip and _cost(absent, units, search.exponential) > to_beat:
                continue
        _add_shards(shards, offset, n_bins, histogram)
        if len(zero_bins):
            histogram[0, zero_bins[feature]] += absent[0]
            histogram[1, zero_bins[feature]] += absent[1]
        if kind == NOMINAL:
            best = costs[0, 0] = _cost_categories(histogram, n_bins, offset, search, units)
        else:
            best = _cost_thresholds(histogram, n_bins, offset, search, feature, units, below, costs)
        lowest[feature], to_beat = best, min(to_beat, best + CLEAR_MARGIN)


@inlined
def _cost(sums: tuple[int, int], units: tuple[float, float], exponential: bool) -> float:
    negative, positive = sums[0] * units[0], sums[1] * units[1]
    if exponential:
        return math.sqrt(negative * positive)
    return negative if negative < positive else positive


@inlined
def _cost_thresholds(
    histogram: Integers,
    n_bins: int,
    offset: int,
    search: Search,
    feature: int,
    units: tuple[float, float],
    below: Integers,
    costs: Floats,
) -> float:
    """Write costs[side, bin], and return the lowest. `below` is scratch."""
    total0 = total1 = 0
    for bin in range(n_bins):
        below[0, bin] = total0 = total0 + histogram[0, bin]
        below[1, bin] = total1 = total1 + histogram[1, bin]
    constrained, last = search.constrained[feature], n_bins - uint64(1)
    best = bits_of(math.inf)  # Comparing costs as integers lets the loop be vectorised.
    for side in range(search.kinds[feature]):
        missing0, missing1 = side * histogram[0, last], side * histogram[1, last]
        for bin in range(n_bins):
            left = below[0, bin] + missing0, below[1, bin] + missing1
            right = total0 - left[0], total1 - left[1]
            cost = _cost(left, units, search.exponential) + _cost(right, units, search.exponential)
            admitted = search.allowed[side, offset + bin]
            if constrained:
                rise = _rise(left, right, units, search.smoothing)
                admitted &= rise * search.directions[offset + bin] >= 0
            costs[side, bin] = cost = cost if admitted else math.inf
            best = min(best, bits_of(cost))
    return float_of(best)


@inlined
def _rise(
    left: tuple[int, int], right: tuple[int, int], units: tuple[float, float], smoothing: float
) -> float:
    """Has the sign of the change in label 1's share of the weight, from left to right."""
    gained = (right[1] * units[1] + smoothing) * (left[0] * units[0] + smoothing)
    return gained - (left[1] * units[1] + smoothing) * (right[0] * units[0] + smoothing)


@inlined
def _cost_categories(
    histogram: Integers, n_bins: int, offset: int, search: Search, units: tuple[float, float]
) -> float:
    cost, rest0, rest1 = 0.0, 0, 0
    for bin in range(n_bins):
        if search.allowed[0, offset + bin]:
            cost += _cost((histogram[0, bin], histogram[1, bin]), units, search.exponential)
        else:
            rest0, rest1 = rest0 + histogram[0, bin], rest1 + histogram[1, bin]
    return cost + _cost((rest0, rest1), units, search.exponential)


@inlined
def _add_cells(shards: Integers, offset: int, n_cells: int) -> tuple[int, int]:
    """Each label's sum over some cells of every shard."""
    sum0 = sum1 = 0
    for shard in range(uint64(len(shards))):
        for cell in range(offset, offset + n_cells):
            sum0, sum1 = sum0 + shards[shard, 0, cell], sum1 + shards[shard, 1, cell]
    return sum0, sum1


@inlined
def _add_shards(shards: Integers, offset: int, n_bins: int, histogram: Integers) -> None:
    for label in range(2):
        for bin in range(n_bins):
            histogram[label, bin] = shards[0, label, offset + bin]
        for shard in range(1, len(shards)):
            for bin in range(n_bins):
                histogram[label, bin] += shards[shard, label, offset + bin]
