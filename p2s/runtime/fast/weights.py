"""Laying weights out in the order in which the kernels read them."""

import numpy as np

CACHE_LINE = 64
PRODUCT_LANES = 64


def allocate(size: int) -> np.ndarray:
    """`size` zero bytes that begin on a cache line."""
    room = np.zeros(size + CACHE_LINE, np.uint8)
    start = -room.ctypes.data % CACHE_LINE
    return room[start : start + size]


def aligned(values: np.ndarray) -> np.ndarray:
    copy = allocate(values.nbytes).view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def padded(values: np.ndarray, *shape: int, fill: int = 0) -> np.ndarray:
    whole = np.full(shape, fill, values.dtype)
    whole[tuple(map(slice, values.shape))] = values
    return whole


def spare_bits(weight: np.ndarray) -> int:
    """How many low bits are zero in every weight. The chip's signed weights are all even."""
    union = int(np.bitwise_or.reduce(weight, axis=None))
    return (union & -union).bit_length() - 1


def event_rows(weight: np.ndarray, floor: int, width: int, lanes: int) -> np.ndarray:
    """Bytes [blocks, inputs + 1, lanes] of `weight - floor`, with a last row of zeros.

    Each 16-bit word holds a channel of the block's first half below one of its second half.
    """
    inputs = weight.shape[1]
    rows = padded((padded(weight, width, inputs) - floor).astype(np.uint8), width, inputs + 1)
    return rows.reshape(-1, 2, lanes // 2, inputs + 1).transpose(0, 3, 2, 1)


def product_pairs(weight: np.ndarray, width: int, source_width: int, lanes: int) -> np.ndarray:
    """int16 [blocks, inputs / 2, lanes, 2], since processors multiply and add these in pairs."""
    lanes = min(lanes, PRODUCT_LANES)
    return (
        padded(weight, width, source_width).reshape(-1, lanes, source_width // 2, 2).swapaxes(1, 2)
    )
