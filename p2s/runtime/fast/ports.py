"""Moving a tile's rows between the caller's arrays and the workspace, converting on the way."""

from numpy import float32, int32, uint8

from p2s.jit import inline, routine
from p2s.jit.lanes import bits, cast, full, greatest, keep_rolled, least, lowest_bits, mask_of, rint
from p2s.jit.memory import load, load_first, pointer, prefetch, store_first
from p2s.jit.vector import Vector, maximum, minimum
from p2s.program.host_neurons import Dynamics, advance
from p2s.runtime.fast.cells import cells_of, get_values, put_values, put_word
from p2s.runtime.fast.digits import digits_of, put_digits
from p2s.runtime.fast.pools import union
from p2s.runtime.fast.tables import BYTES, CURRENTS, FLOATS, INTEGERS, WORD, Record
from p2s.runtime.fast.weights import CACHE_LINE

Array = tuple[int, int]
"""An address, and the number of elements from one step to the next."""

_AHEAD = 4096  # bytes: processors do not fetch ahead across a page by themselves
_BEYOND = 2.0**31 - 128  # the largest float32 that int32 holds


@routine
def read(
    port: Record, array: Array, node: Record, base: int, first: int, rows: int
) -> tuple[int, int]:
    """Fill an input with the port's rows from `first` on. Returns bounds of their values."""
    if port.kind == CURRENTS:
        _read_currents(port, array, node, base, first, rows)
        return 0, 1
    if port.kind == BYTES:
        return 0, _read_spikes(port, array, node, base, first, rows)
    if port.kind == INTEGERS:
        return _read_values(port, array, node, base, first, rows, INTEGERS)
    return _read_values(port, array, node, base, first, rows, FLOATS)


@routine
def write(port: Record, array: Array, node: Record, base: int, first: int, rows: int) -> None:
    """Give the port the node's `rows` rows, which begin at its row `first`."""
    if port.kind == BYTES:
        _write(port, array, node, base, first, rows, BYTES)
    elif port.kind == INTEGERS:
        _write(port, array, node, base, first, rows, INTEGERS)
    else:
        _write(port, array, node, base, first, rows, FLOATS)


@inline
def _write(
    port: Record, array: Array, node: Record, base: int, first: int, rows: int, kind: int
) -> None:
    (address, step_stride), run, cells = array, port.run, cells_of(node, base)
    scale, offset = pointer(port.scale, float32), pointer(port.offset, float32)
    channels = node.channels
    for step in range(port.steps):
        cell, start = min(step, node.steps - 1) * rows, step * step_stride + first // run * channels
        for _ in range(rows // run):
            for word in range(cells.words):
                at, left = start + word * WORD, channels - word * WORD
                _look_ahead(address, at, 1 if kind == BYTES else 4)
                if kind == BYTES:
                    spikes = mask_of(union(cells, cell, run, word))
                    store_first(pointer(address, uint8), at, spikes, left)
                    continue
                if cells.graded:
                    value = get_values(cells, cell, word)
                    for member in range(cell + 1, cell + run):
                        value = maximum(value, get_values(cells, member, word))
                        keep_rolled()
                else:
                    value = cast(mask_of(union(cells, cell, run, word)), int32)
                if kind == INTEGERS:
                    store_first(pointer(address, int32), at, value, left)
                else:
                    real = cast(value, float32) * load(scale, word * WORD, WORD)
                    real += load(offset, word * WORD, WORD)
                    store_first(pointer(address, float32), at, real, left)
            cell, start = cell + run, start + channels


@inline
def _look_ahead(address: int, index: int, size: int) -> None:
    """For a word of elements of `size` bytes each."""
    for line in range(0, WORD * size, CACHE_LINE):
        prefetch(address + index * size + _AHEAD + line)


@inline
def _origin(run: int, row: int, channels: int) -> int:
    return (row if run == 1 else row // run) * channels


@inline
def _read_spikes(port: Record, array: Array, node: Record, base: int, first: int, rows: int) -> int:
    spikes, cells, channels = pointer(array[0], uint8), cells_of(node, base), node.channels
    highs, run = full(0, uint8, WORD), port.run
    for step in range(node.steps):
        for row in range(rows):
            start = step * array[1] + _origin(run, first + row, channels)
            for word in range(cells.words):
                _look_ahead(array[0], start + word * WORD, 1)
                sent = load_first(spikes, start + word * WORD, WORD, channels - word * WORD)
                highs = maximum(highs, sent)
                put_word(cells, step * rows + row, word, bits(sent != 0))
                keep_rolled()
    return int(greatest(highs))


@inline
def _read_values(
    port: Record, array: Array, node: Record, base: int, first: int, rows: int, kind: int
) -> tuple[int, int]:
    (address, step_stride), scale, run = array, port.scale, port.run
    cells, digits, channels = cells_of(node, base), digits_of(node, base), node.channels
    lows = highs = full(0, int32, WORD)
    for step in range(node.steps):
        for row in range(rows):
            cell = step * rows + row
            start = step * step_stride + _origin(run, first + row, channels)
            for word in range(cells.words):
                channel = word * WORD
                _look_ahead(address, start + channel, 4)
                value = _convert(address, start, scale, channel, channels - channel, kind)
                lows, highs = minimum(lows, value), maximum(highs, value)
                put_values(cells, cell, word, value)
                put_digits(digits, cell, word, value)
                keep_rolled()
    return int(least(lows)), int(greatest(highs))


@inline
def _convert(address: int, start: int, scale: int, channel: int, left: int, kind: int) -> Vector:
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
    cells, steps, channels = cells_of(node, base), node.steps, node.channels
    for row in range(rows):
        start = _origin(run, first + row, channels)
        for word in range(cells.words):
            left = channels - word * WORD
            real = lowest_bits(left)
            current = voltage = full(0, float32, WORD)
            for step in range(steps):
                at = step * step_stride + start + word * WORD
                arriving = load_first(currents, at, WORD, left)
                current, voltage, fired = advance(neuron, current, voltage, arriving)
                put_word(cells, step * rows + row, word, bits(fired) & real)
                keep_rolled()
