import math

import numpy as np
import pytest
import torch
from devices import every_device, needs_gpu
from paper_equations import ball, barycentres, bn, cb, fc, lively, numbers, random_clouds, rep, sn
from scipy.spatial.distance import pdist

from p2s.errors import ModelError
from p2s.models.p2sreslnet import P2SResLNet, P2SResLNetConfig, convert_to_spikes
from p2s.models.p2sreslnet.kernel_points import place_kernel_points, spread_kernel_points
from p2s.models.p2sreslnet.operators import Neighbourhood, pool_neighbours
from p2s.models.p2sreslnet.pyramid import build_pyramid

TINY = {"width": 6, "stages": 2, "depth": 2, "kernel_points": 5, "cell": 0.16, "neighbours": 10}
KPCONV = {"neuron": "leaky_relu", "block": "A", "decoding": "spike", "hidden": 7}


class Equations:
    """P2SResLNet as its paper defines it, on KPConv's geometry."""

    def __init__(self, config):
        self.config = config

    def sn(self, x):
        return sn(x, self.config.threshold) if self.config.neuron == "if" else leaky_relu(x)

    def kp(self, conv, f, points, queries, radius):
        """Equations 4 to 6."""
        kernel = numbers(conv.kernel_points)
        matrices = np.split(numbers(conv.map.linear.weight).T, len(kernel))
        result = np.zeros((len(f), len(queries), matrices[0].shape[1]))
        for row, x in enumerate(queries):
            for i in ball(points, x, radius, self.config.neighbours):
                for p, w in zip(kernel, matrices, strict=True):
                    c = max(0, 1 - math.dist(points[i] - x, p) / (0.48 * radius))
                    result[:, row] += c * f[:, i] @ w
        return bn(conv.map.norm, result)

    def branches(self, block, s, points, queries, radius):
        narrowed = self.sn(cb(block.narrow, s))
        m = cb(block.widen, self.sn(self.kp(block.conv, narrowed, points, queries, radius)))
        if queries is not points:
            pool = np.max if self.config.pooling == "max" else np.mean
            balls = [ball(points, x, radius, self.config.neighbours) for x in queries]
            s = np.stack([pool(s[:, near], axis=1) for near in balls], axis=1)
        return m, s if s.shape == m.shape else cb(block.shortcut, s)

    def connect(self, m, shortcut):
        """Equations 9 and 10, and table 1."""
        if self.config.block == "A":
            return self.sn(m + shortcut)
        m, shortcut = self.sn(m) == 1, self.sn(shortcut) == 1
        table = {"add": 1 * m + shortcut, "and": m & shortcut, "iand": ~m & shortcut}
        return table[self.config.connection].astype(float)

    def head(self, layers, o):
        """Equations 11 to 14."""

        def classify(x):
            return fc(layers[-1], leaky_relu(fc(layers[0], x)) if self.config.hidden else x)

        return {
            "fc_avg": lambda: classify(o).mean(axis=(0, 1)),
            "if_fc_avg": lambda: classify(self.sn(o)).mean(axis=(0, 1)),
            "avg_fc": lambda: classify(o.mean(axis=(0, 1))),
            "if_avg_fc": lambda: classify(self.sn(o).mean(axis=(0, 1))),
        }[self.config.head]()

    def classify(self, network, cloud):
        config, cell = self.config, self.config.cell
        points = barycentres(cloud, cell)
        values = rep(np.hstack([points, np.ones((len(points), 1))]), config.steps)
        s = self.sn(self.kp(network.stem.conv, values, points, points, 2.5 * cell))
        for index, block in enumerate(network.blocks):
            strided = index > 0 and (index - 1) % config.depth == 0
            queries = barycentres(points, 2 * cell) if strided else points
            m, shortcut = self.branches(block, s, points, queries, 2.5 * cell)
            s, points, cell = self.connect(m, shortcut), queries, cell * (1 + strided)
        if config.decoding == "membrane":
            s = rep((m + shortcut).mean(axis=0), config.steps)
        return self.head(network.head.classify, s)


def leaky_relu(x):
    return np.maximum(x, 0.1 * x)


def tiny(clouds, **settings):
    return lively(lambda: P2SResLNet(P2SResLNetConfig(**TINY | settings), 3, 5), clouds)


@pytest.mark.parametrize(
    ("settings", "count"),
    [({}, 6_076_648), ({"hidden": 1024}, 7_126_248), ({"kernel_points": 15}, 5_095_528)],
)
def test_parameter_counts_are_those_of_the_kpconv_layout(settings, count):
    network = P2SResLNet(P2SResLNetConfig(**settings), 3, 40)
    assert len(network.blocks) == 13
    assert sum(parameter.numel() for parameter in network.parameters()) == count


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"block": "A", "steps": 3, "head": "if_avg_fc"},
        {"connection": "and", "head": "fc_avg", "hidden": 7, "threshold": 0.5},
        {"connection": "iand", "head": "if_fc_avg", "steps": 2, "hidden": 7},
        {"decoding": "spike", "steps": 4, "depth": 1},
        {"block": "A", "pooling": "mean", "depth": 3},
        KPCONV,
    ],
    ids=str,
)
def test_the_network_follows_the_equations(settings):
    clouds = random_clouds(8, 50)
    network = tiny(clouds, **settings)
    scores = numbers(network(clouds[:2]))
    expected = [Equations(network.config).classify(network, numbers(cloud)) for cloud in clouds[:2]]
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    assert np.abs(scores[0] - scores[1]).max() > 0.005


