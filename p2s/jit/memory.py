"""Moving vectors to and from memory. Nothing here checks a bound.

A `place` is a contiguous array or a pointer, indexed by element, and `lanes` must be a constant.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from p2s.jit import brief_kernel
from p2s.jit.vector import VectorType, concatenate, convert, intrinsic, shuffle

Pointer = Any
"""Marks a pointer in a kernel's annotations."""


def _address(context: Any, builder: Any, signature: Any, values: Any, vector: Any) -> Any:
    """Of a `vector` at `place[index]`, which are a call's first two arguments."""
    place, index = values[:2]
    if isinstance(signature.args[0], types.Array):
        place = context.make_array(signature.args[0])(context, builder, place).data
    element = builder.gep(place, [context.cast(builder, index, signature.args[1], types.intp)])
    return builder.bitcast(element, vector.as_pointer())


@brief_kernel
def address_of(array: np.ndarray) -> np.intp:
    """Seven times quicker than `array.ctypes.data` is in Python."""
    return np.intp(array.ctypes.data)


@intrinsic
def pointer(typing: Any, address: Any, dtype: Any) -> Any:
    """The memory at the integer `address`, as elements of `dtype`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.dtype)(types.intp, dtype), emit


@intrinsic(prefer_literal=True)
def load(typing: Any, place: Any, index: Any, lanes: Any) -> Any:
    """`place[index : index + lanes]`"""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature, values, vector), align=1)

    return VectorType(place.dtype, lanes.literal_value)(place, index, lanes), emit


@intrinsic
def store(typing: Any, place: Any, index: Any, vector: Any) -> Any:
    """`place[index : index + lanes] = vector`, converted to the place's type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        value = convert(context, builder, values[2], vector, VectorType(place.dtype, vector.lanes))
        builder.store(value, _address(context, builder, signature, values, value.type), align=1)

    return types.void(place, index, vector), emit


@intrinsic(prefer_literal=True)
def load_spread(typing: Any, place: Any, index: Any, stride: Any, copies: Any, lanes: Any) -> Any:
    """Every `stride`th element from `index` on, each repeated `copies` times, to fill `lanes`."""
    kind = VectorType(place.dtype, copies.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = _strided(context, builder, signature, values, lanes.literal_value // kind.lanes)
        parts = [convert(context, builder, builder.load(at), place.dtype, kind) for at in places]
        return concatenate(builder, parts)

    result = VectorType(place.dtype, lanes.literal_value)
    return result(place, index, types.intp, copies, lanes), emit


@intrinsic(prefer_literal=True)
def store_apart(typing: Any, place: Any, index: Any, stride: Any, vector: Any, lanes: Any) -> Any:
    """Store `vector` in pieces of `lanes`, which begin `stride` elements apart."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        size = lanes.literal_value
        for n, at in enumerate(_strided(context, builder, signature, values, vector.lanes // size)):
            piece = shuffle(builder, values[3], values[3], range(n * size, (n + 1) * size))
            builder.store(piece, builder.bitcast(at, piece.type.as_pointer()), align=1)

    return types.void(place, index, types.intp, vector, lanes), emit


def _strided(context: Any, builder: Any, signature: Any, values: Any, count: int) -> list[Any]:
    """The addresses of `count` elements, for a call that begins `(place, index, stride)`."""
    element, stride = context.get_value_type(signature.args[0].dtype), values[2]
    first = _address(context, builder, signature, values, element)
    return [builder.gep(first, [builder.mul(stride.type(n), stride)]) for n in range(count)]


def _masked(builder: Any, name: str, vector: Any, result: Any, count: Any, *operands: Any) -> Any:
    """Call LLVM's masked load or store on the first `count` lanes."""
    word = ir.IntType(vector.count)
    first = builder.not_(builder.shl(word(-1), builder.trunc(count, word)))
    first = builder.select(builder.icmp_signed(">", count, count.type(0)), first, word(0))
    mask = builder.bitcast(first, ir.VectorType(cgutils.bool_t, vector.count))
    arguments = [*operands, cgutils.int32_t(1), mask]
    if result == vector:
        arguments.append(vector(None))
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.masked.{name}.v{vector.count}{vector.element.intrinsic_name}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _if_whole(builder: Any, count: Any, lanes: int) -> Any:
    """Branches that keep masks, which some processors lack, to the ragged end of a row."""
    return builder.if_else(builder.icmp_signed(">=", count, count.type(lanes)), likely=True)


@intrinsic(prefer_literal=True)
def load_first(typing: Any, place: Any, index: Any, lanes: Any, count: Any) -> Any:
    """As `load`, but it touches the first `count` elements at most, and gives zeros after them."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        address = _address(context, builder, signature, values, vector)
        result = cgutils.alloca_once(builder, vector)
        with _if_whole(builder, values[3], vector.count) as (whole, ragged):
            with whole:
                builder.store(builder.load(address, align=1), result)
            with ragged:
                builder.store(_masked(builder, "load", vector, vector, values[3], address), result)
        return builder.load(result)

    return VectorType(place.dtype, lanes.literal_value)(place, index, lanes, types.int64), emit


@intrinsic
def store_first(typing: Any, place: Any, index: Any, vector: Any, count: Any) -> Any:
    """As `store`, for the first `count` elements at most."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        value = convert(context, builder, values[2], vector, VectorType(place.dtype, vector.lanes))
        address = _address(context, builder, signature, values, value.type)
        with _if_whole(builder, values[3], vector.lanes) as (whole, ragged):
            with whole:
                builder.store(value, address, align=1)
            with ragged:
                _masked(builder, "store", value.type, ir.VoidType(), values[3], value, address)

    return types.void(place, index, vector, types.int64), emit


@intrinsic
def store_mask(typing: Any, address: Any, mask: Any) -> Any:
    """Write one bit for each lane at the integer `address`, the first lane lowest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        word = builder.bitcast(values[1], ir.IntType(mask.lanes))
        builder.store(word, builder.inttoptr(values[0], word.type.as_pointer()), align=1)

    return types.void(types.intp, mask), emit


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start bringing the integer `address` into the second-level cache. It need not exist."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for_reading, locality, as_data = map(cgutils.int32_t, (0, 2, 1))
        arguments = [builder.inttoptr(values[0], cgutils.voidptr_t), for_reading, locality, as_data]
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, arguments)

    return types.void(types.intp), emit
