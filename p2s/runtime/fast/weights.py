"""Laying weights out in the order in which the kernels read them."""

import numpy as np

from p2s.runtime.fast.tables import BLOCK, PRODUCT_BLOCK, WORD

CACHE_LINE = 64


def allocate(size: int) -> np.ndarray:
    """`size` zero bytes that begin on a cache line."""
    room = np.zeros(size + CACHE_LINE, np.uint8)
    start = -room.ctypes.data % CACHE_LINE
    return room[start : start + size]


def aligned(values: np.ndarray) -> np.ndarray:
    copy = allocate(values.nbytes).view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def padded(values: np.ndarray, *shape: int) -> np.ndarray:
    whole = np.zeros(shape, values.dtype)
    whole[tuple(map(slice, values.shape))] = values
    return whole


def spare_bits(weight: np.ndarray) -> int:
    """How many low bits are zero in every weight. The chip's signed weights are all even."""
    union = int(np.bitwise_or.reduce(weight, axis=None))
    return (union & -union).bit_length() - 1


def event_rows(weight: np.ndarray, floor: int, width: int) -> np.ndarray:
    """For each block, bytes [inputs + 1, lanes] of `weight - floor`. The last input has no weight.

    Each 16-bit word holds a channel of the block's first half below one of its second half.
    """
    inputs = weight.shape[1] + 1
    rows = (padded(weight, width, inputs) - floor).astype(np.uint8)
    blocks = np.split(rows, range(BLOCK, width, BLOCK))
    return np.concatenate([block.reshape(2, -1, inputs).T.ravel() for block in blocks])


def product_quads(weight: np.ndarray, width: int) -> np.ndarray:
    """Signed bytes [blocks, digits, inputs / 4, lanes, 4], which processors multiply in fours."""
    quads, lanes = -(-weight.shape[1] // 4), min(width, PRODUCT_BLOCK)
    rest, digits = padded(weight.astype(np.int32), width, 4 * quads), []
    while rest.any():
        digits.append(rest.astype(np.int8))
        rest = rest - digits[-1] >> 8
    return np.reshape(digits, (len(digits), -1, lanes, quads, 4)).transpose(1, 0, 3, 2, 4)


def by_word(values: np.ndarray, width: int) -> np.ndarray:
    """An int32 for each channel, where a narrow node's are repeated to fill a word."""
    return np.resize(padded(values.astype(np.int32), width), max(width, WORD))
