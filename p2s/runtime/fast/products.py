"""Synapses driven by graded values, or with few neurons: a dense matrix product, byte by byte."""

from numpy import int32

from p2s.jit import inline, routine
from p2s.jit.dots import add_dots
from p2s.jit.lanes import any_set, full, keep_rolled, tile
from p2s.jit.memory import Pointer, load, load_spread, pointer, store_apart
from p2s.runtime.fast.digits import digit_place, digits_of
from p2s.runtime.fast.tables import PRODUCT_BLOCK, PRODUCT_LANES, WORD, Record

_QUADS = WORD // 4


@routine
def multiply(term: Record, source: Record, sent: Record, base: int, width: int, count: int) -> None:
    """Fill the term's sums for `count` cells. They may wrap."""
    if width >= PRODUCT_BLOCK:
        _multiply(term, source, sent, base, width, count, PRODUCT_BLOCK)
    elif width == 32:
        _multiply(term, source, sent, base, width, count, 32)
    else:
        _multiply(term, source, sent, base, width, count, 16)


@routine
def _multiply(
    term: Record, source: Record, sent: Record, base: int, width: int, count: int, lanes: int
) -> None:
    digits, sums = digits_of(source, base), pointer(base + term.sums_at, int32)
    together, quads = PRODUCT_LANES // lanes, (source.channels + 3) >> 2
    for channel in range(0, width, lanes):
        for first in range(0, count, together):
            total = full(0, int32, PRODUCT_LANES)
            for place in range(sent.digits + term.digits - 2, -1, -1):
                total <<= 8
                for digit in range(max(place - term.digits + 1, 0), min(place + 1, sent.digits)):
                    plane = channel * term.digits + (place - digit) * lanes
                    weights = pointer(term.weights + 4 * quads * plane, int32)
                    for word in range(digits.words):
                        values = pointer(digit_place(digits, digit, first, word), int32)
                        if _all_zero(values, together):  # as higher digits mostly are
                            continue
                        for quad in range(min(_QUADS, quads - word * _QUADS)):
                            spread = load_spread(values, quad, _QUADS, lanes, PRODUCT_LANES)
                            weight = load(weights, (word * _QUADS + quad) * lanes, lanes)
                            total = add_dots(total, spread, tile(weight, PRODUCT_LANES))
                            keep_rolled()
            offset = load(pointer(term.totals, int32), channel, lanes) * sent.offset
            store_apart(
                sums, first * width + channel, width, total + tile(offset, PRODUCT_LANES), lanes
            )


@inline
def _all_zero(quads: Pointer, cells: int) -> bool:
    union = full(0, int32, _QUADS)
    for cell in range(cells):
        union |= load(quads, cell * _QUADS, _QUADS)
    return not any_set(union != 0)
