"""The kernel that adds up the shards' histograms and costs every candidate split."""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from gpustump.backends.numba.compiler import called, inlined
from gpustump.backends.numba.intrinsics import bits_of
from gpustump.data.arrays import Bytes, Flags, Floats, Integers
from gpustump.data.edges import MAX_BINS

NOMINAL, MISSING_RIGHT, MISSING_EITHER = 0, 1, 2
"""Kinds of feature. An ordered one's kind is how many sides its missing values may take."""


class Search(NamedTuple):
    """Candidates and a criterion, in the form that the kernel reads."""

    kinds: Bytes  # (features,)
    allowed: Flags  # (2, bins)
    exponential: bool
    directions: Integers  # (features,)
    smoothing: float


@called
def scan_features(
    shards: Integers,
    offsets: Integers,
    zero_bins: Bytes,
    search: Search,
    scales: Floats,
    first: int,
    stop: int,
    lowest: Integers,
    histogram: Integers,
    costs: Floats,
) -> None:
    """Write the bits of each feature's lowest cost, from one booster's shards[shard, label, bin].

    Leaves the last feature's histogram[label, bin] and costs[side, bin].
    """
    below = np.empty((2, MAX_BINS), np.int64)
    allowed, exponential, unit0, unit1 = search.allowed, search.exponential, scales[0], scales[1]
    for feature in range(first, stop):
        offset, n_bins = uint64(offsets[feature]), uint64(offsets[feature + 1] - offsets[feature])
        _add_shards(shards, offset, n_bins, histogram)
        if len(zero_bins):
            _derive_zero_bin(shards, zero_bins[feature], n_bins, histogram)
        total0 = total1 = 0
        for bin in range(n_bins):
            below[0, bin] = total0 = total0 + histogram[0, bin]
            below[1, bin] = total1 = total1 + histogram[1, bin]

        # Comparing the costs as integers lets the loop be vectorised without fastmath.
        best = bits_of(math.inf)
        direction, s = float(search.directions[feature]), search.smoothing
        for side in range(search.kinds[feature]):
            missing0, missing1 = (
                side * histogram[0, n_bins - uint64(1)],
                side * histogram[1, n_bins - uint64(1)],
            )
            for bin in range(n_bins):
                left0, left1 = below[0, bin] + missing0, below[1, bin] + missing1
                low0, low1 = left0 * unit0, left1 * unit1
                high0, high1 = (total0 - left0) * unit0, (total1 - left1) * unit1
                cost = _branch_cost(low0, low1, exponential)
                cost += _branch_cost(high0, high1, exponential)
                admitted = allowed[side, offset + bin]
                if direction:
                    rise = (high1 + s) * (low0 + s) - (low1 + s) * (high0 + s)
                    admitted &= (rise * direction >= 0) | (bin + uint64(2) == n_bins)
                costs[side, bin] = cost = cost if admitted else math.inf
                best = min(best, bits_of(cost))
        if search.kinds[feature] == NOMINAL:
            cost, splits = 0.0, False
            for bin in range(n_bins):
                if allowed[0, offset + bin]:
                    cost += _branch_cost(
                        histogram[0, bin] * unit0, histogram[1, bin] * unit1, exponential
                    )
                    total0, total1, splits = (
                        total0 - histogram[0, bin],
                        total1 - histogram[1, bin],
                        True,
                    )
            cost += _branch_cost(total0 * unit0, total1 * unit1, exponential)
            costs[0, 0] = cost if splits else math.inf
            best = bits_of(costs[0, 0])
        lowest[feature] = best


@inlined
def _branch_cost(negative: float, positive: float, exponential: bool) -> float:
    if exponential:
        return math.sqrt(negative * positive)
    return negative if negative < positive else positive


@inlined
def _add_shards(shards: Integers, offset: int, n_bins: int, histogram: Integers) -> None:
    for label in range(2):
        for bin in range(n_bins):
            histogram[label, bin] = shards[0, label, offset + bin]
        for shard in range(1, len(shards)):
            for bin in range(n_bins):
                histogram[label, bin] += shards[shard, label, offset + bin]


@inlined
def _derive_zero_bin(shards: Integers, zero_bin: int, n_bins: int, histogram: Integers) -> None:
    for label in range(2):
        absent = 0
        for shard in range(len(shards)):
            absent += shards[shard, label, -1]
        for bin in range(n_bins):
            absent -= histogram[label, bin]
        histogram[label, zero_bin] += absent
