"""Clocks, and the gates that they open for the steps of a row."""

import numpy as np

from p2s.program.arithmetic import STATE_SHIFT
from p2s.program.circuit.parts import Dynamics, Population
from p2s.program.circuit.wiring import Wiring, identity

MAX_EXPONENT = 7
"""A gate's weights are ±2, which the narrowest grid holds, unless the exponent would pass this."""

MAX_TICKS = 32
"""A clock has a neuron for each step of a row. Longer rows get a latch, one step further on."""


def gate_dynamics(spikes: int) -> Dynamics:
    """Neurons that `spikes` inputs cannot fire, unless a clock lifts them to their threshold."""
    return Dynamics(threshold=1 << (spikes - 1).bit_length())


def clock_lead(steps: int) -> int:
    """How many steps a clock has to run ahead of its gate."""
    return 1 if steps <= MAX_TICKS else 2


def add_clock(
    wiring: Wiring, gate: Population, steps: int, period: int, rates: list[int]
) -> Population:
    """For each rate, a group that spikes for `steps` steps, so often in a `period`.

    All groups spike together just in time for the first row of `gate`.
    """
    if steps <= MAX_TICKS:
        return _add_ticks(wiring, gate, gate.lag - 1, np.arange(steps), period, rates)
    # One tick sets the latch, which then feeds itself until the other clears it.
    ticks = _add_ticks(wiring, gate, gate.lag - 2, np.array([0, steps]), period, rates)
    latch = wiring.helper(ticks, "latch", gate.lag - 1, channels=len(rates))
    wiring.connect(ticks, latch, np.kron(np.eye(len(rates)), [4, -2]).astype(np.int16))
    wiring.connect(latch, latch, identity(len(rates)))
    return latch


def open_gate(wiring: Wiring, gate: Population, clock: Population, signs: list[int]) -> None:
    """Let `gate` pass its input on the steps when the clock's signed groups add up to one."""
    bits = (gate.dynamics.threshold if gate.dynamics else 1).bit_length() - 1
    exponent = min(bits - 1, MAX_EXPONENT)
    row = np.repeat(signs, clock.channels // len(signs)).astype(np.int16) << (bits - exponent)
    wiring.connect(clock, gate, np.tile(row, (gate.channels, 1)), exponent)


def _add_ticks(
    wiring: Wiring, gate: Population, lag: int, offsets: np.ndarray, period: int, rates: list[int]
) -> Population:
    """Neurons that integrate their bias, from a voltage that has them fire at `lag + offsets`."""
    bias = np.repeat(rates, len(offsets))
    due = np.tile(lag + offsets, len(rates)) % (period // bias)
    voltage = (period - (due + 1) * bias) << STATE_SHIFT
    dynamics = Dynamics(period - 1, bias.astype(np.int16), voltage_decay=0, voltage=voltage)
    shape = {"lanes": 1, "channels": len(bias), "graded": False}
    return wiring.helper(gate, "clock", lag, dynamics=dynamics, **shape)
