"""Machine operations that Numba has no name for, as portable LLVM instructions."""

import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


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
