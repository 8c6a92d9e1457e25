"""The fused step's passes on the CPU, threaded over blocks of rows and vectorised over channels."""

from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from numba import float32, njit, prange
from torch import Tensor

from p2s.jit import kernel
from p2s.models.fused import NO_NEURON, Affine, Dynamics

BLOCK = 256
"""Rows to a partial sum. It is fixed, so that no result depends on the number of threads."""

_threaded = partial(kernel, parallel=True)


def moments(values: Tensor, pivot: Tensor) -> Tensor:
    """Each channel's sums of `values − pivot` and of its square."""
    rows = values.flatten(0, 1)
    return _total(_launch(_moments, rows, pivot, _partial_sums(len(rows), rows.shape[1])))


def forward(values: Tensor, affine: Affine, dynamics: Dynamics | None) -> Tensor:
    return _launch(_forward, values, *affine, *(dynamics or NO_NEURON), torch.empty_like(values))


def backward(
    values: Tensor, grad: Tensor, affine: Affine, dynamics: Dynamics | None
) -> tuple[Tensor, Tensor]:
    """The gradient at the neuron's input, with its sums alone and times `values − mean`."""
    result = torch.empty_like(grad) if dynamics else grad
    sums = _partial_sums(*values.shape[1:])
    _launch(_backward, values, grad, *affine, *(dynamics or NO_NEURON), result, sums)
    return result, _total(sums)


def combine(grad: Tensor, scale: Tensor, values: Tensor, affine: Affine, out: Tensor) -> None:
    """`out = grad·scale + affine(values)`."""
    _launch(_combine, grad.flatten(0, 1), scale, values.flatten(0, 1), *affine, out.flatten(0, 1))


def _partial_sums(rows: int, channels: int) -> Tensor:
    return torch.zeros(-(-rows // BLOCK), 2, channels, dtype=torch.float32)


def _total(partial_sums: Tensor) -> Tensor:
    return partial_sums.sum(0, dtype=torch.float64).float()


def _launch(function: Any, *arguments: Any) -> Tensor:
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


@njit(inline="always", error_model="numpy")
def _exp_of_minus(size: Any) -> Any:
    """exp(−size) within 1e-6, as a series squared five times: the library call is not vectorised."""
    x, one = size * float32(1 / 32), float32(1)
    series = x * (one + x * (float32(1 / 2) + x * (float32(1 / 6) + x * float32(1 / 24))))
    for _ in range(5):
        series = series * (float32(2) + series)
    return one / (one + series)


@njit(inline="always", error_model="numpy")
def _slope(excess: Any, surrogate: Any) -> Any:
    one = float32(1)
    if surrogate == 1:
        return one / (one + float32(np.pi**2) * excess * excess)
    tail = _exp_of_minus(float32(2) * min(abs(excess), float32(16)))
    if surrogate == 0:
        return tail
    return float32(4) * tail * tail / ((one + tail * tail) * (one + tail * tail))


@_threaded
def _moments(rows: Any, pivot: Any, sums: Any) -> None:
    for block in prange(len(sums)):
        for row in range(block * BLOCK, min((block + 1) * BLOCK, len(rows))):
            for channel in range(len(pivot)):
                offset = rows[row, channel] - pivot[channel]
                sums[block, 0, channel] += offset
                sums[block, 1, channel] += offset * offset


@_threaded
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


@_threaded
def _backward(
    values: Any, grad: Any, mean: Any, scale: Any, bias: Any,
    threshold: Any, keep: Any, gain: Any, spread: Any, surrogate: Any,
    out: Any, sums: Any,
) -> None:  # fmt: skip
    steps, rows, channels = values.shape
    sharpness, zero = float32(1) / spread, float32(0)
    for block in prange(len(sums)):
        voltages, state = np.empty((steps, channels), np.float32), np.empty(channels, np.float32)
        for row in range(block * BLOCK, min((block + 1) * BLOCK, rows)):
            for step in range(steps if surrogate >= 0 else 0):
                for c in range(channels):
                    current = (values[step, row, c] - mean[c]) * scale[c] + bias[c]
                    voltage = (state[c] if step else zero) + current * gain
                    voltages[step, c] = voltage
                    state[c] = zero if voltage >= threshold else voltage * keep
            for step in range(steps - 1, -1, -1):
                for c in range(channels if surrogate >= 0 else 0):
                    excess = voltages[step, c] - threshold
                    stopped = (step == steps - 1) | ((excess >= 0) & (surrogate != 0))
                    slope = _slope(excess * sharpness, surrogate) * sharpness
                    total = grad[step, row, c] * slope + (zero if stopped else state[c] * keep)
                    state[c] = total
                    out[step, row, c] = total * gain
                for c in range(channels):
                    sums[block, 0, c] += out[step, row, c]
                    sums[block, 1, c] += out[step, row, c] * (values[step, row, c] - mean[c])


@_threaded
def _combine(grad: Any, factor: Any, rows: Any, mean: Any, scale: Any, bias: Any, out: Any) -> None:
    for row in prange(len(rows)):
        for c in range(len(mean)):
            out[row, c] = grad[row, c] * factor[c] + (rows[row, c] - mean[c]) * scale[c] + bias[c]
