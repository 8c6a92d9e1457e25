"""Segments as HDF5 groups of netx layer records, with the edges that netx lacks.

netx wires each layer to the one before it. Here each layer lists its own `synapse` groups and has
no top-level weights, so netx refuses a segment rather than load it as a chain.
"""

from dataclasses import asdict
from typing import Any

import h5py
import numpy as np

from p2s.program.arithmetic import Widths
from p2s.program.graph import Fire, Input, Node, Pool, Segment, Sum, Synapse

WEIGHT_MIN, WEIGHT_MAX, DELAY_MAX = -256, 254, 62
"""netx clips what lies beyond these. Without a negative weight, it goes one higher."""


def fits_netx(weight: np.ndarray) -> bool:
    return bool(weight.min() >= WEIGHT_MIN and weight.max() <= WEIGHT_MAX + (weight.min() >= 0))


def write_segment(group: h5py.Group, segment: Segment) -> None:
    group.attrs.update(name=segment.name, steps=segment.steps, outputs=segment.outputs)
    group.create_group("widths").attrs.update(asdict(segment.widths))
    for index, node in enumerate(segment.nodes):
        _write_layer(group.create_group(f"layer/{index}"), node)


def read_segment(group: h5py.Group) -> Segment:
    return Segment(
        str(group.attrs["name"]),
        int(group.attrs["steps"]),
        tuple(map(_read_layer, _numbered(group["layer"]))),
        tuple(map(str, group.attrs["outputs"])),
        Widths(**{name: int(bits) for name, bits in group["widths"].attrs.items()}),
    )


def _write_layer(layer: h5py.Group, node: Node) -> None:
    layer.attrs.update(name=node.name, shape=node.channels)
    if isinstance(node, Input):
        layer.attrs.update(type="input", gradedSpike=node.graded, period=node.period)
        layer.attrs.update(low=node.low, high=node.high)
        return
    if isinstance(node, Pool):
        layer.attrs.update(type="pool", source=node.source, run=node.run, mode=node.mode)
        return
    layer.attrs.update(type="dense")
    for index, synapse in enumerate(node.synapses):
        edge = layer.create_group(f"synapse/{index}")
        edge.attrs.update(source=synapse.source, weight_exp=synapse.exponent)
        edge["weight"] = synapse.weight
        if synapse.delay is not None:
            edge["delay"] = synapse.delay
    if isinstance(node, Fire):
        layer["bias"] = node.bias
        layer.attrs.update(bias_exp=node.bias_exponent)
        layer.create_group("neuron").attrs.update(
            type="CUBA",
            iDecay=node.current_decay,
            vDecay=node.voltage_decay,
            vThMant=node.threshold,
        )


def _read_layer(layer: h5py.Group) -> Node:
    record = dict(layer.attrs)
    name, channels = str(record["name"]), int(record["shape"])
    if record["type"] == "input":
        low, high, period = (int(record[key]) for key in ("low", "high", "period"))
        return Input(name, channels, bool(record["gradedSpike"]), low, high, period)
    if record["type"] == "pool":
        return Pool(name, channels, str(record["source"]), int(record["run"]), record["mode"])
    synapses = tuple(
        Synapse(
            str(edge.attrs["source"]),
            edge["weight"][()],
            int(edge.attrs["weight_exp"]),
            edge["delay"][()] if "delay" in edge else None,
        )
        for edge in _numbered(layer["synapse"])
    )
    if "neuron" not in layer:
        return Sum(name, channels, synapses)
    neuron = layer["neuron"].attrs
    return Fire(
        name,
        channels,
        synapses,
        threshold=int(neuron["vThMant"]),
        bias=layer["bias"][()],
        bias_exponent=int(record["bias_exp"]),
        current_decay=int(neuron["iDecay"]),
        voltage_decay=int(neuron["vDecay"]),
    )


def _numbered(group: h5py.Group) -> list[Any]:
    return [group[str(index)] for index in range(len(group))]
