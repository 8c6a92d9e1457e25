"""Real SLAYER blocks. Nothing here is approximate: the program's spikes are SLAYER's own."""

import random

import h5py
import numpy as np
import pytest
import torch
from modules import settled
from torch import nn

import p2s
from p2s.cli import compile_main
from p2s.errors import CloudError, CompileError
from p2s.program.graph import Fire, Pool
from p2s.runtime.lava.compat import enable_lava_dl

enable_lava_dl()
from lava.lib.dl import slayer  # noqa: E402

cuba = slayer.block.cuba
MEAN, SCALED = slayer.neuron.norm.MeanOnlyBatchNorm, slayer.neuron.norm.WgtScaleBatchNorm
IF = {"current_decay": 1, "voltage_decay": 0}


def params(**changes):
    return {"threshold": 0.7, "current_decay": 0.4, "voltage_decay": 0.13} | changes


def dense(inputs, outputs, neuron=None, **options):
    return cuba.Dense(params(**neuron or {}), inputs, outputs, **{"weight_scale": 3} | options)


def trained(module, *example):
    """As after training: norms hold statistics, delays are spread, and tensors have a history."""
    for _ in range(8):
        module.train()(*example)
    for each in module.modules():
        if isinstance(each, slayer.axon.Delay):
            each.delay.data.uniform_(0, 4)
    return module


def assert_exact(module, example, program, backend="fast"):
    with torch.no_grad(), p2s.Session(program, backend) as session:
        wanted = module.eval()(example).numpy()
        assert wanted.std() > 0
        np.testing.assert_array_equal(session.run(example.numpy()).scores, wanted)


def on_chip(program):
    nodes = (node for stage in program.chip_stages for node in stage.segment.nodes)
    return {node.name: node for node in nodes if isinstance(node, Fire | Pool)}


class Points(nn.Module):
    """[B, 3, N] in: a float layer, a shortcut, pooling over points and a voltage read-out."""

    def __init__(self, steps=8):
        super().__init__()
        self.steps = steps
        self.lift = nn.Sequential(nn.Conv1d(3, 8, 1), nn.BatchNorm1d(8), nn.Tanh())
        self.first = dense(8, 12)
        self.branch = dense(12, 12, {"norm": MEAN}, weight_norm=True, delay_shift=False)
        self.wide = dense(12, 16, {"threshold": 3.3})
        self.last = dense(16, 10, IF, delay=True, delay_shift=False)
        self.out = cuba.Affine(params(), 10, 4)

    def forward(self, points):
        lifted = self.lift(points)[..., None]
        spikes = self.first(slayer.utils.time.replicate(lifted, self.steps))
        spikes = self.wide(spikes + self.branch(spikes))
        return self.out(self.last(spikes.amax(2)[:, :, 0]))


def test_a_point_network_with_a_shortcut_equals_slayer_on_the_engine_and_on_lava():
    torch.manual_seed(0)
    example = torch.randn(2, 3, 4)
    module = trained(Points(), example)
    program = p2s.compile(module, example=(example,))
    assert module.training and module.branch.synapse.weight_norm_enabled
    assert len(program.chip_stages) == 1
    assert list(on_chip(program)) == [
        "branch.neuron",
        "wide.neuron",
        "wide.neuron.any",
        "last.neuron",
    ]
    assert all(each.shared == 1 and each.firing_rate > 0 for each in program.agreement)
    assert program.output_agreement == 1
    (synapse,) = on_chip(program)["wide.neuron"].synapses
    as_trained = module.wide.synapse.pre_hook_fx(module.wide.synapse.weight, descale=True)
    np.testing.assert_array_equal(synapse.weight, as_trained.detach().flatten(1))
    assert_exact(module, example, program, "lava")
    for _ in range(10):
        assert_exact(module, torch.randn(2, 3, 4), program)


def beyond_one(block):
    """SLAYER's export would clamp this decay, and its forward pass does not."""
    block.neuron.current_decay.data[0] = 4130


CASES = {  # name: the block's neuron, its options, and the words of its reason if it is on the host
    "leaky": ({}, {}, None),
    "integrating": (IF, {"delay_shift": False}, None),
    "delayed": ({}, {"delay": True}, None),
    "mean norm": ({"norm": MEAN}, {"weight_norm": True}, None),
    "masked": ({}, {"mask": torch.eye(10).roll(1, 0) + torch.eye(10)}, None),
    "persistent": ({"persistent_state": True}, {"delay_shift": False}, None),
    "fine scale": ({"scale": 4096, "threshold": 0.04}, {"weight_scale": 0.2}, None),
    "at the threshold": (IF | {"scale": 4096, "threshold": 1}, {"mask": torch.ones(10, 10)}, None),
    "scaled down": (IF | {"norm": SCALED}, {"weight_scale": 9}, None),
    "scaled up": ({"norm": SCALED, "current_decay": 1}, {"weight_scale": 0.5}, None),
    "scaled leak": ({"norm": SCALED}, {"weight_scale": 9}, "WgtScaleBatchNorm"),
    "leaky at the threshold": ({"scale": 4096, "threshold": 1}, {}, "threshold_eps"),
    "graded": ({"graded_spike": True}, {}, "graded spikes"),
    "own decays": ({"shared_param": False, "current_decay": 1}, {}, "its own decay"),
    "lasting current": ({"current_decay": 0}, {}, "never decays"),
}


