"""A `.net` file as a program for spike rasters [rasters, channels, steps] of any length.

Its weights are the chip's integers already, so there is nothing to trace or to round.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from onnx import helper

from p2s.compiler.agreement import compare_layer
from p2s.compiler.float_graph import Operator, float_stage
from p2s.compiler.importers.netx_file import SCALE, Dense, Encoder, Net, Neuron, read_net
from p2s.compiler.source import Sample
from p2s.files import PathLike
from p2s.hw_profiles import Target
from p2s.program.arithmetic import STATE_SHIFT, Widths
from p2s.program.crossing import Layout, Receive, Send
from p2s.program.foreign_neurons import Output, cuba
from p2s.program.graph import Fire, Input, Node, Segment, Sum, Synapse
from p2s.program.netx_records import WEIGHT_MAX, WEIGHT_MIN
from p2s.program.program import Agreement, ChipStage, HostNode, KernelStage, Program, Stage, Tensor
from p2s.program.rasters import as_rasters, with_steps
from p2s.runtime.session import Session

DEFAULT_STEPS = 128
"""The length of the raster that is mapped and costed, where neither file nor example gives one."""

_SAMPLE_RATE = 0.1
_INPUT = "input"


def is_net(model: object) -> TypeGuard[PathLike]:
    return isinstance(model, str | os.PathLike) and Path(model).suffix in (".net", ".h5", ".hdf5")


def random_raster(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).random(shape) < _SAMPLE_RATE


def import_net(
    path: Path, target: Target, widths: Widths, example: Sample | None
) -> tuple[Program, dict[str, dict[str, np.ndarray]]]:
    """The program, and its nodes' values on the example or else on random spikes."""
    net = read_net(path)
    program = _Builder(net).program(path.stem, target, widths)
    if example is None:
        example = (random_raster(program.inputs[0].shape[1:]),)
    raster = as_rasters(program, example)[:1].astype(np.float32)
    program = with_steps(program, raster.shape[-1])
    with Session(program, threads=1) as session:
        activity = session.trace_prepared(raster).values
    return replace(program, agreement=tuple(_agreement(net, *activity.values()))), activity


class _Builder:
    """Each step takes the tensor that the last one made. Between the ends, time comes first."""

    def __init__(self, net: Net) -> None:
        self.net, self.tensor = net, _INPUT
        self.steps = net.steps or DEFAULT_STEPS
        self.stages: list[Stage] = []
        self.constants: dict[str, np.ndarray] = {}
        self.host_nodes: list[HostNode] = []

    def program(self, name: str, target: Target, widths: Widths) -> Program:
        net, last = self.net, self.net.layers[-1]
        self._float("Transpose", perm=(2, 0, 1))
        if net.encoder:
            self._encode(net.encoder)
        else:
            self._kernel("require_spikes", (), {})
        self._chip(widths)
        if last.neuron and last.neuron.threshold is None:
            self._kernel("cuba", *_cuba_arguments(last.neuron, last.bias))
            self.host_nodes.append(HostNode(last.name, "its voltage is the result"))
        elif not last.neuron and last.bias.any():
            self._float("Add", (last.bias / SCALE).astype(np.float32))
        if net.averages:
            self._float("Reshape", np.array([0, 0, net.averages, -1]))
            self._float("ReduceMean", np.array([3]), rank=4, keepdims=0)
            self.host_nodes.append(HostNode("average", "float head: no neuron comes after it"))
        self._float("Transpose", perm=(1, 2, 0))
        return Program(
            name=name,
            task="tensor",
            inputs=(Tensor(_INPUT, (-1, net.layers[0].weight.shape[1], self.steps)),),
            output=self.tensor,
            stages=tuple(self.stages),
            target=target.model_dump(mode="json"),
            constants=self.constants,
            host_nodes=tuple(self.host_nodes),
            takes_rasters=True,
        )

    def _encode(self, encoder: Encoder) -> None:
        """SLAYER's input block rounds its input as it does weights, to even 64ths."""
        self._float("Mul", np.float32(SCALE / 2))
        self._float("Round")
        self._float("Clip", np.float32(WEIGHT_MIN / 2), np.float32(WEIGHT_MAX / 2))
        self._float("Mul", np.float32(2 * encoder.weight / SCALE**2))
        self._float("Add", np.float32(encoder.bias / SCALE))
        self._kernel("cuba", *_cuba_arguments(encoder.neuron, np.zeros(1)))
        self._kernel("require_spikes", (), {})
        self.host_nodes.append(HostNode("layer0", "float embedding: it takes real values"))

    def _chip(self, widths: Widths) -> None:
        nodes: list[Node] = [Input(_INPUT, self.net.layers[0].weight.shape[1])]
        for layer in self.net.layers:
            nodes.append(_node(layer, nodes[-1].name))
        first, last = nodes[0], nodes[-1]
        source, result = self._advance()
        unit = np.full(last.channels, 1 if isinstance(last, Fire) else 1 / SCALE, np.float32)
        ones = np.ones(first.channels, np.float32)
        send = Send(source, first.name, self._layout(first), ones, reason="it is the input")
        receive = Receive(last.name, result, self._layout(last), unit, 0 * unit, "it is the result")
        segment = Segment("segment1", self.steps, tuple(nodes), (last.name,), widths)
        self.stages.append(ChipStage(segment, (send,), (receive,), rows=1))

    def _layout(self, node: Node) -> Layout:
        shape = (self.steps, -1, node.channels)
        return Layout(shape, shape, (0, 1, 2))

    def _float(self, kind: str, *constants: Any, rank: int = 3, **attributes: Any) -> None:
        source, result = self._advance()
        named = {f"{result}:{at}": np.asarray(each) for at, each in enumerate(constants)}
        operator = Operator(helper.make_node(kind, [source, *named], [result], **attributes), "")
        types = {source: (np.dtype(np.float32), rank)}
        self.stages.append(float_stage([operator], named, types, [result]))

    def _kernel(self, kernel: str, arrays: tuple[np.ndarray, ...], settings: dict) -> None:
        source, result = self._advance()
        named = {f"{result}:{at}": each for at, each in enumerate(arrays)}
        self.constants |= named
        self.stages.append(KernelStage(kernel, (source, *named), (result,), settings))

    def _advance(self) -> tuple[str, str]:
        source, self.tensor = self.tensor, f"tensor{len(self.stages)}"
        return source, self.tensor


