"""Finding the time, row and channel axes of each tensor, whatever reshapes the model does.

Neurons tell where time is, linear maps where the channels are, and pools which rows must follow
each other. The rest follows along the graph.
"""

from collections import defaultdict, deque
from collections.abc import Mapping

from p2s.compiler import operations as op
from p2s.compiler.axes import Axes, Axis, DimMap, dim_map, inverse
from p2s.compiler.bounds import find_bounds
from p2s.compiler.float_graph import FloatGraph, Operator
from p2s.compiler.observe import Observed, varies

Ties = dict[str, list[tuple[str, DimMap]]]
"""For each tensor, its neighbours in the graph and how its dimensions become theirs."""


def find_axes(
    graph: FloatGraph, operations: op.Operations, seen: Mapping[str, Observed]
) -> dict[str, Axes]:
    """A best guess for every tensor. Placement checks it, so a wrong one costs only speed."""
    ties: Ties = defaultdict(list)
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
    axes = {
        name: Axes(each.shape, times.get(name), channels.get(name)) for name, each in seen.items()
    }
    return axes | _ordered_for_pools(_pools(graph, operations, axes), axes, ties, seen)


def _ordered_for_pools(
    pools: list[tuple[Operator, Axis]],
    axes: Mapping[str, Axes],
    ties: Ties,
    seen: Mapping[str, Observed],
) -> dict[str, Axes]:
    """The rows that lead to a pool, with its axis innermost. Those after it start afresh."""
    cuts = [{pool.inputs[0], pool.outputs[0]} for pool, _ in pools]
    ties = {name: [tie for tie in ties[name] if {name, tie[0]} not in cuts] for name in axes}
    lasts: dict[str, Axis | None] = {}
    for pool, axis in pools:
        lasts.setdefault(pool.inputs[0], axis)
        _spread(lasts, ties, seen)
    return {name: axes[name].ending_in(axis) for name, axis in lasts.items()}


def _pools(
    graph: FloatGraph, operations: op.Operations, axes: Mapping[str, Axes]
) -> list[tuple[Operator, Axis]]:
    """Each pool over one row axis, and that axis: those already innermost, then those to move."""
    bounds, staying, moving = find_bounds(graph, operations), [], []
    for operator, operation in operations.items():
        if not isinstance(operation, op.Reduce) or not axes[name := operator.inputs[0]].valid:
            continue
        own = axes[name]
        rows = [axis for axis in own.row_axes if axis.dim(own.shape) in operation.dims]
        if len(rows) != 1 or varies(rows[0].size):
            continue
        if rows[0] == own.row_axes[-1]:
            staying.append((operator, rows[0]))
        elif bounds.get(name) == (0, 1):
            moving.append((operator, rows[0]))
    return staying + moving


def _spread(known: dict[str, Axis | None], ties: Ties, seen: Mapping[str, Observed]) -> None:
    waiting = deque(known)
    while waiting:
        name = waiting.popleft()
        for other, dims in ties[name]:
            axis = known[name]
            carried = axis and axis.carried(seen[name].shape, seen[other].shape, dims)
            if carried and other not in known:
                known[other] = carried
                waiting.append(other)
