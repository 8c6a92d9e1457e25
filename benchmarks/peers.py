"""Whole networks, points to labels, in other frameworks: the same weights and our geometry code."""

import copy
import logging
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from spikingjelly.activation_based.neuron import IFNode
from torch import Tensor, nn

from p2s.compiler.pipeline import translate
from p2s.compiler.source import open_source
from p2s.hw_profiles import load_target
from p2s.models import LIF, LinearNorm, Model
from p2s.models.p2sreslnet.operators import Neighbourhood
from p2s.program.program import FloatStage, Program
from p2s.runtime.host import open_host_stage
from p2s.runtime.workers import Workers

Labeller = Callable[[np.ndarray], np.ndarray]

_LEAST_INT8_INPUTS = 64  # narrower layers are faster left as floats


class PlainNeuron(nn.Module):
    """Integrate and fire in as few of torch's own operators as it takes."""

    def __init__(self, threshold: float) -> None:
        super().__init__()
        self.register_buffer("threshold", torch.tensor(threshold))

    def forward(self, current: Tensor) -> Tensor:
        voltage, *later = current
        fired = [voltage >= self.threshold]
        for now in later:
            voltage = voltage * ~fired[-1] + now
            fired.append(voltage >= self.threshold)
        return (torch.stack(fired) if later else fired[0][None]).float()


class FusibleNeuron(PlainNeuron):
    """The same without stored booleans: slower in eager mode, and far faster once compiled."""

    def forward(self, current: Tensor) -> Tensor:
        voltage, *later = current
        spikes = [(voltage >= self.threshold).float()]
        for now in later:
            voltage = voltage + now - voltage * spikes[-1]
            spikes.append((voltage >= self.threshold).float())
        return torch.stack(spikes) if later else spikes[0][None]


class JellyNeuron(IFNode):
    def __init__(self, threshold: float) -> None:
        super().__init__(v_threshold=float(threshold), step_mode="m")

    def forward(self, current: Tensor) -> Tensor:
        self.reset()
        return super().forward(current)


class _Layer(nn.Module):
    """A `LinearNorm` with its norm folded in, and the neuron that belongs to it, if any."""

    def __init__(self, layer: LinearNorm) -> None:
        super().__init__()
        layer.fold()
        self.linear, self.neuron = layer.linear, getattr(layer, "neuron", nn.Identity())

    def forward(self, values: Tensor, then: nn.Module | None = None) -> Tensor:
        mixed = self.linear(values.flatten(0, -2)).unflatten(0, values.shape[:-1])
        return (then or self.neuron)(mixed)


def kernel_point_products(
    around: Neighbourhood, features: Tensor, kernel: Tensor, reach: float
) -> Tensor:
    """The kernel-point sum in a framework's own operators: two matrix products."""
    rows, shape = around.indices.flatten().clamp(min=0), (-1, around.indices.shape[1])
    offsets = around.points.index_select(0, rows).unflatten(0, shape) - around.queries[:, None]
    squares = (offsets * offsets).sum(-1, keepdim=True) + 1e6 * (around.indices < 0)[..., None]
    squares = offsets @ (-2 * kernel.T) + (kernel * kernel).sum(-1) + squares
    weights = (1 - squares.relu().sqrt() / reach).relu()
    return (weights.transpose(1, 2) @ features.index_select(1, rows).unflatten(1, shape)).flatten(
        -2
    )


def with_neurons(model: Model, neuron: Callable[[float], nn.Module]) -> Model:
    """A copy of `model` that is ready for inference, and holds none of p2s's neurons."""

    def convert(parent: nn.Module) -> None:
        for name, child in list(parent.named_children()):
            convert(child)
            if isinstance(child, LIF):
                assert (child.decay, child.gain) == (0, 1)
                setattr(parent, name, neuron(child.threshold))
            elif isinstance(child, LinearNorm):
                setattr(parent, name, _Layer(child))

    network = copy.deepcopy(model.network)
    convert(network)
    return replace(model, network=network.eval())


def in_torch(model: Model, chunk: int, compiled: bool = False) -> Labeller:
    """Runs `chunk` clouds at a time, which is faster than a batch that outgrows the cache."""
    network = torch.compile(model.network, dynamic=False) if compiled else model.network

    def label(points: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            prepared = torch.from_numpy(model.preprocessing.prepare(points))
            return torch.cat([network(part) for part in prepared.split(chunk)]).argmax(-1).numpy()

    return label


def exported(model: Model, samples: np.ndarray) -> Program:
    """The whole network as ONNX stages between our geometry kernels."""
    plain = with_neurons(model, PlainNeuron)
    program = translate(open_source(plain, None, [samples]), load_target("loihi2"))
    assert not program.chip_stages
    return program


def quantised(program: Program) -> Program:
    stages = (_int8(each) if isinstance(each, FloatStage) else each for each in program.stages)
    return replace(program, stages=tuple(stages))


def _int8(stage: FloatStage) -> FloatStage:
    model = onnx.load_from_string(stage.model)
    sizes = {each.name: each.dims for each in model.graph.initializer}
    chosen = []
    for number, node in enumerate(model.graph.node):
        node.name = f"node{number}"
        if node.op_type in ("Gemm", "MatMul") and node.input[1] in sizes:
            transposed = any(each.name == "transB" and each.i for each in node.attribute)
            if sizes[node.input[1]][transposed] >= _LEAST_INT8_INPUTS:
                chosen += [node.name, f"{node.name}_MatMul"]
    if not chosen:
        return stage
    logging.disable(logging.WARNING)  # its advice to pre-process, which the export has done
    with tempfile.TemporaryDirectory() as folder:
        path, options = Path(folder, "int8.onnx"), {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic(
            model,
            path,
            nodes_to_quantize=chosen,
            weight_type=QuantType.QInt8,
            extra_options=options,
        )
        return replace(stage, model=path.read_bytes())


def in_onnxruntime(program: Program, chunk: int, clouds: int, threads: int) -> Labeller:
    """Threads share out the chunks of a batch, or else the work inside each operator."""
    chunk = chunk if program.batched else 1
    across = clouds >= chunk * threads
    workers = Workers(threads if across else 1)
    calls = [open_host_stage(each, threads=1 if across else threads) for each in program.stages]

    def run(part: np.ndarray) -> np.ndarray:
        tensors = program.constants | {program.inputs[0].name: part}
        for stage, call in zip(program.stages, calls, strict=True):
            results = call(*(tensors[name] for name in stage.inputs))
            tensors.update(zip(stage.outputs, results, strict=True))
        return tensors[program.output].argmax(-1)

    def label(points: np.ndarray) -> np.ndarray:
        prepared = program.preprocessing.prepare(points)
        parts = [prepared[at : at + chunk] for at in range(0, len(prepared), chunk)]
        return np.concatenate(workers.map(run, parts))

    return label
