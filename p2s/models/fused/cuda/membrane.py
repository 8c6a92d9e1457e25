"""A membrane's passes. Those with sums leave a part for each program, which needs no atomics."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from p2s.models.fused import Dynamics, Term
from p2s.models.fused.cuda.neurons import fire, neuron_arguments, unfire
from p2s.models.fused.cuda.tiles import Tiling, by_channel, columns, read, store_sums, tile, tiled

TILE = 2048
"""Values in a tile. A window of steps halves it, and a pass that only reads doubles it."""
PARTS = 512


def normalise(values: Tensor, norm: Any) -> Tensor:
    """The affine map of a `Term`."""
    tiling = Tiling(values.shape, 2 * TILE, PARTS)
    sums, affine = _table(values, tiling.down, 2), _table(values, 4)
    tiling.run(_moments, values, values, sums)
    buffers = norm.running_mean, norm.running_var, norm.num_batches_tracked
    running = buffers if norm.track_running_stats else (None, None, None)
    settings = norm.weight, norm.bias, norm.eps, float(norm.momentum)
    _finish(_normalise, sums, len(values), values, *settings, *running, affine)
    return affine


def forward(terms: Sequence[Term], steps: int, dynamics: Dynamics, out: Tensor) -> None:
    tiling = Tiling((len(out) // steps, out.shape[1]), TILE // min(steps, 2))
    tiling.run(_forward, out, *zip(*terms, strict=True), *neuron_arguments(steps, dynamics), out)


def backward(
    terms: Sequence[Term], steps: int, dynamics: Dynamics, grad: Tensor, carried: Tensor | None,
    out: Tensor,
) -> Tensor:  # fmt: skip
    """Write the potential's gradient. Give its sums, alone and times the last term's deviations."""
    tiling = Tiling((len(out) // steps, out.shape[1]), TILE // min(steps, 2), PARTS)
    sums, neuron = _table(out, tiling.down, 2), neuron_arguments(steps, dynamics)
    tiling.run(_backward, out, *zip(*terms, strict=True), *neuron, grad, carried, out, sums)
    return sums


def through_norm(sums: Tensor, affine: Tensor, count: int) -> Tensor:
    """The gradient through the statistics, as an affine map; then the weight's and the bias's."""
    through = torch.empty_like(affine)
    _finish(_through_norm, sums, count, affine, through)
    return through


def combine(grad: Tensor, term: Term, through: Tensor, out: Tensor) -> None:
    """Write the gradient of the term's values."""
    Tiling(out.shape, TILE).run(_combine, out, grad, *term, through, out)


