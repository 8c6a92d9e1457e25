"""P2SResLNet's settings. The defaults are the published network; the rest are its ablations."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import nn

from p2s.models.network import Config
from p2s.models.neurons import IF
from p2s.models.surrogates import SurrogateName

LEAK = 0.1
"""The slope of KPConv's LeakyReLU."""


class P2SResLNetConfig(Config):
    """A stem of `width` channels and one block are followed by `stages` groups of `depth` blocks.

    `cell` is the finest grid's, and doubles with each group. At most `neighbours` points of each
    ball count, the nearest. `head` lists its operations in the order that they apply, and `hidden`
    is the width of its hidden layer, if any.
    """

    width: int = Field(default=32, ge=2)
    stages: int = Field(default=4, ge=1, le=8)
    depth: PositiveInt = 3
    kernel_points: int = Field(default=20, ge=2, le=128)
    cell: PositiveFloat = 0.06
    neighbours: PositiveInt = 40
    steps: PositiveInt = 1
    threshold: PositiveFloat = 1.0
    neuron: Literal["if", "leaky_relu"] = "if"
    surrogate: SurrogateName = "arctan"
    block: Literal["A", "B"] = "B"
    connection: Literal["add", "and", "iand"] = "add"
    pooling: Literal["max", "mean"] = "max"
    decoding: Literal["membrane", "spike"] = "membrane"
    head: Literal["avg_fc", "fc_avg", "if_avg_fc", "if_fc_avg"] = "avg_fc"
    hidden: NonNegativeInt = 0

    @property
    def layout(self) -> list[tuple[int, bool]]:
        """For each block, the level that it reads and whether it strides to the next."""
        blocks = [(0, False)]
        for level in range(self.stages):
            blocks += [(level, True), *[(level + 1, False)] * (self.depth - 1)]
        return blocks

    def radius(self, level: int) -> float:
        return 2.5 * self.cell * 2**level

    def make_neuron(self) -> nn.Module:
        return IF(self.threshold, self.surrogate) if self.neuron == "if" else nn.LeakyReLU(LEAK)
