"""A quick lower bound on the error of a feature's thresholds, which spares most features a scan.

Call label 1's weight minus label 0's the lead. A branch's error is (weight - |lead|) / 2. So the
best threshold is one at which the running lead is highest or lowest, and the bound needs only those
two numbers.
"""

from typing import Any, NamedTuple

from gpustump.backends.numba.across_lanes import (
    EVERY_LANE,
    WIDTH,
    highest_lane,
    last_lane,
    load_as_floats,
    lowest_lane,
    running_sums,
)
from gpustump.backends.numba.compiler import inlined
from gpustump.backends.numba.lanes import full, where
from gpustump.inputs.arrays import Integers

_ROUNDING = 1e-12  # of the total weight: far more than adding up floats can lose


class Leads(NamedTuple):
    """The running lead over some bins, which starts at 0. Each is a number, or lanes."""

    lowest: Any
    highest: Any
    last: Any


@inlined
def least_error(
    shards: Integers,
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
    whole_weight, whole_lead = positive + negative, positive - negative

    below = Leads(0.0, 0.0, 0.0)
    if zero_bin > 0:
        below = _running_leads(shards, start, start + zero_bin, units)
    above = _running_leads(shards, start + zero_bin, stop, units)
    missing_lead = 0.0
    for shard in range(len(shards)):
        missing_lead += shards[shard, 1, stop - 1] * units[1]
        missing_lead -= shards[shard, 0, stop - 1] * units[0]
    zero_is_missing = start + zero_bin == stop - 1
    both_leads = best_leads(below, above, missing_lead, whole_lead, zero_is_missing)
    return (whole_weight - both_leads) / 2 - _ROUNDING * whole_weight


@inlined
def best_leads(
    below: Leads, above: Leads, missing_lead: Any, whole_lead: Any, zero_is_missing: bool
) -> Any:
    """The most that |lead| can add up to, over the two branches of one of a feature's thresholds.

    `below` is over the stored bins before its zero bin, and `above` over the others.
    """
    # The zero bin's own lead is not stored, so work back from the lead of all the bins.
    lead_before_above = whole_lead - above.last
    lowest = min(below.lowest, lead_before_above + above.lowest)
    highest = max(below.highest, lead_before_above + above.highest)

    # Missing values may join the left branch of any threshold.
    if zero_is_missing:
        missing_lead = missing_lead + (lead_before_above - below.last)
    lowest, highest = lowest + min(missing_lead, 0), highest + max(missing_lead, 0)
    return max(abs(lowest) + abs(whole_lead - lowest), abs(highest) + abs(whole_lead - highest))


@inlined
def least_sparse_error(
    shards: Integers, start: int, stop: int, totals: tuple[int, int], units: tuple[float, float]
) -> float:
    """A looser bound, for all the features of a sparse table whose bins lie in this range.

    The rows with no entry stay in one branch, so a split gains at most the leads of the others.
    """
    sizes = full(0.0, EVERY_LANE)
    for bin in range(start, stop, WIDTH):
        leads = _leads(shards, bin, stop, units)
        sizes = sizes + where(leads > 0.0, leads, 0.0 - leads)
    most_gain = last_lane(running_sums(sizes))
    negative, positive = totals[0] * units[0], totals[1] * units[1]
    return min(negative, positive) - most_gain - _ROUNDING * (negative + positive)


@inlined
def _running_leads(shards: Integers, start: int, stop: int, units: tuple[float, float]) -> Leads:
    lowest = highest = before = full(0.0, EVERY_LANE)
    for bin in range(start, stop, WIDTH):
        own = running_sums(_leads(shards, bin, stop, units))
        leads = before + own
        lowest = where(lowest > leads, leads, lowest)
        highest = where(leads > highest, leads, highest)
        before = before + last_lane(own)
    return Leads(lowest_lane(lowest), highest_lane(highest), last_lane(before))


@inlined
def _leads(shards: Integers, bin: int, stop: int, units: tuple[float, float]) -> Any:
    """The leads of `WIDTH` bins from this one on, as lanes. From `stop` on they are 0."""
    n_cells, count = shards.shape[2], stop - bin
    negatives = load_as_floats(shards, bin, count)
    positives = load_as_floats(shards, n_cells + bin, count)
    for shard in range(1, len(shards)):
        cell = 2 * shard * n_cells + bin
        negatives = negatives + load_as_floats(shards, cell, count)
        positives = positives + load_as_floats(shards, n_cells + cell, count)
    return positives * units[1] - negatives * units[0]