class SideBySide(nn.Module):
    """Every case on one raster, and a plain block after each."""

    def __init__(self):
        super().__init__()
        self.cases = nn.ModuleDict({k: dense(10, 10, n, **o) for k, (n, o, _) in CASES.items()})
        self.after = nn.ModuleDict({name: dense(10, 6) for name in CASES})
        for name in ("at the threshold", "leaky at the threshold"):
            self.cases[name].synapse.weight.data = torch.randint(0, 3, (10, 10, 1, 1, 1)) / 64

    def forward(self, raster):
        spikes = {name: block(raster) for name, block in self.cases.items()}
        return torch.stack([torch.cat([s, self.after[name](s)], 1) for name, s in spikes.items()])


@pytest.fixture(scope="module")
def side_by_side():
    torch.manual_seed(1)
    raster = (torch.rand(40, 10, 60) < 0.3).float()
    module = trained(SideBySide(), raster)
    beyond_one(module.cases["own decays"])
    program = p2s.compile(module, example=(raster,))
    persistent = module.cases["persistent"].neuron
    assert persistent.current_state.any()
    persistent.persistent_state = False
    persistent.current_state, persistent.voltage_state = torch.zeros(1), torch.zeros(1)
    with torch.no_grad(), p2s.Session(program) as session:
        return program, session.run(raster.numpy()).scores, module.eval()(raster).numpy()


@pytest.mark.parametrize("name", CASES)
def test_where_netx_disagrees_with_slayer_we_do_not(side_by_side, name):
    program, ours, theirs = side_by_side
    index, layer, words = list(CASES).index(name), f"cases.{name}.neuron", CASES[name][2]
    assert 0.005 < np.mean(theirs[index, :, :10] != 0) < 0.9
    np.testing.assert_array_equal(ours[index], theirs[index])
    assert (layer in on_chip(program)) == (words is None)
    if words:
        assert any(node.name == layer and words in node.reason for node in program.host_nodes)


def test_a_raster_input_is_checked_when_it_runs(side_by_side):
    with p2s.Session(side_by_side[0]) as session, pytest.raises(CloudError, match=r"holds 0\.5"):
        session.run(np.full((40, 10, 60), 0.5))


class Mixed(nn.Module):
    """Bare neurons and synapses, the delay function, and counts and means over points."""

    def __init__(self):
        super().__init__()
        self.input = cuba.Input(params(), weight=1.3, bias=0.2)
        self.conv = cuba.Conv(params(), 4, 6, 1, weight_scale=2)
        self.skip, self.main = (dense(6, 6).synapse for _ in range(2))
        self.neuron = slayer.neuron.cuba.Neuron(**params())
        self.counted, self.averaged = dense(6, 5, {"threshold": 4}), dense(6, 5)

    def forward(self, values):
        spikes = self.conv(self.input(values))
        spikes = self.neuron(self.main(slayer.axon.delay(spikes, 2)) + self.skip(spikes))
        pooled = spikes.sum((2, 3)), spikes.mean((2, 3))
        rates = self.counted(pooled[0]) + self.averaged(pooled[1])
        return torch.cat([rates, spikes[:, :, 0, 0]], 1)


def test_membrane_shortcuts_counts_and_real_values():
    torch.manual_seed(2)
    example = torch.randn(3, 4, 4, 2, 12)
    module = trained(Mixed(), example)
    program = p2s.compile(module, example=(example,))
    assert {"conv.neuron", "neuron", "counted.neuron"} < set(on_chip(program))
    assert "6 more bits" in {n.name: n.reason for n in program.host_nodes}["averaged.synapse"]
    assert_exact(module, example, program)


def test_float_weights_are_rounded_and_a_bias_stays_out_of_the_current():
    torch.manual_seed(3)
    raster = (torch.rand(20, 10, 30) < 0.3).float()
    neuron = slayer.neuron.cuba.Neuron
    module = nn.Sequential(
        dense(10, 10, pre_hook_fx=None),
        nn.Conv1d(10, 10, 1),
        nn.BatchNorm1d(10),
        neuron(**params(current_decay=1)),
        nn.Conv1d(10, 10, 1),
        nn.BatchNorm1d(10),
        neuron(**params()),
    )
    program = p2s.compile(settled(module, raster), example=(raster,))
    assert list(on_chip(program)) == ["0.neuron", "3"]
    assert min(each.shared for each in program.agreement) > 0.9
    assert "bias builds up" in {node.name: node.reason for node in program.host_nodes}["6"]


