"""Sparing the host whole passes over its largest tensors. Nothing changes on the chip."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from onnx import helper

from p2s.compiler import operations as op
from p2s.compiler.float_graph import FloatGraph, Operator
from p2s.compiler.observe import Observed, open_shape, varies
from p2s.compiler.recognition import describe
from p2s.compiler.schedule import needed_for
from p2s.program.crossing import Layout, Receive, Send
from p2s.program.graph import is_graded
from p2s.program.program import ChipStage


def fuse_host(
    graph: FloatGraph,
    host: Sequence[Operator],
    chip: Sequence[ChipStage],
    seen: Mapping[str, Observed],
) -> tuple[FloatGraph, list[Operator], list[ChipStage]]:
    """The graph's constants, the host's operators and the chip stages after fusion.

    Operators whose results are no longer read stay in the list, for the scheduler to drop.
    """
    host = needed_for(host, {graph.output, *(name for stage in chip for name in stage.inputs)})
    fusion = _Fusion(graph, host, chip, seen)
    stages = [
        replace(
            stage,
            sends=tuple(fusion.send(each, stage) for each in stage.sends),
            receives=tuple(fusion.receive(each) for each in stage.receives),
        )
        for stage in chip
    ]
    operators = [fusion.simplify(each) for each in host if each not in fusion.absorbed]
    return replace(graph, constants=fusion.constants), operators, stages


class _Fusion:
    def __init__(
        self,
        graph: FloatGraph,
        host: Sequence[Operator],
        chip: Sequence[ChipStage],
        seen: Mapping[str, Observed],
    ) -> None:
        self.constants = dict(graph.constants)
        self.absorbed: set[Operator] = set()
        self._graph, self._seen = graph, seen
        self._makers = {name: operator for operator in host for name in operator.outputs}
        self._readers: dict[str, list[Operator | None]] = {graph.output: [None]}
        for operator in host:
            for name in graph.operands(operator):
                self._readers.setdefault(name, []).append(operator)
        self._sent = {name for stage in chip for name in stage.inputs}

    def send(self, send: Send, stage: ChipStage) -> Send:
        """Let the crossing do the reshaping, the firing and the repeating over time before it."""
        tensor, layout, neurons = send.tensor, send.layout, None
        while maker := self._makers.get(tensor):
            operation = self._describe(maker)
            if isinstance(operation, op.Neurons) and neurons is None:
                steps = stage.segment.steps
                plain = not is_graded(stage.segment[send.node]) and not self._host_uses(tensor)
                if not (plain and self._steps_lead(tensor, layout) and layout.steps == steps):
                    break
                neurons = maker.attributes
            elif self._repeats_steps(maker, layout):
                factors = (1, *layout.factors[1:])
                layout = Layout(factors, factors, layout.order)
            elif not isinstance(operation, op.Reshape):
                break
            tensor = maker.inputs[0]
        return replace(send, tensor=tensor, layout=layout, neurons=neurons)

    def receive(self, receive: Receive) -> Receive:
        """Let the crossing take a maximum over neighbouring rows that follows it."""
        reader = self._only_reader(receive.tensor)
        shape, layout = self._seen.get(receive.tensor), receive.layout
        if reader is None or shape is None or len(shape.shape) < 2 or len(layout.order) != 3:
            return receive
        *_, run, channels = shape.shape
        factors = list(layout.factors)
        rows = math.prod(shape.shape) // (layout.steps * channels)
        if (
            self._describe(reader) != op.Reduce("max", (len(shape.shape) - 2,))
            or not layout.in_order
            or channels != factors[layout.order[-1]]
            or varies(run)
            or rows % run
            or (receive.unit < 0).any()
        ):
            return receive
        self.absorbed.add(reader)
        if factors[layout.order[1]] != -1:
            factors[layout.order[1]] //= run
        (tensor,) = reader.outputs
        pooled = open_shape(self._seen[tensor].shape)
        return replace(
            receive, tensor=tensor, layout=Layout(pooled, tuple(factors), layout.order), run=run
        )

    def simplify(self, operator: Operator) -> Operator:
        operation = self._describe(operator)
        if isinstance(operation, op.Reshape):
            return self._plain_reshape(operator)
        if operator.type == "BatchNormalization" and isinstance(operation, op.Affine):
            return self._fold(operator, operation)
        return operator

    def _plain_reshape(self, operator: Operator) -> Operator:
        """One that copies nothing, as Expand would, and computes no shape at run time."""
        (result,) = operator.outputs
        shape = open_shape(self._seen[result].shape)
        if shape.count(-1) > 1 or 0 in shape:
            return operator
        self.constants[f"{result}:shape"] = np.array(shape, np.int64)
        node = helper.make_node("Reshape", [operator.inputs[0], f"{result}:shape"], [result])
        return Operator(node, operator.module)

    def _fold(self, norm: Operator, affine: op.Affine) -> Operator:
        """A batch norm that follows a matrix product, as one product."""
        tensor, shape = norm.inputs[0], self._seen[norm.inputs[0]].shape
        while len(shape) == 2 and self._only_reader(tensor) and tensor in self._makers:
            maker = self._makers[tensor]
            operation = self._describe(maker)
            if isinstance(operation, op.Linear) and self._seen[tensor].shape == shape:
                if maker.type not in ("Gemm", "MatMul"):
                    break
                (result,) = norm.outputs
                weight, bias = f"{result}:weight", f"{result}:bias"
                self.constants[weight] = (operation.weight.T * affine.gain).astype(np.float32, "C")
                self.constants[bias] = (operation.bias * affine.gain + affine.offset).astype("f")
                node = helper.make_node("Gemm", [maker.inputs[0], weight, bias], [result])
                return Operator(node, maker.module)
            if not isinstance(operation, op.Reshape):
                break
            tensor = maker.inputs[0]
        return norm

    def _describe(self, operator: Operator) -> op.Operation | None:
        return describe(operator, self._graph, self._seen)

    def _host_uses(self, tensor: str) -> bool:
        """Whether the host needs the values for more than reshaping and sending them."""
        return any(
            reader is None
            or not isinstance(self._describe(reader), op.Reshape)
            or self._host_uses(reader.outputs[0])
            for reader in self._readers.get(tensor, [])
        )

    def _only_reader(self, tensor: str) -> Operator | None:
        readers = self._readers.get(tensor, [])
        return readers[0] if len(readers) == 1 and tensor not in self._sent else None

    def _steps_lead(self, tensor: str, layout: Layout) -> bool:
        """Whether the first dimension of `tensor` is the layout's time."""
        first = self._seen[tensor].shape[:1]
        return first == (layout.steps,) and (layout.steps == 1 or layout.order[0] == 0)

    def _repeats_steps(self, operator: Operator, layout: Layout) -> bool:
        if operator.type not in ("Expand", "Tile") or operator.inputs[0] not in self._seen:
            return False
        before, after = (self._seen[each[0]].shape for each in (operator.inputs, operator.outputs))
        one_step = (1,) * (len(after) - len(before)) + before == (1, *after[1:])
        return one_step and layout.steps > 1 and self._steps_lead(operator.outputs[0], layout)
