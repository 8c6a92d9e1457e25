"""Clouds in blocks of points with bounding boxes, as sampling and neighbour search read them.

A block is one vector for each coordinate. In a large cloud it holds points that lie together, so
that its box lets a search pass over it. Rounding is monotonic, so the distance to a box is never
more than that to a point inside it, and passing over changes no result.
"""

from typing import Any

import numpy as np
from numpy import float32, int32

from p2s.errors import CloudError
from p2s.jit import inline, kernel, plain
from p2s.jit.lanes import greatest, least, view, where
from p2s.jit.memory import load
from p2s.jit.vector import Vector, maximum
from p2s.pointcloud.checks import all_between

BLOCK = 64
BOXES = 16
"""How many boxes are tested at once."""

FINITE = 0x7F7FFFFF
"""The bits of the largest float32."""

_LARGEST_COORDINATE = 1e18  # squared distances stay finite in float32
_SORT_FROM = 4096
_UNSORTED = np.empty((0, 0), np.int64)
_CURVE_BITS = 16

Point = tuple[float, float, float]


def checked(clouds: np.ndarray, name: str = "clouds") -> np.ndarray:
    """`clouds` as the kernels need them: contiguous, float32, [B, N, 3] and finite."""
    clouds = plain(clouds, float32)
    if clouds.ndim != 3 or clouds.shape[2] != 3 or not clouds.shape[1]:
        raise CloudError(f"{name} have the shape {clouds.shape}, not [batch, points, 3]")
    if not all_between(clouds, -_LARGEST_COORDINATE, _LARGEST_COORDINATE):
        raise CloudError(
            f"{name} hold a coordinate that is not a number within ±{_LARGEST_COORDINATE:g}"
        )
    return clouds


def spatial_order(clouds: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points' order along a Z curve, and each query's place in it. Empty for small clouds."""
    if clouds.shape[1] < _SORT_FROM or not len(clouds):
        return _UNSORTED, _UNSORTED
    codes = _curve_codes(np.concatenate([clouds, queries], axis=1), clouds.shape[1])
    of_points, of_queries = np.split(codes, [clouds.shape[1]], axis=1)
    order = of_points.argsort()
    pairs = zip(np.take_along_axis(of_points, order, axis=1), of_queries, strict=True)
    return order, np.stack([np.searchsorted(*pair) for pair in pairs])


@kernel
def _curve_codes(clouds: np.ndarray, measured: int) -> np.ndarray:
    """Each point's place on a Z curve through the cube around the first `measured` points."""
    codes = np.zeros(clouds.shape[:2], np.int64)
    last_cell = float((1 << _CURVE_BITS) - 1)
    for batch in range(len(clouds)):
        cloud = clouds[batch]
        corner, side = np.empty(3), 1e-30
        for axis in range(3):
            low = high = cloud[0, axis]
            for index in range(measured):
                low, high = min(low, cloud[index, axis]), max(high, cloud[index, axis])
            corner[axis], side = low, max(side, high - low)
        scale = last_cell / side
        for index in range(len(cloud)):
            for axis in range(3):
                cell = int(min(max((cloud[index, axis] - corner[axis]) * scale, 0.0), last_cell))
                cell = (cell | cell << 16) & 0x0000FF0000FF  # spread the bits three apart
                cell = (cell | cell << 8) & 0x00F00F00F00F
                cell = (cell | cell << 4) & 0x0C30C30C30C3
                codes[batch, index] |= ((cell | cell << 2) & 0x249249249249) << axis
    return codes


@kernel
def aligned(rows: int, columns: int, dtype: Any) -> np.ndarray:
    """Room for 4-byte values from a cache line's start. A vector across two lines costs double."""
    room = np.empty(rows * columns + 16, dtype)
    first = -np.intp(room.ctypes.data) % 64 // 4
    return room[first : first + rows * columns].reshape(rows, columns)


@kernel
def allocate(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Room for a cloud's `points` [3, slots], their `indices` and their `boxes` [6, blocks].

    Spare slots and boxes lie at infinity.
    """
    blocks = -(-size // BLOCK)
    points = aligned(3, blocks * BLOCK, float32)
    boxes = aligned(6, -(-blocks // BOXES) * BOXES, float32)
    points[:] = boxes[:] = np.inf
    return points, np.arange(size), boxes


@inline
def arrange(cloud: np.ndarray, points: np.ndarray, indices: np.ndarray, boxes: np.ndarray) -> None:
    """Fill `points` and `boxes` with `cloud`, in the order of `indices`."""
    for slot in range(len(cloud)):
        for axis in range(3):
            points[axis, slot] = cloud[np.uintp(indices[slot]), axis]
    for axis in range(3):
        for block in range(points.shape[1] // BLOCK):
            values = load(points[axis], block * BLOCK, BLOCK)
            boxes[axis, block] = low = least(values)
            boxes[3 + axis, block] = greatest(where(values < np.inf, values, low))


@inline
def distances(points: np.ndarray, block: int, point: Point) -> Vector:
    """Squared distances to a block, as their bits: those sort the same way, and compare faster."""
    x = load(points[0], block * BLOCK, BLOCK) - point[0]
    y = load(points[1], block * BLOCK, BLOCK) - point[1]
    z = load(points[2], block * BLOCK, BLOCK) - point[2]
    return view(x * x + y * y + z * z, int32)


@inline
def box_distances(boxes: np.ndarray, first: int, point: Point) -> Vector:
    """As `distances`, to the boxes from `first` on."""
    x = _outside(boxes, 0, first, point[0])
    y = _outside(boxes, 1, first, point[1])
    z = _outside(boxes, 2, first, point[2])
    return view(x * x + y * y + z * z, int32)


@inline
def _outside(boxes: np.ndarray, axis: int, first: int, value: float) -> Vector:
    below = load(boxes[axis], first, BOXES) - value
    return maximum(maximum(below, value - load(boxes[3 + axis], first, BOXES)), 0)


@inline
def wins_tie(points: np.ndarray, indices: np.ndarray, slot: int, other: int) -> bool:
    """Ties go to the larger x, then y, then z, and between copies of a point to the first."""
    for axis in range(3):
        if points[axis, slot] != points[axis, other]:
            return points[axis, slot] > points[axis, other]
    return indices[slot] < indices[other]
