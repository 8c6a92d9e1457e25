"""Stand-ins for a spike's derivative, as functions of the voltage's excess over the threshold.

Each has unit area and peaks at 1.
"""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor


def slayer(excess: Tensor) -> Tensor:
    """SLAYER's exponential, with a time constant of one half."""
    return torch.exp(-2 * excess.abs())


def arctan(excess: Tensor) -> Tensor:
    """The slope of an arctangent, with SpikingJelly's α = 2."""
    return 1 / (1 + (math.pi * excess) ** 2)


def sigmoid(excess: Tensor) -> Tensor:
    """The slope of a sigmoid, with SpikingJelly's α = 4."""
    smooth = torch.sigmoid(4 * excess)
    return 4 * smooth * (1 - smooth)


SurrogateName = Literal["slayer", "arctan", "sigmoid"]
SURROGATES: dict[SurrogateName, Callable[[Tensor], Tensor]] = {
    "slayer": slayer,
    "arctan": arctan,
    "sigmoid": sigmoid,
}