def _table(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty((*shape, like.shape[-1]), dtype=torch.float32)


def _finish(kernel: Any, sums: Tensor, count: int, *arguments: Any) -> None:
    """Run the per-channel arithmetic as one launch, where torch's operators would take a dozen."""
    parts, _, channels = sums.shape
    with torch.cuda.device_of(sums):
        kernel[1, -(-channels // 4)](parts, channels, PARTS, 4, sums, float(count), *arguments)


@triton.jit
def potential(
    values: tl.tuple, affines: tl.tuple, at: tensor, inside: tensor, channels: tensor,
    width: constexpr,
) -> Any:  # fmt: skip
    """The sum of the terms, and the last one's values."""
    total = by_channel(affines[0], 1, channels, width)
    for term in tl.static_range(1, len(values)):
        total += by_channel(affines[term], 1, channels, width)
    for term in tl.static_range(len(values)):
        last = read(values[term] + at, inside)
        total += last * by_channel(affines[term], 0, channels, width)
    return total, last


@triton.jit
def through_statistics(
    grad: tensor, values: tensor, affine: tensor, through: tensor, channels: tensor,
    width: constexpr,
) -> Any:  # fmt: skip
    pulled = values * by_channel(through, 0, channels, width)
    pulled += by_channel(through, 1, channels, width)
    return grad * by_channel(affine, 0, channels, width) + pulled


@triton.jit
def _totals(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, sums: tensor
) -> Any:
    row, column, inside = tile(0, rows, channels, height, width)
    first = read(sums + 2 * row * channels + column, inside)
    second = read(sums + (2 * row + 1) * channels + column, inside)
    return tl.sum(first, 0, keep_dims=True), tl.sum(second, 0, keep_dims=True)


@triton.jit
def _store_rows(table: tensor, vectors: tl.tuple, channels: tensor, width: constexpr) -> None:
    for row in tl.static_range(len(vectors)):
        tl.store(table + row * channels + columns(width), vectors[row], columns(width) < channels)


@tiled
def _moments(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, values: tensor,
    sums: tensor,
) -> None:  # fmt: skip
    pivot = by_channel(values, 0, channels, width)  # sums about a typical value lose no digits
    first, second = tl.zeros((height, width), tl.float32), tl.zeros((height, width), tl.float32)
    for number in range(tl.program_id(0), tl.cdiv(rows, height), tl.num_programs(0)):
        row, column, inside = tile(number, rows, channels, height, width)
        offset = tl.where(inside, read(values + row * channels + column, inside) - pivot, 0)
        first += offset
        second += offset * offset
    store_sums(sums, tl.program_id(0), first, second, channels, width)


@tiled
def _normalise(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, sums: tensor,
    count: tensor, values: tensor, weight: tensor, bias: tensor, epsilon: tensor, momentum: tensor,
    running_mean: tensor, running_var: tensor, batches: tensor, affine: tensor,
) -> None:  # fmt: skip
    first, second = _totals(rows, channels, height, width, sums)
    offset = first / count
    mean = by_channel(values, 0, channels, width) + offset
    variance = tl.maximum(second / count - offset * offset, 0)
    precision = tl.rsqrt(variance + epsilon)
    scale = by_channel(weight, 0, channels, width) * precision
    shift = by_channel(bias, 0, channels, width) - mean * scale
    _store_rows(affine, (scale, shift, mean, precision), channels, width)
    if batches is not None:
        _follow(running_mean, mean, momentum, channels, width)
        _follow(running_var, variance * (count / (count - 1)), momentum, channels, width)
        if tl.program_id(1) == 0:
            tl.atomic_add(batches, 1)


@triton.jit
def _follow(
    running: tensor, now: tensor, share: tensor, channels: tensor, width: constexpr
) -> None:
    before = by_channel(running, 0, channels, width)
    tl.debug_barrier()  # every thread reads before one writes
    _store_rows(running, (before + (now - before) * share,), channels, width)


@tiled
def _forward(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, values: tl.tuple,
    affines: tl.tuple, steps: constexpr, settings: tl.tuple, surrogate: constexpr, out: tensor,
) -> None:  # fmt: skip
    row, column, inside = tile(tl.program_id(0), rows, channels, height, width)
    at, stride = row * channels + column, tl.cast(rows, tl.int64) * channels
    currents: tl.tuple = ()
    for step in tl.static_range(steps):
        currents += (potential(values, affines, step * stride + at, inside, channels, width)[0],)
    spikes = fire(currents, settings, surrogate)
    for step in tl.static_range(steps):
        tl.store(out + step * stride + at, spikes[step], inside)


@tiled
def _backward(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, values: tl.tuple,
    affines: tl.tuple, steps: constexpr, settings: tl.tuple, surrogate: constexpr, grad: tensor,
    carried: tensor, out: tensor, sums: tensor,
) -> None:  # fmt: skip
    mean = by_channel(affines[len(affines) - 1], 2, channels, width)
    stride = tl.cast(rows, tl.int64) * channels
    first, second = tl.zeros((height, width), tl.float32), tl.zeros((height, width), tl.float32)
    for number in range(tl.program_id(0), tl.cdiv(rows, height), tl.num_programs(0)):
        row, column, inside = tile(number, rows, channels, height, width)
        empty: tl.tuple = ()
        currents, lasts, grads, directs = empty, empty, empty, empty
        for step in tl.static_range(steps):
            at = step * stride + row * channels + column
            current, last = potential(values, affines, at, inside, channels, width)
            currents += (current,)
            lasts += (last,)
            grads += (read(grad + at, inside),)
            directs += (0.0 if carried is None else read(carried + at, inside),)
        grads = unfire(currents, grads, settings, surrogate)
        for step in tl.static_range(steps):
            result = grads[step] + directs[step]
            if surrogate >= 0:
                tl.store(out + step * stride + row * channels + column, result, inside)
            first += result
            second += result * (lasts[step] - mean)
    store_sums(sums, tl.program_id(0), first, second, channels, width)


@tiled
def _through_norm(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, sums: tensor,
    count: tensor, affine: tensor, through: tensor,
) -> None:  # fmt: skip
    of_bias, with_deviations = _totals(rows, channels, height, width, sums)
    precision = by_channel(affine, 3, channels, width)
    share, of_weight = -by_channel(affine, 0, channels, width) / count, with_deviations * precision
    slope = share * of_weight * precision
    offset = share * of_bias - by_channel(affine, 2, channels, width) * slope
    _store_rows(through, (slope, offset, of_weight, of_bias), channels, width)


@tiled
def _combine(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, grad: tensor,
    values: tensor, affine: tensor, through: tensor, out: tensor,
) -> None:  # fmt: skip
    row, column, inside = tile(tl.program_id(0), rows, channels, height, width)
    at = row * channels + column
    grad, values = read(grad + at, inside), read(values + at, inside)
    tl.store(out + at, through_statistics(grad, values, affine, through, channels, width), inside)
