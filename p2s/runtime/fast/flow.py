"""Adding terms to a node's summed input, in passes over all the values of a tile."""

from typing import NamedTuple

from numpy import int32, int64, uint32

from p2s.jit import inline, routine
from p2s.jit.lanes import bits, full, greatest, keep_rolled, mask_of, view, where
from p2s.jit.memory import load, load_first, pointer, store_first
from p2s.jit.vector import Vector, maximum
from p2s.runtime.fast.cells import load_values, next_channel, put_bits
from p2s.runtime.fast.tables import NONE, WORD


class Flow(NamedTuple):
    """`total = prior + shift(sums, exponent)`, for the values at two addresses that may be NONE."""

    prior: int
    total: int
    exponent: int


@routine
def add_values(
    flow: Flow, values: int, short: bool, weights: int, width: int, count: int, limit: int
) -> bool:
    """Add `count` values, times their channels' `weights`. Returns whether one is beyond ±`limit`.

    The weights and the limit may be NONE.
    """
    worst, channel = full(0, uint32, WORD), 0
    for index in range(0, count, WORD):
        sums = load_values(values, short, index, count - index)
        if weights != NONE:
            sums *= load(pointer(weights, int32), channel, WORD)
            channel = next_channel(channel, width)
        if limit != NONE:
            worst = maximum(worst, view(sums + limit, uint32))
            keep_rolled()
        _deliver(flow, index, sums, count)
    return limit != NONE and greatest(worst) > 2 * limit


@routine
def add_spikes(flow: Flow, spikes: int, weights: int, width: int, count: int) -> None:
    channel = 0
    for index in range(0, count, WORD):
        sent = mask_of(pointer(spikes, int64)[index >> 6])
        sums = where(sent, load(pointer(weights, int32), channel, WORD), 0)
        _deliver(flow, index, sums, count)
        channel = next_channel(channel, width)


@routine
def exceeds(values: int, count: int, limit: int) -> bool:
    worst = full(0, uint32, WORD)
    for index in range(0, count, WORD):
        found = load_first(pointer(values, int32), index, WORD, count - index)
        worst = maximum(worst, view(found + limit, uint32))
    return greatest(worst) > 2 * limit


@routine
def mark(flags: int, values: int, count: int) -> None:
    """Set the bits of those values that are not zero."""
    for index in range(0, count, WORD):
        put_bits(flags + (index >> 3), bits(load(pointer(values, int32), index, WORD) != 0), WORD)
        keep_rolled()


@inline
def _deliver(flow: Flow, index: int, sums: Vector, count: int) -> None:
    if flow.exponent >= 0:
        sums <<= flow.exponent
    else:
        sums >>= -flow.exponent
        keep_rolled()  # or LLVM does both shifts, and chooses
    if flow.prior != NONE:
        sums += load(pointer(flow.prior, int32), index, WORD)
    store_first(pointer(flow.total, int32), index, sums, count - index)
