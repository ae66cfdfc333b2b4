"""Ranges of values that had no training rows, and the neighbours whose scores they take."""

import numpy as np

from gpustump.data.arrays import Flags, Floats, Integers, starts_of
from gpustump.data.schema import Schema
from gpustump.data.special import outside_order


def bins_in_order(schema: Schema, feature: int, edges: Floats) -> Flags:
    """Which bins are ranges of numbers, or ordered categories."""
    if (categories := schema.categories.get(feature)) is None:
        return ~outside_order(schema.special_values(feature), edges)
    return np.arange(len(edges) + 2) < (categories.n_bins if categories.ordered else 0)


def stand_ins(schema: Schema, feature: int, edges: Floats, sizes: Floats) -> Integers:
    """For each bin: itself, or if it is an empty range, the nearest range that has rows.

    Two ranges that only a special value divides are nearer than any with a cut between them.
    Of two that are equally near, the lower is taken.
    """
    in_order = bins_in_order(schema, feature, edges)
    bins = np.arange(len(sizes))
    occupied, empty = bins[in_order & (sizes > 0)], bins[in_order & (sizes == 0)]
    if len(occupied) and len(empty):
        is_cut = in_order[:-1] & in_order[1:]
        positions = starts_of(np.where(is_cut, len(bins), 1))
        distances = np.abs(positions[empty, None] - positions[occupied])
        bins[empty] = occupied[distances.argmin(axis=1)]
    return bins
