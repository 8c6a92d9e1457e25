"""Deciding which operators run on the chip. Each one that does not gets a reason."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import UnionType

import numpy as np

from p2s.compiler import operations as op
from p2s.compiler.axes import Axes, Axis, find_axes
from p2s.compiler.float_graph import FloatGraph, Operator
from p2s.compiler.observe import Observed
from p2s.compiler.operands import Operand, needed_axes, per_channel, reduction
from p2s.hw_profiles import Target

_PASSING = op.Reshape | op.Transpose | op.Affine | op.Add | op.Concat
"""Operations that cost no neuron, because they fold into the synapses around them."""

RESENT = "a later segment needs it"
_EMBEDDING = "float embedding: no neuron comes before it"
_HEAD = "float head: no neuron comes after it"
_BETWEEN = "float work between two chip segments"
_MISALIGNED = "mixes rows or time steps, and the chip's wiring is the same for every row"


@dataclass
class Placement:
    """`bounds` holds the range of each tensor that is a small integer made from spikes."""

    operations: dict[Operator, op.Operation | None]
    axes: dict[str, Axes]
    bounds: dict[str, tuple[int, int]]
    chip: dict[Operator, tuple[Operand, ...]] = field(default_factory=dict)
    reasons: dict[Operator, str] = field(default_factory=dict)

    def is_spikes(self, tensor: str) -> bool:
        low, high = self.bounds.get(tensor, (-1, -1))
        return low >= 0 and high <= 1

    def leaves_chip(self, graph: FloatGraph, tensor: str) -> bool:
        """Whether the host needs `tensor`, to use it or to send it on in another form."""
        return tensor == graph.output or any(
            user not in self.chip
            or any(each.tensor == tensor and not each.direct for each in self.chip[user])
            for user in graph.consumers[tensor]
        )

    def why_received(self, graph: FloatGraph, tensor: str) -> str:
        """The reason of the first host operator that does more than move `tensor`."""
        for user in graph.consumers[tensor]:
            if user in self.reasons and isinstance(
                self.operations[user], op.Reshape | op.Transpose
            ):
                return self.why_received(graph, user.outputs[0])
            if user in self.reasons:
                return self.reasons[user]
        return "it is the result" if tensor == graph.output else RESENT


def place(graph: FloatGraph, seen: Mapping[str, Observed], target: Target) -> Placement:
    operations = {operator: op.describe(operator, graph, seen) for operator in graph.operators}
    placement = Placement(
        operations, find_axes(graph, operations, seen), _bounds(graph, operations)
    )
    rules = _Rules(graph, placement, target)
    rules.apply()
    # Each round keeps one more operator on the host, so this ends.
    while not target.arithmetic.graded_spikes and (graded := rules.graded_outputs()):
        rules.barred.update(graded)
        rules.apply()
    return placement


class _Rules:
    def __init__(self, graph: FloatGraph, placement: Placement, target: Target) -> None:
        self.graph, self.placement = graph, placement
        self.graded_spikes = target.arithmetic.graded_spikes
        self.no_graded = f"{target.name} has no graded spikes"
        self.barred: set[Operator] = set()
        self.on_chip: set[str] = set()

        self.after_neurons: set[str] = set()
        for operator, operation in placement.operations.items():
            if isinstance(operation, op.Neurons) or self.after_neurons & set(operator.inputs):
                self.after_neurons.update(operator.outputs)
        self.before_neurons = self._upstream(op.Neurons, lambda operation: True)
        self.feeds_neurons = self._upstream(op.Neurons, _passes)
        self.feeds_chip = self._upstream(op.Neurons | op.Linear | op.Gate, _passes)

    def apply(self) -> None:
        placement = self.placement
        placement.chip, placement.reasons, self.on_chip = {}, {}, set()
        for operator, operation in placement.operations.items():
            verdict = self._verdict(operator, operation)
            if isinstance(verdict, str):
                placement.reasons[operator] = verdict
            else:
                placement.chip[operator] = verdict
                self.on_chip.update(operator.outputs)

    def graded_outputs(self) -> list[Operator]:
        placement = self.placement
        return [
            operator
            for operator in placement.chip
            if not placement.is_spikes(operator.outputs[0])
            and placement.leaves_chip(self.graph, operator.outputs[0])
        ]

    def _verdict(
        self, operator: Operator, operation: op.Operation | None
    ) -> tuple[Operand, ...] | str:
        """The operands with which the chip runs `operator`, or the reason why it does not."""
        if operation is None or isinstance(operation, op.Selection):
            return self._unsupported(operator)
        names = op.data_operands(self.graph, operator, operation)
        if reason := self._objection(operator, operation, names):
            return reason
        result = self.placement.axes[operator.outputs[0]]
        operands = [self._operand(operation, name, result) for name in names]
        found = tuple(filter(None, operands))
        anchored = isinstance(operation, op.Linear) or any(each.direct for each in found)
        if len(found) < len(operands) or not anchored:
            return _MISALIGNED
        graded = not all(each.direct or self.placement.is_spikes(each.tensor) for each in found)
        if operator in self.barred or (graded and not self.graded_spikes):
            return self.no_graded
        return found

    def _objection(
        self, operator: Operator, operation: op.Operation, names: tuple[str, ...]
    ) -> str | None:
        placement, result = self.placement, operator.outputs[0]
        axes = placement.axes[result]
        from_chip = [name in self.on_chip for name in names]
        spikes = all(map(placement.is_spikes, names))
        if isinstance(operation, op.Linear):
            drives_neurons = result in self.after_neurons and result in self.feeds_neurons
            return None if names[0] in placement.bounds or drives_neurons else self._float(result)
        if not any(from_chip):
            if isinstance(operation, op.Neurons):
                return "its input is on the host, and spikes cross more cheaply than real values"
            return self._float(result)
        match operation:
            case op.Neurons() if operation.soft_reset:
                return "resets by subtraction, and the chip's neurons reset to zero"
            case op.Neurons() if operation.threshold <= 0:
                return "its threshold is not positive"
            case op.Neurons() if axes.time != Axis.of(axes.shape, 0):
                return _MISALIGNED
            case op.Affine(gain, offset):
                if per_channel(gain, axes) is None or per_channel(offset, axes) is None:
                    return "its constants differ between rows or time steps"
            case op.Add() if not all(from_chip) and result not in self.feeds_chip:
                return "one operand is on the host, and so is all that uses the sum"
            case op.Concat() if not set(names) <= set(placement.bounds):
                return "joins real values"
            case op.Concat() if result not in self.feeds_chip:
                return self._float(result)
            case op.Gate() if not spikes:
                return "the chip multiplies and compares spikes, and these are real values"
            case op.Reduce():
                return self._reduction_objection(operation, names[0], axes)
        return None

    def _reduction_objection(self, operation: op.Reduce, name: str, result: Axes) -> str | None:
        operand = self.placement.axes[name]
        if operand.steps != result.steps:
            return "reduces over time, which ends a row's window on the chip"
        if not (found := reduction(operation, operand, result)):
            return "reduces over rows that are not a run of fixed length"
        run, _ = found
        if not self.placement.is_spikes(name) and (run > 1 or operation.mode == "max"):
            return f"the chip has no proven circuit for the {operation.mode} of graded values"
        if run > 1 and operation.mode != "max" and not self.graded_spikes:
            return self.no_graded
        return None

    def _operand(self, operation: op.Operation, name: str, result: Axes) -> Operand | None:
        own = self.placement.axes[name]
        if not result.valid:
            return None
        if isinstance(operation, op.Reduce):
            return Operand(name, own, direct=True)
        if not (needed := needed_axes(operation, own.shape, result)):
            return None
        axes, repeat = needed
        direct = name in self.on_chip and (axes, repeat, axes.steps) == (own, 1, result.steps)
        return Operand(name, axes, repeat, direct)

    def _unsupported(self, operator: Operator) -> str:
        if operator.type.startswith("Gather") or operator.is_kernel:
            return "follows the cloud's own geometry, and the chip's wiring is fixed"
        if self.on_chip & set(operator.inputs):
            return f"the chip has no {operator.type}"
        return self._float(operator.outputs[0])

    def _float(self, tensor: str) -> str:
        if tensor not in self.after_neurons:
            return _EMBEDDING
        return _BETWEEN if tensor in self.before_neurons else _HEAD

    def _upstream(
        self, goal: type | UnionType, through: Callable[[op.Operation | None], bool]
    ) -> set[str]:
        """The tensors that reach an operation of the `goal` type by way of `through`."""
        found: set[str] = set()
        for operator, operation in reversed(self.placement.operations.items()):
            if isinstance(operation, goal) or (
                through(operation) and found & set(operator.outputs)
            ):
                found.update(operator.inputs)
        return found


def _passes(operation: op.Operation | None) -> bool:
    return isinstance(operation, _PASSING)


def _bounds(
    graph: FloatGraph, operations: Mapping[Operator, op.Operation | None]
) -> dict[str, tuple[int, int]]:
    bounds: dict[str, tuple[int, int]] = {}
    for operator, operation in operations.items():
        if isinstance(operation, op.Neurons):
            bounds[operator.outputs[0]] = (0, 1)
        names = op.data_operands(graph, operator, operation) if operation else ()
        if not names or not set(names) <= set(bounds):
            continue
        ends = np.array([bounds[name] for name in names], float)
        match operation:
            case op.Add(sign):
                ends = np.add.outer(ends[0], sign * ends[1])
            case op.Affine(gain, offset) if not (np.any(gain % 1) or np.any(offset % 1)):
                ends = np.stack([end * gain + offset for end in ends[0]])
            case op.Gate() if ends.min() >= 0 and ends.max() <= 1:
                ends = np.array([0, 1])
            case op.Reshape() | op.Transpose() | op.Selection() | op.Concat() | op.Reduce("max"):
                pass
            case _:
                continue
        bounds.update(dict.fromkeys(operator.outputs, (int(ends.min()), int(ends.max()))))
    return bounds
