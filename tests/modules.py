"""Small spiking modules that between them use all that the compiler understands."""

import torch
from torch import nn

import p2s
from p2s.models import IF, LIF, LinearNorm, repeat_steps


def settled(module, *example):
    """`module` with the norms' statistics taken from `example`, so that its neurons fire."""
    for norm in module.modules():
        if isinstance(norm, nn.modules.batchnorm._BatchNorm):
            norm.momentum = 1.0
    with torch.no_grad():
        module.train()(*example)
    return module.eval()


def compiled(build, shape, seed=0, **options):
    """A seeded module, its example and its program."""
    torch.manual_seed(seed)
    example = torch.randn(shape)
    module = settled(build(), example)
    return module, example, p2s.compile(module, example=(example,), **options)


class Residual(nn.Module):
    """[B, patches, neighbours, 3]: an OR, a join, a membrane shortcut and a count."""

    def __init__(self, steps=2):
        super().__init__()
        self.steps = steps
        self.embed, self.place = LinearNorm(3, 16), LinearNorm(3, 8)
        self.local, self.join = LinearNorm(16, 24), LinearNorm(32, 20)
        self.branch, self.wide = LinearNorm(20, 20), LinearNorm(20, 32)
        self.fire, self.leaky = IF(), LIF(0.5)
        self.head = nn.Linear(32, 5)

    def forward(self, points):
        points = repeat_steps(points, self.steps)
        local = self.fire(self.local(self.fire(self.embed(points)))).amax(-2)
        stream = self.join(torch.cat([local, self.fire(self.place(points.mean(-2)))], -1))
        stream = stream + self.branch(self.leaky(stream))
        return self.head(self.fire(self.wide(self.fire(stream))).sum(-2).sum(0).log1p())


class ChannelsFirst(nn.Module):
    """[B, N, 3], worked on as [T, B, C, N] with time folded into the batch, and with gates."""

    def __init__(self):
        super().__init__()
        self.embed, self.query, self.value, self.out = (
            nn.Sequential(nn.Conv1d(inputs, 12, 1), nn.BatchNorm1d(12))
            for inputs in (3, 12, 12, 12)
        )
        self.fire, self.mask = IF(0.5), IF(6.0)

    def forward(self, points):
        def layer(maps, values):
            return self.fire(maps(values.flatten(0, 1)).unflatten(0, (3, -1)))

        spikes = layer(self.embed, points.transpose(1, 2).unsqueeze(0).repeat(3, 1, 1, 1))
        query, value = layer(self.query, spikes), layer(self.value, spikes)
        gated = query * (1 - self.mask(value.sum(2, keepdim=True)))
        return layer(self.out, gated + spikes).max(-1)[0].permute(1, 0, 2)
