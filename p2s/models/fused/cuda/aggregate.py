"""GPU twins of the host's sums and pools over neighbours, with their gradients.

A program serves one query at one step, and takes its neighbours `SPAN` at a time.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable
from triton.language import constexpr, tensor

from p2s.models.fused.cuda.tiles import columns, read, tile_width

SPAN, WIDEST = tl.constexpr(16), 64

_ragged = triton.jit(do_not_specialize=["size"])


class KernelPointSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, features: Tensor, points: Tensor, queries: Tensor, indices: Tensor,
        kernel: Tensor, reach: float,
    ) -> Tensor:  # fmt: skip
        geometry = [each.contiguous() for each in (indices, points, queries, kernel)]
        steps, _, width = ctx.shape = features.shape
        ctx.settings = len(kernel), max(triton.next_power_of_2(len(kernel)), 16), 1 / reach
        ctx.save_for_backward(*geometry)
        sums = features.new_empty((steps, len(queries), len(kernel) * width))
        _launch(_correlate, features.contiguous(), sums, *geometry, *ctx.settings, False)
        return sums

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        spread = grad.new_zeros(ctx.shape, dtype=torch.float32)
        _launch(_correlate, spread, grad.contiguous(), *ctx.saved_tensors, *ctx.settings, True)
        return spread, *[None] * 5


class MaxPool(torch.autograd.Function):
    """Equal maxima share the gradient."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, indices: Tensor) -> Tensor:
        features, indices = features.contiguous(), indices.contiguous()
        highest = features.new_empty((len(features), len(indices), features.shape[2]))
        ctx.save_for_backward(features, indices)
        _launch(_pool, features, highest, indices, None)
        return highest

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        features, indices = ctx.saved_tensors
        spread = torch.zeros_like(features, dtype=torch.float32)
        _launch(_pool, features, grad.contiguous(), indices, spread)
        return spread, None


def _launch(kernel: Any, features: Tensor, results: Tensor, indices: Tensor, *rest: Any) -> None:
    (steps, size, channels), (queries, limit) = features.shape, indices.shape
    width = tile_width(channels, WIDEST)
    with torch.cuda.device_of(features):
        kernel[queries, -(-channels // width), steps](
            size, channels, width, limit, features, results, indices, *rest, num_warps=1
        )


@triton.jit
def _neighbours(indices: tensor, first: tensor, limit: constexpr) -> Any:
    slots = first + tl.arange(0, SPAN)
    return tl.load(indices + tl.program_id(0).to(tl.int64) * limit + slots, slots < limit, -1)


@triton.jit
def _places(neighbours: tensor, size: tensor, channels: tensor, width: constexpr) -> Any:
    """Where the neighbours' features lie, and which of those are real."""
    rows = tl.program_id(2).to(tl.int64) * size + neighbours[:, None]
    return rows * channels + columns(width), (neighbours[:, None] >= 0) & (
        columns(width) < channels
    )


@triton.jit
def _result_row() -> Any:
    return tl.program_id(2).to(tl.int64) * tl.num_programs(0) + tl.program_id(0)


@_ragged
def _correlate(
    size: tensor, channels: tensor, width: constexpr, limit: constexpr, features: tensor,
    sums: tensor, indices: tensor, points: tensor, queries: tensor, kernel: tensor,
    count: constexpr, padded: constexpr, nearness: tensor, transposed: constexpr,
) -> None:  # fmt: skip
    """Write `sums`; or, `transposed`, read them and add to `features`."""
    k = tl.arange(0, padded)[:, None]
    sums += (_result_row() * count + k) * channels + columns(width)
    real = (k < count) & (columns(width) < channels)
    totals = tl.load(sums, real, 0) if transposed else tl.zeros((padded, width), tl.float32)
    for first in range(0, limit, SPAN):
        neighbours = _neighbours(indices, first, limit)
        if tl.max(neighbours) >= 0:
            squares = tl.zeros((padded, SPAN), tl.float32)
            for axis in tl.static_range(3):
                offsets = read(points + 3 * neighbours + axis, neighbours >= 0)
                offsets -= tl.load(queries + 3 * tl.program_id(0) + axis)
                apart = offsets[None, :] - read(kernel + 3 * k + axis, k < count)
                squares += apart * apart
            weights = tl.maximum(1 - tl.sqrt(squares) * nearness, 0).to(sums.dtype.element_ty)
            at, inside = _places(neighbours, size, channels, width)
            if transposed:
                spread = tl.dot(tl.trans(weights), totals, input_precision="ieee")
                tl.atomic_add(features + at, spread, inside, sem="relaxed")
            else:
                given = tl.load(features + at, inside, 0)
                totals = tl.dot(weights, given, totals, input_precision="ieee")
    if not transposed:
        tl.store(sums, totals, real)


@triton.jit
def _higher(first: tensor, second: tensor) -> Any:
    """Keeps a NaN, as torch does and `tl.max` does not."""
    return tl.maximum(first, second, tl.PropagateNan.ALL)


@_ragged
def _pool(
    size: tensor, channels: tensor, width: constexpr, limit: constexpr, features: tensor,
    results: tensor, indices: tensor, spread: tensor,
) -> None:  # fmt: skip
    """Write the maxima to `results`; or, given `spread`, share those gradients out."""
    results += _result_row() * channels + columns(width)
    best, count = tl.full((1, width), -float("inf"), tl.float32), tl.zeros((1, width), tl.float32)
    for first in range(0, limit, SPAN):
        at, inside = _places(_neighbours(indices, first, limit), size, channels, width)
        values = tl.where(inside, read(features + at, inside), -float("inf"))
        highest = _higher(best, tl.reduce(values, 0, _higher, keep_dims=True))
        reached = tl.sum((values == highest).to(tl.float32), 0, keep_dims=True)
        best, count = highest, tl.where(highest > best, 0, count) + reached
    if spread is None:
        tl.store(results, best, columns(width) < channels)
    else:
        share = read(results, columns(width) < channels) / count
        for first in range(0, limit, SPAN):
            at, inside = _places(_neighbours(indices, first, limit), size, channels, width)
            shares = tl.where(read(features + at, inside) == best, share, 0)
            tl.atomic_add(spread + at, shares, inside, sem="relaxed")
