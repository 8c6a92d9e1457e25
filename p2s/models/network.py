"""What the trainer, the checkpoints and the compiler need to know of a network."""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict
from torch import nn


class Config(BaseModel):
    """A network's settings: the `[network]` table of a recipe."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Network(nn.Module):
    """Maps prepared clouds [B, N, channels] to scores: [B, classes], or [B, N, classes].

    A part segmenter, whose `categories` is not zero, also takes each cloud's category, one-hot.
    A `ragged` network has point counts that differ between clouds, so no CUDA graph holds it.
    """

    config_type: ClassVar[type[Config]]
    task: ClassVar[Literal["classify", "segment"]] = "classify"
    ragged: ClassVar[bool] = False
    categories: int = 0

    def __init__(self, config: Any, channels: int, classes: int) -> None:
        super().__init__()
        self.config, self.channels, self.classes = config, channels, classes
