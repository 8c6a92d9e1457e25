"""Synapses driven by graded values, which are dense: a matrix product in pairs of int16."""

from numpy import int16, int32

from p2s.jit import inline, routine
from p2s.jit.lanes import add_pairs, cast, full, keep_rolled, view
from p2s.jit.memory import Pointer, load, load_mask, pointer, store
from p2s.jit.vector import Vector
from p2s.runtime.fast.tables import NARROW, PRODUCT_CELLS, Record

_LARGEST_HALF = (1 << 15) - 1


@routine
def multiply(
    term: Record, source: Record, target: Record, base: int, cells: int, peak: int, careful: bool
) -> bool:
    """Fill the term's sums from values within ±`peak`. If `careful`, tells whether one may wrap."""
    for position in range(0, 32, 16):
        if not source.short:
            _take_halves(term, source, base, cells, position)
        if target.lanes == 16:
            _add_product(term, source, target, base, cells, position, 16)
        elif target.lanes == 32:
            _add_product(term, source, target, base, cells, position, 32)
        else:
            _add_product(term, source, target, base, cells, position, 64)
        if peak <= _LARGEST_HALF:
            break
    return careful and _may_wrap(term, source, base, cells)


@inline
def _take_halves(term: Record, source: Record, base: int, cells: int, position: int) -> None:
    """Write the signed 16 bits of each value from `position` up."""
    halves, values = pointer(base + term.halves_at, int16), pointer(base + source.values_at, int32)
    width = source.width
    if not source.graded:
        for cell in range(cells):
            for channel in range(0, width, NARROW):
                address = base + source.bits_at + cell * source.bits_stride + channel // 8
                store(halves, cell * width + channel, load_mask(address, NARROW))
                keep_rolled()
        return
    carry = (1 << position) >> 1
    for index in range(0, cells * width, NARROW):
        store(halves, index, (load(values, index, NARROW) + carry) >> position)
        keep_rolled()


@inline
def _may_wrap(term: Record, source: Record, base: int, cells: int) -> bool:
    if not source.graded:
        return True
    if source.short:
        return _largest_total(pointer(base + source.values_at, int16), source, cells) > term.budget
    return _largest_total(pointer(base + source.values_at, int32), source, cells) > term.budget


@inline
def _largest_total(values: Pointer, source: Record, cells: int) -> int:
    """The greatest sum of one cell's magnitudes."""
    largest = 0
    for cell in range(cells):
        total = 0
        for index in range(cell * source.width, (cell + 1) * source.width):
            total += abs(int(values[index]))
        largest = max(largest, total)
    return largest


@routine
def _add_product(
    term: Record, source: Record, target: Record, base: int, cells: int, position: int, lanes: int
) -> None:
    pairs, sums = pointer(base + term.halves_at, int32), pointer(base + term.sums_at, int32)
    weights, width = pointer(term.weights, int32), target.width
    stride, used = source.width // 2, (source.channels + 1) // 2
    for channel in range(0, width, lanes):
        for cell in range(0, cells, PRODUCT_CELLS):
            a = b = c = d = full(0, int32, lanes)
            for pair in range(used):
                weight = _split(load(weights, channel * stride + pair * lanes, lanes))
                at = cell * stride + pair
                a += add_pairs(weight * _split(full(pairs[at], int32, lanes)))
                b += add_pairs(weight * _split(full(pairs[at + stride], int32, lanes)))
                c += add_pairs(weight * _split(full(pairs[at + 2 * stride], int32, lanes)))
                d += add_pairs(weight * _split(full(pairs[at + 3 * stride], int32, lanes)))
            at = cell * width + channel
            _deposit(sums, at, a, position, lanes)
            _deposit(sums, at + width, b, position, lanes)
            _deposit(sums, at + 2 * width, c, position, lanes)
            _deposit(sums, at + 3 * width, d, position, lanes)


@inline
def _split(pairs: Vector) -> Vector:
    return cast(view(pairs, int16), int32)


@inline
def _deposit(sums: Pointer, index: int, part: Vector, position: int, lanes: int) -> None:
    if position:
        part = load(sums, index, lanes) + (part << position)
    store(sums, index, part)
