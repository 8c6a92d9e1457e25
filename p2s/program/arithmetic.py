"""Loihi's fixed-point arithmetic, as Lava's bit-accurate models define it.

The functions are plain integer expressions, so they serve NumPy arrays and, under numba, scalars.
"""

from dataclasses import dataclass
from typing import Any

STATE_SHIFT = 6
"""Current, voltage and bias carry this many bits below the unit of the weights."""

DECAY_BITS = 12
DECAY_UNITY = 1 << DECAY_BITS
STATE_LIMIT = (1 << 23) - 1
"""Voltage saturates here. Current would wrap, which p2s reports as an error."""

INPUT_LIMIT = STATE_LIMIT >> STATE_SHIFT
"""The largest input, in weight units, that a neuron's current can hold."""


@dataclass(frozen=True)
class Widths:
    """The signed widths, in bits, that a segment's values must stay within."""

    spike_sum: int = 16
    graded_sum: int = 24
    message: int = 24


def signed_limit(bits: int) -> int:
    """The largest magnitude that `bits` hold with either sign."""
    return (1 << (bits - 1)) - 1


def shift(value: Any, exponent: int) -> Any:
    """Multiply by 2 ** exponent, rounding down."""
    return value << exponent if exponent >= 0 else value >> -exponent


def decay(state: Any, amount: int) -> Any:
    """Take `amount` 4096ths off `state`, rounding towards zero."""
    kept = state * (DECAY_UNITY - amount)
    return (kept + (kept < 0) * (DECAY_UNITY - 1)) >> DECAY_BITS