def test_results_ignore_point_order_even_where_distances_tie():
    lattice = torch.cartesian_prod(*[torch.arange(-3, 4) * 0.16] * 3)
    clouds = torch.stack([lattice[torch.randperm(len(lattice))] for _ in range(2)])
    network = tiny(random_clouds(4, 300))
    assert torch.equal(network(clouds[:1]), network(clouds[1:]))


def test_conversion_keeps_weights_and_drops_biases():
    clouds = random_clouds(4, 50)
    kpconv = tiny(clouds, **KPCONV)
    converted = convert_to_spikes(kpconv, steps=5)
    for name, value in converted.state_dict().items():
        assert torch.equal(value, kpconv.state_dict()[name] * (not name.endswith("bias")))
    config = P2SResLNetConfig(**TINY | KPCONV | {"neuron": "if", "pooling": "mean", "steps": 5})
    expected = Equations(config).classify(converted, numbers(clouds[0]))
    np.testing.assert_allclose(numbers(converted(clouds[:1])[0]), expected, atol=1e-4)
    with pytest.raises(ModelError, match="spikes already"):
        convert_to_spikes(converted)


def test_kernel_points_repel_each_other_around_a_centre():
    points = spread_kernel_points(20)
    assert not points[0].any()
    assert np.linalg.norm(points[1:], axis=1).mean() == pytest.approx(0.66)
    assert pdist(points).min() > 0.45
    # Around one centre, four points settle on a regular tetrahedron.
    edges = pdist(spread_kernel_points(5)[1:])
    np.testing.assert_allclose(edges, 0.66 * math.sqrt(8 / 3), rtol=1e-3)
    torch.manual_seed(0)
    placed = numbers(place_kernel_points(20, radius=2)) / 2
    np.testing.assert_allclose(pdist(placed), pdist(points), atol=0.06)
    np.testing.assert_allclose(placed[:, 2], points[:, 2], atol=0.04)


@pytest.mark.parametrize("strided", [False, True])
def test_the_dense_twins_equal_the_kernels(strided):
    torch.manual_seed(0)
    around = build_pyramid(random_clouds(3, 60), P2SResLNetConfig(**TINY)).around[0, strided]
    assert (around.indices < 0).any()
    features = torch.randn(2, len(around.points), 3, requires_grad=True)
    arguments = features, place_kernel_points(20, 0.4), 0.19
    sums = around.kernel_point_sum(*arguments), around.dense_kernel_point_sum(*arguments)
    torch.testing.assert_close(*sums)
    gradient = torch.randn_like(sums[0])
    torch.testing.assert_close(*(torch.autograd.grad(each, features, gradient) for each in sums))
    for mean in (False, True):
        pooled = pool_neighbours(features.detach(), around.indices, mean)
        torch.testing.assert_close(pooled, around.pool(features, mean))


@needs_gpu
@pytest.mark.parametrize("coarse", [False, True])
def test_the_gpu_builds_the_pyramid_that_the_host_does(coarse):
    clouds = torch.rand(3, 70, 4, generator=torch.manual_seed(0)) - 0.5
    if coarse:  # ties at the neighbours' limit, and points on the walls of cells
        clouds = (clouds * 8).round() / 8
    config = P2SResLNetConfig(**TINY | {"cell": 0.25})
    ours, host = build_pyramid(clouds.cuda(), config), build_pyramid(clouds, config)
    assert torch.equal(ours.values.cpu(), host.values)
    assert torch.equal(ours.owners.cpu(), host.owners)
    for place, (points, _, indices) in ours.around.items():
        assert torch.equal(points.cpu(), host.around[place].points)
        assert torch.equal(indices.sort().values.cpu(), host.around[place].indices.sort().values)


@needs_gpu
@pytest.mark.parametrize("width", [3, 70])
def test_the_gpu_aggregates_as_the_host_does(width):
    torch.manual_seed(0)
    config = P2SResLNetConfig(**TINY | {"neighbours": 21, "cell": 0.3})
    around = build_pyramid(random_clouds(2, 60), config).around[0, True]
    features, kernel = (
        torch.randn(2, len(around.points), width).round(),
        place_kernel_points(20, 0.7),
    )

    def outcome(around, features, kernel):
        features = features.clone().requires_grad_()
        results = around.kernel_point_sum(features, kernel, 0.35), around.pool(features, False)
        grads = [torch.autograd.grad(each.sin().sum(), features)[0] for each in results]
        return [each.cpu() for each in (*results, *grads)]

    ours = outcome(Neighbourhood(*(each.cuda() for each in around)), features.cuda(), kernel.cuda())
    torch.testing.assert_close(ours, outcome(around, features, kernel), rtol=1e-4, atol=1e-4)


@every_device
def test_pooling_neighbours_keeps_a_nan(device):
    features = torch.tensor([[[1.0, 1.0], [torch.nan, 3.0], [2.0, 2.0]]], device=device)
    points, indices = torch.zeros(3, 3), torch.tensor([[0, 1, 2], [0, 2, -1]], dtype=torch.int32)
    around = Neighbourhood(*(each.to(device) for each in (points, points[:2], indices)))
    assert around.pool(features, mean=False).nan_to_num(-1).tolist() == [[[-1, 3], [2, 2]]]


def test_every_weight_gets_a_gradient():
    torch.manual_seed(0)
    network = P2SResLNet(P2SResLNetConfig(**TINY), 3, 5)
    network(random_clouds(4, 100)).square().sum().backward()
    assert not [name for name, value in network.named_parameters() if not value.grad.any()]
