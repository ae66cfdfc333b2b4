"""The kernel that adds up a booster's histograms and costs every candidate split.

A quick lower bound on the error spares most features their scan. Call label 1's weight minus label
0's the surplus. A branch's error is (weight - |surplus|) / 2. So the best threshold is one at which
the running surplus is highest or lowest, and the bound needs only those two numbers.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from gpustump.backends.adaboost import CLEAR_MARGIN, StumpCriterion, is_exponential
from gpustump.backends.numba.compiler import called, inlined
from gpustump.backends.numba.intrinsics import (
    EVERY_LANE,
    WIDTH,
    bits_of,
    float_of,
    full,
    highest_lane,
    last_lane,
    load_as_floats,
    lowest_lane,
    running_sums,
    where,
)
from gpustump.backends.splits import Candidates
from gpustump.inputs.arrays import Bytes, Flags, Floats, Integers

_ROUNDING = 1e-12  # of the total weight: far more than adding up floats can lose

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

    parts: Integers  # (parts, labels, bins + 1)
    offsets: Integers
    zero_bins: Bytes  # empty, unless each feature has a bin that is left to be worked out
    units: tuple[float, float]  # the booster's scales
    totals: tuple[int, int]  # of each label


@inlined
def histograms_of(
    parts: Integers, offsets: Integers, zero_bins: Bytes, scales: Floats
) -> Histograms:
    """Find the labels' totals: in the spare last cell, or else in the first feature's bins."""
    if len(zero_bins):
        totals = _add_cells(parts, offsets[-1], offsets[-1] + 1)
    else:
        totals = _add_cells(parts, offsets[0], offsets[1])
    return Histograms(parts, offsets, zero_bins, (scales[0], scales[1]), totals)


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
    parts, offsets, zero_bins, units, totals = histograms
    start, stop = offsets[uint64(first)], offsets[uint64(end)]
    if len(zero_bins) == 0 or stop - start > _FEW_BINS * (end - first):
        return 0.0
    if not search.exponential:
        return _least_sparse_error(parts, start, stop, totals, units)
    stored = _add_cells(parts, start, stop)
    return _cost((max(totals[0] - stored[0], 0), max(totals[1] - stored[1], 0)), units, True)


@inlined
def _least_cost(histograms: Histograms, search: Search, feature: int) -> float:
    """A lower bound on the cost of a feature's candidates."""
    parts, offsets, zero_bins, units, totals = histograms
    if search.kinds[feature] == BARRED:
        return math.inf
    start, stop = offsets[feature], offsets[feature + uint64(1)]
    if search.exponential or search.kinds[feature] == NOMINAL:
        if len(zero_bins) == 0:
            return 0.0
        if stop - start == _FLAG_BINS:  # The usual case, which a known count makes quicker.
            stored = _add_cells(parts, start, start + _FLAG_BINS)
        else:
            stored = _add_cells(parts, start, stop)
        # The rows with no entry stay in one branch.
        return _cost((totals[0] - stored[0], totals[1] - stored[1]), units, search.exponential)
    zero_bin = int64(zero_bins[feature]) if len(zero_bins) else 0
    return _least_error(parts, start, stop, zero_bin, totals, units)


@inlined
def cost_feature(
    histograms: Histograms, search: Search, feature: int, sums: Integers, costs: Floats
) -> float:
    """A feature's lowest cost. Writes its histogram in sums[:2], and its costs[side, bin]."""
    parts, offsets, zero_bins, units, totals = histograms
    histogram, below = sums[:2], sums[2:]
    offset, n_bins = uint64(offsets[feature]), uint64(offsets[feature + 1] - offsets[feature])
    _add_parts(parts, offset, n_bins, histogram)
    if len(zero_bins):
        stored = _add_cells(parts, offsets[feature], offsets[feature + 1])
        for label in range(2):
            histogram[label, zero_bins[feature]] += totals[label] - stored[label]
    if search.kinds[feature] == NOMINAL:
        costs[0, 0] = _cost_categories(histogram, n_bins, offset, search, units)
        return costs[0, 0]
    return _cost_thresholds(histogram, n_bins, offset, search, feature, units, below, costs)


class Surpluses(NamedTuple):
    """The running surplus over some bins, which starts at 0. Each is a number, or lanes."""

    lowest: Any
    highest: Any
    last: Any


