"""Seeded random spiking modules whose numbers lie on a grid, so that compiling them is exact."""

import random

import torch
from torch import nn

from p2s.models import IF, LIF

ORDERS = ["tbnc", "tbcn", "btnc", "bcnt", "tnbc"]
SIZES = [1, 2, 2, 4, 4]  # few, so that axes are often alike


def eighths(*shape):
    return torch.randint(-6, 10, shape) / 8


def on_grid(layer):
    for parameter in layer.parameters():
        parameter.data = eighths(*parameter.shape)
    return layer


def grid_norm(channels):
    """Its gains are 1, −1, 0 or 2."""
    norm = on_grid(nn.BatchNorm1d(channels, eps=0.25))
    norm.running_mean, norm.running_var = eighths(channels), torch.full((channels,), 0.75)
    norm.weight.data = torch.tensor([1.0, 1, -1, 0, 2])[torch.randint(5, (channels,))]
    return norm.eval()


def arranged(values, order, wanted):
    return values.permute([order.index(axis) for axis in wanted])


class RandomModule(nn.Module):
    """Takes `shape`, which is [T, B, N, C]. Returns the spikes of all its blocks, side by side."""

    def __init__(self, seed, blocks=4):
        super().__init__()
        torch.manual_seed(seed)
        self.seed, self.blocks, self.layers = seed, blocks, nn.ModuleList()
        sizes = random.Random(seed)
        self.shape = (sizes.choice([1, 2, 3, 4]), *sizes.choices(SIZES, k=3))
        self.eval()(eighths(*self.shape))  # the first call makes the layers

    def forward(self, values):
        self.dice, self.used = random.Random(self.seed), 0
        self.order = self.dice.choice(ORDERS)
        made = [self.fire(arranged(values, "tbnc", self.order))]
        blocks = [self.plain, self.shortcut, self.join, self.gate, self.pool, self.tally]
        for block in self.dice.choices(blocks, k=self.blocks):
            made.append(block(made[-1], self.dice.choice(made)))
        return torch.cat([each.flatten() for each in made[1:]])

    def plain(self, spikes, other):
        return self.fire(self.norm(self.linear(spikes, self.dice.choice(SIZES))))

    def shortcut(self, spikes, other):
        stream = self.linear(spikes, width := self.dice.choice(SIZES))
        stream = stream + self.linear(self.fire(stream), width)
        return self.fire(stream - self.linear(other, self.dice.choice([1, width])))

    def join(self, spikes, other):
        sizes = [*map(max, spikes.shape, other.shape)]
        sizes[self.order.index("c")] = -1
        both = torch.cat([spikes.expand(sizes), other.expand(sizes)], self.order.index("c"))
        return self.gate(both, other)

    def gate(self, spikes, other):
        width = self.dice.choice([1, spikes.shape[self.order.index("c")]])
        mask = self.fire(self.linear(other, width))
        if self.dice.random() < 0.3:
            mask = mask.amax(self.order.index(self.dice.choice("tbn")), keepdim=True)
        gates = [torch.mul, torch.maximum, torch.minimum, lambda a, b: (1 - a) * b]
        return self.dice.choice(gates)(mask, spikes)

    def pool(self, spikes, other):
        dims = [self.order.index(axis) for axis in self.dice.choice(["n", "b", "bn", "c", "nc"])]
        reduce = self.dice.choice([torch.amax, torch.sum, torch.mean])
        return self.plain(reduce(self.plain(spikes, other), dims, keepdim=True), other)

    def tally(self, spikes, other):
        branch = self.fire(self.linear(other, spikes.shape[self.order.index("c")]))
        total = branch + self.dice.choice([1, -1, 2, 0.5]) * spikes
        return self.dice.choice([self.plain, lambda x, _: self.fire(self.norm(x))])(total, other)

    def fire(self, values):
        neurons = self.dice.choice([IF(), IF(0.5), LIF(0.5), LIF(0.75, decay=1.0, gain=1.0)])
        return arranged(neurons(arranged(values, self.order, "tbnc")), "tbnc", self.order)

    def linear(self, values, width):
        channels = values.shape[self.order.index("c")]
        if self.dice.random() < 0.5:
            return self.by_channel(values, lambda: on_grid(nn.Conv1d(channels, width, 1)))
        layer = self.layer(lambda: on_grid(nn.Linear(channels, width)))
        return layer(values.movedim(self.order.index("c"), -1)).movedim(-1, self.order.index("c"))

    def norm(self, values):
        return self.by_channel(values, lambda: grid_norm(values.shape[self.order.index("c")]))

    def by_channel(self, values, build):
        folded = arranged(values, self.order, "tbcn")
        result = self.layer(build)(folded.flatten(0, 1)).unflatten(0, folded.shape[:2])
        return arranged(result, "tbcn", self.order)

    def layer(self, build):
        if self.used == len(self.layers):
            self.layers.append(build())
        self.used += 1
        return self.layers[self.used - 1]
