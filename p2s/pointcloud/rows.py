"""Tensors that are worked out a run of rows at a time, so that a large one is never stored."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from p2s.jit import brief_kernel
from p2s.pointcloud.blocks import aligned


class Rows(NamedTuple):
    """Float32 of the `shape` [steps, rows, channels].

    `fill(part, first)` writes the rows from `first` on to an array [steps, fewer rows, channels].
    """

    shape: tuple[int, int, int]
    fill: Callable[[np.ndarray, int], object]

    def room(self, rows: int) -> np.ndarray:
        return _room(self.shape[0], rows, self.shape[2])

    def whole(self) -> np.ndarray:
        self.fill(tensor := self.room(self.shape[1]), 0)
        return tensor


@brief_kernel
def _room(steps: int, rows: int, channels: int) -> np.ndarray:
    return aligned(steps, rows * channels, np.float32).reshape(steps, rows, channels)
