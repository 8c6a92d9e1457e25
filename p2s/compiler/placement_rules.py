"""Deciding which operators run on the chip. Each one that does not gets a reason."""

from collections.abc import Mapping

from p2s.compiler import operations as op
from p2s.compiler.axes import Axes, Axis
from p2s.compiler.axis_search import find_axes
from p2s.compiler.bounds import find_bounds, find_whole
from p2s.compiler.float_graph import FloatGraph, Operator
from p2s.compiler.flow import Flow
from p2s.compiler.neuron_rules import neuron_objection
from p2s.compiler.observe import Observed
from p2s.compiler.operands import Operand, needed_axes, per_channel, reduction
from p2s.compiler.placement import Placement
from p2s.compiler.recognition import describe_all
from p2s.hw_profiles import Target

_EMBEDDING = "float embedding: no neuron comes before it"
_HEAD = "float head: no neuron comes after it"
_BETWEEN = "float work between two chip segments"
_MISALIGNED = "mixes rows or time steps, and the chip's wiring is the same for every row"
_INPUT = "it is the input, a spike raster"
_FINER = "SLAYER's neurons take real values to 6 more bits than the chip's synapses give"
_OWN_REASONS = {
    "cuba": "gives graded spikes or its voltage, and the chip's neurons send plain spikes",
    "delay": "its delays are not constant",
    "require_spikes": _INPUT,
    "voltages": "the model reads its voltage, and the chip's neurons send only spikes",
}
_LIMITED = {
    "Conv": "of convolutions, only 1×1 goes on the chip",
    "Einsum": "of products, only one with a fixed matrix goes on the chip",
    "MatMul": "multiplies activations, and the chip's weights are fixed",
}
_COMPARISONS = {"Greater", "GreaterOrEqual"}


def place(
    graph: FloatGraph, seen: Mapping[str, Observed], target: Target, host_only: Mapping[str, str]
) -> Placement:
    """`host_only` has the reason for each module of neurons that p2s does not know."""
    operations = describe_all(graph, seen)
    placement = Placement(
        operations, find_axes(graph, operations, seen), find_bounds(graph, operations)
    )
    rules = _Rules(graph, placement, target, host_only)
    rules.apply()
    # Each round keeps one more operator on the host, so this ends.
    while not target.arithmetic.graded_spikes and (graded := rules.graded_outputs()):
        rules.barred.update(graded)
        rules.apply()
    return placement


class _Rules:
    def __init__(
        self, graph: FloatGraph, placement: Placement, target: Target, host_only: Mapping[str, str]
    ) -> None:
        self.graph, self.placement = graph, placement
        self.graded_spikes = target.arithmetic.graded_spikes
        self.no_graded = f"{target.name} has no graded spikes"
        self.barred: set[Operator] = set()
        self.on_chip: set[str] = set()
        self.biased: set[str] = set()
        self.whole = find_whole(graph, placement.operations, set(placement.bounds))
        self.comparisons = {o.outputs[0] for o in graph.operators if o.type in _COMPARISONS}
        self.unknown_neurons = {
            operator: reason
            for module, reason in host_only.items()
            for operator in graph.operators
            if f"{operator.module}.".startswith(f"{module}.")
        }
        self.flow = Flow(placement.operations, placement.axes, self.unknown_neurons)

    def apply(self) -> None:
        placement = self.placement
        placement.chip, placement.reasons, self.on_chip, self.biased = {}, {}, set(), set()
        for operator, operation in placement.operations.items():
            verdict = self._verdict(operator, operation)
            if isinstance(verdict, str):
                placement.reasons[operator] = verdict
            else:
                placement.chip[operator] = verdict
                self.on_chip.update(operator.outputs)
                if self._is_biased(operation, verdict):
                    self.biased.update(operator.outputs)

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
        if operator in self.unknown_neurons:
            return self.unknown_neurons[operator]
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
            return self._linear_objection(names[0], result)
        if not any(from_chip):
            if isinstance(operation, op.Spiking):
                return "its input is on the host, and spikes cross more cheaply than real values"
            if isinstance(operation, op.Delay):
                return "delays spikes that are on the host"
            return self._float(result)
        match operation:
            case op.Spiking() | op.Delay() if axes.time != Axis.of(axes.shape, 0):
                return _MISALIGNED
            case op.Spiking():
                return neuron_objection(operation, axes, names[0] in self.biased)
            case op.Delay() if result not in self.flow.feeds_chip | self.flow.feeds_pool:
                return self._float(result)
            case op.Delay(steps) if not spikes or per_channel(steps, axes) is None:
                return "the chip delays spikes, and by channel"
            case op.Affine(gain, offset):
                if per_channel(gain, axes) is None or per_channel(offset, axes) is None:
                    return "its constants differ between rows or time steps"
            case op.Add() if not all(from_chip) and result not in self.flow.feeds_chip:
                return "one operand is on the host, and so is all that uses the sum"
            case op.Add() if result in self.flow.feeds_fixed_neurons:
                sent = set(names) - self.on_chip
                return _FINER if sent - set(placement.bounds) else None
            case op.Concat() if not set(names) <= set(placement.bounds):
                return "joins real values"
            case op.Concat() if result not in self.flow.feeds_chip:
                return self._float(result)
            case op.Gate() if not spikes:
                return "the chip multiplies and compares spikes, and these are real values"
            case op.Reduce():
                return self._reduction_objection(operation, names[0], axes)
        return None

    def _linear_objection(self, name: str, result: str) -> str | None:
        if name in self.placement.bounds:
            return None
        if result in self.flow.after_neurons and result in self.flow.feeds_fixed_neurons:
            return None if name in self.whole and name in self.on_chip else _FINER
        drives_neurons = result in self.flow.after_neurons and result in self.flow.feeds_neurons
        return None if drives_neurons else self._float(result)

    def _is_biased(self, operation: op.Operation | None, operands: tuple[Operand, ...]) -> bool:
        """Whether the result has a constant part, which only a neuron's bias can supply."""
        match operation:
            case op.Spiking() | op.Gate() | op.Delay():
                return False
            case op.Linear(bias=constant) | op.Affine(offset=constant) if constant.any():
                return True
        return any(each.direct and each.tensor in self.biased for each in operands)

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
        kind, operands = operator.type, self.graph.operands(operator)
        if kind in _OWN_REASONS:
            return _OWN_REASONS[kind]
        if operator.is_kernel or (kind.startswith("Gather") and operator.inputs[1] in operands):
            return "follows the cloud's own geometry, and the chip's wiring is fixed"
        if kind == "Cast" and operands[0] in self.comparisons:
            return "a threshold written by hand; if it is a neuron, use p2s.models.IF or LIF"
        on_spikes = kind in _LIMITED and any(name in self.whole for name in operands)
        if on_spikes or self.on_chip.intersection(operands):
            return _LIMITED.get(kind, f"the chip has no {kind}")
        return self._float(operator.outputs[0])

    def _float(self, tensor: str) -> str:
        if tensor not in self.flow.after_neurons:
            return _INPUT if tensor in self.placement.bounds else _EMBEDDING
        return _BETWEEN if tensor in self.flow.before_neurons else _HEAD
