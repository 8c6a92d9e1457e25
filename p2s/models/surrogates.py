"""Stand-ins for a spike's derivative, as functions of the voltage's excess over the threshold."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor


def slayer(excess: Tensor, width: float = 0.5) -> Tensor:
    """SLAYER's exponential, of unit area."""
    return torch.exp(-excess.abs() / width) / (2 * width)


def arctan(excess: Tensor, alpha: float = 2.0) -> Tensor:
    return alpha / 2 / (1 + (math.pi / 2 * alpha * excess) ** 2)


def sigmoid(excess: Tensor, alpha: float = 4.0) -> Tensor:
    smooth = torch.sigmoid(alpha * excess)
    return alpha * smooth * (1 - smooth)


SurrogateName = Literal["slayer", "arctan", "sigmoid"]
SURROGATES: dict[SurrogateName, Callable[[Tensor], Tensor]] = {
    "slayer": slayer,
    "arctan": arctan,
    "sigmoid": sigmoid,
}
