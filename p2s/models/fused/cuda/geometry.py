"""GPU twins of the host's sampling and neighbour search. They choose the very same points."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor


def farthest_points(clouds: Tensor, count: int) -> Tensor:
    centroids = clouds.mean(1, dtype=torch.float64).float()
    chosen = clouds.new_empty((len(clouds), count), dtype=torch.int64)
    launch(_farthest_points, len(clouds), 8, clouds, clouds.shape[1], centroids, chosen, count)
    return chosen


def nearest(clouds: Tensor, queries: Tensor, count: int) -> Tensor:
    chosen = clouds.new_empty((*queries.shape[:2], count), dtype=torch.int64)
    arguments = queries.contiguous(), queries.shape[1], chosen, count
    launch(_nearest, len(clouds) * queries.shape[1], 32, clouds, clouds.shape[1], *arguments)
    return chosen


def launch(
    kernel: Any, programs: int, per_thread: int, clouds: Tensor, size: int, *arguments: Any
) -> None:
    """Each program holds one whole cloud, of at most `size` points, in registers."""
    block = max(triton.next_power_of_2(size), 32)
    warps = min(max(block // (32 * per_thread), 1), 32)
    with torch.cuda.device_of(clouds):
        kernel[(programs,)](
            clouds.contiguous(), size, block, *arguments,
            num_warps=warps, enable_fp_fusion=False,  # a fused multiply-add rounds differently
        )  # fmt: skip


@triton.jit
def load_points(cloud: tensor, size: tensor, slots: tensor) -> Any:
    places, inside = cloud + 3 * slots, slots < size
    return (
        tl.load(places, inside, 0),
        tl.load(places + 1, inside, 0),
        tl.load(places + 2, inside, 0),
    )


@triton.jit
def distances(x: tensor, y: tensor, z: tensor, point: tensor) -> Any:
    dx, dy, dz = x - tl.load(point), y - tl.load(point + 1), z - tl.load(point + 2)
    return dx * dx + dy * dy + dz * dz


@triton.jit
def _best(scores: tensor, x: tensor, y: tensor, z: tensor, slots: tensor, size: tensor) -> Any:
    """The slot of the highest score. Ties go to the larger x, then y, then z."""
    tied = scores == tl.max(scores)
    block: constexpr = slots.shape[0]
    slot = tl.sum(tl.where(tied, slots + block, 0)) - block  # one sum finds it, and shows a tie
    if (slot < 0) | (slot >= block):
        tied &= x == tl.max(tl.where(tied, x, -float("inf")))
        tied &= y == tl.max(tl.where(tied, y, -float("inf")))
        tied &= z == tl.max(tl.where(tied, z, -float("inf")))
        slot = tl.min(tl.where(tied, slots, size - 1))
    return slot


@triton.jit
def _farthest_points(
    clouds: tensor, size: tensor, block: constexpr, centroids: tensor, chosen: tensor, count: tensor
) -> None:
    batch, slots = tl.program_id(0).to(tl.int64), tl.arange(0, block)
    cloud = clouds + batch * size * 3
    x, y, z = load_points(cloud, size, slots)
    gaps = tl.where(slots < size, distances(x, y, z, centroids + 3 * batch), -1)
    for pick in range(count):
        slot = _best(gaps, x, y, z, slots, size)
        tl.store(chosen + batch * count + pick, slot)
        if pick == 0:  # the centroid serves for the first choice only
            gaps = tl.where(slots < size, float("inf"), gaps)
        gaps = tl.minimum(gaps, distances(x, y, z, cloud + 3 * slot))


@triton.jit
def _nearest(
    clouds: tensor, size: tensor, block: constexpr, queries: tensor, each: tensor, chosen: tensor,
    count: tensor,
) -> None:  # fmt: skip
    query, slots = tl.program_id(0).to(tl.int64), tl.arange(0, block)
    x, y, z = load_points(clouds + query // each * size * 3, size, slots)
    closeness = tl.where(slots < size, -distances(x, y, z, queries + 3 * query), -float("inf"))
    for pick in range(count):
        slot = _best(closeness, x, y, z, slots, size)
        tl.store(chosen + query * count + pick, slot)
        closeness = tl.where(slots == slot, -float("inf"), closeness)
