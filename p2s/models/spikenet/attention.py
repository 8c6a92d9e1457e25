"""The spiking vector mask transformer, and the two attentions that the paper compares it with."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from p2s.models.layers import LinearNorm
from p2s.models.spikenet.config import EncoderConfig

POINTS, CHANNELS = -2, -1
SELF_ATTENTION_SCALE = 0.125
OPERATORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "difference": torch.sub,
    "sum": torch.add,
    "product": torch.mul,
    "quotient": lambda query, key: query / key.clamp(min=1e-6),
}


def _mask(neuron: nn.Module, spikes: Tensor, axis: int) -> Tensor:
    mask = neuron(spikes.sum(axis, keepdim=True))
    # Autocast sums in float32, which would spread to all that follows.
    return mask if mask.dtype == spikes.dtype else mask.to(spikes.dtype)


class LBS(nn.Module):
    """Linear map, batch norm, spikes."""

    def __init__(self, config: EncoderConfig, width: int) -> None:
        super().__init__()
        self.map, self.neuron = LinearNorm(width, width), config.make_neuron()

    def forward(self, spikes: Tensor) -> Tensor:
        return self.map(spikes, self.neuron)


class VectorAttention(nn.Module):
    """`SN(τ(Q, K))`, masked by one bit a point (N) or one bit a channel (C): equations 5 to 11."""

    def __init__(self, config: EncoderConfig, width: int, mask: str) -> None:
        super().__init__()
        self.query, self.key, self.value = (LBS(config, width) for _ in range(3))
        self.relation, self.mask = config.make_neuron(), config.make_neuron()
        self.operator = OPERATORS[config.operator]
        self.summed_axis = CHANNELS if mask == "N" else POINTS

    def forward(self, spikes: Tensor) -> Tensor:
        relation = self.relation(self.operator(self.query(spikes), self.key(spikes)))
        return relation * _mask(self.mask, self.value(spikes), self.summed_axis)


class TokenAttention(nn.Module):
    """QKFormer's `K · SN(Σ Q over channels)`."""

    def __init__(self, config: EncoderConfig, width: int) -> None:
        super().__init__()
        self.query, self.key = (LBS(config, width) for _ in range(2))
        self.mask = config.make_neuron()

    def forward(self, spikes: Tensor) -> Tensor:
        return self.key(spikes) * _mask(self.mask, self.query(spikes), CHANNELS)


class SelfAttention(nn.Module):
    """Spikformer's `SN(0.125 · Q Kᵀ V)`, with one head."""

    def __init__(self, config: EncoderConfig, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (LBS(config, width) for _ in range(3))
        self.neuron = config.make_neuron()

    def forward(self, spikes: Tensor) -> Tensor:
        overlaps = self.query(spikes) @ self.key(spikes).transpose(POINTS, CHANNELS)
        return self.neuron(overlaps @ self.value(spikes) * SELF_ATTENTION_SCALE)


class SVMT(nn.Module):
    """Offset attention on spikes: equations 3 to 7."""

    def __init__(self, config: EncoderConfig, width: int, mask: str) -> None:
        super().__init__()
        self.config = config
        self.neuron = config.make_neuron()
        self.attention: nn.Module
        if config.attention == "vector":
            self.attention = VectorAttention(config, width, mask)
        elif config.attention == "token":
            self.attention = TokenAttention(config, width)
        else:
            self.attention = SelfAttention(config, width)
        self.offset = config.make_neuron()
        self.map = LinearNorm(width, width)

    def forward(self, features: Tensor) -> Tensor:
        spikes = self.neuron(self.config.enter_block(features))
        offsets = self.offset(spikes - self.attention(spikes))
        shortcut = spikes if self.config.preset == "paper" else features
        if self.training and self.config.keeps_time:
            return self.map(offsets, shortcut)
        return shortcut + self.config.leave_block(self.map(offsets))
