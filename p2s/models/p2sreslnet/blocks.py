"""P2SResLNet's stem and its spiking residual block. Features are [T, points, channels]."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from p2s.models.layers import LinearNorm, repeat_steps
from p2s.models.p2sreslnet.config import P2SResLNetConfig
from p2s.models.p2sreslnet.kernel_points import KPConv
from p2s.models.p2sreslnet.operators import Neighbourhood

CONNECTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "and": torch.mul,
    "iand": lambda main, shortcut: (1 - main) * shortcut,
}


class Stem(nn.Module):
    """Turns points [n, channels] and a constant 1 into spikes."""

    def __init__(self, config: P2SResLNetConfig, channels: int) -> None:
        super().__init__()
        self.steps = config.steps
        self.conv = KPConv(channels + 1, config.width, config.kernel_points, config.radius(0))
        self.neuron = config.make_neuron()

    def forward(self, values: Tensor, around: Neighbourhood) -> Tensor:
        values = nn.functional.pad(values, (0, 1), value=1.0)
        current = self.conv(values.unsqueeze(0), around).squeeze(0)
        return self.neuron(repeat_steps(current, self.steps))


class Block(nn.Module):
    """A bottleneck on the points of `level`: equation 9 (block A) or 10 (block B).

    A `strided` block answers at the next level's points. Unless it `fires`, it gives the current
    that its last neurons would receive, for membrane decoding.
    """

    def __init__(
        self,
        config: P2SResLNetConfig,
        inputs: int,
        outputs: int,
        level: int,
        strided: bool = False,
        fires: bool = True,
    ) -> None:
        super().__init__()
        self.config, self.strided, self.fires = config, strided, fires
        narrow = outputs // 4
        self.narrow, self.narrow_neuron = LinearNorm(inputs, narrow), config.make_neuron()
        self.conv = KPConv(narrow, narrow, config.kernel_points, config.radius(level))
        self.conv_neuron = config.make_neuron()
        self.widen = LinearNorm(narrow, outputs)
        self.shortcut = LinearNorm(inputs, outputs) if inputs != outputs else nn.Identity()
        if fires:
            self.neuron = config.make_neuron()
        if fires and config.block == "B":
            self.shortcut_neuron = config.make_neuron()

    def forward(self, spikes: Tensor, around: Neighbourhood) -> Tensor:
        inner = self.conv(self.narrow(spikes, self.narrow_neuron), around, self.conv_neuron)
        if self.strided:
            spikes = around.pool(spikes, mean=self.config.pooling == "mean")
        shortcut = self.shortcut(spikes)
        if self.fires and self.config.block == "B":
            connect = CONNECTIONS[self.config.connection]
            return connect(self.widen(inner, self.neuron), self.shortcut_neuron(shortcut))
        current = self.widen(inner) + shortcut
        return self.neuron(current) if self.fires else current
