"""Operations on vectors that Python has no operator for, and on the bits of their masks."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from p2s.jit import inline
from p2s.jit.vector import VectorType, common_type, concatenate, convert, intrinsic, shuffle


def _call(builder: Any, name: str, result: Any, *vectors: Any) -> Any:
    """Call the LLVM intrinsic `name` in its version for `vectors`."""
    suffix = f"v{vectors[0].type.count}{vectors[0].type.element.intrinsic_name}"
    kind = ir.FunctionType(result, [vector.type for vector in vectors])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}")
    return builder.call(function, vectors)


@intrinsic(prefer_literal=True)
def full(typing: Any, value: Any, dtype: Any, lanes: Any) -> Any:
    """`value` in every lane."""
    kind = VectorType(dtype.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return convert(context, builder, values[0], value, kind)

    return kind(value, dtype, lanes), emit


@intrinsic
def cast(typing: Any, vector: Any, dtype: Any) -> Any:
    """Each lane as a `dtype`."""
    kind = VectorType(dtype.dtype, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return convert(context, builder, values[0], vector, kind)

    return kind(vector, dtype), emit


@intrinsic
def view(typing: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of `dtype`, which may be more or fewer."""
    kind = VectorType(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(kind))

    return kind(vector, dtype), emit


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    kind = common_type(chosen, other)
    assert kind is not None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values[1:], (chosen, other), strict=True)
        return builder.select(values[0], *(convert(context, builder, *p, kind) for p in pairs))

    return kind(mask, chosen, other), emit


@intrinsic
def join(typing: Any, first: Any, second: Any) -> Any:
    """The lanes of `first`, then those of `second`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return concatenate(builder, list(values))

    return VectorType(first.dtype, 2 * first.lanes)(first, first), emit


@intrinsic(prefer_literal=True)
def tile(typing: Any, vector: Any, lanes: Any) -> Any:
    """`vector` over and over, to fill `lanes`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return concatenate(builder, [values[0]] * (lanes.literal_value // vector.lanes))

    return VectorType(vector.dtype, lanes.literal_value)(vector, lanes), emit


@intrinsic(prefer_literal=True)
def every(typing: Any, vector: Any, start: Any, step: Any) -> Any:
    """`vector[start::step]`"""
    picks = range(start.literal_value, vector.lanes, step.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return shuffle(builder, values[0], values[0], picks)

    return VectorType(vector.dtype, len(picks))(vector, start, step), emit


@intrinsic
def add_saturating(typing: Any, first: Any, second: Any) -> Any:
    """For signed integers, which stop at their limits instead of wrapping."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "sadd.sat", values[0].type, *values)

    return first(first, first), emit


@intrinsic
def rint(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "rint", values[0].type, values[0])

    return vector(vector), emit


@intrinsic
def sqrt(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "sqrt", values[0].type, values[0])

    return vector(vector), emit


@intrinsic
def multiply_add(typing: Any, first: Any, second: Any, third: Any) -> Any:
    """`first × second + third` for floats, rounded once where the processor can."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "fmuladd", values[0].type, *values)

    return first(first, first, first), emit


def _reduction(extreme: str) -> Any:
    @intrinsic
    def reduce(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            sort = "f" if vector.floating else "s" if vector.signed else "u"
            name = f"vector.reduce.{sort}{extreme}"
            return _call(builder, name, values[0].type.element, values[0])

        return vector.dtype(vector), emit

    return reduce


least = _reduction("min")
greatest = _reduction("max")


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """A mask of up to 64 lanes as an int64, the first lane lowest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), emit


@intrinsic
def mask_of(typing: Any, word: Any) -> Any:
    """The mask of 64 lanes whose `bits` are `word`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(signature.return_type))

    return VectorType(types.boolean, 64)(types.int64), emit


@intrinsic
def any_set(typing: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, "vector.reduce.or", ir.IntType(1), values[0])

    return types.boolean(mask), emit


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.int64), emit


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    """The position of the lowest set bit, or 64 if there is none."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.int64), emit


@inline
def lowest_bits(count: int) -> int:
    """A word with `count` bits set, from 1 up to all."""
    return ~(-2 << (min(count, 64) - 1))


@intrinsic
def keep_rolled(typing: Any) -> Any:
    """Stop LLVM unrolling the enclosing loop. A short one would pay for the remainder loop."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), emit
