"""Turning a word of bits into the list of their positions."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numpy import uint16

from p2s.jit import inline
from p2s.jit.lanes import count_bits, full
from p2s.jit.memory import Pointer, load, store
from p2s.jit.vector import VectorType, intrinsic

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
    """The positions of the set bits among the lowest 32, in one AVX-512 instruction."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, mask = (ir.VectorType(ir.IntType(size), 32) for size in (16, 1))
        kind = ir.FunctionType(vector, [vector, vector, mask])
        name = "llvm.x86.avx512.mask.compress.v32i16"
        chosen = builder.bitcast(builder.trunc(values[0], ir.IntType(32)), mask)
        lanes = vector(list(range(32)))
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [lanes, lanes, chosen])

    return VectorType(types.uint16, 32)(types.int64), emit


@inline
def _by_compression(positions: Pointer, end: int, word: int, first: int) -> int:
    store(positions, end, _compress(word) + first)
    store(positions, end + count_bits(word & 0xFFFFFFFF), _compress(word >> 32) + (first + 32))
    return end + count_bits(word)


_, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()

append_positions = _by_compression if "+avx512vbmi2" in _FEATURES else _by_table
"""`(positions, end, word, first)`: write `first` + each set bit's position from `end` on.

Returns the new end.
"""
