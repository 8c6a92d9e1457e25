"""SpikeNet's settings. The defaults are the published network; the rest are its ablations."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from p2s.models.layers import repeat_steps
from p2s.models.network import Config
from p2s.models.neurons import IF, LIF
from p2s.models.surrogates import SurrogateName

BlockName = Literal["dssr", "svmt", "spiking_conv", "conv"]


class EncoderConfig(Config):
    """The `paper` preset follows the paper's equations, and `released` its authors' code.

    Stage i, from 0, has `width · 2^(i + 1)` channels and `centres / reduction^i` points.
    `blocks` are those before and after pooling. Two masks stack two attention blocks.
    """

    preset: Literal["paper", "released"] = "paper"
    width: PositiveInt = 64
    stages: int = Field(default=4, ge=1, le=8)
    centres: PositiveInt = 512
    reduction: PositiveInt = 2
    neighbours: int = Field(default=24, ge=2)
    steps: PositiveInt = 3
    threshold: PositiveFloat = 1.0
    neuron: Literal["if", "lif"] = "if"
    surrogate: SurrogateName = "arctan"
    blocks: tuple[BlockName, BlockName] = ("dssr", "svmt")
    residual: Literal["dssr", "plain"] = "dssr"
    attention: Literal["vector", "token", "self"] = "vector"
    operator: Literal["difference", "sum", "product", "quotient"] = "difference"
    mask: Literal["C", "N", "NC", "CN"] = "C"
    dropout: float = Field(default=0.5, ge=0, lt=1)

    @model_validator(mode="after")
    def _stages_have_enough_points(self) -> "EncoderConfig":
        counts = self.stage_points
        if counts[-1] < 1 or min(counts[:-1], default=self.neighbours) < self.neighbours:
            raise ValueError(
                f"the stages would have {counts} points, and each needs {self.neighbours} "
                "neighbours from the one before; raise centres, or lower stages or neighbours"
            )
        return self

    @property
    def stage_points(self) -> list[int]:
        return [self.centres // self.reduction**stage for stage in range(self.stages)]

    @property
    def widths(self) -> list[int]:
        """The channels of the embedding, and then of each stage."""
        return [self.width << level for level in range(self.stages + 1)]

    @property
    def keeps_time(self) -> bool:
        """Whether the features between blocks have a time axis."""
        return self.preset == "paper"

    def make_neuron(self) -> LIF:
        return {"if": IF, "lif": LIF}[self.neuron](self.threshold, self.surrogate)

    def enter_network(self, features: Tensor) -> Tensor:
        return repeat_steps(features, self.steps) if self.keeps_time else features

    def leave_network(self, features: Tensor) -> Tensor:
        return features.mean(0) if self.keeps_time else features

    def enter_block(self, features: Tensor) -> Tensor:
        return features if self.keeps_time else repeat_steps(features, self.steps)

    def leave_block(self, features: Tensor) -> Tensor:
        return features if self.keeps_time else features.mean(0)


class SpikeNetConfig(EncoderConfig):
    """`head` lists the widths of the classifier's hidden layers."""

    head: tuple[PositiveInt, ...] = (512, 256)


class SegmenterConfig(EncoderConfig):
    """`categories` counts the kinds of object whose parts are labelled. Scenes have none."""

    reduction: PositiveInt = 4
    neighbours: int = Field(default=32, ge=2)
    decoder: Literal["dssr", "svmt", "ann"] = "dssr"
    categories: NonNegativeInt = 16
