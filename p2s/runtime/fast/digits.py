"""Splitting a node's values into bytes, once for all the matrix products that read it."""

from typing import NamedTuple

from numpy import int64, uint8

from p2s.jit import inline, routine
from p2s.jit.lanes import every, keep_rolled, mask_of, view
from p2s.jit.memory import load, pointer, store
from p2s.jit.vector import Vector
from p2s.runtime.fast.cells import cells_of, get_values, get_word
from p2s.runtime.fast.tables import WORD, Record


class Digits(NamedTuple):
    address: int
    each: int  # value has so many
    word_bytes: int
    words: int


@inline
def digits_of(node: Record, base: int) -> Digits:
    return Digits(base + node.digits_at, node.digits, node.digit_bytes, cells_of(node, base).words)


@inline
def digit_place(digits: Digits, digit: int, cell: int, word: int) -> int:
    return digits.address + (digit * digits.words + word) * digits.word_bytes + cell * WORD


@inline
def put_digits(digits: Digits, cell: int, word: int, values: Vector) -> None:
    parts = view(values, uint8)
    if digits.each > 0:
        store(pointer(digit_place(digits, 0, cell, word), uint8), 0, every(parts, 0, 4))
    if digits.each > 1:
        store(pointer(digit_place(digits, 1, cell, word), uint8), 0, every(parts, 1, 4))
    if digits.each > 2:
        store(pointer(digit_place(digits, 2, cell, word), uint8), 0, every(parts, 2, 4))
        store(pointer(digit_place(digits, 3, cell, word), uint8), 0, every(parts, 3, 4))


@routine
def split(node: Record, base: int, count: int) -> None:
    cells, digits = cells_of(node, base), digits_of(node, base)
    for cell in range(count):
        for word in range(cells.words):
            if cells.graded:
                put_digits(digits, cell, word, get_values(cells, cell, word))
            else:
                spikes = mask_of(get_word(cells, cell, word))
                store(pointer(digit_place(digits, 0, cell, word), uint8), 0, spikes)
            keep_rolled()


@routine
def make_unsigned(node: Record, base: int, count: int, found: Record) -> None:
    """Tell `found` how many digits the tile needs, and the offset of the values that they spell."""
    reach = max(found.high, ~found.low) << (found.low < 0)
    found.digits = used = min(
        1 + (reach >> 8 > 0) + (reach >> 16 > 0) + (reach >> 24 > 0), node.digits
    )
    found.offset = 0 if found.low >= 0 else -1 << 8 * used - 1
    digits = digits_of(node, base)
    for word in range(digits.words if found.offset else 0):
        highest = pointer(digit_place(digits, used - 1, 0, word), uint8)
        for index in range(0, count * WORD, WORD):
            store(highest, index, load(highest, index, WORD) + 128)
            keep_rolled()


@routine
def largest_total(node: Record, base: int, count: int, found: Record) -> int:
    """The greatest sum of one cell's magnitudes."""
    digits, largest = digits_of(node, base), 0
    for cell in range(count):
        total = 0
        for channel in range(node.channels):
            value = found.offset
            for digit in range(found.digits):
                place = digit_place(digits, digit, cell, channel // WORD)
                value += int64(pointer(place, uint8)[channel % WORD]) << 8 * digit
            total += abs(value)
        largest = max(largest, total)
    return largest
