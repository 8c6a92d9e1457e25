"""A network still runs once other modules stand in for its own."""

import copy

import pytest
import torch
from torch import nn

from p2s.models import IF, LinearNorm, Norm, load_model
from p2s.models.spikenet import SpikeNetConfig
from p2s.models.spikenet.blocks import Residual
from p2s.models.spikenet.encoder import Level, Stage
from p2s.models.streamnet import StreamNet, StreamNetConfig
from p2s.pointcloud.shapes import sample_shapes


class Wrapped(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.inner, self.called = layer, False

    def forward(self, *arguments, **keywords):
        self.called = True
        return self.inner(*arguments, **keywords)


@pytest.mark.parametrize("name", ["streamnet-modelnet40", "spikenet-small-modelnet40"])
def test_layers_of_another_class_give_the_same_scores(name):
    model = load_model(name)
    network = model.network.eval()
    points = torch.from_numpy(model.preprocessing.prepare(sample_shapes()["chair"]))
    expected = network(points)
    for parent in list(network.modules()):
        for key, child in list(parent.named_children()):
            if type(child) is LinearNorm:
                setattr(parent, key, Wrapped(child))
    torch.testing.assert_close(network(points), expected)


def subclassed(module):
    class Own(type(module)):
        def forward(self, *arguments, **keywords):
            self.called = True
            return super().forward(*arguments, **keywords)

    module.__class__, module.called = Own, False
    return module


def small_stage():
    level = Level(torch.randn(2, 20, 3), torch.randn(2, 20, 5, requires_grad=True))
    return Stage(SpikeNetConfig(neighbours=4, blocks=("dssr", "conv")), 5, 9, first=True), level


def small_streamnet():
    return StreamNet(StreamNetConfig(patches=8, neighbours=4, width=8), 3, 2), torch.randn(2, 20, 3)


@pytest.mark.parametrize("make", [small_stage, small_streamnet])
@pytest.mark.parametrize("swap", [Wrapped, subclassed])
def test_training_calls_whichever_part_is_your_own(make, swap):
    torch.manual_seed(0)
    original, given = make()
    skipped = []
    for name, part in list(original.named_modules())[1:]:
        if not isinstance(part, nn.ModuleList):
            network, own = copy.deepcopy(original), swap(copy.deepcopy(part))
            network.set_submodule(name, own)
            network(given)
            skipped += [] if own.called else [name]
    assert skipped == []


@pytest.mark.parametrize("change", ["deepen", "append", "remove", "repeat the first"])
def test_training_follows_a_rearranged_block(change):
    torch.manual_seed(0)
    stage, level = small_stage()
    if change == "deepen":
        stage.local[1] = Residual(stage.config, 10, 2)
    elif change == "append":
        stage.local.append(nn.Tanh())
    elif change == "remove":
        del stage.local[0]
    else:
        stage.local[2] = copy.deepcopy(stage.local[0])
    expected = copy.deepcopy(stage).double()(Level(level.points, level.features.double()))
    torch.testing.assert_close(stage(level).features, expected.features.float(), atol=1e-4, rtol=0)


def test_a_neuron_calls_a_norm_of_your_own():
    values, seen = torch.randn(2, 40, 5, requires_grad=True), []
    for swap in (Wrapped, subclassed):
        IF()(values, own := swap(Norm(5)))
        assert own.called
    (hooked := Norm(5)).register_forward_hook(lambda module, *_: seen.append(module))
    IF()(values, hooked)
    assert seen == [hooked]
