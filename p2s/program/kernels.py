"""The host operators that ONNX lacks, by the names that programs store.

Each takes arrays and then keyword settings, and has a twin `torch.ops.p2s.<name>` with the same
arguments, through which models call it and the compiler sees it.
"""

from collections.abc import Callable
from typing import Any

from p2s.pointcloud import aggregate, grid, grouping, neighbours, sampling
from p2s.program import host_neurons

KERNELS: dict[str, Callable[..., Any]] = {
    "delay": host_neurons.delay,
    "farthest_points": sampling.farthest_points,
    "fire": host_neurons.fire,
    "grid_subsample": grid.grid_subsample,
    "group_affine": grouping.group_affine,
    "kernel_point_sum": aggregate.kernel_point_sum,
    "nearest": neighbours.nearest,
    "pool_neighbours": aggregate.pool_neighbours,
    "radius_neighbours": grid.radius_neighbours,
}

MACS: dict[str, Callable[..., int]] = {"kernel_point_sum": aggregate.kernel_point_macs}
"""For the kernels that multiply and add, how many times they do so on the same arguments."""
