"""Synapses driven by events: each one adds a row of weights to sums that stay in registers."""

import numpy as np
from numpy import int32, int64, uint8, uint16

from p2s.jit import inline, routine
from p2s.jit.lanes import bits, cast, count_bits, full, join, keep_rolled, view
from p2s.jit.memory import Pointer, load, pointer, store
from p2s.jit.vector import Vector
from p2s.runtime.fast.tables import EVENT_GROUP, NARROW, Record

_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], uint16
)
"""For each byte, the positions of its set bits, and then the others."""

_BATCH = 256
"""So many bytes add up within 16 bits."""


@routine
def list_events(node: Record, base: int, cells: int) -> int:
    """List the channels that send in each cell, and return the length of the longest list.

    The blanks after a list hold the number of a row of zeros.
    """
    events, starts = pointer(base + node.events_at, uint16), pointer(base + node.starts_at, int64)
    masks, values = pointer(base + node.bits_at, uint8), pointer(base + node.values_at, int32)
    channels, width, stride, levels = node.channels, node.width, node.bits_stride, node.levels
    end = longest = 0
    for cell in range(cells):
        starts[cell] = start = end
        first = full(0, uint16, 8)
        for word in range(cell * stride, (cell + 1) * stride, 8):
            for byte in range(8):
                end = _append(events, end, np.int64(masks[word + byte]), first)
                first += 8
            keep_rolled()
        for level in range(1, levels):
            for channel in range(0, width, NARROW):
                above = bits(load(values, cell * width + channel, NARROW) > level)
                end = _append(events, end, above & 255, channel)
                end = _append(events, end, above >> 8, channel + 8)
                keep_rolled()
        store(events, end, full(channels, uint16, EVENT_GROUP))
        longest = max(longest, end - start)
        end += EVENT_GROUP
    starts[cells] = end
    return longest


@inline
def _append(events: Pointer, end: int, byte: int, first: Vector) -> int:
    store(events, end, load(_SET_BITS, 8 * byte, 8) + first)
    return end + count_bits(byte)


@inline
def span(source: Record, base: int, cell: int) -> tuple[int, int]:
    """The address of a cell's events, and their number."""
    starts = pointer(base + source.starts_at, int64)
    return base + source.events_at + 2 * starts[cell], starts[cell + 1] - starts[cell] - EVENT_GROUP


@inline
def block_of(term: Record, source: Record, channel: int) -> Pointer:
    """The term's rows of weights for the block that begins at `channel`."""
    return pointer(term.weights + channel * (source.channels + 1), uint8)


@inline
def add_rows(rows: Pointer, events_address: int, count: int, lanes: int) -> Vector:
    """The uint16 sums of the events' rows of bytes.

    Bytes are added as 16-bit words, two channels at once, which halves the loads. The high bytes
    are also summed alone, and taking that off the words' sum leaves the sum of the low bytes.
    """
    events = pointer(events_address, uint16)
    words = highs = view(full(0, uint8, lanes), uint16)
    index = 0
    while index < count:
        for member in range(EVENT_GROUP):
            row = view(load(rows, events[index + member] * lanes, lanes), uint16)
            words += row
            highs += row >> 8
        index += EVENT_GROUP
        keep_rolled()
    return join(words - (highs << 8), highs)


@inline
def add_rows_widely(rows: Pointer, events_address: int, count: int, lanes: int) -> Vector:
    """As `add_rows`, in int32, for any number of events."""
    sums = cast(add_rows(rows, events_address, min(count, _BATCH), lanes), int32)
    done = _BATCH
    while done < count:
        batch = min(count - done, _BATCH)
        sums += cast(add_rows(rows, events_address + 2 * done, batch, lanes), int32)
        done += _BATCH
    return sums
