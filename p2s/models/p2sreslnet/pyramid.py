"""Every level's points and neighbours, which depend on the coordinates alone."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from p2s.models.fused import kernels
from p2s.models.geometry import gpu_holds
from p2s.models.p2sreslnet.config import P2SResLNetConfig
from p2s.models.p2sreslnet.operators import Neighbourhood, grid_subsample, radius_neighbours
from p2s.pointcloud.grid import CELLS_FROM_ORIGIN


class Pyramid(NamedTuple):
    """`values` are the finest level's inputs, and `owners` the cloud of each coarsest point.

    `around[level, strided]` relates a level's points to themselves or to the next level's.
    """

    values: Tensor
    around: dict[tuple[int, bool], Neighbourhood]
    owners: Tensor


def build_pyramid(clouds: Tensor, config: P2SResLNetConfig) -> Pyramid:
    """The result lies where `clouds` [B, N, 3+] do."""
    (batch, count, _), device = clouds.shape, clouds.device
    subsample, search = grid_subsample, radius_neighbours
    if _stays_on_gpu(clouds, config.cell):
        twins = kernels("grid", clouds)
        subsample, search = twins.grid_subsample, partial(twins.radius_neighbours, largest=count)
        clouds = clouds.detach()
    else:
        clouds = clouds.cpu()
    owners = torch.arange(batch, device=clouds.device).unsqueeze(1).expand(batch, count).flatten()
    values, owners = subsample(clouds.flatten(0, 1), owners, config.cell)
    levels = [(values[:, :3], owners)]
    for level in range(1, config.stages + 1):
        levels.append(subsample(*levels[-1], config.cell * 2**level))
    points = [level_points.to(device) for level_points, _ in levels]

    around = {}
    for level, strided in dict.fromkeys(config.layout):
        asking = level + strided
        ball = config.radius(level), config.neighbours
        indices = search(*levels[level], *levels[asking], *ball).to(device)
        around[level, strided] = Neighbourhood(points[level], points[asking], indices)
    return Pyramid(values.to(device), around, levels[-1][1].to(device))


def _stays_on_gpu(clouds: Tensor, cell: float) -> bool:
    """The host takes large clouds, and refuses those that lie too far out."""
    return gpu_holds(clouds) and bool(clouds[..., :3].abs().max() < CELLS_FROM_ORIGIN * cell)
