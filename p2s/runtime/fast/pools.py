"""Pooling runs of rows, and counting messages. Both read only the packed bits."""

import numpy as np
from numpy import int32, int64

from p2s.jit import inline, routine
from p2s.jit.lanes import cast, count_bits, full, greatest, keep_rolled
from p2s.jit.memory import Pointer, load_mask, pointer, store, store_mask
from p2s.jit.vector import maximum
from p2s.runtime.fast.tables import NARROW, NONE, Record


@routine
def pool_any(node: Record, source: Record, base: int, rows: int) -> None:
    spikes, merged = pointer(base + source.bits_at, int64), pointer(base + node.bits_at, int64)
    run, words = node.period // source.period, node.steps * node.bits_stride // 8
    for row in range(rows):
        for word in range(words):
            union = 0
            for member in range(row * run, (row + 1) * run):
                union |= spikes[member * words + word]
                keep_rolled()
            merged[row * words + word] = union


@routine
def pool_count(node: Record, source: Record, base: int, rows: int) -> int:
    """Returns the highest count, or NONE if it is out of range."""
    values, run = pointer(base + node.values_at, int32), node.period // source.period
    steps, width, stride = node.steps, node.width, node.bits_stride
    highest = full(0, int32, NARROW)
    for row in range(rows):
        for step in range(steps):
            cell = row * steps + step
            for channel in range(0, width, NARROW):
                total = full(0, int32, NARROW)
                for member in range(row * run, (row + 1) * run):
                    at = source.bits_at + (member * steps + step) * stride + channel // 8
                    total += cast(load_mask(base + at, NARROW), int32)
                    keep_rolled()
                store(values, cell * width + channel, total)
                store_mask(base + node.bits_at + cell * stride + channel // 8, total != 0)
                highest = maximum(highest, total)
    return greatest(highest) if greatest(highest) <= node.high else NONE


@inline
def count_messages(
    node: Record, base: int, first: int, rows: int, ends: np.ndarray, counts: Pointer
) -> None:
    """Add the messages of `rows` rows, from `first` on, to the clouds that stop at `ends`."""
    masks, words = pointer(base + node.bits_at, int64), node.steps * node.bits_stride // 8
    row = cloud = 0
    while row < rows:
        end = min(max(ends[cloud] // node.period - first, row), rows)
        total = 0
        for word in range(row * words, end * words):
            total += count_bits(masks[word])
        counts[cloud] += total * node.repeats
        row, cloud = end, cloud + 1
