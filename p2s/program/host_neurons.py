"""Neurons that stay on the host, such as those that turn a float embedding into spikes."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from p2s.jit import inline, kernel, plain
from p2s.jit.lanes import cast, full, where
from p2s.jit.memory import load_first, store_first
from p2s.jit.vector import Vector

_LANES = 16


class Dynamics(NamedTuple):
    """A float neuron's constants. After a spike the voltage is `reset_kept × (v − threshold)`."""

    threshold: float32
    voltage_kept: float32
    current_kept: float32
    reset_kept: float32

    @classmethod
    def of(
        cls, *, threshold: float, voltage_decay: float, current_decay: float, soft_reset: bool
    ) -> "Dynamics":
        return cls(*map(float32, (threshold, 1 - voltage_decay, 1 - current_decay, soft_reset)))


def fire(current: np.ndarray, **settings: float) -> np.ndarray:
    """Spikes, as floats, for input that has its time axis first. `Dynamics.of` has the settings."""
    by_step = plain(current, float32).reshape(len(current), current[:1].size)
    return _fire(by_step, *Dynamics.of(**settings)).reshape(current.shape)  # type: ignore[arg-type]


@inline
def advance(
    neuron: Dynamics, current: Vector, voltage: Vector, arriving: Vector
) -> tuple[Vector, Vector, Vector]:
    """One step: the new current, the new voltage and the mask of spikes."""
    current = current * neuron.current_kept + arriving
    voltage = voltage * neuron.voltage_kept + current
    fired = voltage >= neuron.threshold
    after_spike = (voltage - neuron.threshold) * neuron.reset_kept
    return current, where(fired, after_spike, voltage), fired


@kernel
def _fire(arriving: np.ndarray, *constants: float32) -> np.ndarray:
    neuron = Dynamics(*constants)
    steps, neurons = arriving.shape
    spikes = np.empty_like(arriving)
    for first in range(0, neurons, _LANES):
        count = min(neurons - first, _LANES)
        current = voltage = full(0, float32, _LANES)
        for step in range(steps):
            now = load_first(arriving, step * neurons + first, _LANES, count)
            current, voltage, fired = advance(neuron, current, voltage, now)
            store_first(spikes, step * neurons + first, cast(fired, float32), count)
    return spikes


def delay(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Hold back each channel of [T, ..., C] by its own number of `steps`."""
    delayed = np.zeros_like(values)
    for late in np.unique(steps[steps < len(values)]):
        channels = steps == late
        delayed[late:, ..., channels] = values[: len(values) - late, ..., channels]
    return delayed
