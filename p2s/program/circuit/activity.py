"""Exactly which neurons of a circuit send a message on each step.

That is more than the logical graph's: biases fire neurons on padding steps and in idle lanes, and
relays, counters and clocks send messages of their own. Values here are [interval, slots, lanes,
channels], each population's counted from its own lag, so that balanced paths line up.
"""

from collections.abc import Mapping

import numpy as np

from p2s.program.arithmetic import DECAY_UNITY, STATE_LIMIT, STATE_SHIFT, decay, shift
from p2s.program.circuit.circuit import Circuit
from p2s.program.circuit.parts import Connection, Dynamics, Population
from p2s.program.graph import Synapse

FLOAT32_EXACT = 1 << 24

_Shared = dict[tuple[str, int], np.ndarray]


class Activity:
    """The messages that `inputs` cause in the circuits of one segment.

    Most values are the same in any number of lanes, so circuits after the first cost little.
    """

    def __init__(self, inputs: Mapping[str, np.ndarray]) -> None:
        self._inputs = inputs
        self._shared: _Shared = {}

    def sent(self, circuit: Circuit) -> dict[str, np.ndarray]:
        """By population, bool [circuit.steps(rows), lanes, channels], on a common step axis.

        This is the steady state, in which the same rows come again and again without a gap.
        """
        evaluation = _Evaluation(circuit, self._inputs, self._shared)
        return {population.name: evaluation.sent(population) for population in circuit.populations}


class _Evaluation:
    def __init__(self, circuit: Circuit, inputs: Mapping[str, np.ndarray], shared: _Shared) -> None:
        self.circuit = circuit
        self.inputs = inputs
        self.steps = circuit.steps(circuit.rows_of(inputs))
        self.slots = self.steps // circuit.interval
        self.shared = shared
        self.own: _Shared = {}

    def sent(self, population: Population) -> np.ndarray:
        if population.role == "clock":
            return self._ticks(population)
        if population.role == "latch":
            return self._held(population)
        by_slot = self._value(population).swapaxes(0, 1)
        sent = np.not_equal(by_slot, 0, order="C").reshape(self.steps, population.lanes, -1)
        return np.roll(sent, population.lag, axis=0)

    def _ticks(self, clock: Population) -> np.ndarray:
        assert clock.dynamics
        steps = np.arange(1, self.steps + 1)[:, None, None]
        charge = (clock.dynamics.voltage >> STATE_SHIFT) + steps * clock.dynamics.bias
        return charge % (clock.dynamics.threshold + 1) == 0

    def _held(self, latch: Population) -> np.ndarray:
        sets = self._ticks(self.circuit.into(latch.name)[0].source)[..., ::2]
        since_set = np.arange(self.steps)[:, None, None] - latch.lag
        return since_set % (self.steps // sets.sum(axis=0)) < self.circuit.segment.steps

    def _shape(self, population: Population) -> tuple[int, int, int, int]:
        return self.circuit.interval, self.slots, population.lanes, population.channels

    def _value(self, population: Population) -> np.ndarray:
        # Only a window, and what follows it, depends on how rows are dealt to lanes.
        known = self.shared if population.stride == 1 and population.role != "relay" else self.own
        key = (population.name, self.slots * population.lanes)
        if key not in known:
            known[key] = self._compute(population)
        return known[key].reshape(self._shape(population))

    def _compute(self, population: Population) -> np.ndarray:
        if population.role == "input":
            return self._input(population)
        connections = self.circuit.into(population.name)
        source = connections[0].source
        if population.role == "relay":
            return self._value(source)
        if population.role == "mask":
            masked = self._value(source).copy()
            masked[self.circuit.segment.steps :] = 0
            return masked
        if population.role in ("window", "carry"):
            return self._window(population, source)
        arriving = np.zeros(self._shape(population), np.int32)
        for connection in connections:
            self._transmit(connection, arriving)
        return _fire(population.dynamics, arriving) if population.dynamics else arriving

    def _input(self, population: Population) -> np.ndarray:
        given = self.inputs[population.name]
        value = np.zeros(self._shape(population), given.dtype)
        turn, lane = np.divmod(np.arange(given.shape[1]), population.lanes)
        value[: len(given), turn * population.stride, lane] = given
        return value

    def _window(self, population: Population, source: Population) -> np.ndarray:
        steps, rows = self.circuit.segment.steps, population.stride // source.stride
        arriving = self._value(source)[:steps, :: source.stride].sum(axis=2, dtype=np.int32)
        totals = arriving.reshape(steps, -1, rows, source.channels).cumsum(axis=2)
        if not population.graded:
            totals = np.minimum(totals, 1)
        value = np.zeros(self._shape(population), np.int32)
        if population.role == "window":
            value[:steps, :: population.stride, 0] = totals[:, :, -1]
        else:
            totals[:, :, -1] = 0
            value[:steps, :: source.stride, 0] = totals.reshape(arriving.shape)
        return value

    def _transmit(self, connection: Connection, arriving: np.ndarray) -> None:
        source, target = connection.source, connection.target
        messages = self._value(source)
        if source.lanes > target.lanes:
            runs = messages.reshape(*arriving.shape[:3], -1, source.channels)
            messages = runs.sum(axis=3, dtype=np.int32)
        delays = Synapse(source.name, connection.weight, delay=np.asarray(connection.delay))
        for delay, weight in delays.by_delay():
            late = source.lag + 1 + delay - target.lag
            sums = _weigh(messages[: len(messages) - late], weight, source.graded)
            arriving[late:] += shift(sums, connection.exponent) if connection.exponent else sums


def _weigh(messages: np.ndarray, weight: np.ndarray, graded: bool) -> np.ndarray:
    if weight.ndim == 1:
        return messages * weight.astype(np.int32)
    narrow = not graded and np.abs(weight, dtype=np.int64).sum(axis=1).max() <= FLOAT32_EXACT
    real = np.float32 if narrow else np.float64
    sums = messages.reshape(-1, weight.shape[1]).astype(real) @ weight.T.astype(real)
    whole = sums.astype(np.int32) if narrow else sums.astype(np.int64).astype(np.int32)
    return whole.reshape(*messages.shape[:3], -1)


def _fire(dynamics: Dynamics, arriving: np.ndarray) -> np.ndarray:
    """Unlike the reference operator, this lets the current wrap: on padding, that is no error."""
    bias = np.asarray(dynamics.bias, np.int32) << dynamics.bias_exponent
    span = 2 * (STATE_LIMIT + 1)
    current = voltage = np.zeros((), np.int32)
    spikes = np.empty(arriving.shape, np.uint8)
    for step, now in enumerate(arriving):
        current = _decayed(current, dynamics.current_decay) + (now << STATE_SHIFT)
        if max(current.max(), -int(current.min())) > STATE_LIMIT:
            current = current - span * (current > span // 2) + span * (current <= -span // 2)
        voltage = _decayed(voltage, dynamics.voltage_decay) + current + bias
        np.clip(voltage, -STATE_LIMIT, STATE_LIMIT, out=voltage)
        spikes[step] = fired = voltage > dynamics.threshold << STATE_SHIFT
        voltage *= ~fired
    return spikes


def _decayed(state: np.ndarray, amount: int) -> np.ndarray | int:
    if amount == DECAY_UNITY:
        return 0
    return decay(state.astype(np.int64), amount).astype(np.int32) if amount else state
