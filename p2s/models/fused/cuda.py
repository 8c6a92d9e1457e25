"""The fused step's passes on a GPU, in Triton. They always compute in float32."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from p2s.models.fused import NO_NEURON, Affine, Dynamics

TILE, WIDEST = 2048, 128
"""Values in a tile, and the most channels across it."""
PROGRAMS = 1024
"""A pass with sums runs about this many programs, each over many tiles. That needs no atomics."""


def moments(values: Tensor, pivot: Tensor) -> Tensor:
    return _with_sums(_moments, values.view(1, -1, values.shape[-1]), pivot)


def forward(values: Tensor, affine: Affine, dynamics: Dynamics | None) -> Tensor:
    out = torch.empty_like(values)
    _on_tiles(_forward, values, *affine, out, len(values), *(dynamics or NO_NEURON))
    return out


def backward(
    values: Tensor, grad: Tensor, affine: Affine, dynamics: Dynamics | None
) -> tuple[Tensor, Tensor]:
    out = torch.empty_like(grad) if dynamics else grad
    settings = len(values), *(dynamics or NO_NEURON)
    return out, _with_sums(_backward, values, grad, *affine, out, *settings)


def combine(grad: Tensor, scale: Tensor, values: Tensor, affine: Affine, out: Tensor) -> None:
    _on_tiles(_combine, values.view(1, -1, values.shape[-1]), grad, scale, *affine, out)


def _tiling(values: Tensor) -> tuple[tuple[int, int], tuple[int, ...]]:
    """The grid of tiles, and the sizes that every kernel takes first."""
    _, rows, channels = values.shape
    width = min(max(channels & -channels, 32), WIDEST)  # a power of two that divides, if any does
    height = TILE // width
    return (-(-rows // height), -(-channels // width)), (rows, channels, height, width)


def _on_tiles(kernel: Any, values: Tensor, *arguments: Any) -> None:
    grid, sizes = _tiling(values)
    with torch.cuda.device_of(values):
        kernel[grid](*sizes, values, *arguments)


def _with_sums(kernel: Any, values: Tensor, *arguments: Any) -> Tensor:
    (down, across), sizes = _tiling(values)
    down = min(-(-down // 2), max(PROGRAMS // across, 1))
    sums = values.new_empty((down, 2, values.shape[-1]), dtype=torch.float32)
    with torch.cuda.device_of(values):
        kernel[down, across](*sizes, sums, values, *arguments)
    return sums.sum(0)


_kernel = triton.jit(do_not_specialize=["rows"])  # ragged networks change it at every call


@triton.jit
def _columns(width: constexpr) -> Any:
    return tl.program_id(1) * width + tl.arange(0, width)[None, :]


@triton.jit
def _tile(tile: tensor, rows: tensor, channels: tensor, height: constexpr, width: constexpr) -> Any:
    """A tile's offsets, and which of them lie inside the tensor."""
    row, column = (tile * height + tl.arange(0, height)[:, None]).to(tl.int64), _columns(width)
    return row * channels + column, (row < rows) & (column < channels)


@triton.jit
def _by_channel(vector: tensor, channels: tensor, width: constexpr) -> Any:
    return _read(vector + _columns(width), _columns(width) < channels)


@triton.jit
def _read(places: tensor, inside: tensor) -> Any:
    return tl.load(places, inside, 0).to(tl.float32)


@triton.jit
def _store_sums(
    sums: tensor, first: tensor, second: tensor, channels: tensor, width: constexpr
) -> None:
    places, inside = (
        sums + tl.program_id(0) * 2 * channels + _columns(width),
        _columns(width) < channels,
    )
    tl.store(places, tl.sum(first, 0, keep_dims=True), inside)
    tl.store(places + channels, tl.sum(second, 0, keep_dims=True), inside)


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


