"""Rounding scaled weights to the mantissas and exponents that the chip stores."""

import math

import numpy as np

from p2s.compiler.drafts import Fired
from p2s.compiler.forms import Form
from p2s.compiler.operations import FixedNeurons
from p2s.hw_profiles.schema import Arithmetic

HEADROOM = 4
"""How far past its expected peak a value can go before it overflows."""


def reach(form: Form) -> np.ndarray:
    """The magnitude that each channel's synaptic input must be able to hold."""
    return HEADROOM * (form.peak + np.abs(form.bias))


def is_memoryless(draft: Fired) -> bool:
    """Whether each neuron's bias can stand in for the threshold. SLAYER's keep their own."""
    neurons = draft.neurons
    if isinstance(neurons, FixedNeurons):
        return False
    return draft.axes.steps == 1 or neurons.voltage_decay == neurons.current_decay == 1


def exact_synapse(weight: np.ndarray, limits: Arithmetic) -> tuple[np.ndarray, int] | None:
    """The mantissas and the lowest exponent from zero up that give exactly `weight`, if any."""
    if np.any(weight.flat[:64] % 1):  # nearly always, and far cheaper than the whole matrix
        return None
    for exponent in range(limits.weight_exponent_max + 1):
        mantissas = weight / 2**exponent
        low, high, step = _grid(mantissas, limits)
        if low <= mantissas.min() and mantissas.max() <= high:
            return None if np.any(mantissas % step) else (mantissas.astype(np.int16), exponent)
    return None


def rounded_synapse(
    weight: np.ndarray, limits: Arithmetic, lowest_exponent: int
) -> tuple[np.ndarray, int]:
    """The nearest mantissas to `weight`, at the finest exponent that holds it."""
    needed = math.log2(max(np.abs(weight).max() / limits.weight_max, 2.0**lowest_exponent))
    exponent = math.ceil(needed - 1e-9)
    low, high, step = _grid(weight, limits)
    mantissas = np.rint(weight / 2.0**exponent / step) * step
    return mantissas.clip(low, high).astype(np.int16), exponent


def _grid(weight: np.ndarray, limits: Arithmetic) -> tuple[int, int, int]:
    """The lowest mantissa, the highest and their spacing. A sign costs one bit."""
    if weight.min() < 0 < weight.max():
        return limits.weight_min, limits.weight_max, limits.weight_step
    return -limits.weight_unsigned_max, limits.weight_unsigned_max, 1
