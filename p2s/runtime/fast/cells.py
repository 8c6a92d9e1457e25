"""Finding a node's spikes and values in the workspace of a tile."""

from typing import NamedTuple

from numpy import int16, int32, int64

from p2s.jit import inline
from p2s.jit.lanes import bits, cast, count_bits, keep_rolled, lowest_bits, mask_of
from p2s.jit.memory import load_first, pointer, store
from p2s.jit.vector import Vector
from p2s.runtime.fast.tables import NONE, WORD, Record


class Cells(NamedTuple):
    """Copies of a node's fields. They stay in registers, where the table's would be read again."""

    bits: int
    values: int
    width: int
    words: int
    graded: bool
    short: bool


@inline
def place(base: int, offset: int) -> int:
    return NONE if offset == NONE else base + offset


@inline
def cells_of(node: Record, base: int) -> Cells:
    places = place(base, node.bits_at), place(base, node.values_at)
    return Cells(
        *places, node.width, (node.width + WORD - 1) >> 6, node.graded != 0, node.short != 0
    )


@inline
def get_word(cells: Cells, cell: int, word: int) -> int:
    flags = pointer(cells.bits + cell * (cells.width >> 3), int64)[word]
    return flags & lowest_bits(cells.width)


@inline
def count_set(cells: Cells, first: int, count: int) -> int:
    """The bits that are set in `count` cells."""
    stride = cells.width >> 3
    words, size = pointer(cells.bits + first * stride, int64), count * stride
    total = count_bits(words[size >> 3] & ~(-1 << 8 * (size & 7)))
    for index in range(size >> 3):
        total += count_bits(words[index])
    return total


@inline
def put_word(cells: Cells, cell: int, word: int, flags: int) -> None:
    put_bits(cells.bits + cell * (cells.width >> 3) + 8 * word, flags, cells.width)


@inline
def put_bits(address: int, flags: int, count: int) -> None:
    """Store the lowest `count` bits at most, a multiple of 16."""
    if count >= WORD:
        pointer(address, int64)[0] = flags
    else:
        for part in range(count >> 4):
            pointer(address, int16)[part] = flags >> 16 * part
            keep_rolled()


@inline
def load_values(address: int, short: bool, index: int, count: int) -> Vector:
    """A word of int32 from the int16 or int32 at `address`, with zeros after `count`."""
    if short:
        return cast(load_first(pointer(address, int16), index, WORD, count), int32)
    return load_first(pointer(address, int32), index, WORD, count)


@inline
def get_values(cells: Cells, cell: int, word: int) -> Vector:
    """A word of a cell's values or spikes, padded with zeros."""
    if cells.graded:
        return load_values(cells.values, cells.short, cell * cells.width + word * WORD, cells.width)
    return cast(mask_of(get_word(cells, cell, word)), int32)


@inline
def put_values(cells: Cells, cell: int, word: int, values: Vector) -> None:
    """Store whatever is wanted of them. A narrow cell spills into the next, so go in order."""
    if cells.values != NONE:
        store(pointer(cells.values, int32), cell * cells.width + word * WORD, values)
    if cells.bits != NONE:
        put_word(cells, cell, word, bits(values != 0))


@inline
def next_channel(channel: int, width: int) -> int:
    """Where the next word begins in its cell, for a pass over all of a node's values."""
    return channel + WORD if channel + WORD < width else 0
