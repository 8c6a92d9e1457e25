"""Geometry for networks, as opaque operators that run the kernels which programs run."""

import torch
from torch import Tensor

from p2s.models.fused import kernels, on_triton
from p2s.models.opaque import opaque
from p2s.pointcloud import grouping, moments, neighbours, sampling

GPU_POINTS = 1 << 15
"""Larger clouds go to the host's kernels, which prune."""


def gpu_holds(clouds: Tensor) -> bool:
    """Whether the GPU's geometry kernels take `clouds` [B, N, ...]."""
    return on_triton(clouds) and clouds.dtype == torch.float32 and clouds.shape[1] <= GPU_POINTS


def _stays_on_gpu(clouds: Tensor, count: int) -> bool:
    fits = clouds.dim() == 3 and clouds.shape[2] == 3 and count <= clouds.shape[1]
    return fits and gpu_holds(clouds)


@opaque("farthest_points")
def farthest_points(clouds: Tensor, count: int) -> Tensor:
    """Indices [B, count] of evenly spread points in `clouds` [B, N, 3]."""
    if _stays_on_gpu(clouds, count):
        return kernels("geometry", clouds).farthest_points(clouds, count)
    chosen = sampling.farthest_points(clouds.contiguous().numpy(force=True), count)
    return torch.from_numpy(chosen).to(clouds.device)


@farthest_points.register_fake
def _(clouds: Tensor, count: int) -> Tensor:
    return clouds.new_empty((clouds.shape[0], count), dtype=torch.int64)


@opaque("nearest")
def nearest(clouds: Tensor, queries: Tensor, count: int) -> Tensor:
    """Indices [B, M, count] of the points nearest to each of `queries` [B, M, 3], nearest first."""
    if _stays_on_gpu(clouds, count):
        return kernels("geometry", clouds).nearest(clouds, queries, count)
    found = neighbours.nearest(clouds.numpy(force=True), queries.numpy(force=True), count)
    return torch.from_numpy(found).to(clouds.device)


@nearest.register_fake
def _(clouds: Tensor, queries: Tensor, count: int) -> Tensor:
    return clouds.new_empty((*queries.shape[:2], count), dtype=torch.int64)


@opaque("group_affine")
def group_affine(
    features: Tensor, centres: Tensor, near: Tensor, scale: Tensor, shift: Tensor, epsilon: float
) -> Tensor:
    """The geometric affine module as one operator: the form in which the compiler sees it."""
    arrays = (tensor.numpy(force=True) for tensor in (features, centres, near, scale, shift))
    return torch.from_numpy(grouping.group_affine(*arrays, epsilon=epsilon))


@group_affine.register_fake
def _(features: Tensor, centres: Tensor, near: Tensor, *rest: Tensor | float) -> Tensor:
    return features.new_empty((*features.shape[:-2], *near.shape[1:], 2 * features.shape[-1]))


@opaque("describe_patches")
def describe_patches(points: Tensor, centres: Tensor, radii: Tensor) -> Tensor:
    """StreamNet's patch description as one operator: the form in which the compiler sees it."""
    if on_triton(points):
        return kernels("patches", points).describe_patches(points, centres, radii)
    arrays = (tensor.numpy(force=True) for tensor in (points, centres, radii))
    return torch.from_numpy(moments.describe_patches(*arrays))


@describe_patches.register_fake
def _(points: Tensor, centres: Tensor, radii: Tensor) -> Tensor:
    return points.new_empty((*centres.shape[:2], 15 + 10 * radii.shape[0]))


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """Pick rows of `values` [..., B, N, C] by `indices` [B, *S], giving [..., B, *S, C]."""
    batch, points = values.shape[-3:-1]
    starts = torch.arange(batch, device=indices.device) * points
    rows = indices.flatten(1) + starts[:, None]
    return values.flatten(-3, -2).index_select(-2, rows.flatten()).unflatten(-2, indices.shape)
