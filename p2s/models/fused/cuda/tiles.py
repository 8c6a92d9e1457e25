"""Cutting tensors [rows, channels] into tiles, one axis of a kernel's grid for each."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

WIDEST = 128
"""The most channels across a tile."""

tiled = triton.jit(do_not_specialize=["rows"])  # ragged networks change it at every call
"""For a kernel that takes `rows, channels, height, width` first."""


def tile_width(channels: int, widest: int = WIDEST) -> int:
    return min(max(triton.next_power_of_2(channels), 16), widest)


class Tiling:
    """Tiles of `size` values. With `programs`, about that many share them out, by rows."""

    def __init__(self, shape: Sequence[int], size: int, programs: int = 1 << 31) -> None:
        rows, channels = shape
        width = tile_width(channels)
        self.sizes = rows, channels, size // width, width
        self.across = -(-channels // width)
        self.down = min(-(-rows * width // size), max(programs // self.across, 1))

    def run(self, kernel: Any, like: Tensor, *arguments: Any, layers: int = 1) -> None:
        with torch.cuda.device_of(like):
            kernel[self.down, self.across, layers](*self.sizes, *arguments)


@triton.jit
def columns(width: constexpr) -> Any:
    return tl.program_id(1) * width + tl.arange(0, width)[None, :]


@triton.jit
def tile(
    number: tensor, rows: tensor, channels: tensor, height: constexpr, width: constexpr
) -> Any:
    """A tile's rows and columns, and which of its places lie inside the tensor."""
    row, column = (number * height + tl.arange(0, height)[:, None]).to(tl.int64), columns(width)
    return row, column, (row < rows) & (column < channels)


@triton.jit
def read(places: tensor, inside: tensor) -> Any:
    return tl.load(places, inside, 0).to(tl.float32)


@triton.jit
def by_channel(table: tensor, row: tensor, channels: tensor, width: constexpr) -> Any:
    return read(table + row * channels + columns(width), columns(width) < channels)


@triton.jit
def store_sums(
    sums: tensor, part: tensor, first: tensor, second: tensor, channels: tensor, width: constexpr
) -> None:
    """Sum two tiles down their rows, into `sums[part]` [2, channels]."""
    places, inside = sums + part * 2 * channels + columns(width), columns(width) < channels
    tl.store(places, tl.sum(first, 0, keep_dims=True), inside)
    tl.store(places + channels, tl.sum(second, 0, keep_dims=True), inside)
