import math

import numpy as np
import pytest
import torch
from paper_equations import (
    bn,
    cb,
    closest,
    farthest,
    fc,
    lively,
    numbers,
    random_clouds,
    rep,
    sn,
)
from pydantic import ValidationError

from p2s.errors import ModelError
from p2s.models.spikenet import SegmenterConfig, SpikeNet, SpikeNetConfig, SpikeNetSegmenter
from p2s.models.spikenet.attention import SVMT
from p2s.models.spikenet.blocks import make_block
from p2s.training.recipe import load_recipe
from p2s.training.starting import untrained_model

TINY = {"width": 3, "stages": 2, "centres": 8, "reduction": 2, "neighbours": 4}
PRESETS = ["paper", "released"]


class Equations:
    """SpikeNet as the paper and, for `released`, its authors' code define it."""

    def __init__(self, config):
        self.config, self.released = config, config.preset == "released"

    def sn(self, x):
        return sn(x, self.config.threshold, leaky=self.config.neuron == "lif")

    def rep(self, x):
        return rep(x, self.config.steps) if self.released else x

    def mean(self, x):
        return x.mean(axis=0) if self.released else x

    def u(self, layers, x):
        x = self.rep(x)
        for layer in layers.maps:
            x = cb(layer, self.sn(x))
        return self.mean(x)

    def residuals(self, layers, x):
        if self.released or self.config.residual == "plain":
            (both,) = layers
            assert len(both.maps) == 2
            return x + self.u(both, x)
        y1 = self.u(layers[0], x) + x
        return self.u(layers[1], y1) + y1

    def dssr(self, block, x):
        shortcut = x if self.released and self.config.residual == "dssr" else 0
        return self.residuals(block[1:], shortcut + self.u(block[0], x))

    def attention(self, weights, s, mask):
        """For spikes [T, points, channels]."""
        q, k = self.sn(cb(weights.query.map, s)), self.sn(cb(weights.key.map, s))
        if self.config.attention == "token":
            return k * self.sn(q.sum(axis=2))[:, :, None]
        v = self.sn(cb(weights.value.map, s))
        e = np.zeros(s.shape)
        if self.config.attention == "self":
            for t, i, c in np.ndindex(s.shape):
                e[t, i, c] = sum(0.125 * (q[t, i] @ k[t, j]) * v[t, j, c] for j in range(len(v[t])))
            return self.sn(e)
        tau = {"difference": q - k, "sum": q + k, "product": q * k, "quotient": q / k.clip(1e-6)}
        a = self.sn(tau[self.config.operator])
        by_channel, by_point = self.sn(v.sum(axis=1)), self.sn(v.sum(axis=2))
        for t, i, c in np.ndindex(s.shape):
            e[t, i, c] = a[t, i, c] * (by_point[t, i] if mask == "N" else by_channel[t, c])
        return e

    def svmt(self, block, x, mask):
        s = self.sn(self.rep(x))
        if s.ndim == 3:
            e = self.attention(block.attention, s, mask)
        else:  # before pooling, each centre's neighbours attend to each other
            groups = [self.attention(block.attention, s[:, i], mask) for i in range(s.shape[1])]
            e = np.stack(groups, axis=1)
        return (x if self.released else s) + self.mean(cb(block.map, self.sn(s - e)))

    def block(self, name, block, x):
        if name == "svmt":
            for layer, mask in zip(block, self.config.mask, strict=True):
                x = self.svmt(layer, x, mask)
            return x
        if name == "conv":
            return cb(block[0], x).clip(0)
        return self.dssr(block, x) if name == "dssr" else self.u(block, x)

    def gam(self, weights, points, f, chosen):
        groups = [closest(points, points[i], self.config.neighbours) for i in chosen]
        pairs = zip(chosen, groups, strict=True)
        delta = np.array([[f[j] - f[i] for j in group] for i, group in pairs])
        s = math.sqrt(((delta - delta.mean()) ** 2).sum() / (delta.size - 1))
        affine = numbers(weights.scale) * delta / (s + 1e-5) + numbers(weights.shift)
        pairs = zip(chosen, affine, strict=True)
        return np.array([[np.concatenate([row, f[i]]) for row in rows] for i, rows in pairs])

    def encoder(self, encoder, cloud):
        points, f = cloud[:, :3], cb(encoder.embedding[0], cloud).clip(0)
        f = f if self.released else rep(f, self.config.steps)
        levels = [(points, f)]
        for stage, count in zip(encoder.stages, self.config.stage_points, strict=True):
            chosen = farthest(points, count)
            if self.released:
                x = self.gam(stage.group, points, f, chosen)
            else:
                x = np.stack([self.gam(stage.group, points, step, chosen) for step in f])
            x = self.block(self.config.blocks[0], stage.local, x).max(axis=-2)
            points, f = points[chosen], self.block(self.config.blocks[1], stage.pooled, x)
            levels.append((points, f))
        return levels

    def classify(self, network, cloud):
        f = self.encoder(network.encoder, cloud)[-1][1]
        x = (f if self.released else f.mean(axis=0)).max(axis=0)
        for start in range(0, len(network.head) - 1, 4):
            x = bn(network.head[start + 1], fc(network.head[start], x)).clip(0)
        return fc(network.head[-1], x)

    def decode(self, layers, x):
        if self.config.decoder == "ann":
            for layer in layers:
                x = cb(layer[0], x).clip(0)
            return x
        x = self.u(layers[0], x)
        if self.config.decoder == "svmt":
            return self.block("svmt", layers[1], x)
        return self.residuals(layers[1:], x)

    def segment(self, network, cloud, category=None):
        levels = self.encoder(network.encoder, cloud)
        coarse, f = levels[-1]
        for step, (points, skip) in zip(network.decoder, levels[-2::-1], strict=True):
            rows = []
            for point in points:
                near = closest(coarse, point, 3)
                w = np.array([1 / (math.dist(coarse[j], point) ** 2 + 1e-8) for j in near])
                rows.append(w / w.sum() @ f[..., near, :])
            joined = np.concatenate([skip, np.stack(rows, axis=-2)], axis=-1)
            coarse, f = points, self.decode(step.layers, joined)
        pairs = zip(network.context.levels, levels[::-1], strict=True)
        maxima = [self.u(layer, features).max(axis=-2) for layer, (_, features) in pairs]
        shared = self.u(network.context.join, np.concatenate(maxima, axis=-1))
        if category is not None:
            category = category if self.released else rep(category, self.config.steps)
            coded = self.u(network.category[1], self.u(network.category[0], category))
            shared = np.concatenate([shared, coded], axis=-1)
        if not self.released:
            f, shared = f.mean(axis=0), shared.mean(axis=0)
        x = np.array([np.concatenate([row, shared]) for row in f])
        return fc(network.head[2], cb(network.head[0], x))


def parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize("preset", PRESETS)
def test_parameter_counts_are_the_published_networks(preset):
    with torch.device("meta"):
        counts = [
            parameters(SpikeNet(SpikeNetConfig(preset=preset, stages=stages), 3, 40))
            for stages in (1, 2, 3, 4)
        ]
        segmenter = SpikeNetSegmenter(SegmenterConfig(preset=preset), 6, 50)
    assert counts == [326_120, 854_248, 2_828_008, 10_445_544]
    assert parameters(segmenter) == 11_754_624


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dssr", {}),
        ("dssr", {"residual": "plain"}),
        ("dssr", {"neuron": "lif", "threshold": 0.5}),
        ("spiking_conv", {"steps": 4}),
        ("conv", {}),
        *[("svmt", {"mask": mask}) for mask in ("C", "N", "NC", "CN")],
        *[("svmt", {"operator": operator}) for operator in ("sum", "product", "quotient")],
        *[("svmt", {"attention": attention}) for attention in ("token", "self")],
        ("svmt", {"threshold": 1.5, "steps": 4}),
    ],
    ids=str,
)
def test_a_block_follows_its_equations(preset, name, settings):
    config = SpikeNetConfig(preset=preset, **settings)
    shape = (config.steps, 6, 5, 4) if preset == "paper" else (6, 5, 4)
    x = torch.randn(shape, generator=torch.Generator().manual_seed(1)) + 0.8
    block = lively(lambda: make_block(name, config, 4), x)
    expected = Equations(config).block(name, block, numbers(x))
    np.testing.assert_allclose(numbers(block(x)), expected, atol=1e-4)


