"""Geometry for clouds of differing sizes, whose points follow each other in one array [n, 3].

`owners` [n] holds each point's cloud, in ascending order. The operators run the kernels that
programs run. On a GPU they have twins in Triton, and failing that dense ones.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from p2s.models.fused import kernels, on_triton
from p2s.models.opaque import exporting, opaque
from p2s.pointcloud import aggregate, grid


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.contiguous().numpy(force=True) for tensor in tensors]


@opaque("grid_subsample")
def grid_subsample(values: Tensor, owners: Tensor, cell: float) -> tuple[Tensor, Tensor]:
    """The mean of `values` [n, 3+] in each occupied cell of each cloud, and those means' owners."""
    means, cells = grid.grid_subsample(*_arrays(values, owners), cell=cell)
    return torch.from_numpy(means), torch.from_numpy(cells)


@grid_subsample.register_fake
def _(values: Tensor, owners: Tensor, cell: float) -> tuple[Tensor, Tensor]:
    cells = torch.library.get_ctx().new_dynamic_size(min=2)
    return values.new_empty((cells, values.shape[1])), owners.new_empty(cells)


@opaque("radius_neighbours")
def radius_neighbours(
    points: Tensor, owners: Tensor, queries: Tensor, askers: Tensor, radius: float, limit: int
) -> Tensor:
    """Indices [m, limit] of the points within `radius` of each query, padded with −1."""
    clouds = _arrays(points, owners)

    def search(*part: np.ndarray) -> np.ndarray:
        return grid.radius_neighbours(*clouds, *part, radius=radius, limit=limit)

    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(search, *(np.array_split(a, threads) for a in _arrays(queries, askers)))
    return torch.from_numpy(np.concatenate(list(parts)))


@radius_neighbours.register_fake
def _(
    points: Tensor, owners: Tensor, queries: Tensor, askers: Tensor, radius: float, limit: int
) -> Tensor:
    return queries.new_empty((queries.shape[0], limit), dtype=torch.int32)


@opaque("kernel_point_sum")
def kernel_point_sum(
    features: Tensor, points: Tensor, queries: Tensor, indices: Tensor, kernel: Tensor, reach: float
) -> Tensor:
    """Each kernel point's correlation-weighted sum of `features`: [T, n, D] to [T, m, K·D]."""
    arrays = _arrays(features, points, queries, indices, kernel)
    return torch.from_numpy(aggregate.kernel_point_sum(*arrays, reach=reach))


@kernel_point_sum.register_fake
def _(
    features: Tensor, points: Tensor, queries: Tensor, indices: Tensor, kernel: Tensor, reach: float
) -> Tensor:
    steps, _, width = features.shape
    return features.new_empty((steps, queries.shape[0], kernel.shape[0] * width))


def _remember_geometry(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, *geometry, ctx.reach = inputs
    ctx.save_for_backward(*geometry)


def _spread_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    spread = aggregate.kernel_point_spread(*_arrays(gradient, *ctx.saved_tensors), reach=ctx.reach)
    return torch.from_numpy(spread), *[None] * 5


kernel_point_sum.register_autograd(_spread_gradient, setup_context=_remember_geometry)


@opaque("pool_neighbours")
def pool_neighbours(features: Tensor, indices: Tensor, mean: bool) -> Tensor:
    """The maximum or the mean over each query's neighbours: [T, n, D] to [T, m, D]."""
    return torch.from_numpy(aggregate.pool_neighbours(*_arrays(features, indices), mean=mean))


@pool_neighbours.register_fake
def _(features: Tensor, indices: Tensor, mean: bool) -> Tensor:
    return features.new_empty((features.shape[0], indices.shape[0], features.shape[2]))


class Neighbourhood(NamedTuple):
    """Which of `points` [n, 3] are near each of `queries` [m, 3], as `radius_neighbours` says."""

    points: Tensor
    queries: Tensor
    indices: Tensor

    def kernel_point_sum(self, features: Tensor, kernel: Tensor, reach: float) -> Tensor:
        if features.is_cpu:
            return kernel_point_sum(features.float(), *self, kernel, reach)
        if on_triton(features):
            return kernels("aggregate", features).KernelPointSum.apply(
                features, *self, kernel, reach
            )
        return self.dense_kernel_point_sum(features, kernel, reach)

    def pool(self, features: Tensor, mean: bool) -> Tensor:
        if exporting():
            return pool_neighbours(features, self.indices, mean)
        if on_triton(features) and not mean:
            return kernels("aggregate", features).MaxPool.apply(features, self.indices)
        present = (self.indices >= 0).unsqueeze(-1)
        if mean:
            return (self._gather(features) * present).sum(dim=-2) / present.sum(dim=-2)
        return self._gather(features).masked_fill(~present, -torch.inf).amax(dim=-2)

    def dense_kernel_point_sum(self, features: Tensor, kernel: Tensor, reach: float) -> Tensor:
        offsets = self._gather(self.points) - self.queries.unsqueeze(1)
        offsets = offsets.masked_fill((self.indices < 0).unsqueeze(-1), torch.inf)
        distances = torch.linalg.vector_norm(offsets.unsqueeze(1) - kernel.unsqueeze(1), dim=-1)
        correlations = distances.div_(-reach).add_(1).clamp_(min=0)
        return torch.einsum("mkh,tmhd->tmkd", correlations, self._gather(features)).flatten(-2)

    def _gather(self, values: Tensor) -> Tensor:
        # Padding reads rows of its own, since a GPU would queue to add its gradients to one row.
        spare = torch.arange(self.indices.numel(), device=values.device) % values.shape[-2]
        rows = torch.where(self.indices.flatten() < 0, spare, self.indices.flatten())
        return values.index_select(-2, rows).unflatten(-2, self.indices.shape)
