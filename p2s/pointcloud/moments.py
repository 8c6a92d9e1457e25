"""StreamNet's description of each patch.

Centres that lie together share a vector, which meets only the points near their bounding box.
"""

import math

import numpy as np
from numpy import float32, int64, uint16

from p2s.errors import ProgramError
from p2s.jit import inline, kernel, routine
from p2s.jit.lanes import bits, full, greatest, keep_rolled, least, multiply_add
from p2s.jit.memory import load, store
from p2s.jit.positions import OVERRUN, append_positions
from p2s.jit.vector import Vector, maximum, minimum
from p2s.pointcloud.blocks import BLOCK, allocate, arrange, checked
from p2s.pointcloud.sorting import stable_order

_LANES = 16
_SECTION = 4096  # points that are sifted at once
_OF_CLOUD, _OF_BALL = 15, 10


def describe_patches(points: np.ndarray, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """[B, M, 15 + 10·radii], as `p2s.models.streamnet.describe_patches` defines it."""
    points, centres = checked(points), checked(centres, "centres")
    if len(points) != len(centres) or radii.ndim != 1:
        raise ProgramError(f"{len(centres)} sets of centres do not fit {len(points)} clouds")
    return _describe(points, centres, radii.astype(np.float64))


def patch_macs(points: np.ndarray, centres: np.ndarray, radii: np.ndarray) -> int:
    """Twelve for each point, centre and radius."""
    return 12 * math.prod(points.shape[:2]) * centres.shape[1] * len(radii)


@kernel
def _describe(points: np.ndarray, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    batch, count, _ = centres.shape
    described = np.empty((batch, count, _OF_CLOUD + _OF_BALL * len(radii)), float32)
    whole, near = np.empty(12), np.empty(_SECTION + OVERRUN, uint16)
    at, sums = np.empty((3, _LANES), float32), np.empty((_OF_BALL, _LANES), float32)
    axes, indices, boxes = allocate(points.shape[1])
    for number in range(batch):
        cloud, rows, order = points[number], described[number], _in_clusters(centres[number])
        arrange(cloud, axes, indices, boxes)
        _describe_cloud(cloud, centres[number], whole)
        for first in range(0, count, _LANES):
            for lane in range(_LANES):
                centre = order[min(first + lane, count - 1)]
                for axis in range(3):
                    rows[centre, axis] = at[axis, lane] = centres[number, centre, axis]
                for column in range(len(whole)):
                    rows[centre, 3 + column] = whole[column]
            for ball, radius in enumerate(radii):
                _sum_ball(axes, at, float32(radius * radius), near, sums)
                for lane in range(min(_LANES, count - first)):
                    row = rows[order[first + lane], _OF_CLOUD + _OF_BALL * ball :]
                    _describe_ball(sums, lane, radius, len(cloud), row)
    return described


@kernel
def _in_clusters(centres: np.ndarray) -> np.ndarray:
    """An order in which each vector's centres lie together: halves along the widest axis."""
    order, span = np.arange(len(centres)), _LANES
    while span < len(centres):
        span *= 2
    while span > _LANES:
        for first in range(0, len(order), span):
            part = order[first : first + span]
            part[:] = part[stable_order(_along_widest_axis(centres, part))]
        span //= 2
    return order


@kernel
def _along_widest_axis(centres: np.ndarray, part: np.ndarray) -> np.ndarray:
    """Coarse places, which sort in one pass."""
    widest, start, extent = 0, centres[part[0], 0], 1e-30
    for axis in range(3):
        low = high = centres[part[0], axis]
        for centre in part:
            low, high = min(low, centres[centre, axis]), max(high, centres[centre, axis])
        if high - low > extent:
            widest, start, extent = axis, low, high - low
    places = np.empty(len(part), int64)
    for index, centre in enumerate(part):
        places[index] = (centres[centre, widest] - start) * (31 / extent)
    return places


@inline
def _describe_cloud(cloud: np.ndarray, centres: np.ndarray, whole: np.ndarray) -> None:
    """The least and greatest of the centres' coordinates, and the points' mean products."""
    for axis in range(3):
        low = high = centres[0, axis]
        for centre in range(len(centres)):
            low, high = min(low, centres[centre, axis]), max(high, centres[centre, axis])
        whole[axis], whole[3 + axis] = low, high
    xx = yy = zz = xy = yz = zx = 0.0
    for point in range(len(cloud)):
        x, y, z = cloud[point, 0], cloud[point, 1], cloud[point, 2]
        xx, yy, zz, xy, yz, zx = (
            xx + x * x,
            yy + y * y,
            zz + z * z,
            xy + x * y,
            yz + y * z,
            zx + z * x,
        )
    for column, total in enumerate((xx, yy, zz, xy, yz, zx)):
        whole[6 + column] = 4 * total / len(cloud)


@routine
def _sum_ball(
    axes: np.ndarray, at: np.ndarray, square: float32, near: np.ndarray, sums: np.ndarray
) -> None:
    """For a centre in each lane, the weighted sums of 1, the offsets and their six products."""
    at_x, at_y, at_z = load(at[0], 0, _LANES), load(at[1], 0, _LANES), load(at[2], 0, _LANES)
    mass = sx = sy = sz = xx = yy = zz = xy = yz = zx = full(0, float32, _LANES)
    inside = full(-square, float32, _LANES)
    for first in range(0, axes.shape[1], _SECTION):
        xs, ys, zs = axes[0, first:], axes[1, first:], axes[2, first:]
        found = 0
        for block in range(0, min(len(xs), _SECTION), BLOCK):
            x, y, z = _beyond(xs, block, at_x), _beyond(ys, block, at_y), _beyond(zs, block, at_z)
            found = append_positions(near, found, bits(x * x + y * y + z * z <= square), block)
            keep_rolled()
        for index in range(found):
            x, y, z = xs[near[index]] - at_x, ys[near[index]] - at_y, zs[near[index]] - at_z
            # The weight's negative takes one operation fewer.
            weight = minimum(multiply_add(z, z, multiply_add(y, y, multiply_add(x, x, inside))), 0)
            wx, wy, wz = weight * x, weight * y, weight * z
            mass, sx, sy, sz = mass + weight, sx + wx, sy + wy, sz + wz
            xx, yy, zz = multiply_add(wx, x, xx), multiply_add(wy, y, yy), multiply_add(wz, z, zz)
            xy, yz, zx = multiply_add(wx, y, xy), multiply_add(wy, z, yz), multiply_add(wz, x, zx)
    for index, total in enumerate((mass, sx, sy, sz, xx, yy, zz, xy, yz, zx)):
        store(sums[index], 0, 0 - total)


@inline
def _beyond(coordinates: np.ndarray, first: int, centres: Vector) -> Vector:
    """How far a block's coordinates lie outside the range of the `centres`."""
    values = load(coordinates, first, BLOCK)
    return values - minimum(maximum(values, least(centres)), greatest(centres))


@inline
def _describe_ball(sums: np.ndarray, lane: int, radius: float, size: int, row: np.ndarray) -> None:
    """Density, mean offset and covariance."""
    share, stretch = 1 / sums[0, lane], 8 / radius**2
    row[0] = math.log(float32(sums[0, lane] * stretch / (size * radius**2))) / 2
    for axis in range(3):
        mean, following = sums[1 + axis, lane] * share, sums[1 + (axis + 1) % 3, lane] * share
        row[1 + axis] = mean * 3 / radius
        row[4 + axis] = (sums[4 + axis, lane] * share - mean * mean) * stretch
        row[7 + axis] = (sums[7 + axis, lane] * share - mean * following) * stretch
