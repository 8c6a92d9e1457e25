"""SpikeNet's encoder: an embedding, then stages that each group, transform and pool."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from p2s.errors import ModelError
from p2s.models import fused
from p2s.models.fused import has_hooks, runs_as
from p2s.models.fused.grouping import Group
from p2s.models.fused.membrane import max_pool
from p2s.models.geometry import farthest_points, gather, group_affine, nearest
from p2s.models.opaque import exporting
from p2s.models.spikenet.blocks import DSSR, conv, make_block
from p2s.models.spikenet.config import EncoderConfig

EPSILON = 1e-5


class Level(NamedTuple):
    """Points [B, N, 3] and their features [..., B, N, C]."""

    points: Tensor
    features: Tensor


class GAM(nn.Module):
    """PointMLP's geometric affine module. It gives features [..., B, centres, neighbours, 2C]."""

    def __init__(self, width: int, centres: int, neighbours: int) -> None:
        super().__init__()
        self.centres, self.neighbours = centres, neighbours
        self.scale = nn.Parameter(torch.ones(width))
        self.shift = nn.Parameter(torch.zeros(width))

    def forward(self, level: Level) -> Level:
        if self.training and fused.takes(level.features):
            timed = level.features.dim() == 4
            centres, grouped = self.fire(
                level, len(level.features) if timed else 1, fused.NO_NEURON
            )
            return Level(centres, grouped if timed else grouped.squeeze(0))
        centres, chosen, near = self._choose(level.points)
        if exporting():
            arguments = level.features, chosen, near, self.scale, self.shift, EPSILON
            return Level(centres, group_affine(*arguments))
        own = gather(level.features, chosen).unsqueeze(-2)
        offsets = gather(level.features, near) - own
        deviation = offsets.std(dim=(-3, -2, -1), keepdim=True)
        gain = (self.scale / (deviation + EPSILON)).type_as(offsets)
        affine = offsets * gain + self.shift.type_as(offsets)
        return Level(centres, torch.cat([affine, own.expand_as(affine)], dim=-1))

    def fire(self, level: Level, steps: int, dynamics: fused.Dynamics) -> Level:
        """The spikes of neurons on this module's output, from one kernel."""
        centres, *indices = self._choose(level.points)
        features = level.features.reshape(-1, *level.features.shape[-3:])
        arguments = features, self.scale, self.shift, *indices, EPSILON, steps, dynamics
        return Level(centres, Group.apply(*arguments))

    def _choose(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        chosen = farthest_points(points, self.centres)
        centres = gather(points, chosen)
        return centres, chosen, nearest(points, centres, self.neighbours)


class Stage(nn.Module):
    """Equation 12. The first stage groups the embedding before it is repeated over time."""

    def __init__(self, config: EncoderConfig, width: int, centres: int, first: bool) -> None:
        super().__init__()
        self.config, self.first = config, first
        self.group = GAM(width, centres, config.neighbours)
        self.local, self.pooled = (make_block(name, config, 2 * width) for name in config.blocks)

    def forward(self, level: Level) -> Level:
        local: Any = self.local
        fuses = runs_as(self.group, GAM) and runs_as(local, DSSR) and local.fuses(level.features)
        if fuses and not has_hooks(self.group, local):
            centres, spikes = self.group.fire(level, self.config.steps, local.neurons[0].dynamics)
            return Level(centres, self.pooled(local.pool(spikes)))
        centres, grouped = self.group(level)
        if self.first:
            grouped = self.config.enter_network(grouped)
        return Level(centres, self.pooled(max_pool(local(grouped))))


class Encoder(nn.Module):
    """Gives the embedding, which has no time axis, and then each stage's output."""

    def __init__(self, config: EncoderConfig, channels: int) -> None:
        super().__init__()
        self.fewest_points = max(config.centres, config.neighbours)
        self.embedding = conv(channels, config.width)
        self.stages = nn.ModuleList(
            Stage(config, config.widths[index], centres, first=index == 0)
            for index, centres in enumerate(config.stage_points)
        )

    def forward(self, clouds: Tensor) -> list[Level]:
        if clouds.shape[1] < self.fewest_points:
            raise ModelError(
                f"SpikeNet got clouds of {clouds.shape[1]} points, and its first stage needs "
                f"{self.fewest_points}; sample more points, or lower centres and neighbours"
            )
        levels = [Level(clouds[..., :3], self.embedding(clouds))]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        return levels
