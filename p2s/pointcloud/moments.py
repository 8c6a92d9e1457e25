"""StreamNet's description of each patch, in one pass over the cloud for each radius."""

import math

import numpy as np
from numpy import float32

from p2s.errors import ProgramError
from p2s.jit import inline, kernel
from p2s.jit.lanes import full, multiply_add
from p2s.jit.memory import load, store
from p2s.jit.vector import maximum
from p2s.pointcloud.blocks import checked

_LANES = 16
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
    whole, axes, sums = (
        np.empty(12),
        np.zeros((3, _LANES), float32),
        np.empty((10, _LANES), float32),
    )
    for number in range(batch):
        cloud = points[number]
        _describe_cloud(cloud, centres[number], whole)
        for first in range(0, count, _LANES):
            rows = described[number, first : first + _LANES]
            for lane in range(len(rows)):
                for axis in range(3):
                    rows[lane, axis] = axes[axis, lane] = centres[number, first + lane, axis]
                for column in range(len(whole)):
                    rows[lane, 3 + column] = whole[column]
            for ball, radius in enumerate(radii):
                _sum_ball(cloud, axes, float32(radius * radius), sums)
                for lane in range(len(rows)):
                    row = rows[lane, _OF_CLOUD + _OF_BALL * ball :]
                    _describe_ball(sums, lane, radius, len(cloud), row)
    return described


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


@inline
def _sum_ball(cloud: np.ndarray, axes: np.ndarray, square: float32, sums: np.ndarray) -> None:
    """For a centre in each lane, the weighted sums of 1, the offsets and their six products."""
    at_x, at_y, at_z = load(axes[0], 0, _LANES), load(axes[1], 0, _LANES), load(axes[2], 0, _LANES)
    mass = sx = sy = sz = xx = yy = zz = xy = yz = zx = full(0, float32, _LANES)
    inside = full(-square, float32, _LANES)
    for point in range(len(cloud)):
        x, y, z = cloud[point, 0] - at_x, cloud[point, 1] - at_y, cloud[point, 2] - at_z
        weight = maximum(0 - multiply_add(z, z, multiply_add(y, y, multiply_add(x, x, inside))), 0)
        wx, wy, wz = weight * x, weight * y, weight * z
        mass, sx, sy, sz = mass + weight, sx + wx, sy + wy, sz + wz
        xx, yy, zz = multiply_add(wx, x, xx), multiply_add(wy, y, yy), multiply_add(wz, z, zz)
        xy, yz, zx = multiply_add(wx, y, xy), multiply_add(wy, z, yz), multiply_add(wz, x, zx)
    for index, total in enumerate((mass, sx, sy, sz, xx, yy, zz, xy, yz, zx)):
        store(sums[index], 0, total)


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
