"""Moving a tile's rows between the caller's arrays and the workspace, converting on the way."""

import numpy as np
from numpy import float32, int16, int32, uint8

from p2s.jit import inline, routine
from p2s.jit.lanes import cast, full, greatest, keep_rolled, least, rint
from p2s.jit.memory import load, load_first, load_mask, pointer, store_first, store_mask
from p2s.jit.vector import Vector, maximum, minimum
from p2s.program.host_neurons import Dynamics, advance
from p2s.runtime.fast.tables import BYTES, CURRENTS, FLOATS, INTEGERS, NONE, WORD, Record

Array = tuple[int, int]
"""An address, and the number of elements from one step to the next."""

_LANE_NUMBERS = np.arange(WORD, dtype=int32)
_BEYOND = 2.0**31 - 128  # the largest float32 that int32 holds


@routine
def read(port: Record, array: Array, node: Record, base: int, first: int, rows: int) -> int:
    """Fill an input with the port's rows from `first` on.

    Returns their largest magnitude, or NONE if one is out of range.
    """
    if port.kind == CURRENTS:
        _read_currents(port, array, node, base, first, rows)
        return 1
    if port.kind == BYTES:
        return _read_values(port, array, node, base, first, rows, BYTES)
    if port.kind == INTEGERS:
        return _read_values(port, array, node, base, first, rows, INTEGERS)
    return _read_values(port, array, node, base, first, rows, FLOATS)


@routine
def write(port: Record, array: Array, node: Record, base: int, first: int, rows: int) -> None:
    """Give the port the node's `rows` rows, which begin at its row `first`."""
    (address, step_stride), kind, run = array, port.kind, port.run
    steps, channels, width, stride = node.steps, node.channels, node.width, node.bits_stride
    scale, offset = pointer(port.scale, float32), pointer(port.offset, float32)
    values, masks = pointer(base + node.values_at, int32), base + node.bits_at
    graded, written = node.graded, first // run
    for row in range(rows // run):
        for step in range(port.steps):
            start = step * step_stride + (written + row) * channels
            for channel in range(0, channels, WORD):
                value, left = full(-(1 << 31), int32, WORD), channels - channel
                for member in range(row * run, (row + 1) * run):
                    cell = member * steps + min(step, steps - 1)
                    if graded:
                        found = load_first(values, cell * width + channel, WORD, width)
                    else:
                        found = cast(load_mask(masks + cell * stride + channel // 8, WORD), int32)
                    value = maximum(value, found)
                    keep_rolled()
                if kind == BYTES:
                    store_first(pointer(address, uint8), start + channel, value, left)
                elif kind == INTEGERS:
                    store_first(pointer(address, int32), start + channel, value, left)
                else:
                    real = cast(value, float32) * load(scale, channel, WORD)
                    real += load(offset, channel, WORD)
                    store_first(pointer(address, float32), start + channel, real, left)


@inline
def _read_values(
    port: Record, array: Array, node: Record, base: int, first: int, rows: int, kind: int
) -> int:
    (address, step_stride), scale, run = array, port.scale, port.run
    steps, channels, width, stride = node.steps, node.channels, node.width, node.bits_stride
    values, masks, short = base + node.values_at, base + node.bits_at, node.short
    graded, lows, highs = node.graded, full(0, int32, WORD), full(0, int32, WORD)
    for row in range(rows):
        origin = (first + row if run == 1 else (first + row) // run) * channels
        for step in range(steps):
            cell, start = row * steps + step, step * step_stride + origin
            for channel in range(0, channels, WORD):
                value = _fetch(address, start, scale, channel, channels - channel, kind)
                lows, highs = minimum(lows, value), maximum(highs, value)
                store_mask(masks + cell * stride + channel // 8, value != 0)
                if short:
                    store_first(pointer(values, int16), cell * width + channel, value, width)
                elif graded:
                    store_first(pointer(values, int32), cell * width + channel, value, width)
                keep_rolled()
    low, high = least(lows), greatest(highs)
    return max(-low, high) if node.low <= low and high <= node.high else NONE


@inline
def _fetch(address: int, start: int, scale: int, channel: int, left: int, kind: int) -> Vector:
    if kind == BYTES:
        return cast(load_first(pointer(address, uint8), start + channel, WORD, left), int32)
    if kind == INTEGERS:
        return load_first(pointer(address, int32), start + channel, WORD, left)
    real = load_first(pointer(address, float32), start + channel, WORD, left)
    real *= load(pointer(scale, float32), channel, WORD)
    return cast(rint(maximum(minimum(real, _BEYOND), -_BEYOND)), int32)  # NaN becomes _BEYOND


@inline
def _read_currents(
    port: Record, array: Array, node: Record, base: int, first: int, rows: int
) -> None:
    neuron = Dynamics(port.threshold, port.voltage_kept, port.current_kept, port.reset_kept)
    currents, run, step_stride = pointer(array[0], float32), port.run, array[1]
    steps, channels, stride = node.steps, node.channels, node.bits_stride
    masks = base + node.bits_at
    for row in range(rows):
        origin = (first + row if run == 1 else (first + row) // run) * channels
        for channel in range(0, channels, WORD):
            current = voltage = full(0, float32, WORD)
            real = load(_LANE_NUMBERS, 0, WORD) < channels - channel
            for step in range(steps):
                at = step * step_stride + origin + channel
                arriving = load_first(currents, at, WORD, channels - channel)
                current, voltage, fired = advance(neuron, current, voltage, arriving)
                store_mask(masks + (row * steps + step) * stride + channel // 8, fired & real)
                keep_rolled()