class Contrary(slayer.axon.Delay):
    def forward(self, spikes):
        return super().forward(spikes).flip(-1)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: cuba.Recurrent(params(), 4, 4), "1 is a Recurrent block"),
        (
            lambda: slayer.neuron.alif.Neuron(1, 0.5, 0.5, 0.5, 0.5, 0.5),
            "1 is a slayer.neuron.alif",
        ),
        (lambda: dense(4, 4, {"norm": lambda: nn.BatchNorm1d(4)}), "1.neuron has a BatchNorm1d"),
        (Contrary, r"^1: Contrary has its own forward\(\)"),
        (lambda: dense(4, 4, {"dropout": torch.zeros_like}), "^1.neuron: .* shares only 0%"),
        (lambda: dense(5, 4), r"fails on input \[8, 4, 20\]"),
    ],
)
def test_the_rest_is_refused_by_name(build, words):
    torch.manual_seed(0)
    with pytest.raises(CompileError, match=words):
        p2s.compile(nn.Sequential(dense(4, 4), build()), example=torch.rand(8, 4, 20))


def test_a_state_dict_keeps_the_delays_and_norms_that_slayer_sizes_late(tmp_path):
    torch.manual_seed(0)
    example = torch.randn(2, 3, 4)
    module = trained(Points(), example)
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    arguments = [tmp_path / "weights.pt", "--model", f"{__name__}:Points", "--input-shape", "2,3,4"]
    with pytest.raises(SystemExit, match="0"):
        compile_main([*map(str, arguments), "-o", str(tmp_path / "points.p2s")])
    assert_exact(module, example, p2s.load(tmp_path / "points.p2s"))


class Drawn(nn.Module):
    """Random blocks, joined by shortcuts, gates and delays, and then pooled over points."""

    JOINS = (
        lambda block, a, b: block(a + b),
        lambda block, a, b: block(a * (1 - b)),
        lambda block, a, b: block(torch.maximum(a, slayer.axon.delay(b, 2))),
        lambda block, a, b: block.neuron(block.synapse(a) + 0.5 * b),
        lambda block, a, b: slayer.axon.delay(1 - block(a), 1),
    )

    def __init__(self, seed):
        super().__init__()
        draw = random.Random(seed).choice

        def block():
            decays = {"current_decay": draw([1, 0.3]), "voltage_decay": draw([0, 0.2, 1])}
            neuron = decays | {"threshold": draw([0.5, 1.01]), "norm": draw([None, MEAN])}
            return dense(6, 6, neuron, delay=draw([True, False]), delay_shift=draw([True, False]))

        self.blocks = nn.ModuleList(block() for _ in range(6))
        self.plan = [(draw(self.JOINS), draw(range(at + 1))) for at in range(4)]
        self.pool = draw([torch.amax, torch.sum])

    def forward(self, raster):
        spikes = [raster]
        for block, (join, earlier) in zip(self.blocks, self.plan, strict=False):
            spikes.append(join(block, spikes[-1], spikes[earlier]))
        pooled = self.pool(spikes[-1], 2, keepdim=True)
        return torch.cat([self.blocks[4](pooled), pooled, self.blocks[5](spikes[2])], 2)


@pytest.mark.parametrize(("seed", "target"), [(0, "loihi2"), (1, "loihi2"), (2, "loihi1")])
def test_random_networks_are_exact(seed, target):
    torch.manual_seed(seed)
    raster = (torch.rand(3, 6, 4, 1, 14) < 0.4).float()
    module = trained(Drawn(seed), raster)
    program = p2s.compile(module, target, example=raster)
    assert sum(name.endswith("neuron") for name in on_chip(program)) >= 5
    assert_exact(module, 1 - raster, program)


class Tutorial(nn.Module):
    """As lava-dl's tutorials are written: the second output counts each block's spikes."""

    def __init__(self):
        super().__init__()
        drop = {"dropout": slayer.neuron.Dropout(p=0.05)}
        self.blocks = nn.ModuleList(
            [cuba.Flatten(), dense(12, 8, drop, weight_norm=True, delay=True), cuba.Average(4)]
        )

    def forward(self, spike):
        count = []
        for block in self.blocks:
            spike = block(spike)
            count.append(torch.mean(spike).item())
        return spike, torch.FloatTensor(count).reshape((1, -1)).to(spike.device)


def test_a_network_in_the_style_of_the_tutorials():
    torch.manual_seed(0)
    raster = (torch.rand(2, 2, 3, 2, 30) < 0.3).float()
    module = trained(Tutorial(), raster)
    program = p2s.compile(module, example=raster, take=0)
    assert list(on_chip(program)) == ["blocks.1.neuron"]
    assert_exact(nn.Sequential(*module.blocks), raster, program)


def test_slayers_own_export_with_input_neurons_and_a_voltage_read_out(tmp_path):
    torch.manual_seed(0)
    example = torch.randn(4, 10, 30)
    encoder = cuba.Input(params(), weight=1.3, bias=0.2, delay_shift=False)
    hidden = dense(10, 8, {"norm": MEAN}, delay_shift=False)
    module = trained(nn.Sequential(encoder, hidden, cuba.Affine(params(), 8, 3)), example)
    with h5py.File(tmp_path / "own.net", "w") as file:
        for index, block in enumerate(module):
            block.export_hdf5(file.create_group(f"layer/{index}"))
    assert_exact(module, example, p2s.compile(tmp_path / "own.net"))
