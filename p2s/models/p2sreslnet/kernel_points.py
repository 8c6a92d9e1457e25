"""The kernel-point convolution of KPConv (Thomas et al., 2019)."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from p2s.models.layers import LinearNorm
from p2s.models.p2sreslnet.operators import Neighbourhood

REACH = 0.48
"""A kernel point's influence, σ, as a share of the ball's radius."""


@cache
def spread_kernel_points(count: int) -> np.ndarray:
    """One point at the centre, and the others at a minimum of `Σ 1/‖p − q‖ + 5 Σ ‖p‖²`.

    Those others are then scaled to a mean norm of 0.66.
    """
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (count, 3))
    points[0] = 0
    for step in range(2000):
        apart = points[:, None] - points
        distances = np.linalg.norm(apart, axis=-1, keepdims=True) + np.eye(count)[..., None]
        move = 0.01 * 0.9995**step * (10 * points - (apart / distances**3).sum(axis=1))
        move *= 0.05 / np.linalg.norm(move, axis=1, keepdims=True).clip(min=0.05)
        points[1:] -= move[1:]
    return points * 0.66 / np.linalg.norm(points[1:], axis=1).mean()


def place_kernel_points(count: int, radius: float) -> Tensor:
    """One layer's own copy: shaken a little, scaled to its ball and turned about the vertical."""
    points = torch.tensor(spread_kernel_points(count), dtype=torch.float32)
    angle = 2 * math.pi * torch.rand(())
    cos, sin, zero = angle.cos(), angle.sin(), torch.zeros(())
    turn = torch.stack([cos, sin, zero, -sin, cos, zero, zero, zero, zero + 1]).view(3, 3)
    return (points + 0.01 * torch.randn_like(points)) * radius @ turn


class KPConv(nn.Module):
    """Equations 4 to 6, and batch norm.

    Each kernel point first sums its neighbours' features by their correlation with it. That leaves
    one fixed matrix for the weights, which is what lets a chip hold them.
    """

    kernel_points: Tensor

    def __init__(self, inputs: int, outputs: int, kernel_points: int, radius: float) -> None:
        super().__init__()
        self.reach = REACH * radius
        self.register_buffer("kernel_points", place_kernel_points(kernel_points, radius))
        self.map = LinearNorm(kernel_points * inputs, outputs)

    def forward(
        self, features: Tensor, around: Neighbourhood, then: nn.Module | None = None
    ) -> Tensor:
        return self.map(around.kernel_point_sum(features, self.kernel_points, self.reach), then)
