"""SpikeNet for segmentation: of objects' parts given their category, or of scenes without one."""

import torch
from torch import Tensor, nn

from p2s.errors import ModelError
from p2s.models.geometry import gather, nearest
from p2s.models.layers import LinearNorm
from p2s.models.network import Network
from p2s.models.spikenet.blocks import SpikingConv, conv, make_block, two_residual_layers
from p2s.models.spikenet.config import SegmenterConfig
from p2s.models.spikenet.encoder import Encoder, Level


def interpolate(coarse: Level, points: Tensor) -> Tensor:
    """Features at `points`, from the three nearest coarse points by inverse squared distance."""
    closest = nearest(coarse.points, points, min(3, coarse.points.shape[1]))
    offsets = gather(coarse.points, closest) - points.unsqueeze(-2)
    weights = 1 / (offsets.square().sum(dim=-1, keepdim=True) + 1e-8)
    return (gather(coarse.features, closest) * (weights / weights.sum(-2, keepdim=True))).sum(-2)


class DecoderStep(nn.Module):
    """Carries coarse features to the next finer level, and joins that level's own."""

    def __init__(self, config: SegmenterConfig, inputs: int, width: int) -> None:
        super().__init__()
        if config.decoder == "ann":
            layers = [conv(inputs, width), conv(width, width), conv(width, width)]
        elif config.decoder == "svmt":
            layers = [SpikingConv(config, inputs, width), make_block("svmt", config, width)]
        else:
            layers = [SpikingConv(config, inputs, width), *two_residual_layers(config, width)]
        self.layers = nn.Sequential(*layers)

    def forward(self, coarse: Level, skip: Level) -> Level:
        joined = torch.cat([skip.features, interpolate(coarse, skip.points)], dim=-1)
        return Level(skip.points, self.layers(joined))


class GlobalContext(nn.Module):
    """One vector for the cloud, from the maxima of every level's features, deepest first."""

    def __init__(self, config: SegmenterConfig) -> None:
        super().__init__()
        widths = config.widths[::-1]
        self.levels = nn.ModuleList(SpikingConv(config, each, config.width) for each in widths)
        self.join = SpikingConv(config, len(widths) * config.width, config.width)

    def forward(self, levels: list[Level]) -> Tensor:
        pairs = zip(self.levels, reversed(levels), strict=True)
        maxima = [layer(level.features).amax(dim=-2) for layer, level in pairs]
        return self.join(torch.cat(maxima, dim=-1))


class SpikeNetSegmenter(Network):
    config_type = SegmenterConfig
    task = "segment"

    def __init__(self, config: SegmenterConfig, channels: int, classes: int) -> None:
        super().__init__(config, channels, classes)
        self.categories = config.categories
        self.encoder = Encoder(config, channels)
        self.decoder = nn.ModuleList()
        *skips, coarse = config.widths
        for skip in reversed(skips):
            width = max(skip, 2 * config.width)
            self.decoder.append(DecoderStep(config, skip + coarse, width))
            coarse = width
        self.context = GlobalContext(config)
        if self.categories:
            self.category = nn.Sequential(
                SpikingConv(config, self.categories, config.width),
                SpikingConv(config, config.width, config.width),
            )
        self.head = nn.Sequential(
            LinearNorm(coarse + config.width * (2 if self.categories else 1), coarse),
            nn.Dropout(config.dropout),
            nn.Linear(coarse, classes, bias=False),
        )

    def forward(self, clouds: Tensor, category: Tensor | None = None) -> Tensor:
        if self.categories and category is None:
            raise ModelError(
                f"this segmenter also takes categories, one-hot [B, {self.categories}]"
            )
        enter, leave = self.config.enter_network, self.config.leave_network
        embedding, *stages = self.encoder(clouds)
        levels = [Level(embedding.points, enter(embedding.features)), *stages]
        decoded = levels[-1]
        for step, skip in zip(self.decoder, reversed(levels[:-1]), strict=True):
            decoded = step(decoded, skip)
        by_cloud = [self.context(levels)]
        if self.categories:
            by_cloud.append(self.category(enter(category)))
        shared = leave(torch.cat(by_cloud, dim=-1)).unsqueeze(1).expand(-1, clouds.shape[1], -1)
        return self.head(torch.cat([leave(decoded.features), shared], dim=-1))
