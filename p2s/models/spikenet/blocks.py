"""SpikeNet's blocks. Features are [..., points, channels], time first where the preset keeps it."""

from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from p2s.models.fused import runs_as
from p2s.models.layers import LinearNorm, chain_fuses, fire_chain
from p2s.models.spikenet.attention import SVMT
from p2s.models.spikenet.config import BlockName, EncoderConfig


class SpikingConv(nn.Module):
    """Fire, map and normalise, once for each step from one of `widths` to the next."""

    def __init__(self, config: EncoderConfig, *widths: int) -> None:
        super().__init__()
        self.config = config
        self.neurons = nn.ModuleList(config.make_neuron() for _ in widths[1:])
        self.maps = nn.ModuleList(LinearNorm(*pair) for pair in pairwise(widths))

    def forward(self, features: Tensor) -> Tensor:
        return self._layers(features, None)

    def _layers(self, features: Tensor, shortcut: Tensor | None) -> Tensor:
        first, *following = self.neurons
        features = first(self.config.enter_block(features))
        for linear, then in zip(self.maps, [*following, shortcut], strict=True):
            features = linear(features, then)
        return self.config.leave_block(features)


class Residual(SpikingConv):
    """A membrane shortcut around `depth` spiking layers."""

    def __init__(self, config: EncoderConfig, width: int, depth: int) -> None:
        super().__init__(config, *[width] * (depth + 1))

    def forward(self, features: Tensor) -> Tensor:
        if self.training and self.config.keeps_time:
            return self._layers(features, shortcut=features)
        return features + super().forward(features)


def conv(inputs: int, outputs: int) -> nn.Module:
    """Conv-BN-ReLU, which does not spike."""
    return nn.Sequential(LinearNorm(inputs, outputs), nn.ReLU())


def two_residual_layers(config: EncoderConfig, width: int) -> list[nn.Module]:
    """A shortcut around each layer (equations 1 and 2), or one around both (equation 27)."""
    if config.preset == "paper" and config.residual == "dssr":
        return [Residual(config, width, 1), Residual(config, width, 1)]
    return [Residual(config, width, 2)]


class DSSR(nn.Sequential):
    """Equations 1 and 2 after a spiking layer: three layers that each add to one membrane."""

    @property
    def neurons(self) -> list[Any]:
        return [block.get_submodule("neurons.0") for block in self]

    @property
    def maps(self) -> list[Any]:
        return [block.get_submodule("maps.0") for block in self]

    def fuses(self, values: Tensor) -> bool:
        """Whether `pool` applies: one layer, then shortcuts around one layer each."""
        blocks: list[Any] = list(self)
        as_built = len(blocks) > 0 and all(
            runs_as(block, Residual if index else SpikingConv) and len(block.maps) == 1
            for index, block in enumerate(blocks)
        )
        return as_built and chain_fuses(self.maps, self.neurons, values)

    def pool(self, spikes: Tensor) -> Tensor:
        """The output's maximum over points, given the first neurons' spikes. For training."""
        *maps, last = self.maps
        spikes, membrane = fire_chain(maps, self.neurons[1:], spikes)
        return membrane.pool(last.mix(spikes), last.norm)


def dssr(config: EncoderConfig, width: int) -> nn.Module:
    """The dynamic sparse spiking residual, with the third layer that the published sizes imply."""
    if config.preset == "paper" and config.residual == "dssr":
        return DSSR(SpikingConv(config, width, width), *two_residual_layers(config, width))
    has_shortcut = config.preset == "released" and config.residual == "dssr"
    first = Residual(config, width, 1) if has_shortcut else SpikingConv(config, width, width)
    return nn.Sequential(first, *two_residual_layers(config, width))


def make_block(name: BlockName, config: EncoderConfig, width: int) -> nn.Module:
    match name:
        case "dssr":
            return dssr(config, width)
        case "svmt":
            return nn.Sequential(*(SVMT(config, width, mask) for mask in config.mask))
        case "spiking_conv":
            return SpikingConv(config, width, width)
        case "conv":
            return conv(width, width)
