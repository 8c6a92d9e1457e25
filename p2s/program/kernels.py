"""The host operators that ONNX lacks, by the names that programs store.

Each takes arrays and then keyword settings, and has a twin `torch.ops.p2s.<name>` with the same
arguments, through which models call it and the compiler sees it.
"""

from collections.abc import Callable
from typing import Any

from p2s.pointcloud import aggregate, grid, grouping, moments, neighbours, sampling
from p2s.pointcloud.rows import Rows
from p2s.program import foreign_neurons, host_neurons, rasters

KERNELS: dict[str, Callable[..., Any]] = {
    "cuba": foreign_neurons.cuba,
    "delay": host_neurons.delay,
    "describe_patches": moments.describe_patches,
    "farthest_points": sampling.farthest_points,
    "fire": host_neurons.fire,
    "grid_subsample": grid.grid_subsample,
    "group_affine": grouping.group_affine,
    "kernel_point_sum": aggregate.kernel_point_sum,
    "nearest": neighbours.nearest,
    "pool_neighbours": aggregate.pool_neighbours,
    "radius_neighbours": grid.radius_neighbours,
    "require_spikes": rasters.require_spikes,
    "voltages": foreign_neurons.voltages,
}

BY_ROWS: dict[str, Callable[..., Rows]] = {
    "group_affine": grouping.group_rows,
    "kernel_point_sum": aggregate.kernel_point_rows,
}
"""For the kernels with a large output, a twin that gives it a run of rows at a time."""

MACS: dict[str, Callable[..., int]] = {
    "describe_patches": moments.patch_macs,
    "kernel_point_sum": aggregate.kernel_point_macs,
}
"""For the kernels that multiply and add, how many times they do so on the same arguments."""

OWNERS = {"grid_subsample": 1}
"""For the kernels that decide how many points there are, the output that gives each one's cloud."""