def _node(layer: Dense, source: str) -> Node:
    weight, neuron = layer.weight, layer.neuron
    odd = weight % 2  # the chip's signed weights are even, so any rest needs a second matrix
    parts = [weight - odd, odd] if weight.min() < 0 and odd.any() else [weight]
    synapses = tuple(Synapse(source, part.astype(np.int16), delay=layer.delay) for part in parts)
    if neuron is None or neuron.threshold is None:
        return Sum(layer.name, len(weight), synapses)
    return Fire(
        layer.name,
        len(weight),
        synapses,
        neuron.threshold,
        layer.bias.astype(np.int16),
        current_decay=neuron.current_decay,
        voltage_decay=neuron.voltage_decay,
    )


def _cuba_arguments(neuron: Neuron, bias: np.ndarray) -> tuple[tuple[np.ndarray, ...], dict]:
    fires = neuron.threshold is not None
    decays = np.array([neuron.current_decay]), np.array([neuron.voltage_decay])
    return (*decays, (bias / SCALE).astype(np.float32)), {
        "state_scale": SCALE << STATE_SHIFT,
        "level": (neuron.threshold << STATE_SHIFT) + 1 if neuron.threshold is not None else 0,
        "gain": 1.0,
        "output": int(Output.SPIKES if fires else Output.VOLTAGE),
    }


def _agreement(net: Net, values: dict[str, np.ndarray]) -> Iterator[Agreement]:
    """Each chip layer against SLAYER's arithmetic on the file's numbers, given the same input."""
    spikes = values[_INPUT].astype(np.float32)
    for layer in net.layers:
        value, neuron = values[layer.name], layer.neuron
        wanted = np.zeros(value.shape, np.float32)
        for late, weight in Synapse("", layer.weight, delay=layer.delay).by_delay():
            wanted[late:] += spikes[: max(len(spikes) - late, 0)] @ weight.T.astype(np.float32)
        if neuron and neuron.threshold is not None:
            arrays, settings = _cuba_arguments(neuron, layer.bias)
            wanted = cuba(wanted / SCALE, *arrays, **settings)
        yield compare_layer(layer.name, value, wanted)
        spikes = value.astype(np.float32)