@inlined
def _least_error(
    parts: Integers,
    start: int,
    stop: int,
    zero_bin: int,
    totals: tuple[int, int],
    units: tuple[float, float],
) -> float:
    """No threshold among the bins from `start` to `stop` errs by less.

    Whatever those bins lack of the labels' `totals` belongs to the feature's `zero_bin`.
    """
    negative, positive = totals[0] * units[0], totals[1] * units[1]
    whole_weight, whole_surplus = positive + negative, positive - negative

    below = Surpluses(0.0, 0.0, 0.0)
    if zero_bin > 0:
        below = _running_surpluses(parts, start, start + zero_bin, units)
    above = _running_surpluses(parts, start + zero_bin, stop, units)
    missing_surplus = 0.0
    for part in range(len(parts)):
        missing_surplus += parts[part, 1, stop - 1] * units[1]
        missing_surplus -= parts[part, 0, stop - 1] * units[0]
    zero_is_missing = start + zero_bin == stop - 1
    both_surpluses = _best_surpluses(below, above, missing_surplus, whole_surplus, zero_is_missing)
    return (whole_weight - both_surpluses) / 2 - _ROUNDING * whole_weight


@inlined
def _best_surpluses(
    below: Surpluses,
    above: Surpluses,
    missing_surplus: Any,
    whole_surplus: Any,
    zero_is_missing: bool,
) -> Any:
    """The most that |surplus| can add up to, over the two branches of a feature's threshold.

    `below` is over the stored bins before its zero bin, and `above` over the others.
    """
    # The zero bin's own surplus is not stored, so work back from the surplus of all the bins.
    surplus_before_above = whole_surplus - above.last
    lowest = min(below.lowest, surplus_before_above + above.lowest)
    highest = max(below.highest, surplus_before_above + above.highest)

    # Missing values may join the left branch of any threshold.
    if zero_is_missing:
        missing_surplus = missing_surplus + (surplus_before_above - below.last)
    lowest, highest = lowest + min(missing_surplus, 0), highest + max(missing_surplus, 0)
    return max(
        abs(lowest) + abs(whole_surplus - lowest), abs(highest) + abs(whole_surplus - highest)
    )


@inlined
def _least_sparse_error(
    parts: Integers, start: int, stop: int, totals: tuple[int, int], units: tuple[float, float]
) -> float:
    """A looser bound, for all the features of a sparse table whose bins lie in this range.

    The rows with no entry stay in one branch, so a split gains at most the surpluses of the others.
    """
    sizes = full(0.0, EVERY_LANE)
    for bin in range(start, stop, WIDTH):
        surpluses = _surpluses(parts, bin, stop, units)
        sizes = sizes + where(surpluses > 0.0, surpluses, 0.0 - surpluses)
    most_gain = last_lane(running_sums(sizes))
    negative, positive = totals[0] * units[0], totals[1] * units[1]
    return min(negative, positive) - most_gain - _ROUNDING * (negative + positive)


@inlined
def _running_surpluses(
    parts: Integers, start: int, stop: int, units: tuple[float, float]
) -> Surpluses:
    lowest = highest = before = full(0.0, EVERY_LANE)
    for bin in range(start, stop, WIDTH):
        own = running_sums(_surpluses(parts, bin, stop, units))
        surpluses = before + own
        lowest = where(lowest > surpluses, surpluses, lowest)
        highest = where(surpluses > highest, surpluses, highest)
        before = before + last_lane(own)
    return Surpluses(lowest_lane(lowest), highest_lane(highest), last_lane(before))


@inlined
def _surpluses(parts: Integers, bin: int, stop: int, units: tuple[float, float]) -> Any:
    """The surpluses of `WIDTH` bins from this one on, as lanes. From `stop` on they are 0."""
    n_cells, count = parts.shape[2], stop - bin
    negatives = load_as_floats(parts, bin, count)
    positives = load_as_floats(parts, n_cells + bin, count)
    for part in range(1, len(parts)):
        cell = 2 * part * n_cells + bin
        negatives = negatives + load_as_floats(parts, cell, count)
        positives = positives + load_as_floats(parts, n_cells + cell, count)
    return positives * units[1] - negatives * units[0]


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
def _add_cells(parts: Integers, start: int, stop: int) -> tuple[int, int]:
    """Each label's sum over some cells of every part."""
    sum0 = sum1 = 0
    for part in range(uint64(len(parts))):
        for cell in range(uint64(start), uint64(stop)):
            sum0, sum1 = sum0 + parts[part, 0, cell], sum1 + parts[part, 1, cell]
    return sum0, sum1


@inlined
def _add_parts(parts: Integers, offset: int, n_bins: int, histogram: Integers) -> None:
    for label in range(2):
        for bin in range(n_bins):
            histogram[label, bin] = parts[0, label, offset + bin]
        for part in range(1, len(parts)):
            for bin in range(n_bins):
                histogram[label, bin] += parts[part, label, offset + bin]
