"""Screening the features of a short, wide table, for many boosters at once.

Such a table has few rows to a bin, so its histograms cost much to update and to scan. Instead,
each feature's rows are sorted by bin. One pass along them, with a vector lane for each booster,
finds the running leads that bounds.py needs. Only a feature that the bound leaves a chance then
gets its histogram, added up afresh.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import int32, uint64
from numpy.typing import NDArray
from scipy import sparse

from gpustump.backends.interface import CLEAR_MARGIN
from gpustump.backends.numba.bounds import Leads, best_leads
from gpustump.backends.numba.compiler import inlined, pasted
from gpustump.backends.numba.lanes import aligned_zeros, load, store
from gpustump.backends.numba.scan import BARRED, Histograms, Search, cost_feature
from gpustump.data.arrays import Bytes, Floats, Integers

N_LANES = 16  # A group is this many boosters, which one vector serves.
BLOCK_ROWS = 512  # whose leads fit the first-level cache
MOST_ROWS = 1 << 15  # Beyond this the leads of all rows fit no cache near the core.

_EVERY_LANE = (0,) * N_LANES
_WHOLE = 2.0**28  # all of a booster's weight, in the units of `leads`; sums then stay in int32


class Screen(NamedTuple):
    """A table's entries in the order of their bins, and room for a round's leads."""

    bin_starts: Integers  # (bins + 1,)
    rows: NDArray[np.uint16]
    bins: Bytes  # within the entry's feature
    ends_bin: NDArray[np.int32]  # -1, which is all bits set, for the last entry of a bin; else 0
    leads: NDArray[np.int32]  # (groups, rows, lanes): a row's weight, negative for label 0
    whole_leads: NDArray[np.int32]  # (groups, lanes): the lead of all the rows
    best_leads: NDArray[np.int32]  # (groups, features, lanes), from `best_leads`
    scales: Floats  # (boosters, 2): those of each booster's latest scan

    @classmethod
    def of(
        cls, row_starts: Integers, cells: NDArray[Any], offsets: Integers, n_boosters: int
    ) -> "Screen":
        """Sort entries that are given by row, as in `Entries`."""
        n_rows, n_groups = len(row_starts) - 1, math.ceil(n_boosters / N_LANES)
        bins = (np.arange(offsets[-1]) - offsets[:-1].repeat(np.diff(offsets))).astype(np.uint8)
        arrays = bins.take(cells), cells.astype(np.int32), row_starts.astype(np.int32)
        by_bin = sparse.csr_array(arrays, (n_rows, len(bins))).tocsc()
        ends_bin = np.zeros(len(cells) + 1, np.int32)
        ends_bin[by_bin.indptr] = -1
        return cls(
            bin_starts=by_bin.indptr.astype(np.int64),
            rows=by_bin.indices.astype(np.uint16),
            bins=by_bin.data,
            ends_bin=ends_bin[1:],
            leads=aligned_zeros((n_groups, n_rows, N_LANES), np.int32),
            whole_leads=aligned_zeros((n_groups, N_LANES), np.int32),
            best_leads=aligned_zeros((n_groups, len(offsets) - 1, N_LANES), np.int32),
            scales=np.zeros((n_boosters, 2)),
        )


NO_SCREEN = Screen(
    bin_starts=np.empty(0, np.int64),
    rows=np.empty(0, np.uint16),
    bins=np.empty(0, np.uint8),
    ends_bin=np.empty(0, np.int32),
    leads=np.empty((0, 0, N_LANES), np.int32),
    whole_leads=np.empty((0, N_LANES), np.int32),
    best_leads=np.empty((0, 0, N_LANES), np.int32),
    scales=np.empty((0, 2)),
)


@pasted
def write_leads(
    screen: Screen,
    block: int,
    booster: int,
    span: Integers,
    weights: Floats,
    histograms: Histograms,
) -> None:
    """Write one booster's leads for a block of rows. Each is less than 1 from its true value."""
    units, totals = histograms.units, histograms.totals
    negative, positive = totals[0] * units[0], totals[1] * units[1]
    scale = _WHOLE / (positive + negative)
    group, lane = uint64(booster // N_LANES), uint64(booster % N_LANES)
    if block == 0:
        screen.whole_leads[group, lane] = int32((positive - negative) * scale)

    own_weights = weights[span[4] :]
    for run in range(3):
        unit = scale * (units[1] if run == 1 else -units[0])
        start = max(span[run], block * BLOCK_ROWS)
        stop = min(span[run + 1], (block + 1) * BLOCK_ROWS)
        for row in range(uint64(start), uint64(max(start, stop))):
            screen.leads[group, row, lane] = int32(np.ceil(own_weights[row]) * unit)


@pasted
def bound_features(
    screen: Screen, offsets: Integers, zero_bins: Bytes, group: int, first: int, stop: int
) -> None:
    """Write `screen.best_leads` for one group, and the features from `first` to `stop`."""
    leads, starts = screen.leads[group], screen.bin_starts
    whole_lead = load(screen.whole_leads, group, _EVERY_LANE)
    zero = whole_lead * 0  # in every lane
    for feature in range(first, stop):
        first_bin, missing_bin = offsets[feature], offsets[feature + 1] - 1
        zero_bin = first_bin + zero_bins[feature]
        below = _running_leads(screen, leads, starts[first_bin], starts[zero_bin], zero)
        above = _running_leads(screen, leads, starts[zero_bin], starts[missing_bin + 1], zero)
        missing = _running_leads(screen, leads, starts[missing_bin], starts[missing_bin + 1], zero)
        best = best_leads(below, above, missing.last, whole_lead, zero_bin == missing_bin)
        store(screen.best_leads[group], feature, best)


@inlined
def _running_leads(screen: Screen, leads: Any, start: int, stop: int, zero: Any) -> Leads:
    """The running lead over some entries, as lanes. It counts only where a bin ends."""
    lowest = highest = running = zero
    for entry in range(uint64(start), uint64(stop)):
        running = running + load(leads, screen.rows[entry], _EVERY_LANE)
        counted = running & screen.ends_bin[entry]
        lowest, highest = min(lowest, counted), max(highest, counted)
    return Leads(lowest, highest, running)


@pasted
def scan_screened(
    screen: Screen,
    booster: int,
    span: Integers,
    weights: Floats,
    histograms: Histograms,
    search: Search,
    lowest: Floats,
    sums: Integers,
    costs: Floats,
) -> None:
    """As `scan_features`, for all the features, once `bound_features` has seen them."""
    offsets, units, totals = histograms.offsets, histograms.units, histograms.totals
    whole_weight = totals[0] * units[0] + totals[1] * units[1]
    best = screen.best_leads[booster // N_LANES, :, booster % N_LANES]
    likeliest = 0
    for feature in range(len(lowest)):
        # Each rounded lead is off by less than 1. An entry's enters `best` at most 6 times, and the
        # whole lead's at most 4. The other 4 cover the rounding of floats.
        n_entries = screen.bin_starts[offsets[feature + 1]] - screen.bin_starts[offsets[feature]]
        both_leads = best[feature] + 6 * n_entries + 8
        bound = whole_weight * (1 - both_leads / _WHOLE) / 2
        lowest[feature] = math.inf if search.kinds[feature] == BARRED else bound
        if lowest[feature] < lowest[likeliest]:
            likeliest = feature

    screen.scales[booster, 0], screen.scales[booster, 1] = units
    to_beat = math.inf
    for turn in range(likeliest, likeliest + len(lowest)):
        feature = turn if turn < len(lowest) else turn - len(lowest)
        if lowest[feature] < to_beat:
            fill_histogram(screen, feature, span, weights, histograms)
            lowest[feature] = cost_feature(histograms, search, feature, sums, costs)
            to_beat = min(to_beat, lowest[feature] + CLEAR_MARGIN)
        else:
            lowest[feature] = math.inf


@inlined
def fill_histogram(
    screen: Screen, feature: int, span: Integers, weights: Floats, histograms: Histograms
) -> None:
    """Bring one feature's part of a booster's histogram up to date."""
    start, stop = histograms.offsets[feature], histograms.offsets[feature + 1]
    histogram, own_weights = histograms.shards[0], weights[span[4] :]
    for bin in range(uint64(start), uint64(stop)):
        histogram[0, bin] = histogram[1, bin] = 0
    for entry in range(uint64(screen.bin_starts[start]), uint64(screen.bin_starts[stop])):
        row = screen.rows[entry]
        label = uint64((span[1] <= row) & (row < span[2]))
        histogram[label, uint64(start) + screen.bins[entry]] += math.ceil(own_weights[row])
