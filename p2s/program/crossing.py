"""How the host's float tensors become the chip's integers, and back."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from p2s.program.graph import Input
from p2s.program.reference import check_range


@dataclass(frozen=True)
class Layout:
    """Where the steps, rows and channels lie in a host tensor.

    `factors` splits the tensor's elements, in memory order, into axes; `order` then lists the step
    axis, the row axes and the channel axis. A size of -1 varies from run to run.
    """

    shape: tuple[int, ...]
    factors: tuple[int, ...]
    order: tuple[int, ...]

    @property
    def steps(self) -> int:
        return self.factors[self.order[0]]

    @cached_property
    def in_order(self) -> bool:
        """Whether the tensor's memory already runs by step, then row, then channel."""
        axes = [axis for axis in self.order if self.factors[axis] != 1]
        return axes == sorted(axes)

    def to_chip(self, tensor: np.ndarray) -> np.ndarray:
        moved = tensor.reshape(self.factors).transpose(self.order)
        return moved.reshape(moved.shape[0], -1, moved.shape[-1])

    def to_host(self, value: np.ndarray) -> np.ndarray:
        if not self.in_order:
            split = value.reshape([self.factors[axis] for axis in self.order])
            value = split.transpose(np.argsort(self.order))
        return value.reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Send:
    """Feeds a segment's input `node` with `round(tensor × scale)`, a scale for each channel.

    Each row is sent `repeat` times, and a tensor with one step is held for all of them. With
    `neurons`, the settings of the `fire` kernel, the tensor drives those and their spikes are sent.
    """

    tensor: str
    node: str
    layout: Layout
    scale: np.ndarray
    repeat: int = 1
    reason: str = ""
    neurons: dict[str, float | bool] | None = None

    def encode(self, tensor: np.ndarray, node: Input, steps: int) -> np.ndarray:
        value = self.layout.to_chip(tensor)
        if self.neurons is not None:
            from p2s.program.host_neurons import fire  # reading a program needs no numba

            value = fire(np.broadcast_to(value, (steps, *value.shape[1:])), **self.neurons)
        if node.graded:
            value = np.rint(value * self.scale)
            check_range(node.name, "input", value, node.low, node.high)
        value = value.astype(np.int32 if node.graded else np.uint8, order="C", copy=False)
        if self.repeat > 1:
            value = value.repeat(self.repeat, axis=1)
        return np.broadcast_to(value, (steps, *value.shape[1:]))


@dataclass(frozen=True, eq=False)
class Receive:
    """Makes the host's `tensor` from a segment's output: `node × unit + offset`, by channel.

    All rows cross the link, and the host then keeps the maximum of each `run` of them.
    """

    node: str
    tensor: str
    layout: Layout
    unit: np.ndarray
    offset: np.ndarray
    reason: str = ""
    run: int = 1

    def decode(self, value: np.ndarray) -> np.ndarray:
        if self.run > 1:
            value = value.reshape(len(value), -1, self.run, value.shape[2]).max(axis=2)
        real = np.multiply(value, self.unit, dtype=np.float32)
        real += self.offset
        return np.ascontiguousarray(self.layout.to_host(real))
