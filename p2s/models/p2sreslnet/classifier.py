"""P2SResLNet, its non-spiking baseline KPConv, and the conversion of that baseline to spikes."""

import torch
from torch import Tensor, nn

from p2s.errors import ModelError
from p2s.models.layers import repeat_steps
from p2s.models.network import Network
from p2s.models.p2sreslnet.blocks import Block, Stem
from p2s.models.p2sreslnet.config import LEAK, P2SResLNetConfig
from p2s.models.p2sreslnet.pyramid import build_pyramid


class Head(nn.Module):
    """Equations 11 to 14: class scores [B, classes] from the last block's output [T, n, width]."""

    def __init__(self, config: P2SResLNetConfig, width: int, classes: int) -> None:
        super().__init__()
        self.config = config
        self.neuron = config.make_neuron() if config.head.startswith("if") else nn.Identity()
        self.classify = nn.Sequential()
        if config.hidden:
            self.classify.append(nn.Linear(width, config.hidden)).append(nn.LeakyReLU(LEAK))
        self.classify.append(nn.Linear(config.hidden or width, classes))

    def forward(self, output: Tensor, owners: Tensor, batch: int) -> Tensor:
        if self.config.decoding == "membrane" and self.config.head.startswith("if"):
            output = repeat_steps(output.mean(dim=0), self.config.steps)
        output = self.neuron(output)
        if self.config.head.endswith("fc"):
            return self.classify(_average(output, owners, batch))
        return _average(self.classify(output), owners, batch)


def _average(values: Tensor, owners: Tensor, batch: int) -> Tensor:
    """The mean of `values` [T, n, C] over time and over each cloud's points."""
    members = (owners == torch.arange(batch, device=owners.device).unsqueeze(1)).to(values.dtype)
    return members @ values.mean(dim=0) / members.sum(dim=1, keepdim=True)


class P2SResLNet(Network):
    config_type = P2SResLNetConfig
    ragged = True

    def __init__(self, config: P2SResLNetConfig, channels: int, classes: int) -> None:
        super().__init__(config, channels, classes)
        self.stem = Stem(config, channels)
        self.blocks = nn.ModuleList()
        width = config.width
        for count, (level, strided) in enumerate(config.layout, start=1):
            # A level's first block of its own doubles the width, or else the one that leads to it.
            outputs = config.width << (level + 1 + (strided and config.depth == 1))
            fires = count < len(config.layout) or config.decoding == "spike"
            self.blocks.append(Block(config, width, outputs, level, strided, fires))
            width = outputs
        self.head = Head(config, width, classes)

    def forward(self, clouds: Tensor) -> Tensor:
        values, around, owners = build_pyramid(clouds, self.config)
        features = self.stem(values, around[0, False])
        for block, place in zip(self.blocks, self.config.layout, strict=True):
            features = block(features, around[place])
        return self.head(features, owners, clouds.shape[0])


def convert_to_spikes(kpconv: P2SResLNet, steps: int = 40) -> P2SResLNet:
    """The paper's KPConv-SNN: no biases, IF neurons, mean pooling, and no retraining."""
    if kpconv.config.neuron != "leaky_relu":
        raise ModelError('this network spikes already; convert one with neuron = "leaky_relu"')
    changes = {"neuron": "if", "pooling": "mean", "steps": steps}
    config = P2SResLNetConfig.model_validate(kpconv.config.model_dump() | changes)
    converted = P2SResLNet(config, kpconv.channels, kpconv.classes)
    converted.load_state_dict(
        {
            name: torch.zeros_like(value) if name.endswith("bias") else value
            for name, value in kpconv.state_dict().items()
        }
    )
    return converted.train(kpconv.training)
