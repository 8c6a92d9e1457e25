"""A stable sort for kernels, without the branches that a comparison sort mispredicts."""

import math

import numpy as np
from numpy import uint32, uintp

from p2s.jit import inline, kernel

_WIDEST_DIGIT = 11


@kernel
def stable_order(keys: np.ndarray) -> np.ndarray:
    """The indices that sort int64 `keys`, of which none is negative, by radix."""
    used = 1
    for index in range(len(keys)):
        used |= keys[index]
    length = math.frexp(used)[1]
    passes = -(-length // min(math.frexp(len(keys) | 8)[1], _WIDEST_DIGIT))
    digit = -(-length // passes)
    order, spare = np.arange(len(keys), dtype=uint32), np.empty(len(keys), uint32)
    starts = np.empty(1 << digit, uint32)
    for shift in range(0, length, digit):
        _distribute(keys, shift, starts, order, spare)
        order, spare = spare, order
    return order


@inline
def _distribute(
    keys: np.ndarray, shift: int, starts: np.ndarray, order: np.ndarray, result: np.ndarray
) -> None:
    """Sort `order` into `result` by the keys' digit at `shift`."""
    last, total = len(starts) - 1, 0
    starts[:] = 0
    for index in range(len(keys)):
        starts[uintp(keys[index] >> shift & last)] += 1
    for digit in range(len(starts)):
        starts[digit], total = total, total + starts[digit]
    for rank in range(len(keys)):
        place = uintp(keys[order[rank]] >> shift & last)
        result[starts[place]] = order[rank]
        starts[place] += 1
