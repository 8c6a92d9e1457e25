"""Turning a word of bits into the list of their positions."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy import uint16

from p2s.jit import inline, processor_has
from p2s.jit.lanes import cast, count_bits, full
from p2s.jit.memory import Pointer, load, store
from p2s.jit.vector import VectorType, intrinsic, shuffle

OVERRUN = 32
"""`append_positions` may write this many entries past the last."""

_POSITIONS = np.array(
    [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], uint16
)
"""For each byte, the positions of its set bits, and then the others."""


@inline
def _by_table(positions: Pointer, end: int, word: int, first: int) -> int:
    offset = full(first, uint16, 8)
    for byte in range(8):
        part = word >> 8 * byte & 255
        store(positions, end, load(_POSITIONS, 8 * part, 8) + offset)
        end += count_bits(part)
        offset += 8
    return end


@intrinsic
def _compress(typing: Any, word: Any) -> Any:
    """The positions of the set bits, in one AVX-512 instruction: the first 32, and the rest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, mask = (ir.VectorType(ir.IntType(size), 64) for size in (8, 1))
        kind = ir.FunctionType(vector, [vector, vector, mask])
        name = "llvm.x86.avx512.mask.compress.v64i8"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        lanes = vector(list(range(64)))
        found = builder.call(function, [lanes, lanes, builder.bitcast(values[0], mask)])
        halves = [shuffle(builder, found, found, range(at, at + 32)) for at in (0, 32)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(VectorType(types.uint8, 32), 2)(types.int64), emit


@inline
def _by_compression(positions: Pointer, end: int, word: int, first: int) -> int:
    early, late = _compress(word)
    store(positions, end, cast(early, uint16) + first)
    if count_bits(word) > 32:
        store(positions, end + 32, cast(late, uint16) + first)
    return end + count_bits(word)


append_positions = _by_compression if processor_has("avx512vbmi2") else _by_table
"""`(positions, end, word, first)`: write `first` + each set bit's position from `end` on.

Returns the new end.
"""
