"""A network still runs once other modules stand in for its own."""

import pytest
import torch
from torch import nn

from p2s.models import LinearNorm, load_model
from p2s.pointcloud.shapes import sample_shapes


class Wrapped(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.inner = layer

    def forward(self, *arguments, **keywords):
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
