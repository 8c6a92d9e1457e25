"""Synapses driven by events: each one adds a row of weights to sums that stay in registers.

All is in 16 bits: sums may wrap, and voltages saturate. The caller tells from the peaks whether
that mattered.
"""

from typing import NamedTuple

from numpy import int16, uint8, uint16

from p2s.jit import inline, routine
from p2s.jit.lanes import add_saturating, full, greatest, join, keep_rolled, least, view, where
from p2s.jit.memory import load, pointer, prefetch, store, store_mask
from p2s.jit.vector import Vector, maximum, minimum
from p2s.runtime.fast.flow import Flow
from p2s.runtime.fast.lists import starts_of
from p2s.runtime.fast.tables import BLOCK, EVENT_GROUP, NONE, TEAM, WORD, Record
from p2s.runtime.fast.weights import CACHE_LINE

_MANY_INPUTS = 256  # from here on, a layer's weights are seldom all in cache


class Sent(NamedTuple):
    """The first `steps` × `rows` of `listed` cells, and which events of their own lists to take."""

    steps: int
    rows: int
    listed: int
    shared: bool
    pages: int
    skipped: int
    most: int


class Ending(NamedTuple):
    """The addresses of bits to set from the totals, or NONE, and the neurons that they drive."""

    marks: int
    spikes: int
    bias: int
    threshold: int


class _Layer(NamedTuple):
    """The addresses of the events, and of one block of their weights."""

    events: int
    weights: int
    floor: int


@routine
def add_events(
    term: Record, source: Record, base: int, width: int, sent: Sent, flow: Flow, ending: Ending
) -> tuple[int, int]:
    """Returns the largest magnitude of a sum, and that of a negative voltage."""
    peak = depth = 0
    for channel in range(0, width, BLOCK):
        if width - channel >= BLOCK:
            found = _add_block(term, source, base, width, sent, flow, ending, channel, BLOCK)
        else:
            found = _add_block(term, source, base, width, sent, flow, ending, channel, WORD)
        peak, depth = max(peak, found[0]), max(depth, found[1])
    return peak, depth


@routine
def _add_block(
    term: Record,
    source: Record,
    base: int,
    width: int,
    sent: Sent,
    flow: Flow,
    ending: Ending,
    channel: int,
    lanes: int,
) -> tuple[int, int]:
    layer, usual = _layer(term, source, base, channel), pointer(base + term.shared_at, int16)
    earlier, last = pointer(base + term.paged_at, int16), sent.pages - 1
    for page in range(last):
        starts = starts_of(source, base, sent.listed, page)
        for cell in range(sent.steps * sent.rows):
            sums = _add_rows(layer, starts[2 * cell], starts[2 * cell + 1], lanes)
            store(
                earlier, cell * lanes, sums + load(earlier, cell * lanes, lanes) if page else sums
            )
    starts, size = starts_of(source, base, sent.listed, last), lanes * (source.channels + 1)
    for team in range(-(-sent.listed // TEAM) if sent.shared else 0):
        at = 2 * sent.listed + team
        store(usual, team * lanes, _add_rows(layer, starts[at], starts[at + 1], lanes))
    # Each row fetches its share of the next block's weights, since events come in no order.
    fetches = _MANY_INPUTS <= source.channels <= starts[2 * sent.listed]  # most will be read
    share = fetches * (size // sent.rows // CACHE_LINE + 1) * CACHE_LINE
    bias = lowest = highest = deepest = full(0, int16, lanes)
    if ending.spikes != NONE:
        bias = load(pointer(ending.bias, int16), channel, lanes)
    for row in range(sent.rows):
        for line in range(0, share, CACHE_LINE):
            prefetch(layer.weights + size + row * share + line)
            keep_rolled()
        voltage, cell, step = full(0, int16, lanes), row, 0
        while True:
            start, end = starts[2 * cell] + sent.skipped, starts[2 * cell + 1]
            sums = _add_rows(layer, start, max(min(end, start + sent.most), start), lanes)
            if sent.shared:
                sums += load(usual, cell // TEAM * lanes, lanes)
                sums -= _add_rows(layer, end, starts[2 * cell + 2], lanes)
            elif last:
                sums += load(earlier, cell * lanes, lanes)
            lowest, highest = minimum(lowest, sums), maximum(highest, sums)
            total, index = sums << flow.exponent, cell * width + channel
            if flow.prior != NONE:
                total += load(pointer(flow.prior, int16), index, lanes)
            if flow.total != NONE:
                store(pointer(flow.total, int16), index, total)
            if ending.marks != NONE:
                store_mask(ending.marks + (index >> 3), total != 0)
            if ending.spikes != NONE:
                voltage = add_saturating(voltage, total + bias)
                fired = voltage > ending.threshold
                store_mask(ending.spikes + (index >> 3), fired)
                deepest, voltage = minimum(deepest, voltage), where(fired, 0, voltage)
            cell, step = cell + sent.rows, step + 1
            if step == sent.steps:
                break
    # Subtracting widens. numba would negate in 16 bits, where −(−32768) is −32768.
    return max(0 - least(lowest), int(greatest(highest))), 0 - least(deepest)


@inline
def _layer(term: Record, source: Record, base: int, channel: int) -> _Layer:
    weights = term.weights + channel * (source.channels + 1)
    return _Layer(base + source.events_at, weights, term.floor)


@inline
def _add_rows(layer: _Layer, start: int, end: int, lanes: int) -> Vector:
    """The int16 sums of the events' weights, which are stored as bytes above `floor`.

    Bytes are added as 16-bit words, two channels at once, which halves the loads. The high bytes
    are also summed alone, and taking that off the words' sum leaves the sum of the low bytes.
    """
    events, rows = pointer(layer.events, uint16), pointer(layer.weights, uint8)
    zeros, lift = view(full(0, uint8, lanes), uint16), (end - start) * layer.floor
    words, highs = zeros + lift * 257, zeros + lift
    while start < end:
        for member in range(EVENT_GROUP):
            row = view(load(rows, events[start + member] * lanes, lanes), uint16)
            words += row
            highs += row >> 8
        start += EVENT_GROUP
        keep_rolled()
    return view(join(words - (highs << 8), highs), int16)
