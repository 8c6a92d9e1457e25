"""How an operator's operands line up with its result, as steps × rows × channels."""

import math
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
    axes = Axes(shape, carried(result.time), channel)

    rows = [carried(axis) for axis in result.row_axes]
    strides = [axis.stride for axis in rows if axis]
    in_order = all(rows[: len(strides)]) and strides == sorted(strides, reverse=True)
    repeat = math.prod(axis.size for axis in result.row_axes[len(strides) :])
    fits = axes.valid and in_order and not varies(repeat) and axes.rows * repeat == result.rows
    return (axes, repeat) if fits else None


def reduction(operation: op.Reduce, operand: Axes, result: Axes) -> tuple[int, bool] | None:
    """The run of rows that is reduced and whether the channels are, if nothing else is."""
    dims = dim_map(operation, operand.shape, result.shape)

    def carried(axis: Axis | None) -> Axis | None:
        return axis and axis.carried(operand.shape, result.shape, dims)

    kept = [bool(carried(axis)) for axis in operand.row_axes]
    run = math.prod(axis.size for axis in operand.row_axes[sum(kept) :])
    consistent = (
        result == Axes(result.shape, carried(operand.time), carried(operand.channel))
        and result.steps == operand.steps
        and result.rows * run == operand.rows
    )
    if not consistent or not all(kept[: sum(kept)]) or varies(run):
        return None
    return run, result.channels != operand.channels


def per_channel(constant: np.ndarray, axes: Axes) -> np.ndarray | None:
    """One value for each channel, if `constant` differs along no other axis."""
    if constant.size == 1:
        return np.full(axes.channels, constant.item())
    shape = (1,) * (len(axes.shape) - constant.ndim) + constant.shape
    dim = int(np.argmax(shape))
    along_channels = shape[dim] == constant.size and Axis.of(axes.shape, dim) == axes.channel
    return constant.ravel() if along_channels else None
