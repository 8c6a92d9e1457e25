"""Neurons, fused with their synapses: a block's sums go from registers straight to spikes."""

import numpy as np
from numpy import int16, int32, int64

from p2s.jit import inline, routine
from p2s.jit.lanes import cast, full, keep_rolled, where
from p2s.jit.memory import load, pointer, store, store_mask
from p2s.jit.vector import Vector, maximum
from p2s.program.arithmetic import DECAY_UNITY, STATE_LIMIT, STATE_SHIFT, decay
from p2s.runtime.fast.events import add_rows, block_of, span
from p2s.runtime.fast.synapses import exceeds, sending_cell, shifted, transmit
from p2s.runtime.fast.tables import FIRE, NARROW, NONE, Record

_decay = inline(decay)


@routine
def update(
    node: Record,
    nodes: np.ndarray,
    terms: np.ndarray,
    base: int,
    rows: int,
    careful: bool,
    lanes: int,
) -> bool:
    """Sum the input of `rows` rows. Store it unless the node is FIRE, and drive its `neurons`.

    If `careful`, returns whether a value was out of range.
    """
    steps, width, stride = node.steps, node.width, node.bits_stride
    first_term, last_term = node.first_term, node.last_term
    stores, fires, neurons = node.kind != FIRE, node.neurons != NONE, nodes[max(node.neurons, 0)]
    threshold, forgets, bias = (
        neurons.threshold,
        neurons.voltage_decay,
        pointer(neurons.bias, int32),
    )
    values, fault = pointer(base + node.values_at, int32), False
    for channel in range(0, width, lanes):
        masks, spikes = base + node.bits_at + channel // 8, base + neurons.bits_at + channel // 8
        for row in range(rows):
            voltage = full(0, int32, lanes)
            for step in range(steps):
                cell, arriving = row * steps + step, full(0, int32, lanes)
                for index in range(first_term, last_term):
                    term = terms[np.uintp(index)]
                    if step >= term.delay:
                        source = nodes[np.uintp(term.source)]
                        sent = sending_cell(term, source, row, step)
                        sums = transmit(term, source, base, sent, channel, width, lanes)
                        if careful:
                            fault |= exceeds(sums, term.limit)
                        arriving += shifted(sums, term.exponent)
                    keep_rolled()
                if careful:
                    fault |= exceeds(arriving, node.high)
                if stores:
                    store(values, cell * width + channel, arriving)
                    store_mask(masks + cell * stride, arriving != 0)
                if fires:
                    drive = (arriving << STATE_SHIFT) + load(bias, channel, lanes)
                    if forgets:
                        store_mask(spikes + cell * stride, drive > threshold)
                    else:
                        voltage = _spike(voltage + drive, threshold, spikes + cell * stride)
    return fault


@routine
def update_leaky(node: Record, base: int, rows: int) -> bool:
    """Turn the summed input of LEAKY neurons into spikes. Returns whether a current overflowed."""
    steps, width, stride, threshold = node.steps, node.width, node.bits_stride, node.threshold
    current_decay, voltage_decay = node.current_decay, node.voltage_decay
    values, masks, fault = pointer(base + node.values_at, int32), base + node.bits_at, False
    for row in range(rows):
        for channel in range(0, width, NARROW):
            bias = load(pointer(node.bias, int32), channel, NARROW)
            current = voltage = full(0, int32, NARROW)
            for cell in range(row * steps, (row + 1) * steps):
                arriving = load(values, cell * width + channel, NARROW) << STATE_SHIFT
                if current_decay != DECAY_UNITY:
                    current = arriving = _leak(current, current_decay) + arriving
                    fault |= exceeds(current, STATE_LIMIT)
                voltage = _leak(voltage, voltage_decay) + arriving + bias
                voltage = _spike(voltage, threshold, masks + cell * stride + channel // 8)
                keep_rolled()
    return fault


@routine
def update_gate(
    node: Record, nodes: np.ndarray, terms: np.ndarray, base: int, rows: int, lanes: int
) -> None:
    """Compute GATE neurons, all in 16 bits."""
    steps, stride = node.steps, node.bits_stride
    first_term, last_term = node.first_term, node.last_term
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
                        events, count = span(source, base, sending_cell(term, source, row, step))
                        weights = block_of(term, source, channel)
                        sums = add_rows(weights, term.floor, events, count, lanes)
                        arriving += shifted(sums, term.exponent)
                    keep_rolled()
                store_mask(masks + (row * steps + step) * stride, arriving > cut)


@inline
def _spike(voltage: Vector, threshold: int, mask_address: int) -> Vector:
    """Store the spikes and return the voltage left. Saturating upwards would change neither."""
    fired = voltage > threshold
    store_mask(mask_address, fired)
    return where(fired, 0, maximum(voltage, -STATE_LIMIT))


@inline
def _leak(state: Vector, amount: int) -> Vector:
    return cast(_decay(cast(state, int64), amount), int32)
