"""Real SpikingJelly models, compiled as they were written."""

import numpy as np
import pytest
import torch
from modules import settled
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import p2s
from benchmarks.jelly_networks import NETWORKS
from p2s.errors import CompileError


def float_macs(module, example):
    """The multiply-adds of all but the linear layers that are fed spikes, or sums of them."""
    spiking = []

    def count(linear, inputs, result):
        if torch.equal(inputs[0], inputs[0].round()):
            spiking.append(result.numel() * linear.weight[0].numel())

    for each in module.modules():
        if isinstance(each, nn.Linear | nn.Conv1d | nn.Conv2d):
            each.register_forward_hook(count)
    functional.reset_net(module)
    with FlopCounterMode(display=False) as counter:
        module.eval()(example)
    assert len(spiking) >= 3
    return counter.get_total_flops() // 2 - sum(spiking)


@pytest.mark.parametrize(
    ("name", "segments"),
    [("PointNet", 1), ("Residual", 1), ("Attention", 2), ("Grouping", 1), ("Gated", 2)],
)
def test_every_spiking_linear_layer_reaches_the_chip(name, segments):
    torch.manual_seed(0)
    example = torch.rand(4, 32, 3) * 2 - 1
    module = settled(NETWORKS[name](), example).train()
    module(example)  # leaves voltages behind, with their history
    program = p2s.compile(module, example=example, take=0 if name == "PointNet" else None)
    assert module.training
    assert len(program.chip_stages) == segments
    assert sum(node.macs for node in program.host_nodes) == float_macs(module, example)
    assert all(each.shared > 0.9 and each.firing_rate > 0 for each in program.agreement)
    rows_out = [
        s.rows // s.segment.periods[r.node] for s in program.chip_stages for r in s.receives
    ]
    assert rows_out[-1] == len(example)


class Renamed(neuron.LIFNode):
    def __init__(self):
        super().__init__(tau=2.0, step_mode="m")


class Doubled(neuron.SimpleIFNode):
    def neuronal_charge(self, x):
        self.v = self.v + 2 * x


NODES = {  # name: the node, and the words of its reason if it is on the host
    "plain": (neuron.IFNode, None),
    "simple": (lambda: neuron.SimpleLIFNode(2.0, False), None),
    "lif": (lambda: neuron.LIFNode(2.0, v_threshold=0.5), None),
    "raised": (lambda: neuron.IFNode(v_threshold=1.5, v_reset=0.25), None),
    "lowered": (lambda: neuron.LIFNode(2.0, v_threshold=0.25, v_reset=-0.5), None),
    "parametric": (lambda: neuron.ParametricLIFNode(2.0, decay_input=False), None),
    "current": (lambda: neuron.CUBALIFNode(0.5, 0.5), None),
    "subclass": (Renamed, None),
    "soft": (lambda: neuron.IFNode(v_reset=None), "resets by subtraction"),
    "quadratic": (neuron.QIFNode, "no neuron like this QIFNode"),
    "own": (Doubled, "no neuron like this Doubled"),
}


class SideBySide(nn.Module):
    """Each node on the same raster, through weights that the chip holds exactly."""

    def __init__(self):
        super().__init__()
        self.nodes = nn.ModuleDict({name: build() for name, (build, _) in NODES.items()})
        self.maps = nn.ModuleDict({name: layer.Linear(8, 6, bias=False) for name in NODES})
        for each in self.maps.values():
            each.weight.data = torch.randint(-4, 9, (6, 8)) / 8
        functional.set_step_mode(self, "m")

    def forward(self, raster):
        return torch.stack([self.nodes[name](self.maps[name](raster)) for name in NODES])


@pytest.fixture(scope="module")
def side_by_side():
    torch.manual_seed(0)
    module, raster = SideBySide(), (torch.rand(4, 50, 8) < 0.4).float()
    program = p2s.compile(module, example=raster)
    with p2s.Session(program) as session:
        return program, session.run(raster.numpy()).scores, module(raster).detach().numpy()


@pytest.mark.parametrize("name", NODES)
def test_each_kind_of_node_is_right_on_the_chip_or_on_the_host(side_by_side, name):
    program, ours, theirs = side_by_side
    index, words = list(NODES).index(name), NODES[name][1]
    assert 0.02 < theirs[index].mean() < 0.9
    np.testing.assert_array_equal(ours[index], theirs[index])
    assert (f"nodes.{name}" in {each.layer for each in program.agreement}) == (words is None)
    if words:
        assert any(n.name == f"nodes.{name}" and words in n.reason for n in program.host_nodes)


class ReadsVoltage(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = neuron.LIFNode(v_reset=-0.5, step_mode="m", store_v_seq=True)
        self.out = neuron.LIFNode(v_threshold=float("inf"), step_mode="m")

    def forward(self, values):
        self.out(self.inner(3 * values))
        return self.out.v + self.inner.v_seq.mean(0)


def test_a_model_may_read_its_neurons_voltages():
    torch.manual_seed(0)
    module, example = ReadsVoltage(), torch.randn(5, 4, 6)
    with p2s.Session(p2s.compile(module, example=example)) as session:
        np.testing.assert_allclose(session.run(example.numpy()).scores, module(example), atol=1e-6)


def test_nodes_whose_state_outlives_a_call_are_refused_by_name():
    shared, example = neuron.IFNode(step_mode="m"), torch.rand(2, 3, 4)
    with pytest.raises(CompileError, match=r"^1 is in single-step mode.*set_step_mode"):
        p2s.compile(nn.Sequential(nn.Linear(4, 4), neuron.LIFNode()), example=example)
    with pytest.raises(CompileError, match=r"^0 is called with a voltage left in it"):
        p2s.compile(nn.Sequential(shared, nn.Linear(4, 4), shared), example=example)


class Spellings(nn.Module):
    """Four more ways to write a linear layer, on [T, B, C, N], and a read-out that uses `.data`."""

    def __init__(self):
        super().__init__()
        self.left, self.summed = (nn.Parameter(torch.randn(size)) for size in ((6, 4), (6, 8)))
        self.grouped = layer.Conv1d(8, 10, 1, groups=2, step_mode="m")
        self.looped = layer.MultiStepContainer(nn.Conv1d(10, 12, 1), nn.BatchNorm1d(12))
        self.nodes = nn.ModuleList(neuron.IFNode(0.5, step_mode="m") for _ in range(5))
        self.out = neuron.NonSpikingLIFNode(decode="mean-mem")

    def forward(self, points):
        nearest = torch.cdist(points, points).sort(1)[0][:, 1:5]
        spikes = self.nodes[0](nearest.type(torch.FloatTensor).expand(3, -1, -1, -1) / 4)
        spikes = self.nodes[1](self.left @ spikes)
        spikes = self.nodes[2](torch.einsum("tbcn,co->tbon", spikes, self.summed))
        return self.out(self.nodes[4](self.looped(self.nodes[3](self.grouped(spikes)))))


def test_other_spellings_of_a_linear_layer_reach_the_chip():
    torch.manual_seed(0)
    example = torch.randn(2, 16, 3)
    module = Spellings().eval()
    program = p2s.compile(module, example=example)
    (stage,) = program.chip_stages
    shapes = [node.synapses[0].weight.shape for node in stage.segment.nodes[1:]]
    assert shapes == [(6, 4), (8, 6), (10, 8), (12, 10)]
    assert program.output_agreement > 0.9