@pytest.mark.parametrize("mask", "NC")
def test_a_silent_value_layer_masks_the_attention(mask):
    x = torch.randn(3, 2, 6, 8, generator=torch.Generator().manual_seed(1)) + 1
    block = lively(lambda: SVMT(SpikeNetConfig(), 8, mask), x)
    assert block.attention(block.neuron(x)).any()
    torch.nn.init.constant_(block.attention.value.map.norm.bias, -100)
    assert not block.attention(block.neuron(x)).any()


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("blocks", [("dssr", "svmt"), ("svmt", "dssr")], ids="-".join)
def test_the_classifier_follows_the_equations(preset, blocks):
    config, clouds = SpikeNetConfig(preset=preset, blocks=blocks, **TINY), random_clouds(8, 20)
    network = lively(lambda: SpikeNet(config, 3, 5), clouds)
    scores = numbers(network(clouds[:2]))
    expected = [Equations(config).classify(network, numbers(cloud)) for cloud in clouds[:2]]
    np.testing.assert_allclose(scores, expected, atol=1e-3)
    assert np.abs(scores[0] - scores[1]).max() > 0.05


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(("decoder", "categories"), [("dssr", 3), ("svmt", 0), ("ann", 3)])
def test_the_segmenter_follows_the_equations(preset, decoder, categories):
    config = SegmenterConfig(preset=preset, decoder=decoder, categories=categories, **TINY)
    inputs = [random_clouds(6, 20, channels=6), *[torch.eye(3).repeat(2, 1)] * bool(categories)]
    network = lively(lambda: SpikeNetSegmenter(config, 6, 4), *inputs)
    expected = Equations(config).segment(network, *(numbers(batch[1]) for batch in inputs))
    np.testing.assert_allclose(numbers(network(*inputs)[1]), expected, atol=1e-3)


@pytest.mark.parametrize("preset", PRESETS)
def test_results_ignore_point_order_and_the_rest_of_the_batch(preset):
    config, clouds = SegmenterConfig(preset=preset, categories=0, **TINY), random_clouds(4, 40)
    network = lively(lambda: SpikeNetSegmenter(config, 3, 4), clouds)
    order = torch.randperm(40)
    torch.testing.assert_close(network(clouds[2:3, order]), network(clouds)[2:3, order])


@pytest.mark.parametrize("preset", PRESETS)
def test_every_weight_gets_a_gradient(preset):
    torch.manual_seed(0)
    network = SpikeNetSegmenter(SegmenterConfig(preset=preset, **TINY | {"width": 8}), 3, 4)
    network(random_clouds(8, 40), torch.eye(16)[:8]).square().sum().backward()
    assert not [name for name, value in network.named_parameters() if not value.grad.any()]


def test_an_untrained_context_that_saturates_is_not_amplified():
    network = untrained_model(load_recipe("spikenet-small-s3dis")).network
    assert network.context.join.maps[0].norm.running_var.min() > 1e-5


def test_a_part_segmenter_needs_its_category():
    with pytest.raises(ModelError, match=r"one-hot \[B, 16\]"):
        SpikeNetSegmenter(SegmenterConfig(**TINY), 3, 4)(random_clouds(2, 20))


def test_too_few_points_are_refused():
    with pytest.raises(ValidationError, match=r"\[32, 16, 8, 4\] points, and each needs 24"):
        SpikeNetConfig(centres=32)
    with pytest.raises(ModelError, match="clouds of 6 points, and its first stage needs 8"):
        SpikeNet(SpikeNetConfig(**TINY), 3, 5)(random_clouds(2, 6))
