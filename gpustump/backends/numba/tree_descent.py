"""The loop that moves a block of rows down a tree. trees/routes.py describes its tables."""

from functools import cache
from typing import Any

import numpy as np
from numba import boolean, int64

from gpustump.backends.numba.compiler import compiled, readable
from gpustump.inputs.arrays import Array, Flags, Integers

_MISSING, _FIRST_CATEGORY = 2, 3  # exits, as in trees/routes.py
_BATCH_ROWS = 256


def follow_routes(
    block: Array,
    columns: Integers,
    thresholds: Array,
    following: Integers,
    categorical: Flags,
    forking: Flags,
    saw_missing: Flags,
    slots: Integers,
) -> None:
    """Move each row's slot on until it stops, and flag the slots that meet a missing value.

    A batch of rows takes each step together, so that their reads of memory overlap.
    """
    moving = np.empty(_BATCH_ROWS, np.int64)
    for first in range(0, len(block), _BATCH_ROWS):
        n_moving = min(_BATCH_ROWS, len(block) - first)
        for place in range(n_moving):
            moving[place] = first + place
        while n_moving:
            n_still_moving = 0
            for place in range(n_moving):
                # Unsigned indices spare the checks for negative ones.
                row = np.uint64(moving[place])
                slot = np.uint64(slots[row])
                value = block[row, np.uint64(columns[slot])]
                if np.isnan(value):
                    saw_missing[slot] = True
                    exit_number = _MISSING
                elif categorical[slot]:
                    exit_number = _FIRST_CATEGORY + int(value)
                else:
                    exit_number = int(value > thresholds[slot])
                next_slot = np.uint64(following[slot + np.uint64(exit_number)])
                slots[row] = next_slot
                moving[n_still_moving] = row
                n_still_moving += forking[next_slot] & (next_slot != slot)
            n_moving = n_still_moving


@cache
def descent_kernel(dtype: np.dtype[Any]) -> Any:
    """`follow_routes`, compiled for blocks of this float type."""
    integers, flags = readable(np.int64, 1), readable(np.bool_, 1)
    routes = integers, readable(dtype, 1), integers, flags, flags
    return compiled(follow_routes, readable(dtype, 2, "A"), *routes, boolean[::1], int64[::1])
