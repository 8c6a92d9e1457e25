"""PointMLP's geometric affine module in two passes, with nothing in between stored."""

import math
from functools import partial

import numpy as np
from numpy import float32

from p2s.errors import ProgramError
from p2s.jit import inline, kernel, plain
from p2s.jit.lanes import full, keep_rolled
from p2s.jit.memory import load_first, store, store_first
from p2s.pointcloud.checks import all_between
from p2s.pointcloud.rows import Rows

_LANES = 16


def group_affine(
    features: np.ndarray,
    centres: np.ndarray,
    neighbours: np.ndarray,
    scale: np.ndarray,
    shift: np.ndarray,
    *,
    epsilon: float,
) -> np.ndarray:
    """Features [..., B, M, k, 2C] for `neighbours` [B, M, k] of `centres` [B, M].

    The first half is a neighbour's offset from its centre in `features` [..., B, N, C], over the
    deviation of all the cloud's offsets, scaled and shifted. The second is the centre's features.
    """
    rows = group_rows(features, centres, neighbours, scale, shift, epsilon=epsilon)
    return rows.whole().reshape(*features.shape[:-3], *neighbours.shape, -1)


def group_rows(
    features: np.ndarray,
    centres: np.ndarray,
    neighbours: np.ndarray,
    scale: np.ndarray,
    shift: np.ndarray,
    *,
    epsilon: float,
) -> Rows:
    """`group_affine`, to be worked out as it is needed."""
    batch, points, width = features.shape[-3:]
    fits = neighbours.ndim == 3 and centres.shape == neighbours.shape[:2] and len(centres) == batch
    indices = [plain(each, np.int64) for each in (centres, neighbours)]
    within = all(each.size and all_between(each, 0, points - 1) for each in indices)
    if not (fits and within and scale.shape == shift.shape == (width,)):
        raise ProgramError(f"the groups do not fit their features {list(features.shape)}")
    clouds, scale, shift = (plain(each, float32) for each in (features, scale, shift))
    clouds = clouds.reshape(-1, batch, points, width)
    gains = _gains(clouds, *indices, scale, float(epsilon))
    shape = len(clouds), neighbours.size, 2 * width
    return Rows(shape, partial(_group, clouds, *indices, gains, shift))


@kernel
def _gains(
    clouds: np.ndarray,
    centres: np.ndarray,
    neighbours: np.ndarray,
    scale: np.ndarray,
    epsilon: float,
) -> np.ndarray:
    steps, batch, _, width = clouds.shape
    gains, spare = np.empty((steps, batch, width), float32), np.empty((2, _LANES), float32)
    for step in range(steps):
        for cloud in range(batch):
            deviation = _deviation(clouds[step, cloud], centres[cloud], neighbours[cloud], spare)
            gains[step, cloud] = scale / float32(deviation + epsilon)
    return gains


@kernel
def _group(
    clouds: np.ndarray,
    centres: np.ndarray,
    neighbours: np.ndarray,
    gains: np.ndarray,
    shift: np.ndarray,
    part: np.ndarray,
    start: int,
) -> None:
    _, count, members = neighbours.shape
    for step in range(len(part)):
        group, member = divmod(start, members)
        cloud, centre = divmod(group, count)
        for row in range(part.shape[1]):
            own = clouds[step, cloud, centres[cloud, centre]]
            other = clouds[step, cloud, neighbours[cloud, centre, member]]
            _write_row(own, other, gains[step, cloud], shift, part[step, row])
            member += 1
            if member == members:
                member, centre = 0, centre + 1
                if centre == count:
                    centre, cloud = 0, cloud + 1


@inline
def _write_row(
    own: np.ndarray, other: np.ndarray, gain: np.ndarray, shift: np.ndarray, row: np.ndarray
) -> None:
    for channel in range(0, len(own), _LANES):
        left = len(own) - channel
        centre = load_first(own, channel, _LANES, left)
        offset = load_first(other, channel, _LANES, left) - centre
        offset *= load_first(gain, channel, _LANES, left)
        store_first(row, channel, offset + load_first(shift, channel, _LANES, left), left)
        store_first(row, len(own) + channel, centre, left)
        keep_rolled()


@inline
def _deviation(cloud: np.ndarray, chosen: np.ndarray, near: np.ndarray, spare: np.ndarray) -> float:
    """Unbiased. Each centre's offsets are summed in float32, and those sums in float64."""
    width, total, total_squares = cloud.shape[1], 0.0, 0.0
    for centre in range(len(chosen)):
        sums = squares = full(0, float32, _LANES)
        for channel in range(0, width, _LANES):
            own = load_first(cloud, chosen[centre] * width + channel, _LANES, width - channel)
            for member in near[centre]:
                offset = load_first(cloud, member * width + channel, _LANES, width - channel) - own
                sums += offset
                squares += offset * offset
        store(spare[0], 0, sums)
        store(spare[1], 0, squares)
        for lane in range(_LANES):
            total, total_squares = total + spare[0, lane], total_squares + spare[1, lane]
    size = near.size * width
    return math.sqrt(max(total_squares - total * total / size, 0.0) / (size - 1))
