"""Finding the time and channel axes of each tensor, whatever reshapes the model does.

An axis is known by its stride in memory, which a reshape leaves alone. Neurons tell where time is
and linear maps where the channels are; the rest follows along the graph. All else is rows.
"""

import math
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from p2s.compiler import operations as op
from p2s.compiler.float_graph import FloatGraph
from p2s.compiler.observe import Observed, varies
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
    """A tensor seen as steps × rows × channels. Rows keep their order in memory."""

    shape: Shape
    time: Axis | None
    channel: Axis | None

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
        apart = not (self.time and self.channel) or (
            self.time.stride >= self.channel.span or self.channel.stride >= self.time.span
        )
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
        pieces = self._pieces(with_dims=True)
        return [
            each for each in pieces if not (each.within(self.time) or each.within(self.channel))
        ]

    def with_channels(self, channels: int) -> "Axes":
        """A plain [steps, rows, channels] tensor with this one's steps and rows."""
        shape = (self.steps, self.rows, channels)
        return Axes(shape, Axis.of(shape, 0), Axis.of(shape, 2))

    def layout(self) -> Layout:
        pieces = self._pieces(with_dims=False)
        sizes = [piece.size for piece in pieces] + [1, 1]  # spares for an absent time or channel
        time = pieces.index(self.time) if self.time else len(pieces)
        channel = pieces.index(self.channel) if self.channel else len(pieces) + 1
        rows = [index for index, piece in enumerate(pieces) if index not in (time, channel)]
        order = [time, *rows, channel]
        kept = sorted(order)
        return Layout(
            tuple(-1 if varies(size) else size for size in self.shape),
            tuple(-1 if varies(sizes[index]) else sizes[index] for index in kept),
            tuple(kept.index(index) for index in order),
        )

    def _cuts(self, with_dims: bool) -> list[int]:
        cuts = {1, math.prod(self.shape)}
        cuts.update(*((axis.stride, axis.span) for axis in (self.time, self.channel) if axis))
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


def find_axes(
    graph: FloatGraph, operations: op.Operations, seen: Mapping[str, Observed]
) -> dict[str, Axes]:
    """A best guess for every tensor. Placement checks it, so a wrong one costs only speed."""
    ties: dict[str, list[tuple[str, DimMap]]] = defaultdict(list)
    times: dict[str, Axis | None] = {}
    channels: dict[str, Axis | None] = {}
    joins: list[tuple[int, list[str]]] = []
    for operator, operation in operations.items():
        if operation is None or isinstance(operation, op.Selection):
            continue
        result, operands = operator.outputs[0], op.data_operands(graph, operator, operation)
        for name in operands:
            dims = dim_map(operation, seen[name].shape, seen[result].shape)
            ties[name].append((result, dims))
            ties[result].append((name, inverse(dims)))
        for name in (result, *operands):
            if isinstance(operation, op.Timed):
                times.setdefault(name, Axis.of(seen[name].shape, 0))
            elif isinstance(operation, op.Linear):
                channels.setdefault(name, Axis.of(seen[name].shape, operation.dim))
        if isinstance(operation, op.Concat):
            joins.append((operation.dim, [result, *operands]))

    _spread(times, ties, seen)
    _spread(channels, ties, seen)
    for dim, names in joins:  # channels that are joined change in number, so no tie carries them
        wholes = {name: Axis.of(seen[name].shape, dim) for name in names}
        if any(whole and channels.get(name) == whole for name, whole in wholes.items()):
            channels = wholes | channels
            _spread(channels, ties, seen)
    return {
        name: Axes(each.shape, times.get(name), channels.get(name)) for name, each in seen.items()
    }


def _spread(
    known: dict[str, Axis | None],
    ties: Mapping[str, list[tuple[str, DimMap]]],
    seen: Mapping[str, Observed],
) -> None:
    waiting = deque(known)
    while waiting:
        name = waiting.popleft()
        for other, dims in ties[name]:
            axis = known[name]
            carried = axis and axis.carried(seen[name].shape, seen[other].shape, dims)
            if carried and other not in known:
                known[other] = carried
                waiting.append(other)
