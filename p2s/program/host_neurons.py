"""Neurons that stay on the host, such as those that turn a float embedding into spikes."""

import numpy as np
from numba import njit


def fire(
    current: np.ndarray,
    *,
    threshold: float,
    voltage_decay: float,
    current_decay: float,
    soft_reset: bool,
) -> np.ndarray:
    """Spikes, as floats, for input that has its time axis first."""
    by_step = np.ascontiguousarray(current, np.float32).reshape(len(current), -1)
    settings = np.array([threshold, 1 - voltage_decay, 1 - current_decay], np.float32)
    return _fire(by_step, *settings, bool(soft_reset)).reshape(current.shape)


@njit(cache=True, nogil=True)
def _fire(
    arriving: np.ndarray,
    threshold: np.float32,
    voltage_kept: np.float32,
    current_kept: np.float32,
    soft_reset: bool,
) -> np.ndarray:
    steps, neurons = arriving.shape
    spikes = np.empty_like(arriving)
    current = np.zeros(neurons, np.float32)
    voltage = np.zeros(neurons, np.float32)
    for step in range(steps):
        for neuron in range(neurons):
            current[neuron] = current[neuron] * current_kept + arriving[step, neuron]
            potential = voltage[neuron] * voltage_kept + current[neuron]
            fired = potential >= threshold
            after_spike = potential - threshold if soft_reset else np.float32(0)
            voltage[neuron] = after_spike if fired else potential
            spikes[step, neuron] = fired
    return spikes


def delay(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Hold back each channel of [T, ..., C] by its own number of `steps`."""
    delayed = np.zeros_like(values)
    for late in np.unique(steps[steps < len(values)]):
        channels = steps == late
        delayed[late:, ..., channels] = values[: len(values) - late, ..., channels]
    return delayed
