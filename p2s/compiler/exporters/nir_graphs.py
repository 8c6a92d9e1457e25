"""Segments as graphs in NIR, the Neuromorphic Intermediate Representation.

NIR's neurons live in continuous time. These are the ones that become ours under forward Euler at
the step `dt`, short of the chip's rounding of a leak.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import networkx as nx
import numpy as np

from p2s.compiler.exporters.folder import Export, LeftOut, Piece, write_folder
from p2s.errors import OutputError
from p2s.files import PathLike
from p2s.program.arithmetic import DECAY_UNITY, STATE_SHIFT
from p2s.program.graph import Fire, Node, Pool, Segment, Sum, Synapse, sources
from p2s.program.program import Program

DEFAULT_DT = 1e-4
"""The step, in seconds, that SpikingJelly's and snnTorch's readers assume."""


def export_nir(program: Program, folder: PathLike, dt: float = DEFAULT_DT) -> Export:
    """Write each connected part that NIR can express into `folder`, with the index `nir.json`."""
    try:
        import nir
    except ImportError as error:
        raise OutputError("NIR is not installed; install it with: pip install nir") from error
    if not 0 < dt < math.inf:
        raise OutputError(f"NIR's time step is {dt}; give a positive number of seconds")
    pieces: list[Piece] = []
    left_out: list[LeftOut] = []
    for segment in (stage.segment for stage in program.chip_stages):
        reasons = {node.name: _objection(node) for node in segment.nodes}
        left_out += [LeftOut(segment.name, name, why) for name, why in reasons.items() if why]
        layers = [node for node in segment.nodes if isinstance(node, Fire | Sum)]
        for part in _connected([node for node in layers if not reasons[node.name]]):
            builder = _Builder(nir, segment, dt)
            graph = builder.graph(part)
            pieces.append(Piece(builder.entry, partial(nir.write, graph=graph)))
    return write_folder(folder, "nir", pieces, left_out)


def _objection(node: Node) -> str | None:
    if isinstance(node, Pool):
        return "merges rows, and NIR has no pooling over them"
    if isinstance(node, Fire) and node.current_decay < DECAY_UNITY and not node.voltage_decay:
        return "its current leaks and its voltage does not, as in no NIR neuron"
    for synapse in node.synapses if isinstance(node, Fire | Sum) else ():
        if synapse.delay is not None and sum(size > 1 for size in synapse.delay.shape) > 1:
            return "has a delay for each synapse, and NIR has one for each channel"
    return None


def _connected(nodes: list[Fire | Sum]) -> Iterator[list[Fire | Sum]]:
    names = {node.name for node in nodes}
    links = nx.Graph()
    for node in nodes:  # a source from outside joins its readers, but not the nodes before it
        links.add_edges_from((node.name, s if s in names else ("in", s)) for s in sources(node))
    for part in nx.connected_components(links):
        yield [node for node in nodes if node.name in part]


class _Builder:
    """Nodes are numbered, since NIR's readers turn their names into paths and attributes."""

    def __init__(self, nir: Any, segment: Segment, dt: float) -> None:
        self.nir, self.segment, self.dt = nir, segment, dt
        self.nodes: dict[str, Any] = {}
        self.edges: list[tuple[str, str]] = []
        self.entry: dict[str, Any] = {"segment": segment.name, "steps": segment.steps, "dt": dt}

    def graph(self, part: list[Fire | Sum]) -> Any:
        nir, segment = self.nir, self.segment
        inside = [node.name for node in part]
        outside = dict.fromkeys(s for node in part for s in sources(node) if s not in inside)
        keys = {name: self._add(nir.Input(np.array([segment[name].channels]))) for name in outside}
        inputs, outputs = {key: name for name, key in keys.items()}, {}
        for node in part:
            keys[node.name] = self._layer(node, keys)
            if node.name in segment.outputs or set(segment.graph[node.name]) - set(inside):
                output = self._add(nir.Output(np.array([node.channels])), keys[node.name])
                outputs[output] = node.name
        self.entry |= {"layers": inside, "inputs": inputs, "outputs": outputs}
        facts = {"dt": self.dt, "steps": segment.steps, "reset": "to zero", "method": "euler"}
        return nir.NIRGraph(self.nodes, self.edges, facts)

    def _layer(self, node: Fire | Sum, keys: dict[str, str]) -> str:
        if isinstance(node, Sum):
            ends = [self._synapse(each, keys[each.source]) for each in node.synapses]
            return self._add(self.nir.Scale(np.ones(node.channels, np.float32)), *ends)
        bias = (node.bias * 2.0 ** (node.bias_exponent - STATE_SHIFT)).astype(np.float32)
        first, *others = node.synapses
        ends = [self._synapse(each, keys[each.source]) for each in others]
        if node.current_decay < DECAY_UNITY or not bias.any():
            ends.append(self._synapse(first, keys[first.source]))
        elif first.delay is None and not first.one_to_one:
            ends.append(self._add(self.nir.Affine(_real(first), bias), keys[first.source]))
        else:
            arriving = self._synapse(first, keys[first.source])
            ends.append(self._add(self.nir.Affine(np.eye(len(bias), dtype="f"), bias), arriving))
        return self._add(self._neurons(node, bias), *ends)

    def _synapse(self, synapse: Synapse, key: str) -> str:
        weights = (self.nir.Scale if synapse.one_to_one else self.nir.Linear)(_real(synapse))
        if synapse.delay is None:
            return self._add(weights, key)
        by_output = len(synapse.delay) > 1
        steps = np.broadcast_to(synapse.delay.ravel(), synapse.weight.shape[0 if by_output else -1])
        delay = self.nir.Delay(steps * self.dt)
        first, second = (weights, delay) if by_output else (delay, weights)
        return self._add(second, self._add(first, key))

    def _neurons(self, node: Fire, bias: np.ndarray) -> Any:
        ones, dt = np.ones(node.channels), self.dt
        # Half a state step up, so that readers agree whether they fire at or only above it.
        threshold = node.threshold + 2.0 ** -(STATE_SHIFT + 1)
        firing = {"v_threshold": threshold * ones, "v_reset": 0 * ones}
        if not node.voltage_decay:
            return self.nir.IF(r=ones / dt, **firing)
        membrane = ones * DECAY_UNITY / node.voltage_decay
        if node.current_decay == DECAY_UNITY:
            return self.nir.LIF(tau=membrane * dt, r=membrane, v_leak=0 * ones, **firing)
        synaptic = ones * DECAY_UNITY / node.current_decay
        return self.nir.CubaLIF(
            tau_syn=synaptic * dt,
            tau_mem=membrane * dt,
            r=membrane,
            w_in=synaptic,
            v_leak=bias * membrane,  # the chip's bias goes past the current, into the voltage
            **firing,
        )

    def _add(self, node: Any, *feeders: str) -> str:
        key = f"{type(node).__name__.lower()}_{len(self.nodes)}"
        self.nodes[key] = node
        self.edges += [(feeder, key) for feeder in feeders]
        return key


def _real(synapse: Synapse) -> np.ndarray:
    return (synapse.weight * 2.0**synapse.exponent).astype(np.float32)
