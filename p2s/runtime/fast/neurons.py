"""Neurons, fused with their synapses: a block's sums go from registers straight to spikes."""

import numpy as np
from numpy import int16, int32, int64, uint32

from p2s.jit import inline, routine
from p2s.jit.lanes import any_set, cast, full, view, where
from p2s.jit.memory import load, load_mask, pointer, store, store_mask
from p2s.jit.vector import Vector, maximum
from p2s.program.arithmetic import DECAY_UNITY, STATE_LIMIT, STATE_SHIFT, decay, shift
from p2s.runtime.fast.events import add_rows, add_rows_widely, block_of, span
from p2s.runtime.fast.tables import EVENTS, NONE, PRODUCT, SCALED, SUM, Record

_decay, _shift = inline(decay), inline(shift)


@routine
def update(
    node: Record, nodes: np.ndarray, terms: np.ndarray, base: int, rows: int, lanes: int
) -> bool:
    """Compute a FIRE or SUM node for `rows` rows. Returns whether a value was out of range."""
    steps, width, stride, limit = node.steps, node.width, node.bits_stride, node.high
    first_term, last_term, graded = node.first_term, node.last_term, node.kind == SUM
    threshold, values = node.threshold, pointer(base + node.values_at, int32)
    current_lasts = not graded and node.current_decay != DECAY_UNITY
    current = voltage = zero = full(0, int32, lanes)
    fault = False
    for channel in range(0, width, lanes):
        masks, bias = base + node.bits_at + channel // 8, pointer(node.bias + 4 * channel, int32)
        for row in range(rows):
            for step in range(steps):
                cell, arriving = row * steps + step, zero
                for index in range(first_term, last_term):
                    term = terms[np.uintp(index)]
                    if step >= term.delay:
                        source = nodes[np.uintp(term.source)]
                        sent = _sending_cell(term, source, row, step)
                        sums, unsafe = _sums(term, source, base, sent, channel, width, lanes)
                        fault |= unsafe
                        arriving += _shift(sums, term.exponent) if term.exponent else sums
                if limit != NONE:
                    fault |= _exceeds(arriving, limit)
                if graded:
                    store(values, cell * width + channel, arriving)
                    store_mask(masks + cell * stride, arriving != 0)
                    continue
                drive = arriving << STATE_SHIFT
                if current_lasts:
                    current = drive = drive + _leak(current, node.current_decay) if step else drive
                    fault |= _exceeds(current, STATE_LIMIT)
                drive += load(bias, 0, lanes)
                if step:
                    drive += _leak(voltage, node.voltage_decay) if node.voltage_decay else voltage
                fired = drive > threshold  # so saturating upwards would change nothing
                voltage = where(fired, 0, maximum(drive, -STATE_LIMIT))
                store_mask(masks + cell * stride, fired)
    return fault


@routine
def update_gate(
    node: Record, nodes: np.ndarray, terms: np.ndarray, base: int, rows: int, lanes: int
) -> None:
    """Compute a GATE node, all in 16 bits."""
    steps, stride, first_term, last_term = (
        node.steps,
        node.bits_stride,
        node.first_term,
        node.last_term,
    )
    for channel in range(0, node.width, lanes):
        masks = base + node.bits_at + channel // 8
        cut = load(pointer(node.bias, int16), channel, lanes)
        for row in range(rows):
            for step in range(steps):
                arriving = full(0, int16, lanes)
                for index in range(first_term, last_term):
                    term = terms[np.uintp(index)]
                    if step >= term.delay:
                        source = nodes[np.uintp(term.source)]
                        events, count = span(source, base, _sending_cell(term, source, row, step))
                        sums = add_rows(block_of(term, source, channel), events, count, lanes)
                        signed = view(sums, int16) + count * term.floor
                        arriving += _shift(signed, term.exponent) if term.exponent else signed
                store_mask(masks + (row * steps + step) * stride, arriving > cut)


@inline
def _sending_cell(term: Record, source: Record, row: int, step: int) -> int:
    return row * source.steps + min(step - term.delay, source.steps - 1)


@inline
def _sums(
    term: Record, source: Record, base: int, cell: int, channel: int, width: int, lanes: int
) -> tuple[Vector, bool]:
    """What a term's accumulators hold for the source's `cell`, and whether that is too much."""
    limit, unsafe = term.limit, False
    if term.kind == EVENTS:
        events, count = span(source, base, cell)
        sums = add_rows_widely(block_of(term, source, channel), events, count, lanes)
        sums += count * term.floor
        if count <= term.safe:
            limit = NONE
    elif term.kind == PRODUCT:
        sums = load(pointer(base + term.sums_at, int32), cell * width + channel, lanes)
    elif term.kind == SCALED:
        sums = load(pointer(base + source.values_at, int32), cell * width + channel, lanes)
        if term.weights != NONE:
            unsafe = term.safe != NONE and _exceeds(sums, term.safe)
            sums *= load(pointer(term.weights, int32), channel, lanes)
    else:
        spikes = load_mask(base + source.bits_at + cell * source.bits_stride + channel // 8, lanes)
        sums = where(spikes, load(pointer(term.weights, int32), channel, lanes), 0)
    return sums, unsafe or (limit != NONE and _exceeds(sums, limit))


@inline
def _exceeds(values: Vector, limit: int) -> bool:
    return any_set(view(values + limit, uint32) > 2 * limit)


@inline
def _leak(state: Vector, amount: int) -> Vector:
    return cast(_decay(cast(state, int64), amount), int32)
