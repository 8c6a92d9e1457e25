"""Every variant of both papers' networks, from PyTorch to Lava.

Each compile takes seconds, so one network holds as many variants as it can.
"""

import json
from functools import cache

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from paper_equations import lively, random_clouds
from torch import nn

import p2s
from p2s.cli.verify import verify
from p2s.models import LinearNorm, Model
from p2s.models.p2sreslnet import P2SResLNet, P2SResLNetConfig, convert_to_spikes
from p2s.models.spikenet import SegmenterConfig, SpikeNet, SpikeNetConfig, SpikeNetSegmenter
from p2s.models.spikenet.blocks import make_block
from p2s.pointcloud.preprocess import Preprocessing

POINTS = 24
PREPROCESSING = Preprocessing(POINTS)
CLOUDS = torch.from_numpy(PREPROCESSING.prepare(random_clouds(12, POINTS).numpy()))
CLASSES = ("cap/0", "cap/1", "car/0", "car/1")
SPIKENET = {"width": 4, "stages": 2, "centres": 6, "reduction": 2, "neighbours": 3}
P2SRESLNET = {"width": 8, "stages": 1, "depth": 2, "kernel_points": 4, "cell": 0.4}
EXACT, ROUNDED = 0.01, 0.3
"""Bounds on the error. Kernel-point layers take real values, and rounding those flips spikes."""


def spikenet(preset, variants=(), **settings):
    """`variants` are further blocks after the first stage's pooling."""
    settings = SPIKENET | {"preset": preset, "head": (6,)} | settings
    network = SpikeNet(SpikeNetConfig(**settings), 3, len(CLASSES))
    for name, changes in variants:
        block = make_block(name, SpikeNetConfig(**settings | changes), 8)
        network.encoder.stages[0].pooled.append(block)
    return network


def segmenter(**settings):
    return SpikeNetSegmenter(SegmenterConfig(**SPIKENET | settings), 3, len(CLASSES))


def p2sreslnet(variants=(), **settings):
    """`variants` change the first blocks, one each."""
    settings = P2SRESLNET | settings
    network = P2SResLNet(P2SResLNetConfig(**settings), 3, len(CLASSES))
    for block, changes in zip(network.blocks, variants, strict=False):
        block.config = P2SResLNetConfig(**settings | changes)
    return network


SPIKING = {
    "paper": lambda: spikenet(
        "paper",
        [
            ("svmt", {"mask": "N"}),
            ("svmt", {"mask": "N", "operator": "sum", "neuron": "lif", "threshold": 0.5}),
            ("svmt", {"mask": "N", "operator": "product"}),
            ("svmt", {"attention": "token"}),
            ("dssr", {"residual": "plain"}),
            ("spiking_conv", {}),
        ],
    ),
    "released": lambda: spikenet("released", mask="NC", stages=1, threshold=0.5),
    "attention before pooling": lambda: spikenet(
        "paper",
        [("svmt", {"operator": "quotient", "mask": "N"}), ("svmt", {"attention": "self"})],
        blocks=("svmt", "dssr"),
        stages=1,
        steps=2,
    ),
    "parts": lambda: segmenter(stages=1, categories=2),
    "scenes": lambda: segmenter(
        stages=1, categories=0, preset="released", decoder="svmt", mask="N", steps=2
    ),
    "connections": lambda: p2sreslnet(
        [{}, {}, {"connection": "iand"}, {"connection": "and"}], depth=4
    ),
    "block A": lambda: p2sreslnet(
        [{}, {}, {"block": "A"}], block="B", steps=3, decoding="spike", head="if_fc_avg"
    ),
}


