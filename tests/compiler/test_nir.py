"""NIR graphs, read back by the nir package and run as SpikingJelly reads them."""

import json

import networkx as nx
import nir
import numpy as np
import pytest
import torch
from lava_support import program_of
from modules import Residual, compiled
from random_graphs import Case, random_inputs, weights
from spikingjelly.activation_based import neuron

import p2s
from p2s.compiler.agreement import overlap
from p2s.compiler.exporters import export_nir
from p2s.errors import CompileError, OutputError
from p2s.program.graph import Fire, Input, Segment, Synapse


def run_graph(graph, inputs):
    """Forward Euler on NIR's own equations, for values [steps, rows, channels]."""
    dt, values = graph.metadata["dt"], dict(inputs)
    order = nx.DiGraph(graph.edges)
    for key in nx.topological_sort(order):
        if key not in values:
            values[key] = run_node(graph.nodes[key], sum(values[k] for k in order.pred[key]), dt)
    return values


def run_node(node, x, dt):
    match node:
        case nir.Linear() | nir.Affine():
            return x @ node.weight.T.astype(float) + getattr(node, "bias", 0)
        case nir.Scale() | nir.Output():
            return x * getattr(node, "scale", 1)
        case nir.Delay():
            late = np.arange(len(x))[:, None, None] - np.rint(node.delay / dt).astype(int)
            return np.take_along_axis(x, late.clip(0), 0) * (late >= 0)
    i, v, spikes = 0, 0, []
    for now in x:
        if isinstance(node, nir.CubaLIF):
            i = i + dt / node.tau_syn * (node.w_in * now - i)
            v = v + dt / node.tau_mem * (node.v_leak - v + node.r * i)
        elif isinstance(node, nir.LIF):
            v = v + dt / node.tau * (node.v_leak - v + node.r * now)
        else:
            v = v + dt * node.r * now
        spikes.append(v > node.v_threshold)
        v = np.where(spikes[-1], node.v_reset, v)
    return np.array(spikes, float)


def compare(export, values):
    """For each output of each file, our value and the graph's."""
    for entry in json.loads(export.index.read_text())["files"]:
        graph, ours = nir.read(export.index.parent / entry["file"]), values[entry["segment"]]
        assert (graph.metadata["reset"], graph.metadata["dt"]) == ("to zero", entry["dt"])
        inputs = {key: ours[name].astype(float) for key, name in entry["inputs"].items()}
        theirs = run_graph(graph, inputs)
        for key, name in entry["outputs"].items():
            assert ours[name].any()
            yield ours[name], theirs[key]


def test_a_branching_segment_is_cut_at_its_pools(tmp_path):
    _, example, program = compiled(Residual, (2, 16, 4, 3))
    with p2s.Session(program) as session:
        values = session.trace(example.numpy()).values
    export = export_nir(program, tmp_path)
    assert ["pooling" in each.reason for each in export.left_out] == [True, True]
    pairs = list(compare(export, values))
    assert len(pairs) == 2
    for ours, theirs in pairs:
        np.testing.assert_array_equal(ours, theirs)


def layer_case(delay=None, bias=7, **decays):
    rng = np.random.default_rng(0)
    synapse = Synapse("x", weights(2 * rng.integers(-30, 50, (5, 6))), 1, delay)
    nodes = Input("x", 6), Fire("y", 5, (synapse,), 200, weights([bias] * 5), **decays)
    segment = Segment("s", 30, nodes, ("y",))
    return Case(segment, random_inputs(segment, 40))


@pytest.mark.parametrize("dt", [1e-4, 2e-3])
@pytest.mark.parametrize(
    "case",
    [
        layer_case(np.arange(6)[None]),
        layer_case(np.arange(5)[:, None], voltage_decay=1024),
        layer_case(voltage_decay=700, current_decay=1500),
    ],
)
def test_the_dynamics_are_the_same_at_any_time_step(tmp_path, case, dt):
    ((ours, theirs),) = compare(export_nir(program_of(case), tmp_path, dt), {"s": case.expected})
    assert overlap(ours, theirs) > 0.99  # the chip rounds its leaks


@pytest.mark.parametrize(("dt", "tau"), [(1e-4, 4e-4), (2e-3, 8e-3)])
def test_a_quarter_lost_each_step_is_four_steps_to_spikingjelly(tmp_path, dt, tau):
    case = layer_case(voltage_decay=1024)
    export_nir(program_of(case), tmp_path, dt)
    nodes = nir.read(tmp_path / "part1.nir").nodes
    affine, lif = nodes["affine_1"], nodes["lif_2"]
    np.testing.assert_allclose([lif.tau, lif.r], [[tau] * 5, [4] * 5])
    node = neuron.LIFNode(4.0, False, float(lif.v_threshold[0]), step_mode="m")
    spikes = node(torch.tensor(case.inputs["x"] @ affine.weight.T + affine.bias))
    assert overlap(spikes.numpy(), case.expected["y"]) > 0.99


def test_the_rest_is_refused_by_name(tmp_path):
    with pytest.raises(CompileError, match="y: its current leaks"):
        export_nir(program_of(layer_case(current_decay=100)), tmp_path)
    with pytest.raises(CompileError, match="y: has a delay for each synapse"):
        export_nir(program_of(layer_case(np.eye(5, 6, dtype=int))), tmp_path)
    with pytest.raises(OutputError, match="time step is 0"):
        export_nir(program_of(layer_case()), tmp_path, 0)
    assert not list(tmp_path.iterdir())
