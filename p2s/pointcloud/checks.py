"""Checks on what kernels are given.

They keep the interpreter: they take less time than handing it to another thread, as NumPy would.
"""

from functools import partial

import numpy as np

from p2s.jit import kernel

_brief_kernel = partial(kernel, nogil=False)


@_brief_kernel
def all_between(values: np.ndarray, low: float, high: float) -> bool:
    """Whether all `values` are numbers from `low` to `high`."""
    flat, outside = values.ravel(), False
    lowest, highest = values.dtype.type(low), values.dtype.type(high)
    for index in range(len(flat)):
        outside |= not (flat[index] >= lowest) & (flat[index] <= highest)
    return not outside


@_brief_kernel
def ascending(values: np.ndarray) -> bool:
    falls = False
    for index in range(len(values) - 1):
        falls |= values[index + 1] < values[index]
    return not falls