class Compiled:
    """A network whose weights are sixteenths, which the chip holds exactly, and its program."""

    def __init__(self, build, convert=lambda network: network):
        self.inputs = [CLOUDS, *[torch.eye(2).repeat(6, 1)] * bool(build().categories)]
        self.network = convert(lively(build, *self.inputs)).requires_grad_(False)
        for layer in self.network.modules():
            if isinstance(layer, LinearNorm):
                layer.fold()
                for values in layer.parameters():
                    values.data = (16 * values).round().clamp(-63, 63) / 16
        classes = CLASSES if self.network.categories else tuple("abcd")
        model = Model("tiny", self.network, classes, PREPROCESSING)
        self.program = p2s.compile(model, calibrate=CLOUDS.numpy())
        self.linear = {n for n, each in self.network.named_modules() if isinstance(each, nn.Linear)}
        self.on_host = self.linear & {node.name for node in self.program.host_nodes}

    def error(self):
        """The scores' median distance from PyTorch's, as a share of their spread between clouds."""
        with p2s.Session(self.program, threads=1) as session:
            scores = session.run_prepared(*(each.numpy() for each in self.inputs)).scores
        expected = self.network(*self.inputs).detach().numpy()
        return np.median(np.abs(scores - expected)) / expected.std(axis=0).mean()


@cache
def compile_once(name):
    return Compiled(SPIKING[name])


@pytest.fixture(params=SPIKING)
def compiled(request):
    return compile_once(request.param)


def test_only_the_embedding_and_the_head_multiply_on_the_host(compiled):
    assert {name.partition(".")[0] for name in compiled.on_host} <= {"encoder", "stem", "head"}
    assert not [name for name in compiled.on_host if name.startswith("encoder.stages")]
    assert compiled.on_host & {"encoder.embedding.0.linear", "stem.conv.map.linear"}


def test_the_program_gives_the_networks_scores(compiled):
    assert compiled.error() < (ROUNDED if compiled.network.ragged else EXACT)
    rounded = [each for each in compiled.program.agreement if each.shared < 0.99]
    assert all(each.layer.endswith("conv_neuron") for each in rounded)


def test_lava_agrees_in_every_layer_and_step(compiled, tmp_path):
    program, cloud = str(tmp_path / "tiny.p2s"), str(tmp_path / "cloud.npy")
    compiled.program.save(program)
    np.save(cloud, CLOUDS[0])
    result = CliRunner().invoke(verify, [program, cloud, "--json"], catch_exceptions=False)
    record = json.loads(result.stdout)
    assert record["identical"]
    assert len(record["silent_layers"]) < 0.1 * record["layers"]


def test_a_segmenter_labels_every_point_with_a_part_of_its_category():
    points = random_clouds(1, 100)[0].numpy()
    with p2s.Session(compile_once("parts").program) as session:
        labels = session.run(points, category="car").labels
    assert labels.shape == (1, 100)
    assert {CLASSES[label] for label in labels[0]} <= {"car/0", "car/1"}


def test_p2sreslnet_takes_a_cloud_that_has_one_point_at_every_level():
    compiled, point = compile_once("connections"), torch.zeros(1, POINTS, 3)
    with p2s.Session(compiled.program) as session:
        scores = session.run_prepared(point.numpy()).scores
    np.testing.assert_allclose(scores, compiled.network(point).detach(), atol=3e-3)


def test_blocks_that_do_not_spike_stay_on_the_host():
    compiled = Compiled(lambda: segmenter(stages=1, categories=0, decoder="ann"))
    assert {name for name in compiled.linear if "decoder" in name} <= compiled.on_host
    assert not [name for name in compiled.on_host if "stages" in name or "context" in name]
    assert compiled.error() < EXACT


def kpconv():
    return p2sreslnet(neuron="leaky_relu", block="A", decoding="spike", hidden=6, depth=1)


def test_kpconv_runs_on_the_host_and_its_conversion_on_the_chip():
    baseline = Compiled(kpconv)
    assert not baseline.program.chip_stages
    assert baseline.error() < EXACT
    converted = Compiled(kpconv, lambda network: convert_to_spikes(network, steps=5))
    assert not [name for name in converted.on_host if name.startswith("blocks")]
    assert converted.error() < ROUNDED
