"""The fused step's passes on the CPU, threaded over blocks of rows and vectorised over channels."""

from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from numba import float32, prange
from torch import Tensor

from p2s.jit import inline, kernel
from p2s.jit.lanes import full, where
from p2s.jit.memory import load, load_first, store, store_first
from p2s.jit.vector import Vector, intrinsic, maximum, minimum
from p2s.models.fused import NO_NEURON, Affine, Dynamics

BLOCK = 256
"""Rows to a partial sum. It is fixed, so that no result depends on the number of threads."""
LANES = 32

threaded = partial(kernel, parallel=True)


def moments(values: Tensor, pivot: Tensor) -> Tensor:
    """Each channel's sums of `values − pivot` and of its square."""
    rows = values.flatten(0, 1)
    return _total(launch(_moments, rows, pivot, _partial_sums(len(rows), rows.shape[1])))


def forward(values: Tensor, affine: Affine, dynamics: Dynamics | None) -> Tensor:
    return launch(_forward, values, *affine, *(dynamics or NO_NEURON), torch.empty_like(values))


def backward(
    values: Tensor, grad: Tensor, affine: Affine, dynamics: Dynamics | None
) -> tuple[Tensor, Tensor]:
    """The gradient at the neuron's input, with its sums alone and times `values − mean`."""
    result = torch.empty_like(grad) if dynamics else grad
    sums = _partial_sums(*values.shape[1:])
    launch(_backward, values, grad, *affine, *(dynamics or NO_NEURON), result, sums)
    return result, _total(sums)


def combine(grad: Tensor, scale: Tensor, values: Tensor, affine: Affine, out: Tensor) -> None:
    """`out = grad·scale + affine(values)`."""
    launch(_combine, grad.flatten(0, 1), scale, values.flatten(0, 1), *affine, out.flatten(0, 1))


def _partial_sums(rows: int, channels: int) -> Tensor:
    return torch.zeros(-(-rows // BLOCK), 2, channels, dtype=torch.float32)


def _total(partial_sums: Tensor) -> Tensor:
    return partial_sums.sum(0, dtype=torch.float64).float()


def launch(function: Any, *arguments: Any) -> Tensor:
    """Run `function` on as many threads as torch has, and return its last argument."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    function(
        *(
            each.detach().numpy() if isinstance(each, Tensor) else float32(each)
            for each in arguments
        )
    )
    return arguments[-1]


@intrinsic
def _reciprocal(typing: Any, vector: Any) -> Any:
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
    return _reciprocal(1 + series)


@inline
def _slope(excess: Vector, surrogate: Any) -> Vector:
    if surrogate == 0:
        return _exp_of_minus(2 * excess)
    if surrogate == 1:
        return _reciprocal(1 + np.pi**2 * excess * excess)
    tail = _exp_of_minus(4 * excess)
    return 4 * tail * _reciprocal((1 + tail) * (1 + tail))


@threaded
def _moments(rows: Any, pivot: Any, sums: Any) -> None:
    for block in prange(len(sums)):
        for row in range(block * BLOCK, min((block + 1) * BLOCK, len(rows))):
            for channel in range(len(pivot)):
                offset = rows[row, channel] - pivot[channel]
                sums[block, 0, channel] += offset
                sums[block, 1, channel] += offset * offset


@threaded
def _forward(
    values: Any, mean: Any, scale: Any, bias: Any,
    threshold: Any, keep: Any, gain: Any, spread: Any, surrogate: Any,
    out: Any,
) -> None:  # fmt: skip
    steps, rows, channels = values.shape
    for block in prange(-(-rows // BLOCK)):
        state = np.empty(channels, np.float32)
        for row in range(block * BLOCK, min((block + 1) * BLOCK, rows)):
            for step in range(steps):
                for c in range(channels):
                    current = (values[step, row, c] - mean[c]) * scale[c] + bias[c]
                    voltage = (state[c] if step else float32(0)) + current * gain
                    fired = voltage >= threshold
                    out[step, row, c] = current if surrogate < 0 else float32(fired)
                    state[c] = float32(0) if fired else voltage * keep


@threaded
def _backward(
    values: Any, grad: Any, mean: Any, scale: Any, bias: Any,
    threshold: Any, keep: Any, gain: Any, spread: Any, surrogate: Any,
    out: Any, sums: Any,
) -> None:  # fmt: skip
    (steps, rows, channels), sharpness = values.shape, 1 / spread
    for unsigned in prange(len(sums)):
        block = np.int64(unsigned)
        voltages, zero = np.empty((steps, LANES), np.float32), full(0, float32, LANES)
        for row in range(block * BLOCK, min((block + 1) * BLOCK, rows)):
            for c in range(0, channels, LANES):
                left = channels - c
                centre, voltage = load_first(mean, c, LANES, left), zero
                factor, shift = load_first(scale, c, LANES, left), load_first(bias, c, LANES, left)
                for step in range(steps if surrogate >= 0 else 0):
                    value = load_first(values, (step * rows + row) * channels + c, LANES, left)
                    voltage += ((value - centre) * factor + shift) * gain
                    store(voltages, step * LANES, voltage)
                    voltage = where(voltage >= threshold, zero, voltage * keep)
                later = first = second = zero
                for step in range(steps - 1, -1, -1):
                    at = (step * rows + row) * channels + c
                    result = load_first(grad, at, LANES, left)
                    if surrogate >= 0:
                        excess = load(voltages, step * LANES, LANES) - threshold
                        if surrogate != 0:  # a reset stops the gradient, except in SLAYER
                            later = where(excess >= 0, zero, later)
                        slope = _slope(excess * sharpness, surrogate) * sharpness
                        later = later * keep + result * slope
                        result = later * gain
                        store_first(out, at, result, left)
                    first += result
                    second += result * (load_first(values, at, LANES, left) - centre)
                _add(sums, 2 * block * channels + c, first, left)
                _add(sums, (2 * block + 1) * channels + c, second, left)


@inline
def _add(sums: Any, at: int, vector: Vector, count: int) -> None:
    store_first(sums, at, load_first(sums, at, LANES, count) + vector, count)


@threaded
def _combine(grad: Any, factor: Any, rows: Any, mean: Any, scale: Any, bias: Any, out: Any) -> None:
    for row in prange(len(rows)):
        for c in range(len(mean)):
            out[row, c] = grad[row, c] * factor[c] + (rows[row, c] - mean[c]) * scale[c] + bias[c]
