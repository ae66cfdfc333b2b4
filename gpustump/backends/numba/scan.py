"""The kernel that adds up the shards' histograms and costs every candidate split."""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from gpustump.backends.numba.bounds import least_error, least_sparse_error
from gpustump.backends.numba.compiler import called, inlined
from gpustump.backends.numba.intrinsics import bits_of, float_of
from gpustump.backends.seam import CLEAR_MARGIN, Candidates, StumpCriterion, is_exponential
from gpustump.inputs.arrays import Bytes, Flags, Floats, Integers

BARRED, NOMINAL, MISSING_RIGHT, MISSING_EITHER = -1, 0, 1, 2
"""Kinds of feature. An ordered one's kind is how many sides its missing values may take."""

_DENSE_GROUP, _SPARSE_GROUP = 64, 8  # features
_FLAG_BINS = 3  # for 0, 1 and missing values
_FEW_BINS = 8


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


class Histograms(NamedTuple):
    """One booster's histograms, and what makes true weights of them."""

    shards: Integers  # (shards, labels, bins + 1)
    offsets: Integers
    zero_bins: Bytes  # empty, unless each feature has a bin that is left to be worked out
    units: tuple[float, float]  # the booster's scales
    totals: tuple[int, int]  # of each label


@inlined
def histograms_of(
    shards: Integers, offsets: Integers, zero_bins: Bytes, scales: Floats
) -> Histograms:
    """Find the labels' totals: in the spare last cell, or else in the first feature's bins."""
    if len(zero_bins):
        totals = _add_cells(shards, offsets[-1], offsets[-1] + 1)
    else:
        totals = _add_cells(shards, offsets[0], offsets[1])
    return Histograms(shards, offsets, zero_bins, (scales[0], scales[1]), totals)


@called
def scan_features(
    histograms: Histograms,
    search: Search,
    first: int,
    stop: int,
    lowest: Floats,
    sums: Integers,
    costs: Floats,
) -> None:
    """Write each feature's lowest cost, or infinity if another feature clearly beats it.

    Features are taken in groups. Each first gets a lower bound, and is costed only if that leaves
    it a chance. `sums` and `costs` are scratch.
    """
    to_beat = math.inf
    group = _SPARSE_GROUP if len(histograms.zero_bins) else _DENSE_GROUP
    for start in range(first, stop, group):
        end = min(start + group, stop)
        if _least_cost_of_group(histograms, search, start, end) > to_beat:
            for feature in range(uint64(start), uint64(end)):
                lowest[feature] = math.inf
            continue

        likeliest, least = start, math.inf
        for feature in range(uint64(start), uint64(end)):
            lowest[feature] = bound = _least_cost(histograms, search, feature)
            if bound < least:
                likeliest, least = int64(feature), bound

        # The likeliest comes first. Where the bounds are tight, its cost rules out most others.
        for turn in range(likeliest, likeliest + end - start):
            feature = uint64(turn if turn < end else turn - end + start)
            if lowest[feature] < to_beat:
                lowest[feature] = cost_feature(histograms, search, int64(feature), sums, costs)
                to_beat = min(to_beat, lowest[feature] + CLEAR_MARGIN)
            else:
                lowest[feature] = math.inf


@inlined
def _least_cost_of_group(histograms: Histograms, search: Search, first: int, end: int) -> float:
    """A lower bound for several features at once. It is 0 unless they are sparse, with few bins."""
    shards, offsets, zero_bins, units, totals = histograms
    start, stop = offsets[uint64(first)], offsets[uint64(end)]
    if len(zero_bins) == 0 or stop - start > _FEW_BINS * (end - first):
        return 0.0
    if not search.exponential:
        return least_sparse_error(shards, start, stop, totals, units)
    stored = _add_cells(shards, start, stop)
    return _cost((max(totals[0] - stored[0], 0), max(totals[1] - stored[1], 0)), units, True)


@inlined
def _least_cost(histograms: Histograms, search: Search, feature: int) -> float:
    """A lower bound on the cost of a feature's candidates."""
    shards, offsets, zero_bins, units, totals = histograms
    if search.kinds[feature] == BARRED:
        return math.inf
    start, stop = offsets[feature], offsets[feature + uint64(1)]
    if search.exponential or search.kinds[feature] == NOMINAL:
        if len(zero_bins) == 0:
            return 0.0
        if stop - start == _FLAG_BINS:  # The usual case, which a known count makes quicker.
            stored = _add_cells(shards, start, start + _FLAG_BINS)
        else:
            stored = _add_cells(shards, start, stop)
        # The rows with no entry stay in one branch.
        return _cost((totals[0] - stored[0], totals[1] - stored[1]), units, search.exponential)
    zero_bin = int64(zero_bins[feature]) if len(zero_bins) else 0
    return least_error(shards, start, stop, zero_bin, totals, units)


@inlined
def cost_feature(
    histograms: Histograms, search: Search, feature: int, sums: Integers, costs: Floats
) -> float:
    """A feature's lowest cost. Writes its histogram in sums[:2], and its costs[side, bin]."""
    shards, offsets, zero_bins, units, totals = histograms
    histogram, below = sums[:2], sums[2:]
    offset, n_bins = uint64(offsets[feature]), uint64(offsets[feature + 1] - offsets[feature])
    _add_shards(shards, offset, n_bins, histogram)
    if len(zero_bins):
        stored = _add_cells(shards, offsets[feature], offsets[feature + 1])
        for label in range(2):
            histogram[label, zero_bins[feature]] += totals[label] - stored[label]
    if search.kinds[feature] == NOMINAL:
        costs[0, 0] = _cost_categories(histogram, n_bins, offset, search, units)
        return costs[0, 0]
    return _cost_thresholds(histogram, n_bins, offset, search, feature, units, below, costs)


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
def _add_cells(shards: Integers, start: int, stop: int) -> tuple[int, int]:
    """Each label's sum over some cells of every shard."""
    sum0 = sum1 = 0
    for shard in range(uint64(len(shards))):
        for cell in range(uint64(start), uint64(stop)):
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
