"""The fused step's passes on the CPU, threaded over blocks of rows and vectorised over channels."""

from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from numba import float32, prange
from torch import Tensor

from p2s.jit import inline, kernel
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


@inline
def _exp_of_minus(size: Any) -> Any:
    """exp(−size) within 1e-6: a series, squared five times. The library's is not vectorised."""
    x, one, two = min(size, float32(32)) * float32(1 / 32), float32(1), float32(2)
    series = x * (one + x * (float32(1 / 2) + x * (float32(1 / 6) + x * float32(1 / 24))))
    series *= two + series
    series *= two + series
    series *= two + series
    series *= two + series
    return one / (one + series * (two + series))


@inline
def _slopes(excess: Any, sharpness: Any, surrogate: Any, out: Any) -> None:
    """A loop for each surrogate, since a choice inside one would keep it from being vectorised."""
    one, scale = float32(1), float32(2) * sharpness
    if surrogate == 0:
        for c in range(len(out)):
            out[c] = sharpness * _exp_of_minus(scale * abs(excess[c]))
    elif surrogate == 1:
        for c in range(len(out)):
            angle = float32(np.pi) * sharpness * excess[c]
            out[c] = sharpness / (one + angle * angle)
    else:
        for c in range(len(out)):
            tail = _exp_of_minus(float32(2) * scale * abs(excess[c]))
            out[c] = float32(2) * scale * tail / ((one + tail) * (one + tail))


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
    for block in prange(len(sums)):
        excess, state = np.empty((steps, channels), np.float32), np.empty(channels, np.float32)
        slopes = np.empty(channels, np.float32)
        for row in range(block * BLOCK, min((block + 1) * BLOCK, rows)):
            if surrogate >= 0:
                state[:] = 0
                for step in range(steps):
                    _charge(values[step, row], mean, scale, bias, gain, state)
                    _reset(state, threshold, keep, excess[step])
                state[:] = 0
                for step in range(steps - 1, -1, -1):
                    _slopes(excess[step], float32(1) / spread, surrogate, slopes)
                    _carry_back(state, excess[step], keep, surrogate)
                    _add_step(state, grad[step, row], slopes, gain, out[step, row])
            for step in range(steps):
                _add_sums(out[step, row], values[step, row], mean, sums[block, 0], sums[block, 1])


@inline
def _charge(row: Any, mean: Any, scale: Any, bias: Any, gain: Any, voltage: Any) -> None:
    for c in range(len(row)):
        voltage[c] += ((row[c] - mean[c]) * scale[c] + bias[c]) * gain


@inline
def _reset(voltage: Any, threshold: Any, keep: Any, excess: Any) -> None:
    for c in range(len(voltage)):
        excess[c] = over = voltage[c] - threshold
        voltage[c] *= keep * float32(over < 0)


@inline
def _carry_back(later: Any, excess: Any, keep: Any, surrogate: Any) -> None:
    """Take the voltage's gradient a step back. A reset stops it, except in SLAYER."""
    for c in range(len(later)):
        later[c] *= keep * float32((excess[c] < 0) | (surrogate == 0))


@inline
def _add_step(total: Any, grad: Any, slopes: Any, gain: Any, out: Any) -> None:
    for c in range(len(total)):
        total[c] = now = total[c] + grad[c] * slopes[c]
        out[c] = now * gain


@inline
def _add_sums(grad: Any, row: Any, mean: Any, first: Any, second: Any) -> None:
    for c in range(len(grad)):
        first[c] += grad[c]
        second[c] += grad[c] * (row[c] - mean[c])


@_threaded
def _combine(grad: Any, factor: Any, rows: Any, mean: Any, scale: Any, bias: Any, out: Any) -> None:
    for row in prange(len(rows)):
        for c in range(len(mean)):
            out[row, c] = grad[row, c] * factor[c] + (rows[row, c] - mean[c]) * scale[c] + bias[c]
