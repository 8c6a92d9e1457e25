"""Every variant of both papers' networks, from PyTorch to Lava. Each compile takes seconds, so
one network holds as many variants as it can."""

from contextlib import closing

import numpy as np
import pytest
import torch
from paper_equations import lively, random_clouds
from torch import nn

import p2s
from p2s.models import LIF, Model
from p2s.models.p2sreslnet import P2SResLNet, P2SResLNetConfig, convert_to_spikes
from p2s.models.spikenet import SegmenterConfig, SpikeNet, SpikeNetConfig, SpikeNetSegmenter
from p2s.models.spikenet.blocks import make_block
from p2s.pointcloud.preprocess import Preprocessing
from p2s.runtime.lava import LavaBackend
from p2s.runtime.verify import file_samples, verify

POINTS = 24
PREPROCESSING = Preprocessing(POINTS)
CLOUDS = torch.from_numpy(PREPROCESSING.prepare(random_clouds(12, POINTS).numpy()))
CLASSES = ("cap/0", "cap/1", "car/0", "car/1")
SPIKENET = {"width": 4, "stages": 2, "centres": 6, "reduction": 2, "neighbours": 3}
P2SRESLNET = {"width": 8, "stages": 1, "depth": 2, "kernel_points": 4, "cell": 0.4}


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


ON_CHIP = {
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


def compiled(build):
    categories = [torch.eye(2).repeat(6, 1)] if build().categories else []
    network = lively(build, CLOUDS, *categories)
    model = Model("tiny", network, CLASSES, PREPROCESSING)
    return network, p2s.compile(model, calibrate=CLOUDS.numpy()), categories


def host_linear_layers(network, program):
    linear = {name for name, module in network.named_modules() if isinstance(module, nn.Linear)}
    return linear & {node.name for node in program.host_nodes}
