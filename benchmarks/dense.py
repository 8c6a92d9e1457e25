"""A program's chip segments as dense arithmetic, for peers to run on the same weights and spikes.

Norms are folded in, and time is unrolled into a list of frames [rows, channels]. The peers work in
floats and need not round as the chip does.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from p2s.program.arithmetic import DECAY_UNITY, STATE_SHIFT
from p2s.program.graph import Fire, Input, Pool, Segment, Synapse, is_graded

Frames = list[Any]


def evaluate(segment: Segment, inputs: Mapping[str, Frames], ops: Any) -> list[Frames]:
    """The segment's outputs, through a peer's `ops`."""
    values = dict(inputs)
    for node in segment.nodes:
        if isinstance(node, Pool):
            values[node.name] = [ops.pool(frame, node) for frame in values[node.source]]
        elif not isinstance(node, Input):
            terms = [
                [ops.transmit(frame, each, segment) for frame in values[each.source]]
                for each in node.synapses
            ]
            sums = [reduce(ops.add, frames) for frames in zip(*terms, strict=True)]
            values[node.name] = ops.fire(sums, node) if isinstance(node, Fire) else sums
    return [values[name] for name in segment.outputs]


def _real_weight(synapse: Synapse) -> np.ndarray:
    assert synapse.delay is None
    return np.ascontiguousarray(synapse.weight.T * 2.0**synapse.exponent, np.float32)


def _real_bias(node: Fire) -> np.ndarray:
    return (node.bias * 2.0 ** (node.bias_exponent - STATE_SHIFT)).astype(np.float32)


def _forgets(node: Fire, steps: int) -> bool:
    assert steps == 1 or (
        node.current_decay == DECAY_UNITY and not node.voltage_decay % DECAY_UNITY
    )
    return steps == 1 or node.voltage_decay == DECAY_UNITY


class TorchSegment(nn.Module):
    """With a `neuron` from SpikingJelly, it takes all steps as one frame [T, rows, channels]."""

    def __init__(self, segment: Segment, neuron: Callable[..., nn.Module] | None = None) -> None:
        super().__init__()
        self.segment, self.weights, self.biases, self.neurons = segment, {}, {}, {}
        for node in segment.nodes:
            for synapse in getattr(node, "synapses", ()):
                weight = torch.tensor(_real_weight(synapse))
                self.weights[synapse] = (
                    None if synapse.one_to_one and (weight == 1).all() else weight
                )
            if isinstance(node, Fire):
                self.biases[node.name] = torch.tensor(_real_bias(node))
                self.neurons[node.name] = (
                    neuron(v_threshold=node.threshold + 2.0**-STATE_SHIFT, step_mode="m")
                    if neuron
                    else torch.tensor(float(node.threshold))
                )

    def forward(self, inputs: Mapping[str, Frames]) -> list[Frames]:
        return evaluate(self.segment, inputs, self)

    add = staticmethod(torch.add)

    def transmit(self, frame: Tensor, synapse: Synapse, segment: Segment) -> Tensor:
        weight = self.weights[synapse]
        return frame if weight is None else frame * weight if weight.ndim == 1 else frame @ weight

    def pool(self, frame: Tensor, node: Pool) -> Tensor:
        runs = frame.unflatten(-2, (-1, node.run))
        return runs.amax(-2) if node.mode == "any" else runs.sum(-2)

    def fire(self, sums: Frames, node: Fire) -> Frames:
        neuron, bias = self.neurons[node.name], self.biases[node.name]
        forgets = _forgets(node, self.segment.steps)
        if isinstance(neuron, nn.Module):
            neuron.reset()
            current = sums[0] + bias
            return [neuron(current[None])[0] if forgets else neuron(current)]
        if forgets:
            return [(now > neuron - bias).float() for now in sums]
        spikes, voltage = [], sums[0] + bias
        for later in (*sums[1:], None):
            fired = voltage > neuron
            spikes.append(fired.float())
            if later is not None:
                voltage = voltage.masked_fill_(fired, 0).add_(later).add_(bias)
        return spikes


class OnnxSegment:
    """With `int8`, spikes are bytes and matrices use the 8-bit kernels."""

    def __init__(self, segment: Segment, int8: bool, threads: int = 1) -> None:
        self._int8, self._nodes, self._constants = int8, [], []
        self._spike_type = TensorProto.UINT8 if int8 else TensorProto.FLOAT
        steps = range(segment.steps)
        self._inputs = {node.name: [f"{node.name}@{t}" for t in steps] for node in segment.inputs}
        declared = [
            helper.make_tensor_value_info(
                name, TensorProto.FLOAT if node.graded else self._spike_type, [None, node.channels]
            )
            for node in segment.inputs
            for name in self._inputs[node.name]
        ]
        self._dtypes = {
            node.name: np.uint8 if int8 and not node.graded else np.float32
            for node in segment.inputs
        }
        outputs = [name for frames in evaluate(segment, self._inputs, self) for name in frames]
        results = [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(outputs)]
        graph = helper.make_graph(self._nodes, "dense", declared, results, self._constants)
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        self._outputs = outputs

    def feed(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            name: np.ascontiguousarray(frame, self._dtypes[node])
            for node, names in self._inputs.items()
            for name, frame in zip(names, inputs[node], strict=True)
        }

    def __call__(self, feed: Mapping[str, np.ndarray]) -> Sequence[np.ndarray]:
        """The frames of each output in turn."""
        return self._session.run(self._outputs, feed)

    def add(self, first: str, second: str) -> str:
        return self._emit("Add", first, second)

    def transmit(self, frame: str, synapse: Synapse, segment: Segment) -> str:
        weight, spikes = _real_weight(synapse), not is_graded(segment[synapse.source])
        if synapse.one_to_one:
            if spikes and self._int8:
                frame = self._emit("Cast", frame, to=TensorProto.FLOAT)
            return frame if (weight == 1).all() else self._emit("Mul", frame, weight)
        if not self._int8:
            return self._emit("MatMul", frame, weight)
        unit = np.float32(2.0 ** np.ceil(np.log2(max(weight.max() / 127, -weight.min() / 128))))
        packed = np.rint(weight / unit).astype(np.int8)
        if spikes:
            operands = frame, packed, np.float32(1), unit
            return self._emit("MatMulIntegerToFloat", *operands, domain="com.microsoft")
        return self._emit("DynamicQuantizeMatMul", frame, packed, unit, domain="com.microsoft")

    def pool(self, frame: str, node: Pool) -> str:
        if node.mode == "count" and self._int8:
            frame = self._emit("Cast", frame, to=TensorProto.FLOAT)
        runs = self._emit("Reshape", frame, np.array([-1, node.run, node.channels]))
        kind = "ReduceMax" if node.mode == "any" else "ReduceSum"
        return self._emit(kind, runs, np.array([1]), keepdims=0)

    def fire(self, sums: Frames, node: Fire) -> Frames:
        bias, threshold = _real_bias(node), np.float32(node.threshold)
        if _forgets(node, len(sums)):
            fired = [self._emit("Greater", now, threshold - bias) for now in sums]
        else:
            fired, voltage = [], None
            for now in sums:
                now = self.add(now, bias) if bias.any() else now
                if voltage is not None:
                    lost = self._emit("ThresholdedRelu", voltage, alpha=float(threshold))
                    now = self.add(self._emit("Sub", voltage, lost), now)
                voltage = now
                fired.append(self._emit("Greater", voltage, threshold))
        return [self._emit("Cast", each, to=self._spike_type) for each in fired]

    def _emit(self, kind: str, *operands: Any, **attributes: Any) -> str:
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                name = f"constant{len(self._constants)}"
                self._constants.append(numpy_helper.from_array(np.asarray(operand), name))
                operand = name
            names.append(operand)
        result = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [result], **attributes))
        return result