@_kernel
def _moments(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, sums: tensor,
    values: tensor, pivot: tensor,
) -> None:  # fmt: skip
    pivot = _by_channel(pivot, channels, width)
    first, second = tl.zeros((height, width), tl.float32), tl.zeros((height, width), tl.float32)
    for tile in range(tl.program_id(0), tl.cdiv(rows, height), tl.num_programs(0)):
        at, inside = _tile(tile, rows, channels, height, width)
        offset = tl.where(inside, _read(values + at, inside) - pivot, 0)
        first += offset
        second += offset * offset
    _store_sums(sums, first, second, channels, width)


@_kernel
def _forward(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, values: tensor,
    mean: tensor, scale: tensor, bias: tensor, out: tensor, steps: constexpr, threshold: tensor,
    keep: tensor, gain: tensor, spread: tensor, surrogate: constexpr,
) -> None:  # fmt: skip
    mean, scale = _by_channel(mean, channels, width), _by_channel(scale, channels, width)
    bias, stride = _by_channel(bias, channels, width), tl.cast(rows, tl.int64) * channels
    at, inside = _tile(tl.program_id(0), rows, channels, height, width)
    voltage = tl.zeros((height, width), tl.float32)
    for step in range(steps):
        result = (_read(values + step * stride + at, inside) - mean) * scale + bias
        if surrogate >= 0:
            voltage += result * gain
            result = (voltage >= threshold).to(tl.float32)
            voltage = tl.where(voltage >= threshold, 0, voltage * keep)
        tl.store(out + step * stride + at, result, inside)


@_kernel
def _backward(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, sums: tensor,
    values: tensor, grad: tensor, mean: tensor, scale: tensor, bias: tensor, out: tensor,
    steps: constexpr, threshold: tensor, keep: tensor, gain: tensor, spread: tensor,
    surrogate: constexpr,
) -> None:  # fmt: skip
    mean, scale = _by_channel(mean, channels, width), _by_channel(scale, channels, width)
    bias, stride = _by_channel(bias, channels, width), tl.cast(rows, tl.int64) * channels
    first, second = tl.zeros((height, width), tl.float32), tl.zeros((height, width), tl.float32)
    for tile in range(tl.program_id(0), tl.cdiv(rows, height), tl.num_programs(0)):
        at, inside = _tile(tile, rows, channels, height, width)
        later = tl.zeros((height, width), tl.float32)
        for done in range(steps):
            step = steps - 1 - done
            centred = _read(values + step * stride + at, inside) - mean
            result = _read(grad + step * stride + at, inside)
            if surrogate >= 0:
                # Replaying the earlier steps reads from cache; storing voltages would not.
                voltage = tl.zeros((height, width), tl.float32)
                for earlier in range(step):
                    before = _read(values + earlier * stride + at, inside) - mean
                    voltage += (before * scale + bias) * gain
                    voltage = tl.where(voltage >= threshold, 0, voltage * keep)
                excess = voltage + (centred * scale + bias) * gain - threshold
                if surrogate != 0:
                    later = tl.where(excess >= 0, 0, later)
                sharpness = 1 / spread
                later = result * _slope(excess * sharpness, surrogate) * sharpness + later * keep
                result = later * gain
                tl.store(out + step * stride + at, result, inside)
            first += result
            second += result * centred
    _store_sums(sums, first, second, channels, width)


@_kernel
def _combine(
    rows: tensor, channels: tensor, height: constexpr, width: constexpr, values: tensor,
    grad: tensor, factor: tensor, mean: tensor, scale: tensor, bias: tensor, out: tensor,
) -> None:  # fmt: skip
    at, inside = _tile(tl.program_id(0), rows, channels, height, width)
    centred = _read(values + at, inside) - _by_channel(mean, channels, width)
    result = centred * _by_channel(scale, channels, width) + _by_channel(bias, channels, width)
    result += _read(grad + at, inside) * _by_channel(factor, channels, width)
    tl.store(out + at, result, inside)
