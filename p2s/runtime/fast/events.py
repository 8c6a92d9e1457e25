"""Synapses driven by events: each one adds a row of weights to sums that stay in registers."""

from numpy import int16, int32, int64, uint8, uint16

from p2s.jit import inline, routine
from p2s.jit.lanes import bits, cast, full, join, keep_rolled, view
from p2s.jit.memory import Pointer, load, load_first, pointer, store
from p2s.jit.positions import append_positions
from p2s.jit.vector import Vector
from p2s.runtime.fast.tables import EVENT_GROUP, WORD, Record


@routine
def list_events(node: Record, base: int, cells: int) -> int:
    """List the channels that send in each cell, and return the length of the longest list.

    The blanks after a list hold the number of a row of zeros.
    """
    events, starts = pointer(base + node.events_at, uint16), pointer(base + node.starts_at, int64)
    masks, values = pointer(base + node.bits_at, int64), pointer(base + node.values_at, int32)
    channels, width, words, levels = node.channels, node.width, node.bits_stride // 8, node.levels
    end = longest = 0
    for cell in range(cells):
        starts[cell] = start = end
        for word in range(words):
            end = append_positions(events, end, masks[cell * words + word], word * WORD)
            keep_rolled()
        for level in range(1, levels):
            for channel in range(0, width, WORD):
                above = bits(load_first(values, cell * width + channel, WORD, width) > level)
                end = append_positions(events, end, above, channel)
                keep_rolled()
        store(events, end, full(channels, uint16, EVENT_GROUP))
        longest = max(longest, end - start)
        end += EVENT_GROUP
    starts[cells] = end
    return longest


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
def add_rows(rows: Pointer, floor: int, events_address: int, count: int, lanes: int) -> Vector:
    """The int16 sums of the events' weights, which are stored as bytes above `floor`.

    Bytes are added as 16-bit words, two channels at once, which halves the loads. The high bytes
    are also summed alone, and taking that off the words' sum leaves the sum of the low bytes.
    """
    events = pointer(events_address, uint16)
    highs = view(full(0, uint8, lanes), uint16) + count * floor
    words = highs * 257
    index = 0
    while index < count:
        for member in range(EVENT_GROUP):
            row = view(load(rows, events[index + member] * lanes, lanes), uint16)
            words += row
            highs += row >> 8
        index += EVENT_GROUP
        keep_rolled()
    return view(join(words - (highs << 8), highs), int16)


@inline
def add_rows_widely(term: Record, rows: Pointer, events: int, count: int, lanes: int) -> Vector:
    """As `add_rows`, in int32, for any number of events."""
    done = batch = term.batch
    sums = cast(add_rows(rows, term.floor, events, min(count, batch), lanes), int32)
    while done < count:
        part = add_rows(rows, term.floor, events + 2 * done, min(count - done, batch), lanes)
        sums += cast(part, int32)
        done += batch
    return sums
