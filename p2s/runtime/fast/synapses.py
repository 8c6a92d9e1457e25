"""What each kind of term delivers to a block of neurons, and how large that can be."""

import numpy as np
from numpy import int32, uint32

from p2s.jit import inline, routine
from p2s.jit.lanes import any_set, view, where
from p2s.jit.memory import Pointer, load, load_mask, pointer
from p2s.jit.vector import Vector
from p2s.program.arithmetic import shift
from p2s.runtime.fast.events import add_rows_widely, block_of, span
from p2s.runtime.fast.products import multiply
from p2s.runtime.fast.tables import EVENTS, LARGEST, NONE, PRODUCT, SCALED, Record

_shift = inline(shift)


@routine
def prepare(
    node: Record, nodes: np.ndarray, terms: np.ndarray, base: int, rows: int, peaks: Pointer
) -> tuple[int, bool]:
    """Work out the node's matrix products, and bound its summed input in this tile.

    `peaks` holds two bounds for each earlier node: of a value, and of a cell's number of events.
    Also returns whether the limits still need checking. The bound is NONE if a sum may wrap.
    """
    total, careful = 0, False
    for index in range(node.first_term, node.last_term):
        term = terms[index]
        source, peak = nodes[term.source], peaks[2 * term.source + (term.kind == EVENTS)]
        reach = min(peak * term.gain, term.reach)
        if term.kind == PRODUCT:
            if multiply(term, source, node, base, rows * source.steps, peak, reach > LARGEST):
                return NONE, True
        elif reach > LARGEST:
            return NONE, True
        careful |= reach > term.limit
        total += _shift(min(reach, term.limit), term.exponent) + (term.exponent < 0)
    return min(total, node.high), careful or total > node.high


@inline
def sending_cell(term: Record, source: Record, row: int, step: int) -> int:
    return row * source.steps + min(step - term.delay, source.steps - 1)


@inline
def transmit(
    term: Record, source: Record, base: int, cell: int, channel: int, width: int, lanes: int
) -> Vector:
    """What a term's accumulators hold, from `channel` on, for the source's `cell`."""
    if term.kind == EVENTS:
        events, count = span(source, base, cell)
        return add_rows_widely(term, block_of(term, source, channel), events, count, lanes)
    if term.kind == PRODUCT:
        return load(pointer(base + term.sums_at, int32), cell * width + channel, lanes)
    weights = pointer(term.weights, int32)
    if term.kind == SCALED:
        values = load(pointer(base + source.values_at, int32), cell * width + channel, lanes)
        return values if term.weights == NONE else values * load(weights, channel, lanes)
    spikes = load_mask(base + source.bits_at + cell * source.bits_stride + channel // 8, lanes)
    return where(spikes, load(weights, channel, lanes), 0)


@inline
def shifted(sums: Vector, exponent: int) -> Vector:
    return _shift(sums, exponent) if exponent else sums


@inline
def exceeds(values: Vector, limit: int) -> bool:
    return any_set(view(values + limit, uint32) > 2 * limit)
