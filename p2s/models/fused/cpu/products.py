"""A linear map on spikes, whose output and weight gradient are sums of the rows that spikes select.

Both are one kernel: on the spikes' bits by row, and by column.
"""

from typing import Any

import numpy as np
import torch
from numba import float32, int64, prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from p2s.jit import inline
from p2s.jit.lanes import bits, count_bits, full, keep_rolled, where
from p2s.jit.memory import load, load_first, store, store_first
from p2s.jit.positions import OVERRUN, append_positions
from p2s.models.fused.cpu import launch, threaded
from p2s.pointcloud.blocks import aligned

DENSEST = 0.35
"""Above this share of ones, a dense product is faster."""
WORD, LANES = 64, 64
SPAN, HEIGHT = 512, 256
"""The table's rows, and the sums, that are worked on together."""
PARTS = 16
"""A long sum is split in at most this many, whatever the number of threads."""

Bits = tuple[Tensor, Tensor]


def dense_product(rows: Tensor, weight: Tensor) -> Tensor:
    """`rows @ weight.T`. On x86 it is a 1×1 convolution, up to twice as fast in oneDNN as BLAS."""
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (on_x86 and torch.backends.mkldnn.is_available()):
        return rows @ weight.T
    image, kernel = rows[None, :, None].permute(0, 3, 1, 2), weight[..., None, None]
    # The dilation changes nothing, but without it one thread would fall back on BLAS.
    return torch.conv2d(image, kernel, dilation=2).permute(0, 2, 3, 1).flatten(0, 2)


def as_bits(values: Tensor) -> Bits | None:
    """`values` [rows, C] packed along each axis, if they are all zeros and a few ones."""
    rows, channels = values.shape
    by_row = torch.empty(rows, -(-channels // WORD), dtype=torch.int64)
    by_column = torch.zeros(-(-rows // WORD), by_row.shape[1] * WORD, dtype=torch.int64)
    ones = np.empty(len(by_column))
    launch(_pack, values.contiguous(), by_row, by_column, ones)
    if ones.sum() > DENSEST * values.numel():
        return None
    return by_row, by_column[:, :channels].T.contiguous()


class SpikeProduct(torch.autograd.Function):
    """`spikes @ weight.T`. It keeps only the spikes' bits."""

    @staticmethod
    def forward(ctx: Any, spikes: Tensor, weight: Tensor, packed: Bits) -> Tensor:
        by_row, by_column = packed
        transposed = weight.T.contiguous()
        ctx.save_for_backward(transposed, by_column)
        return _selected_sums(by_row, transposed)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (transposed, by_column), grad = ctx.saved_tensors, grad.contiguous()
        of_spikes = dense_product(grad, transposed) if ctx.needs_input_grad[0] else None
        of_weight = _selected_sums(by_column, grad).T if ctx.needs_input_grad[1] else None
        return of_spikes, of_weight, None


def _selected_sums(words: Tensor, table: Tensor) -> Tensor:
    parts = min(max(len(table) // max(SPAN, 4 * len(words)), 1), PARTS)
    if parts == 1:
        sums = table.new_empty(len(words), table.shape[1])
        launch(_sum_rows, words, table, sums[None])
        return sums
    sums = table.new_empty(parts, len(words), table.shape[1])
    launch(_sum_rows, words, table, sums)
    return sums.sum(0)


@threaded
def _pack(values: Any, by_row: Any, by_column: Any, ones: Any) -> None:
    """Also count each block's ones. A block with any other value counts as infinity."""
    rows, channels = values.shape
    for unsigned in prange(len(by_column)):
        block, count, others = np.int64(unsigned), 0, 0
        for row in range(block * WORD, min((block + 1) * WORD, rows)):
            flag = full(1 << row % WORD, int64, WORD)
            for word in range(by_row.shape[1]):
                c = word * WORD
                given = load_first(values, row * channels + c, WORD, channels - c)
                fired = given == 1
                by_row[row, word] = bits(fired)
                count += count_bits(bits(fired))
                others |= ~(bits(fired) | bits(given == 0))
                earlier = load(by_column[block], c, WORD)
                store(by_column[block], c, where(fired, earlier | flag, earlier))
            if others:
                break
        ones[block] = np.inf if others else count


@threaded
def _sum_rows(words: Any, table: Any, sums: Any) -> None:
    parts, rows, width = sums.shape
    spans, blocks = -(-len(table) // SPAN), -(-rows // HEIGHT)
    for task in prange(parts * blocks):
        part, block = divmod(np.int64(task), blocks)
        tile = aligned(SPAN, LANES, float32)
        positions = np.empty(HEIGHT * SPAN + 2 * OVERRUN, np.uint16)
        ends = np.zeros(HEIGHT + 1, np.int64)
        first, last = block * HEIGHT, min((block + 1) * HEIGHT, rows)
        for span in range(part * spans // parts, (part + 1) * spans // parts):
            _list_ones(words[first:last], span * SPAN // WORD, positions, ends)
            for c in range(0, width, LANES):
                for index in range(min(SPAN, len(table) - span * SPAN)):
                    at = (span * SPAN + index) * width + c
                    store(tile, index * LANES, load_first(table, at, LANES, width - c))
                for row in range(last - first):
                    at, total = (part * rows + first + row) * width + c, full(0, float32, LANES)
                    if span > part * spans // parts:
                        total = load_first(sums, at, LANES, width - c)
                    for one in range(ends[row], ends[row + 1]):
                        total += load(tile, positions[np.uintp(one)] * LANES, LANES)
                        keep_rolled()
                    store_first(sums, at, total, width - c)


@inline
def _list_ones(words: Any, start: int, positions: Any, ends: Any) -> None:
    """The positions of each row's ones in the span from word `start`, one row after another."""
    end = 0
    for row in range(len(words)):
        for word in range(min(SPAN // WORD, words.shape[1] - start)):
            end = append_positions(positions, end, words[row, start + word], word * WORD)
        ends[row + 1] = end
