"""Every level's points and neighbours, which depend on the coordinates alone."""

from typing import NamedTuple

import torch
from torch import Tensor

from p2s.models.p2sreslnet.config import P2SResLNetConfig
from p2s.models.p2sreslnet.operators import Neighbourhood, grid_subsample, radius_neighbours


class Pyramid(NamedTuple):
    """`values` are the finest level's inputs, and `owners` the cloud of each coarsest point.

    `around[level, strided]` relates a level's points to themselves or to the next level's.
    """

    values: Tensor
    around: dict[tuple[int, bool], Neighbourhood]
    owners: Tensor


def build_pyramid(clouds: Tensor, config: P2SResLNetConfig) -> Pyramid:
    """The work is done on the CPU, and the result lies where `clouds` [B, N, 3+] do."""
    batch, count, _ = clouds.shape
    owners = torch.arange(batch).unsqueeze(1).expand(batch, count).flatten()
    values, owners = grid_subsample(clouds.flatten(0, 1).cpu(), owners, config.cell)
    levels = [(values[:, :3], owners)]
    for level in range(1, config.stages + 1):
        levels.append(grid_subsample(*levels[-1], config.cell * 2**level))
    points = [level_points.to(clouds.device) for level_points, _ in levels]

    around = {}
    for level, strided in dict.fromkeys(config.layout):
        asking = level + strided
        ball = config.radius(level), config.neighbours
        indices = radius_neighbours(*levels[level], *levels[asking], *ball).to(clouds.device)
        around[level, strided] = Neighbourhood(points[level], points[asking], indices)
    return Pyramid(values.to(clouds.device), around, levels[-1][1].to(clouds.device))
