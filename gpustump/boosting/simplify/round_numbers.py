"""The round numbers, dates and durations near a cut point."""

import math
from collections.abc import Iterator
from decimal import Decimal

import numpy as np

from gpustump.data.columns import Unit

_DAY = 86_400
_CLOCK_STEPS = _DAY, 3600, 60
_LATEST_DATE = 2e11  # seconds, in the ninth millennium
_DIGITS = 17


def round_values_near(value: float, unit: Unit) -> Iterator[tuple[float, ...]]:
    """The neighbours of a value on ever finer scales, such as 0 and 100, 50, 30 and 40, 35..."""
    if unit == "date" and abs(value) < _LATEST_DATE:
        for period in ("Y", "M"):
            first = np.datetime64(math.floor(value), "s").astype(f"M8[{period}]")
            yield tuple((first + np.arange(2)).astype("M8[s]").astype(np.float64).tolist())
    if unit == "duration":
        for days in _decimals_near(value / _DAY, finest=0):
            yield tuple(own * _DAY for own in days)
    if unit == "number":
        yield from _decimals_near(value)
        return
    for step in _CLOCK_STEPS:
        yield float(math.floor(value / step) * step), float(math.ceil(value / step) * step)
    yield from _decimals_near(value, coarsest=0)


def _decimals_near(
    value: float, coarsest: int | None = None, finest: int | None = None
) -> Iterator[tuple[float, ...]]:
    """On scales of 10^k and 5 x 10^(k-1), between these two powers of ten."""
    exact = Decimal(value)
    coarsest = exact.adjusted() + 1 if coarsest is None else coarsest
    finest = coarsest - _DIGITS if finest is None else finest
    steps = [Decimal(n).scaleb(power) for power in range(coarsest, finest - 1, -1) for n in (5, 1)]
    for step in steps[1:]:
        yield float(math.floor(exact / step) * step), float(math.ceil(exact / step) * step)
