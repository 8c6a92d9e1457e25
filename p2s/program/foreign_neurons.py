"""Host kernels for models from other libraries: SLAYER's fixed point, and membrane read-outs."""

from enum import IntEnum

import numpy as np
from numpy import float32

from p2s.jit import inline, kernel
from p2s.program.arithmetic import decay


class Output(IntEnum):
    SPIKES = 0
    GRADED_SPIKES = 1
    VOLTAGE = 2


def cuba(
    arriving: np.ndarray,
    current_decay: np.ndarray,
    voltage_decay: np.ndarray,
    bias: np.ndarray,
    *,
    state_scale: int,
    level: int,
    gain: float,
    output: int,
) -> np.ndarray:
    """For input [T, ..., C]. The decays, in 4096ths, and the bias broadcast against C.

    States count in steps of 1 / `state_scale`. The voltage gains `(current + bias) × gain`, fires
    once it reaches `level`, and is then reset unless `level` is below 1.
    """
    steps, channels = len(arriving), arriving.shape[-1]
    rows = np.require(arriving, float32, ["C", "A", "W"]).reshape(steps, -1, channels)
    return _cuba(
        rows,
        np.full(channels, current_decay, np.int64),
        np.full(channels, voltage_decay, np.int64),
        np.full(channels, bias, float32),
        float32(state_scale),
        int(level),
        float32(gain),
        int(output),
    ).reshape(arriving.shape)


_decay = inline(decay)


@kernel
def _cuba(
    arriving: np.ndarray,
    current_decay: np.ndarray,
    voltage_decay: np.ndarray,
    bias: np.ndarray,
    scale: float32,
    level: int,
    gain: float32,
    output: int,
) -> np.ndarray:
    steps, rows, channels = arriving.shape
    result = np.empty_like(arriving)
    current, voltage = np.empty((2, channels), np.int64)
    for row in range(rows):
        current[:] = voltage[:] = 0
        for step in range(steps):
            for c in range(channels):
                current[c] = _decay(current[c], current_decay[c]) + np.int64(
                    arriving[step, row, c] * scale
                )
                drive = (float32(current[c]) / scale + bias[c]) * gain
                now = _decay(voltage[c], voltage_decay[c]) + np.int64(drive * scale)
                fired = now >= level
                size = float32(1) if output == Output.SPIKES else float32(now) / scale
                result[step, row, c] = size if fired or output == Output.VOLTAGE else 0
                voltage[c] = 0 if fired and level > 0 else now
    return result


def voltages(
    arriving: np.ndarray,
    spikes: np.ndarray,
    *,
    threshold: float,
    voltage_decay: float,
    current_decay: float,
    soft_reset: bool,
) -> np.ndarray:
    """What the `fire` kernel's neurons, which gave `spikes`, hold at the end of each step."""
    held = np.empty_like(arriving)
    current = voltage = np.zeros_like(arriving[0])
    for step, fired in enumerate(spikes):
        current = current * (1 - current_decay) + arriving[step]
        voltage = voltage * (1 - voltage_decay) + current
        held[step] = voltage = voltage - fired * (threshold if soft_reset else voltage)
    return held
