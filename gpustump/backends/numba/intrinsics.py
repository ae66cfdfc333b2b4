"""Machine and vector operations that Numba has no name for, as portable LLVM instructions.

Numba does not turn a short loop over the bags into vector instructions by itself. With `Lanes`
a kernel reads as if it had one bag, and serves all of them at once.
"""

import math
import operator
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

from gpustump.backends.numba.compiler import INLINE_OPTIONS
from gpustump.inputs.arrays import Integers

LANES = 16

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


Bags = tuple[int, ...]
"""A tuple as long as there are bags. Only its length matters, which Numba knows as it compiles."""

CACHE_LINE = 64

WIDTH = 8
EVERY_LANE = (0,) * WIDTH
"""Gives `full` the width."""


def _element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of element `arguments[1]` of the contiguous array `arguments[0]`."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


@intrinsic
def atomic_load(typer: Any, array: Any, index: Any) -> Any:
    """array[index], along with everything that its writer wrote before it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_element(context, builder, signature, arguments), "acquire", 8)

    return types.int64(array, types.int64), generate


def _atomic_update(operation: str) -> Any:
    @intrinsic
    def update(typer: Any, array: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = _element(context, builder, signature, arguments)
            return builder.atomic_rmw(operation, address, arguments[2], "acq_rel")

        return types.int64(array, types.int64, types.int64), generate

    return update


atomic_add = _atomic_update("add")
"""Add to array[index], and return what it was."""

atomic_max = _atomic_update("max")
"""Raise array[index] to a value, and return what it was."""


@intrinsic
def yield_cpu(typer: Any) -> Any:
    """Let another thread have this CPU, if one is waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        name = "SwitchToThread" if os.name == "nt" else "sched_yield"
        builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(_INT32, []), name), []
        )

    return types.void(), generate


@intrinsic
def call_python(typer: Any, function: Any, *integers: Any) -> Any:
    """Call the Python function that has this `id`. Its error, or Ctrl-C, ends the kernel."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        given = cgutils.unpack_tuple(builder, arguments[1])
        objects = [python.long_from_longlong(integer) for integer in given]
        result = python.call_function_objargs(builder.inttoptr(arguments[0], python.pyobj), objects)
        for used in (*objects, result):
            python.decref(used)
        python.gil_release(lock)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            context.call_conv.return_exc(builder)

    as_int64 = types.StarArgTuple.from_types([types.int64] * len(integers))
    return types.void(types.int64, as_int64), generate


@intrinsic
def call_kernel(typer: Any, address: Any, *given: Any) -> Any:
    """Call the kernel at a `kernel_address`, which returns nothing, with arguments of its types.

    Calling it by name would compile all of it again, for this caller and for each one above.
    """
    kinds = [types.unliteral(kind) for kind in given]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        convention = context.call_conv
        pointer_type = convention.get_function_type(types.none, kinds).as_pointer()
        kernel = builder.inttoptr(arguments[0], pointer_type)
        values = cgutils.unpack_tuple(builder, arguments[1])
        status, _ = convention.call_function(builder, kernel, types.none, kinds, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(types.int64, types.StarArgTuple.from_types(kinds)), generate


@intrinsic
def prefetch(typer: Any, array: Any, index: Any) -> Any:
    """Start loading the array's element at this flat index into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(
            _element(context, builder, signature, arguments), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_close, as_data = _INT32(0), _INT32(3), _INT32(1)
        builder.call(function, [address, for_reading, keep_close, as_data])

    return types.void(array, types.uint64), generate


def _vector(context: Any, builder: Any, kind: Any, array: Any, index: Any, lanes: int) -> Any:
    """The address of `lanes` elements of a contiguous array, from a flat index on."""
    vector = ir.VectorType(context.get_value_type(kind.dtype), lanes)
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_INT32, lanes)([0] * lanes))


def _as_bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), _INT64)


@intrinsic
def count_below(typer: Any, array: Any, index: Any, value: Any) -> Any:
    """How many of the `LANES` floats from array[index] on are below the value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _vector(context, builder, array, arguments[0], arguments[1], LANES)
        edges = builder.load(address, align=1)
        below = builder.fcmp_ordered("<", edges, _repeat(builder, arguments[2], LANES))
        return builder.ctpop(_as_bits(builder, below))

    return types.uint64(array, types.uint64, array.dtype), generate


@intrinsic
def list_flagged(typer: Any, flags: Any, place: Any, out: Any, count: Any, table: Any) -> Any:
    """Append to out[:count] the flagged ones of 8 places, and return the new count.

    `table[bits]` lists which of 8 bits are set. All 8 of its entries are written.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags_value, first, out_value, length, table_value = arguments
        eight = builder.load(_vector(context, builder, flags, flags_value, first, 8), align=1)
        bits = _as_bits(builder, builder.icmp_unsigned("!=", eight, eight.type(None)))
        row = _vector(context, builder, table, table_value, builder.mul(bits, _INT64(8)), 8)
        firsts = _repeat(builder, builder.trunc(first, context.get_value_type(out.dtype)), 8)
        places = builder.add(builder.load(row, align=1), firsts)
        builder.store(places, _vector(context, builder, out, out_value, length, 8), align=1)
        return builder.add(length, builder.ctpop(bits))

    return types.uint64(flags, types.uint64, out, types.uint64, table), generate


def _reinterpretation(source: Any, target: Any) -> Any:
    @intrinsic
    def reinterpret(typer: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate

    return reinterpret


bits_of = _reinterpretation(types.float64, types.int64)
"""A float64's bits. For numbers that are not negative, they sort as the numbers do."""

float_of = _reinterpretation(types.int64, types.float64)
"""The float64 with these bits."""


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

    @overload(operation, jit_options=INLINE_OPTIONS)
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


@overload(abs, jit_options=INLINE_OPTIONS)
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
