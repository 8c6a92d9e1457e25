"""Combining the features [T, n, D] of each query's neighbours.

`indices` [m, limit] lists them, as `grid.radius_neighbours` does. Everything else is float32.
"""

from functools import partial

import numpy as np
from numpy import float32, int32, uint32

from p2s.errors import ProgramError
from p2s.jit import inline, kernel, plain, routine
from p2s.jit.lanes import full, keep_rolled, where
from p2s.jit.memory import address_of, load, load_first, prefetch, store, store_first
from p2s.jit.vector import maximum
from p2s.pointcloud.blocks import aligned
from p2s.pointcloud.checks import all_between
from p2s.pointcloud.correlation import MOST_NEIGHBOURS, Pairs, allocate_pairs, correlate, pair_up
from p2s.pointcloud.rows import Rows

_LANES = 64

Geometry = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float32]


def kernel_point_sum(
    features: np.ndarray,
    points: np.ndarray,
    queries: np.ndarray,
    indices: np.ndarray,
    kernel_points: np.ndarray,
    *,
    reach: float,
) -> np.ndarray:
    """`Σᵢ max(0, 1 − ‖xᵢ − x − pₖ‖ / reach) · fᵢ` for each kernel point pₖ, as [T, m, K·D]."""
    return kernel_point_rows(features, points, queries, indices, kernel_points, reach=reach).whole()


def kernel_point_rows(
    features: np.ndarray,
    points: np.ndarray,
    queries: np.ndarray,
    indices: np.ndarray,
    kernel_points: np.ndarray,
    *,
    reach: float,
) -> Rows:
    """`kernel_point_sum`, to be worked out as it is needed."""
    if features.ndim != 3 or features.shape[1] != len(points):
        raise ProgramError(f"{len(points)} points do not fit the features {list(features.shape)}")
    geometry = _geometry(points, queries, indices, kernel_points, reach)
    shape = len(features), len(queries), len(kernel_points) * features.shape[2]
    return Rows(shape, partial(_sum, plain(features, float32), *geometry))


def kernel_point_macs(
    features: np.ndarray,
    points: np.ndarray,
    queries: np.ndarray,
    indices: np.ndarray,
    kernel_points: np.ndarray,
    *,
    reach: float,
) -> int:
    """What `kernel_point_sum` does: three for each distance, and T·D for each that is in reach."""
    steps, _, width = features.shape
    geometry = _geometry(points, queries, indices, kernel_points, reach)
    links = _sum(
        plain(features[:0], float32), *geometry, np.empty((0, len(queries), 0), float32), 0
    )
    return 3 * int((indices >= 0).sum()) * len(kernel_points) + steps * width * links


def kernel_point_spread(
    sums: np.ndarray,
    points: np.ndarray,
    queries: np.ndarray,
    indices: np.ndarray,
    kernel_points: np.ndarray,
    *,
    reach: float,
) -> np.ndarray:
    """The transpose of `kernel_point_sum`, which carries its gradient back to [T, n, D]."""
    sums = plain(sums, float32).reshape(len(sums), len(queries), len(kernel_points), -1)
    return _spread(sums, *_geometry(points, queries, indices, kernel_points, reach))


def pool_neighbours(features: np.ndarray, indices: np.ndarray, *, mean: bool) -> np.ndarray:
    """The maximum, or else the `mean`, as [T, m, D]. Every query must have a neighbour."""
    if features.ndim != 3:
        raise ProgramError(f"the features {list(features.shape)} are not [steps, points, channels]")
    return _pool(plain(features, float32), _among(indices, features.shape[1]), bool(mean))


def _among(indices: np.ndarray, points: int) -> np.ndarray:
    indices = plain(indices, int32)
    if indices.ndim != 2 or not all_between(indices, -1, points - 1):
        raise ProgramError(f"the neighbours {list(indices.shape)} are not among {points:,} points")
    return indices


def _geometry(
    points: np.ndarray,
    queries: np.ndarray,
    indices: np.ndarray,
    kernel_points: np.ndarray,
    reach: float,
) -> Geometry:
    indices = _among(indices, len(points))
    shapes = [points.shape[1:], queries.shape, kernel_points.shape[1:]]
    if shapes != [(3,), (len(indices), 3), (3,)]:
        raise ProgramError(f"points, queries and kernel points {shapes} do not fit each other")
    if indices.shape[1] > MOST_NEIGHBOURS:
        raise ProgramError(f"{indices.shape[1]:,} neighbours; the limit is {MOST_NEIGHBOURS:,}")
    points, queries = plain(points, float32), plain(queries, float32)
    return points, queries, indices, plain(kernel_points, float32), float32(reach)


