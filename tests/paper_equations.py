"""Both papers' equations, loop by loop, and tiny networks to try them on.

Values are float64 arrays of one cloud: [T, points, channels] where there is a time axis. Only
weights are taken from the modules under test.
"""

import itertools
import math

import numpy as np
import torch
from torch import nn


def numbers(tensor):
    return tensor.detach().double().numpy()


def random_clouds(batch, points, seed=0, channels=3):
    generator = torch.Generator().manual_seed(seed)
    return torch.rand(batch, points, channels, generator=generator) * 1.2 - 0.6


def lively(build, *inputs, seed=0):
    """`build()` in evaluation mode, with uneven weights and its norms settled on `inputs`."""
    torch.manual_seed(seed)
    module = build()
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if parameter.ndim == 1:
                parameter += 0.3 * torch.randn_like(parameter) + 0.3 * name.endswith("bias")
        for norm in module.modules():
            if isinstance(norm, nn.BatchNorm1d):
                norm.momentum = None
        module.train()(*inputs)
    return module.eval()


def sn(current, threshold=1.0, leaky=False):
    """P2SResLNet's equations 1 to 3, or the leaky neuron that SpikeNet's appendix compares."""
    spikes = np.zeros(current.shape)
    for neuron in np.ndindex(current.shape[1:]):
        v = 0.0
        for t in range(len(current)):
            u = v + (current[t][neuron] - v) / 2 if leaky else v + current[t][neuron]
            spikes[t][neuron] = s = u >= threshold
            v = u * (1 - s)
    return spikes


def bn(norm, x):
    mean, variance = numbers(norm.running_mean), numbers(norm.running_var)
    return (x - mean) / np.sqrt(variance + norm.eps) * numbers(norm.weight) + numbers(norm.bias)


def fc(linear, x):
    weight = numbers(linear.weight)
    result = np.zeros((*x.shape[:-1], len(weight)))
    for row in np.ndindex(x.shape[:-1]):
        for output in range(len(weight)):
            result[row][output] = weight[output] @ x[row]
    return result if linear.bias is None else result + numbers(linear.bias)


def cb(layer, x):
    return bn(layer.norm, fc(layer.linear, x))


def rep(x, steps):
    return np.stack([x] * steps)


def farthest(points, count):
    chosen = [max(range(len(points)), key=lambda i: math.dist(points[i], points.mean(axis=0)))]
    while len(chosen) < count:
        gaps = [min(math.dist(point, points[i]) for i in chosen) for point in points]
        chosen.append(int(np.argmax(gaps)))
    return chosen


def closest(points, query, count):
    return sorted(range(len(points)), key=lambda i: math.dist(points[i], query))[:count]


def ball(points, query, radius, limit):
    return [i for i in closest(points, query, limit) if math.dist(points[i], query) <= radius]


def barycentres(values, cell):
    def cell_of(row):
        return tuple(math.floor(x / cell + 0.5) for x in row[:3])

    groups = itertools.groupby(sorted(values, key=cell_of), key=cell_of)
    return np.array([np.mean(list(rows), axis=0) for _, rows in groups])
