"""Operations that go across the lanes of a vector, for kernels that take a few bins at a time.

Numba does not turn a short loop over the bags into vector instructions by itself. With this type
a kernel reads as if it had one bag, and serves all of them at once.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

from gpustump.inputs.arrays import Integers

Bags = tuple[int, ...]
"""A tuple as long as there are bags. Only its length matters, which Numba knows as it compiles."""

CACHE_LINE = 64
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)

WIDTH = 8
EVERY_LANE = (0,) * WIDTH
"""Gives `full` the width."""


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> NDArray[Any]:
    """An array that starts on a cache line, so that no vector of it lies across two."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + CACHE_LINE, np.uint8)
    start = -memory.__array_interface__["data"][0] % CACHE_LINE
    return memory[start : start + n_bytes].view(dtype).reshape(shape)


class Lanes(types.Type):
    """`width` values of one type."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.width))


def _address(context: Any, builder: Any, kind: Lanes, array_type: Any, array: Any, row: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    first = builder.gep(data, [builder.mul(row, row.type(kind.width))])
    return builder.bitcast(first, context.get_value_type(kind).as_pointer())


def _spread(context: Any, builder: Any, value: Any, given: Any, kind: Lanes) -> Any:
    """The value as lanes. A single number goes into every lane."""
    if isinstance(given, Lanes):
        return value
    value = context.cast(builder, value, given, kind.dtype)
    single = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, _INT32(0))
    first_everywhere = ir.VectorType(_INT32, kind.width)([0] * kind.width)
    return builder.shuffle_vector(single, single, first_everywhere)


@intrinsic
def load(typer: Any, array: Any, row: Any, bags: Any) -> Any:
    """array[row] of a contiguous (rows, bags) array. The tuple `bags` gives the width."""
    kind = Lanes(array.dtype, len(bags))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, kind, array, *arguments[:2]), align=1)

    return kind(array, types.int64, bags), generate


@intrinsic
def store(typer: Any, array: Any, row: Any, lanes: Any) -> Any:
    """array[row] = lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, lanes, array, *arguments[:2])
        builder.store(arguments[2], address, align=1)

    return (types.void(array, types.int64, lanes), generate) if array.dtype == lanes.dtype else None


@intrinsic
def full(typer: Any, value: Any, bags: Any) -> Any:
    """A float64 in every lane."""
    kind = Lanes(types.float64, len(bags))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _spread(context, builder, arguments[0], value, kind)

    return kind(value, bags), generate


@intrinsic
def where(typer: Any, flags: Any, yes: Any, no: Any) -> Any:
    """As `numpy.where`, for float64."""
    kind = Lanes(types.float64, flags.width)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if_yes = _spread(context, builder, arguments[1], yes, kind)
        if_no = _spread(context, builder, arguments[2], no, kind)
        return builder.select(arguments[0], if_yes, if_no)

    return kind(flags, yes, no), generate


@intrinsic
def widen(typer: Any, lanes: Any) -> Any:
    """float32 as float64."""
    kind = Lanes(types.float64, lanes.width)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fpext(arguments[0], context.get_value_type(kind))

    return kind(lanes), generate


@intrinsic
def rint(typer: Any, lanes: Any) -> Any:
    """The nearest whole numbers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0].type
        name = f"llvm.rint.v{lanes.width}f{lanes.dtype.bitwidth}"
        kind = ir.FunctionType(vector, [vector])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return lanes(lanes), generate


def _define(operation: Any, on_floats: Any, on_integers: Any, gives_flags: bool = False) -> None:
    """Let a Python operator take lanes, on either side or both."""

    @intrinsic
    def apply(typer: Any, left: Any, right: Any) -> Any:
        kind = left if isinstance(left, Lanes) else right
        instruction = on_floats if isinstance(kind.dtype, types.Float) else on_integers

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first = _spread(context, builder, arguments[0], left, kind)
            second = _spread(context, builder, arguments[1], right, kind)
            return instruction(builder, first, second)

        result = Lanes(types.boolean, kind.width) if gives_flags else kind
        return None if instruction is None else (result(left, right), generate)

    @overload(operation)
    def choose(left, right):  # type: ignore[no-untyped-def]
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: apply(left, right)
        return None


def _compare(sign: str) -> Any:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


def _first_if(sign: str) -> Any:
    return lambda builder, a, b: builder.select(builder.icmp_signed(sign, a, b), a, b)


_define(operator.add, ir.IRBuilder.fadd, ir.IRBuilder.add)
_define(operator.sub, ir.IRBuilder.fsub, ir.IRBuilder.sub)
_define(operator.mul, ir.IRBuilder.fmul, ir.IRBuilder.mul)
_define(operator.truediv, ir.IRBuilder.fdiv, None)
_define(operator.and_, None, ir.IRBuilder.and_)
_define(operator.gt, _compare(">"), None, gives_flags=True)
_define(operator.le, _compare("<="), None, gives_flags=True)
_define(min, None, _first_if("<"))
_define(max, None, _first_if(">"))


@overload(abs)
def _absolute(lanes):  # type: ignore[no-untyped-def]
    return (lambda lanes: max(lanes, 0 - lanes)) if isinstance(lanes, Lanes) else None


_FLOATS = Lanes(types.float64, WIDTH)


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
