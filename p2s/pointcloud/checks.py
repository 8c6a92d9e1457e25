"""Checks on what kernels are given. NumPy's would hand the interpreter to another thread."""

import numpy as np

from p2s.jit import brief_kernel


@brief_kernel
def all_between(values: np.ndarray, low: float, high: float) -> bool:
    """Whether all `values` are numbers from `low` to `high`."""
    flat, outside = values.ravel(), False
    lowest, highest = values.dtype.type(low), values.dtype.type(high)
    for index in range(len(flat)):
        outside |= not (flat[index] >= lowest) & (flat[index] <= highest)
    return not outside


@brief_kernel
def ascending(values: np.ndarray) -> bool:
    falls = False
    for index in range(len(values) - 1):
        falls |= values[index + 1] < values[index]
    return not falls