@kernel
def _sum(
    features: np.ndarray,
    points: np.ndarray,
    queries: np.ndarray,
    indices: np.ndarray,
    kernel_points: np.ndarray,
    reach: float,
    part: np.ndarray,
    start: int,
) -> int:
    """Fill `part` with the sums of the queries from `start` on. Returns their number of links."""
    steps, rows, row = part.shape
    queries, indices = queries[start : start + rows], indices[start : start + rows]
    sums, pairs, total = part.reshape(steps, rows * row), allocate_pairs(indices.shape[1]), 0
    for first in range(0, rows, pairs.queries):
        count = pair_up(pairs, points, queries, indices, first)
        for step in range(steps):
            sums[step, first * row : (first + pairs.queries) * row].fill(0)
        total += _sum_group(features, pairs, count, kernel_points, reach, sums)
    return total


@routine
def _sum_group(
    features: np.ndarray,
    pairs: Pairs,
    count: int,
    kernel_points: np.ndarray,
    reach: float,
    sums: np.ndarray,
) -> int:
    steps, _, width = features.shape
    strides, total = (width, len(kernel_points) * width), 0
    for k in range(len(kernel_points)):
        links = pairs.links[: correlate(pairs, count, kernel_points[k], reach)]
        total += len(links)
        for step in range(steps):
            for channel in range(0, width, _LANES):
                given, summed = features[step, 0, channel:], sums[step, k * width + channel :]
                if len(given) > 32:
                    _weigh(given, summed, strides, pairs, links, _LANES)
                elif len(given) > 16:
                    _weigh(given, summed, strides, pairs, links, 32)
                elif len(given) > 4:
                    _weigh(given, summed, strides, pairs, links, 16)
                else:
                    _weigh(given, summed, strides, pairs, links, 4)
    return total


@inline
def _weigh(
    given: np.ndarray,
    summed: np.ndarray,
    strides: tuple[int, int],
    pairs: Pairs,
    links: np.ndarray,
    lanes: int,
) -> None:
    """Sum up to `lanes` channels of each query's links. The arrays are the first point's rows.

    Each link stores the running sum, which costs less than asking whether it is the query's last.
    """
    total, previous = full(0, float32, lanes), full(-1, uint32, lanes)
    for link in range(len(links)):
        pair = links[link]
        values = load_first(given, pairs.sources[pair] * strides[0], lanes, len(given))
        term, row = pairs.weights[pair] * values, full(pairs.rows[pair], uint32, lanes)
        total, previous = where(row == previous, total + term, term), row
        store_first(summed, pairs.rows[pair] * strides[1], total, len(given))


@kernel
def _spread(
    sums: np.ndarray,
    points: np.ndarray,
    queries: np.ndarray,
    indices: np.ndarray,
    kernel_points: np.ndarray,
    reach: float,
) -> np.ndarray:
    steps, _, _, width = sums.shape
    padded = -(-width // 16) * 16  # a vector that overlaps a recent store would wait for it
    features = aligned(steps * len(points), padded, float32).reshape(steps, len(points), padded)
    features.fill(0)
    pairs = allocate_pairs(indices.shape[1])
    for first in range(0, len(queries), pairs.queries):
        count = pair_up(pairs, points, queries, indices, first)
        for step in range(steps):  # links leap about in these, so fetch them in order first
            coming = sums[step, first : first + pairs.queries].ravel()
            for index in range(0, len(coming), 16):
                prefetch(address_of(coming) + 4 * index)
        for k in range(len(kernel_points)):
            links = pairs.links[: correlate(pairs, count, kernel_points[k], reach)]
            for step in range(steps):
                _scatter(sums[step], k, pairs, links, features[step])
    return np.ascontiguousarray(features[:, :, :width])


@inline
def _scatter(
    sums: np.ndarray, k: int, pairs: Pairs, links: np.ndarray, features: np.ndarray
) -> None:
    for pair in links:
        given, summed = sums[pairs.rows[pair], k], features[pairs.sources[pair]]
        for channel in range(0, len(given), 16):
            term = pairs.weights[pair] * load_first(given, channel, 16, len(given) - channel)
            store(summed, channel, load(summed, channel, 16) + term)
            keep_rolled()


@kernel
def _pool(features: np.ndarray, indices: np.ndarray, mean: bool) -> np.ndarray:
    steps, _, width = features.shape
    pooled = np.empty((steps, len(indices), width), float32)
    for step in range(steps):
        _pool_step(features[step], indices, mean, pooled[step])
    return pooled


@inline
def _pool_step(features: np.ndarray, indices: np.ndarray, mean: bool, pooled: np.ndarray) -> None:
    width = features.shape[1]
    for row in range(len(indices)):
        for channel in range(0, width, _LANES):
            held, count = full(0 if mean else -np.inf, float32, _LANES), 0
            for source in indices[row]:
                if source < 0:
                    break
                values = load_first(features, source * width + channel, _LANES, width - channel)
                held, count = held + values if mean else maximum(values, held), count + 1
            store_first(pooled[row], channel, held, width - channel)
        for channel in range(width if mean else 0):
            pooled[row, channel] /= float32(count)
