"""Where the steps, rows and channels lie in a tensor.

An axis is known by its stride in memory, which a reshape leaves alone.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from p2s.compiler import operations as op
from p2s.compiler.observe import open_shape, varies
from p2s.program.crossing import Layout

Shape = tuple[int, ...]
DimMap = dict[int, int] | None
"""Which dimension of one tensor each of another's becomes. None stands for a reshape."""


class Axis(NamedTuple):
    stride: int
    size: int

    @classmethod
    def of(cls, shape: Shape, dim: int) -> "Axis | None":
        """A whole dimension. One of size 1 counts as absent."""
        return cls(math.prod(shape[dim + 1 :]), shape[dim]) if shape[dim] > 1 else None

    @property
    def span(self) -> int:
        return self.stride * self.size

    def within(self, other: "Axis | None") -> bool:
        return other is not None and self.stride % other.stride == other.span % self.span == 0

    def dim(self, shape: Shape) -> int | None:
        return next((dim for dim in range(len(shape)) if self.within(Axis.of(shape, dim))), None)

    def carried(self, shape: Shape, onto: Shape, dims: DimMap) -> "Axis | None":
        """Where this axis of `shape` lies in a tensor of shape `onto`, if it is there."""
        if dims is None:
            return self if math.prod(shape) == math.prod(onto) else None
        dim = self.dim(shape)
        if dim not in dims or dim is None or shape[dim] != onto[dims[dim]]:
            return None
        inner = self.stride // math.prod(shape[dim + 1 :])
        return Axis(inner * math.prod(onto[dims[dim] + 1 :]), self.size)


@dataclass(frozen=True)
class Axes:
    """A tensor seen as steps × rows × channels.

    Rows keep their order in memory, except that the axis `last` becomes the innermost.
    """

    shape: Shape
    time: Axis | None
    channel: Axis | None
    last: Axis | None = None

    @property
    def steps(self) -> int:
        return self.time.size if self.time else 1

    @property
    def channels(self) -> int:
        return self.channel.size if self.channel else 1

    @property
    def rows(self) -> int:
        return math.prod(self.shape) // (self.steps * self.channels)

    @property
    def valid(self) -> bool:
        """Whether the axes split the tensor evenly, with at most one size that varies."""
        cuts = self._cuts(with_dims=True)
        apart = all(inner.span <= outer.stride for inner, outer in pairwise(sorted(self._named)))
        return (
            apart
            and all(self.shape)
            and all(outer % inner == 0 for outer, inner in pairwise(cuts))
            and sum(map(varies, self.shape)) <= 1
            and not varies(self.steps * self.channels)
        )

    @property
    def row_axes(self) -> list[Axis]:
        """The rows in pieces that each lie in one dimension, outermost first."""
        return self._rows(self._pieces(with_dims=True))

    def ending_in(self, axis: Axis | None) -> "Axes":
        """With `axis` as the innermost of the rows, if it is rows and is not that already."""
        moved = replace(self, last=axis)
        if not moved.valid or (rows := moved.row_axes) == sorted(rows, reverse=True):
            return self
        return moved

    def with_channels(self, channels: int) -> "Axes":
        """A plain [steps, rows, channels] tensor with this one's steps and rows."""
        shape = (self.steps, self.rows, channels)
        return Axes(shape, Axis.of(shape, 0), Axis.of(shape, 2))

    def layout(self) -> Layout:
        pieces = self._pieces(with_dims=False)
        sizes = [piece.size for piece in pieces] + [1, 1]  # spares for an absent time or channel
        time = pieces.index(self.time) if self.time else len(pieces)
        channel = pieces.index(self.channel) if self.channel else len(pieces) + 1
        order = [time, *map(pieces.index, self._rows(pieces)), channel]
        kept = sorted(order)
        return Layout(
            open_shape(self.shape),
            tuple(-1 if varies(sizes[index]) else sizes[index] for index in kept),
            tuple(kept.index(index) for index in order),
        )

    @property
    def _named(self) -> list[Axis]:
        return [axis for axis in (self.time, self.channel, self.last) if axis]

    def _rows(self, pieces: list[Axis]) -> list[Axis]:
        rows = (e for e in pieces if not (e.within(self.time) or e.within(self.channel)))
        return sorted(rows, key=lambda each: each.within(self.last))

    def _cuts(self, with_dims: bool) -> list[int]:
        cuts = {1, math.prod(self.shape)}
        cuts.update(*((axis.stride, axis.span) for axis in self._named))
        if with_dims:
            cuts.update(math.prod(self.shape[dim:]) for dim in range(len(self.shape)))
        return sorted(cuts, reverse=True)

    def _pieces(self, with_dims: bool) -> list[Axis]:
        cuts = self._cuts(with_dims)
        return [Axis(inner, outer // inner) for outer, inner in pairwise(cuts)]


def dim_map(operation: op.Operation | None, operand: Shape, result: Shape) -> DimMap:
    """Which dimension of the result each dimension of an operand becomes."""
    match operation:
        case op.Reshape():
            return None
        case op.Transpose(order):
            return {source: dim for dim, source in enumerate(order)}
        case op.Reduce(dims=reduced):
            kept = [dim for dim in range(len(operand)) if dim not in reduced]
            return {dim: dim if len(result) == len(operand) else kept.index(dim) for dim in kept}
        case op.Linear(dim=mixed) | op.Concat(dim=mixed):
            return {dim: dim for dim in range(len(operand)) if dim != mixed}
        case op.Affine() | op.Add() | op.Gate() | op.Spiking() | op.Delay():
            return {dim: dim + len(result) - len(operand) for dim in range(len(operand))}
    return {}


def inverse(dims: DimMap) -> DimMap:
    return None if dims is None else {after: before for before, after in dims.items()}
