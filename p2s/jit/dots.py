"""Dot products of four bytes, which recent processors do in one instruction."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numpy import int16, int32

from p2s.jit import inline, processor_has
from p2s.jit.lanes import cast, every, view
from p2s.jit.vector import Vector, concatenate, intrinsic, shuffle

_REGISTER_LANES = 16 if processor_has("avx512vnni") else 8 if processor_has("avxvnni") else 0


@inline
def _by_pairs(sums: Vector, unsigned: Vector, signed: Vector) -> Vector:
    left, right = view(unsigned, int16), view(signed, int16)
    even = cast(left & 255, int32) * cast(right << 8 >> 8, int32)
    odd = cast(left >> 8 & 255, int32) * cast(right >> 8, int32)
    return sums + (every(even, 0, 2) + every(even, 1, 2)) + (every(odd, 0, 2) + every(odd, 1, 2))


@intrinsic
def _by_instruction(typing: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        register = ir.VectorType(cgutils.int32_t, _REGISTER_LANES)
        name = f"llvm.x86.avx512.vpdpbusd.{32 * _REGISTER_LANES}"
        kind = ir.FunctionType(register, [register] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        parts = []
        for first in range(0, sums.lanes, _REGISTER_LANES):
            picks = range(first, first + _REGISTER_LANES)
            parts.append(builder.call(function, [shuffle(builder, v, v, picks) for v in values]))
        return concatenate(builder, parts)

    return sums(sums, sums, sums), emit


add_dots = _by_instruction if _REGISTER_LANES else _by_pairs
"""`(sums, unsigned, signed)`: add to each int32 lane the dot product of the others' four bytes."""
