"""How an operator's operands line up with its result, as steps × rows × channels."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from p2s.compiler import operations as op
from p2s.compiler.axes import Axes, Axis, Shape, dim_map, inverse
from p2s.compiler.observe import varies


@dataclass(frozen=True)
class Operand:
    """A tensor as one operator needs it, with each of its rows used `repeat` times.

    It is `direct` when the chip already holds it in that form; otherwise the host sends it.
    """

    tensor: str
    axes: Axes
    repeat: int = 1
    direct: bool = False


def needed_axes(operation: op.Operation, shape: Shape, result: Axes) -> tuple[Axes, int] | None:
    """The axes and row repeat with which an operand of `shape` gives `result`, if any do."""
    dims = inverse(dim_map(operation, shape, result.shape))
    if dims is None or (shape == result.shape and not isinstance(operation, op.Transpose)):
        dims = None

    def carried(axis: Axis | None) -> Axis | None:
        return axis and axis.carried(result.shape, shape, dims)

    channel = carried(result.channel)
    if isinstance(operation, op.Linear | op.Concat):
        if result.channel != Axis.of(result.shape, operation.dim):
            return None
        channel = Axis.of(shape, operation.dim)
    axes, repeat = _with_rows(Axes(shape, carried(result.time), channel), result, carried)
    return (axes, repeat) if axes and axes.valid and axes.rows * repeat == result.rows else None


def reduction(operation: op.Reduce, operand: Axes, result: Axes) -> tuple[int, bool] | None:
    """The run of rows that is reduced and whether the channels are, if nothing else is."""
    dims = dim_map(operation, operand.shape, result.shape)

    def carried(axis: Axis | None) -> Axis | None:
        return axis and axis.carried(operand.shape, result.shape, dims)

    plain = Axes(result.shape, carried(operand.time), carried(operand.channel))
    axes, run = _with_rows(plain, operand, carried)
    if result != axes or result.steps != operand.steps or result.rows * run != operand.rows:
        return None
    return run, result.channels != operand.channels


def _with_rows(
    axes: Axes, full: Axes, carried: Callable[[Axis], Axis | None]
) -> tuple[Axes | None, int]:
    """`axes` with its rows in the order of `full`'s, and how many of those there are for each.

    It may lack only the innermost of them, and only a fixed number.
    """
    rows = [carried(axis) for axis in full.row_axes]
    kept = [axis for axis in rows if axis]
    run = math.prod(axis.size for axis in full.row_axes[len(kept) :])
    axes = axes.ending_in(kept[-1] if kept else None)
    unmoved = kept[:-1] if axes.last else kept
    in_order = rows[: len(kept)] == kept and unmoved == sorted(unmoved, reverse=True)
    return axes if in_order and not varies(run) else None, run


def per_channel(constant: np.ndarray, axes: Axes) -> np.ndarray | None:
    """One value for each channel, if `constant` differs along no other axis."""
    if constant.size == 1:
        return np.full(axes.channels, constant.item())
    shape = (1,) * (len(axes.shape) - constant.ndim) + constant.shape
    dim = int(np.argmax(shape))
    along_channels = shape[dim] == constant.size and Axis.of(axes.shape, dim) == axes.channel
    return constant.ravel() if along_channels else None
