"""Neurons inside a kernel. `dynamics` is a `Dynamics` as a tuple of floats."""

from typing import Any

import numpy as np
from numba import float32

from p2s.jit import inline
from p2s.jit.lanes import full, where
from p2s.jit.vector import Vector, intrinsic, maximum, minimum
from p2s.models.fused.cpu import LANES


@intrinsic
def reciprocal(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fdiv(values[0].type([1.0] * vector.lanes), values[0])

    return vector(vector), emit


@inline
def _exp_of_minus(size: Vector) -> Vector:
    """exp(−|size|) within 1e-6: a series, squared five times. The library's is not vectorised."""
    x = minimum(maximum(size, 0 - size), 32) * (1 / 32)
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24))))
    for _ in range(5):
        series *= 2 + series
    return reciprocal(1 + series)


@inline
def _slope(excess: Vector, surrogate: Any) -> Vector:
    if surrogate == 0:
        return _exp_of_minus(2 * excess)
    if surrogate == 1:
        return reciprocal(1 + np.pi**2 * excess * excess)
    tail = _exp_of_minus(4 * excess)
    return 4 * tail * reciprocal((1 + tail) * (1 + tail))


@inline
def fire(voltage: Vector, current: Vector, dynamics: Any) -> tuple[Vector, Vector, Vector]:
    """One step: the voltage that it leaves, its output, and its excess over the threshold."""
    threshold, keep, gain, _, surrogate = dynamics
    voltage, zero = voltage + current * gain, full(0, float32, LANES)
    fired = voltage >= threshold
    output = current if surrogate < 0 else where(fired, zero + 1, zero)
    return where(fired, zero, voltage * keep), output, voltage - threshold


@inline
def unfire(later: Vector, excess: Vector, grad: Vector, dynamics: Any) -> tuple[Vector, Vector]:
    """One step back: the gradients of the voltage and of the current, from the output's."""
    _, keep, gain, spread, surrogate = dynamics
    if surrogate < 0:
        return later, grad
    if surrogate != 0:  # a reset stops the gradient, except in SLAYER
        later = where(excess >= 0, full(0, float32, LANES), later)
    sharpness = float32(1) / spread
    later = later * keep + grad * (_slope(excess * sharpness, surrogate) * sharpness)
    return later, later * gain
