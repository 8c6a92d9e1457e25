"""A membrane's passes. `cuda.membrane` says what each does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numba import float32, prange
from torch import Tensor

from p2s.jit import inline
from p2s.jit.lanes import full, keep_rolled
from p2s.jit.memory import load, load_first, pointer, store, store_first
from p2s.jit.vector import Vector
from p2s.models.fused import Dynamics, Term
from p2s.models.fused.cpu import BLOCK, LANES, add_to, launch, threaded
from p2s.models.fused.cpu.neurons import fire, unfire
from p2s.pointcloud.blocks import aligned


@torch.no_grad()
def normalise(values: Tensor, norm: Any) -> Tensor:
    count, sums = len(values), _partial_sums(*values.shape)
    launch(_moments, values, sums)
    offset, square = _total(sums) / count
    mean, variance = values[0] + offset, torch.addcmul(square, offset, offset, value=-1).relu_()
    if norm.track_running_stats:
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
        norm.num_batches_tracked.add_(1)
    precision = variance.add_(norm.eps).rsqrt_()
    scale = norm.weight * precision
    return torch.stack([scale, norm.bias - mean * scale, mean, precision])


def forward(terms: Sequence[Term], steps: int, dynamics: Dynamics, out: Tensor) -> None:
    launch(_forward, *gathered(terms), dynamics, out.unflatten(0, (steps, -1)))


def backward(
    terms: Sequence[Term], steps: int, dynamics: Dynamics, grad: Tensor, carried: Tensor | None,
    out: Tensor,
) -> Tensor:  # fmt: skip
    sums = _partial_sums(len(out) // steps, out.shape[1])
    grads = grad, grad[:0] if carried is None else carried
    launch(_backward, *gathered(terms), dynamics, *grads, out.unflatten(0, (steps, -1)), sums)
    return sums


def through_norm(sums: Tensor, affine: Tensor, count: int) -> Tensor:
    (of_bias, with_deviations), (scale, _, mean, precision) = _total(sums), affine
    share, of_weight = scale / -count, with_deviations * precision
    slope = share * of_weight * precision
    return torch.stack([slope, share * of_bias - mean * slope, of_weight, of_bias])


def combine(grad: Tensor, term: Term, through: Tensor, out: Tensor) -> None:
    launch(_combine, grad, *term, through, out)


def gathered(terms: Sequence[Term]) -> tuple[np.ndarray, Tensor]:
    """The values' addresses, and the affine maps. numba would compile for each length of tuple."""
    addresses = np.array([term.values.data_ptr() for term in terms], np.intp)
    return addresses, torch.stack([term.affine for term in terms])


def _partial_sums(rows: int, channels: int) -> Tensor:
    return torch.zeros(-(-rows // BLOCK), 2, channels, dtype=torch.float32)


def _total(partial_sums: Tensor) -> Tensor:
    return partial_sums.sum(0, dtype=torch.float64).float()


@inline
def potential(addresses: Any, affines: Any, at: int, c: int) -> tuple[Vector, Vector]:
    """The sum of the terms at element `at` and channel `c`, and the last one's values."""
    channels = affines.shape[2]
    total = last = full(0, float32, LANES)
    for term in range(len(addresses)):
        last = load_first(pointer(addresses[term], float32), at, LANES, channels - c)
        scale = load_first(affines, 4 * term * channels + c, LANES, channels - c)
        shift = load_first(affines, (4 * term + 1) * channels + c, LANES, channels - c)
        total += last * scale + shift
        keep_rolled()
    return total, last


@inline
def through_statistics(grad: Vector, values: Vector, affine: Any, through: Any, c: int) -> Vector:
    channels = affine.shape[1]
    pulled = values * load_first(through, c, LANES, channels - c)
    pulled += load_first(through, channels + c, LANES, channels - c)
    return grad * load_first(affine, c, LANES, channels - c) + pulled


@threaded
def _moments(values: Any, sums: Any) -> None:
    rows, channels = values.shape
    for unsigned in prange(len(sums)):
        block = np.int64(unsigned)
        for row in range(block * BLOCK, min((block + 1) * BLOCK, rows)):
            for c in range(0, channels, LANES):
                left = channels - c
                pivot = load_first(values, c, LANES, left)  # sums about it lose no digits
                offset = load_first(values, row * channels + c, LANES, left) - pivot
                add_to(sums, 2 * block * channels + c, offset, left)
                add_to(sums, (2 * block + 1) * channels + c, offset * offset, left)


@threaded
def _forward(addresses: Any, affines: Any, dynamics: Any, out: Any) -> None:
    steps, rows, channels = out.shape
    for row in prange(rows):
        for c in range(0, channels, LANES):
            voltage = full(0, float32, LANES)
            for step in range(steps):
                at = (step * rows + np.int64(row)) * channels + c
                current, _ = potential(addresses, affines, at, c)
                voltage, output, _ = fire(voltage, current, dynamics)
                store_first(out, at, output, channels - c)


@threaded
def _backward(
    addresses: Any, affines: Any, dynamics: Any, grad: Any, carried: Any, out: Any, sums: Any
) -> None:
    (steps, rows, channels), fires = out.shape, dynamics[-1] >= 0
    for unsigned in prange(len(sums)):
        block, window = np.int64(unsigned), aligned(steps, 2 * LANES, float32)
        for row in range(block * BLOCK, min((block + 1) * BLOCK, rows)):
            for c in range(0, channels, LANES):
                left = channels - c
                mean = load_first(affines, (4 * len(affines) - 2) * channels + c, LANES, left)
                voltage = later = first = second = full(0, float32, LANES)
                for step in range(steps):
                    at = (step * rows + row) * channels + c
                    current, last = potential(addresses, affines, at, c)
                    voltage, _, excess = fire(voltage, current, dynamics)
                    store(window, 2 * step * LANES, excess)
                    store(window, (2 * step + 1) * LANES, last - mean)
                for step in range(steps - 1, -1, -1):
                    at = (step * rows + row) * channels + c
                    excess = load(window, 2 * step * LANES, LANES)
                    later, result = unfire(
                        later, excess, load_first(grad, at, LANES, left), dynamics
                    )
                    if len(carried):
                        result += load_first(carried, at, LANES, left)
                    if fires:
                        store_first(out, at, result, left)
                    first += result
                    second += result * load(window, (2 * step + 1) * LANES, LANES)
                add_to(sums, 2 * block * channels + c, first, left)
                add_to(sums, (2 * block + 1) * channels + c, second, left)


@threaded
def _combine(grad: Any, values: Any, affine: Any, through: Any, out: Any) -> None:
    rows, channels = out.shape
    for row in prange(rows):
        for c in range(0, channels, LANES):
            at, left = np.int64(row) * channels + c, channels - c
            given, own = load_first(grad, at, LANES, left), load_first(values, at, LANES, left)
            store_first(out, at, through_statistics(given, own, affine, through, c), left)
