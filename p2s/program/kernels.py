"""The host operators that ONNX lacks, by the names that programs store.

Each takes arrays and then keyword settings, and has a twin `torch.ops.p2s.<name>` with the same
arguments, through which models call it and the compiler sees it.
"""

from collections.abc import Callable
from typing import Any

from p2s.pointcloud import neighbours, sampling
from p2s.program import host_neurons

KERNELS: dict[str, Callable[..., Any]] = {
    "delay": host_neurons.delay,
    "farthest_points": sampling.farthest_points,
    "fire": host_neurons.fire,
    "nearest": neighbours.nearest,
}
