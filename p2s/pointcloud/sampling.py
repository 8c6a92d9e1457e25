"""Choosing points by their coordinates alone, never by their place in the array."""

import numpy as np
from numpy import float32, int32

from p2s.errors import CloudError
from p2s.jit import inline, kernel
from p2s.jit.lanes import bits, full, greatest, lowest_bit
from p2s.jit.memory import load, store
from p2s.jit.vector import maximum, minimum
from p2s.pointcloud.blocks import (
    BLOCK,
    BOXES,
    Point,
    allocate,
    arrange,
    box_distances,
    checked,
    distances,
    spatial_order,
    wins_tie,
)

_FAR = np.iinfo(int32).max


def farthest_points(clouds: np.ndarray, count: int) -> np.ndarray:
    """Indices [B, count] of evenly spread points in float32 clouds [B, N, 3].

    The first is the farthest from the centroid. Ties go to the larger x, then y, then z.
    """
    clouds = checked(clouds)
    if count < 0:
        raise CloudError(f"cannot choose {count} points")
    return _farthest_points(clouds, spatial_order(clouds, clouds[:, :0])[0], int(count))


@kernel
def _farthest_points(clouds: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
    chosen = np.empty((len(clouds), count), np.int64)
    size = clouds.shape[1]
    points, indices, boxes = allocate(size)
    gaps = np.full(points.shape[1], -1, int32)  # from each point to the nearest chosen one
    widest = np.full(boxes.shape[1], -1, int32)  # of each block's gaps
    for batch in range(len(clouds)):
        if len(order):
            indices = order[batch]
        arrange(clouds[batch], points, indices, boxes)
        latest = _centroid(clouds[batch])
        for pick in range(count):
            if pick < 2:  # the centroid serves for the first choice only
                gaps[:size] = _FAR
                widest[: len(gaps) // BLOCK] = _FAR
            _narrow(points, boxes, gaps, widest, latest)
            slot = _farthest(points, indices, gaps, widest)
            chosen[batch, pick] = indices[slot]
            latest = points[0, slot], points[1, slot], points[2, slot]
    return chosen


@inline
def _centroid(cloud: np.ndarray) -> tuple[float32, float32, float32]:
    x = y = z = 0.0
    for index in range(len(cloud)):
        x, y, z = x + cloud[index, 0], y + cloud[index, 1], z + cloud[index, 2]
    return float32(x / len(cloud)), float32(y / len(cloud)), float32(z / len(cloud))


@inline
def _narrow(
    points: np.ndarray, boxes: np.ndarray, gaps: np.ndarray, widest: np.ndarray, latest: Point
) -> None:
    for first in range(0, len(widest), BOXES):
        reached = bits(box_distances(boxes, first, latest) < load(widest, first, BOXES))
        while reached:
            block = first + lowest_bit(reached)
            reached &= reached - 1
            narrowed = minimum(load(gaps, block * BLOCK, BLOCK), distances(points, block, latest))
            store(gaps, block * BLOCK, narrowed)
            widest[block] = greatest(narrowed)


@inline
def _farthest(points: np.ndarray, indices: np.ndarray, gaps: np.ndarray, widest: np.ndarray) -> int:
    by_lane = full(0, int32, BOXES)
    for first in range(0, len(widest), BOXES):
        by_lane = maximum(by_lane, load(widest, first, BOXES))
    gap, best = greatest(by_lane), -1
    for first in range(0, len(widest), BOXES):
        blocks = bits(load(widest, first, BOXES) == gap)
        while blocks:
            start = (first + lowest_bit(blocks)) * BLOCK
            blocks &= blocks - 1
            ties = bits(load(gaps, start, BLOCK) == gap)
            while ties:
                slot = start + lowest_bit(ties)
                ties &= ties - 1
                if best < 0 or wins_tie(points, indices, slot, best):
                    best = slot
    return best
