"""Turning summed input into spikes."""

from numpy import int32, int64

from p2s.jit import inline, routine
from p2s.jit.lanes import any_set, bits, cast, full, keep_rolled, where
from p2s.jit.memory import load, load_first, pointer
from p2s.jit.vector import Vector, maximum
from p2s.program.arithmetic import DECAY_UNITY, STATE_LIMIT, STATE_SHIFT, decay
from p2s.runtime.fast.cells import next_channel, put_bits
from p2s.runtime.fast.tables import WORD, Record

_decay = inline(decay)


@routine
def fire(node: Record, base: int, values: int, rows: int) -> bool:
    """Drive neurons from the int32 at `values`. Returns whether a current overflowed."""
    if node.current_decay != DECAY_UNITY or node.voltage_decay % DECAY_UNITY:
        return _fire(node, base, values, node.steps, rows * node.width, True)
    if node.voltage_decay:  # each step stands alone
        return _fire(node, base, values, 1, node.steps * rows * node.width, False)
    return _fire(node, base, values, node.steps, rows * node.width, False)


@inline
def _fire(node: Record, base: int, values: int, steps: int, frame: int, leaky: bool) -> bool:
    flags, biases, width = base + node.bits_at, pointer(node.bias, int32), node.width
    threshold, current_decay, voltage_decay = node.threshold, node.current_decay, node.voltage_decay
    channel, fault = 0, False
    for first in range(0, frame, WORD):
        kept = voltage = full(0, int32, WORD)
        bias, index = load(biases, channel, WORD), first
        for _ in range(steps):
            current = load_first(pointer(values, int32), index, WORD, frame - first) << STATE_SHIFT
            if leaky:
                voltage = _leak(voltage, voltage_decay)
                if current_decay != DECAY_UNITY:
                    kept = current = _leak(kept, current_decay) + current
                    fault |= any_set(maximum(current, 0 - current) > STATE_LIMIT)
            voltage += current + bias
            fired = voltage > threshold  # saturating upwards would change nothing
            voltage = where(fired, 0, maximum(voltage, -STATE_LIMIT))
            put_bits(flags + (index >> 3), bits(fired), frame - first)
            index += frame
            keep_rolled()
        channel = next_channel(channel, width)
    return fault


@inline
def _leak(state: Vector, amount: int) -> Vector:
    return cast(_decay(cast(state, int64), amount), int32)
