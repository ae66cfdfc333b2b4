"""The exact weighted quantile of numbers that lie in many places, found one byte at a time."""

import math
from collections.abc import Callable

import numpy as np

from gpustump.inputs.arrays import Floats, to_host

_SIGN = 1 << 63
_ALL_BITS = (1 << 64) - 1


def find_quantile(weigh: Callable[[bytes], Floats], share: float) -> float:
    """The lowest number that has this share of the weight at or below it, or NaN if there is none.

    `weigh` adds up `weigh_next_byte` over all the places.
    """
    prefix, weights = b"", weigh(b"")
    wanted = math.ceil(share * weights.sum())
    if wanted == 0:
        return math.nan
    while True:
        byte = int(weights.cumsum().searchsorted(wanted))
        wanted -= weights[:byte].sum()
        prefix += bytes([byte])
        if len(prefix) == 8:
            key = int.from_bytes(prefix, "big")
            return float(np.uint64(key ^ (_SIGN if key & _SIGN else _ALL_BITS)).view(np.float64))
        weights = weigh(prefix)


def weigh_next_byte(values: Floats, weights: Floats, prefix: bytes) -> Floats:
    """Among the values whose keys start with `prefix`, the weight of each of the 256 next bytes.

    A key is a value's bits, flipped so that keys sort as values do. NaN is left out. Weights are
    rounded up to whole numbers, which add up alike in any order.
    """
    bits = values.view(np.uint64)
    keys = bits ^ np.where(np.signbit(values), np.uint64(_ALL_BITS), np.uint64(_SIGN))
    starts = keys >> np.uint64(56 - 8 * len(prefix))
    matches = (starts >> np.uint64(8) == int.from_bytes(prefix, "big")) & ~np.isnan(values)
    next_bytes = starts[matches].astype(np.uint8)
    return to_host(np.bincount(next_bytes, np.ceil(weights[matches]), 256)).astype(np.float64)
