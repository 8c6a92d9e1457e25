"""Neurons inside a kernel. A window is a tuple with one tile for each step."""

from typing import Any

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from p2s.models.fused import Dynamics


def neuron_arguments(steps: int, dynamics: Dynamics) -> tuple[int, tuple[float, ...], int]:
    """A kernel's `steps, settings, surrogate`."""
    return steps, (*dynamics[:3], 1 / dynamics.spread), dynamics.surrogate


@triton.jit
def _excesses(currents: tl.tuple, settings: tl.tuple) -> Any:
    """Each step's voltage, less the threshold."""
    threshold, keep, gain, _ = settings
    excesses: tl.tuple = ()
    voltage = tl.zeros_like(currents[0])
    for step in tl.static_range(len(currents)):
        voltage += currents[step] * gain
        excesses += (voltage - threshold,)
        voltage = tl.where(voltage >= threshold, 0, voltage * keep)
    return excesses


@triton.jit
def _slope(excess: tensor, surrogate: constexpr) -> Any:
    if surrogate == 0:
        slope = tl.exp(-2 * tl.abs(excess))
    elif surrogate == 1:
        slope = 1 / (1 + 9.869604401089358 * excess * excess)  # π²
    else:
        smooth = tl.sigmoid(4 * excess)
        slope = 4 * smooth * (1 - smooth)
    return slope


@triton.jit
def fire(currents: tl.tuple, settings: tl.tuple, surrogate: constexpr) -> Any:
    if surrogate >= 0:
        currents = [(excess >= 0).to(tl.float32) for excess in _excesses(currents, settings)]
    return currents


@triton.jit
def unfire(currents: tl.tuple, grads: tl.tuple, settings: tl.tuple, surrogate: constexpr) -> Any:
    """The gradients of `currents`, from those of their spikes."""
    if surrogate >= 0:
        _, keep, gain, sharpness = settings
        excesses, of_spikes, later = _excesses(currents, settings), grads, tl.zeros_like(grads[0])
        grads = ()
        for step in tl.static_range(len(currents) - 1, -1, -1):
            if surrogate != 0:  # a reset stops the gradient, except in SLAYER
                later = tl.where(excesses[step] >= 0, 0, later)
            slope = _slope(excesses[step] * sharpness, surrogate) * sharpness
            later = of_spikes[step] * slope + later * keep
            grads = (later * gain,) + grads  # noqa: RUF005 (Triton has no * in a tuple)
    return grads
