"""Operations that go across the lanes of a vector, for kernels that take a few bins at a time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpustump.backends.numba.lanes import Lanes
from gpustump.inputs.arrays import Integers

WIDTH = 8
EVERY_LANE = (0,) * WIDTH
"""Gives `lanes.full` the width."""

_FLOATS = Lanes(types.float64, WIDTH)
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def padded_zeros(shape: tuple[int, ...]) -> Integers:
    """An array of integers with room after it, so that `load_as_floats` may start at any cell."""
    size = math.prod(shape)
    return np.zeros(size + WIDTH, np.int64)[:size].reshape(shape)


def _pick(builder: Any, lanes: Any, places: list[int]) -> Any:
    """The lanes at these places. The place `WIDTH` holds a zero."""
    return builder.shuffle_vector(lanes, lanes.type(None), ir.VectorType(_INT32, WIDTH)(places))


@intrinsic
def load_as_floats(typer: Any, array: Any, index: Any, count: Any) -> Any:
    """A contiguous array's integers from a flat index on. Lanes from `count` on hold zeros.

    It reads `WIDTH` integers whatever the count, so the array must come from `padded_zeros`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = ir.VectorType(_INT64, WIDTH)
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), integers.as_pointer())
        floats = builder.sitofp(builder.load(address, align=1), context.get_value_type(_FLOATS))
        counts = builder.insert_element(integers(None), arguments[2], _INT32(0))
        places = integers(list(range(WIDTH)))
        is_wanted = builder.icmp_signed("<", places, _pick(builder, counts, [0] * WIDTH))
        return builder.select(is_wanted, floats, floats.type(None))

    return _FLOATS(array, types.int64, types.int64), generate


@intrinsic
def running_sums(typer: Any, lanes: Any) -> Any:
    """Each lane plus the lanes before it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, distance = arguments[0], 1
        while distance < WIDTH:
            earlier = [WIDTH] * distance + list(range(WIDTH - distance))
            sums = builder.fadd(sums, _pick(builder, sums, earlier))
            distance *= 2
        return sums

    return _FLOATS(_FLOATS), generate


@intrinsic
def last_lane(typer: Any, lanes: Any) -> Any:
    """The number in the last lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(arguments[0], _INT32(WIDTH - 1))

    return types.float64(_FLOATS), generate


def _extreme(comparison: str) -> Callable[[Any], float]:
    @intrinsic
    def extreme(typer: Any, lanes: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            best, distance = arguments[0], WIDTH // 2
            while distance:
                others = _pick(builder, best, [place ^ distance for place in range(WIDTH)])
                best = builder.select(builder.fcmp_ordered(comparison, best, others), best, others)
                distance //= 2
            return builder.extract_element(best, _INT32(0))

        return types.float64(_FLOATS), generate

    return extreme


lowest_lane = _extreme("<")
highest_lane = _extreme(">")
