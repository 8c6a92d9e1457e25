"""Grid subsampling and ball search, for clouds whose points follow each other in one array.

`owners` holds each point's cloud, in ascending order.
"""

import math

import numpy as np

from p2s.errors import CloudError, ProgramError
from p2s.jit import kernel

CELLS_FROM_ORIGIN = 1_000_000
"""With 21 bits an axis, one integer names a cell."""


def grid_subsample(
    values: np.ndarray, owners: np.ndarray, *, cell: float
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of float32 `values` [n, 3+] in each occupied cell, and those means' owners.

    The means come in the order of their cells, whatever the order of the points. The origin is a
    cell's centre, so that rounding cannot split a flat, centred cloud in two.
    """
    _check_clouds(values, owners)
    reach = np.abs(values[:, :3]).max(initial=0)
    if not reach < CELLS_FROM_ORIGIN * cell:
        raise CloudError(
            f"the cloud reaches {reach:.3g}, and the limit is {CELLS_FROM_ORIGIN:,} cells of "
            f"{cell:g} from the origin; centre it, or use larger cells"
        )
    return _subsample(np.ascontiguousarray(values), owners, float(cell))


def _check_clouds(points: np.ndarray, owners: np.ndarray) -> None:
    fits = points.ndim == 2 and points.shape[1] >= 3 and owners.shape == points.shape[:1]
    if not fits or (owners[1:] < owners[:-1]).any():
        raise ProgramError(f"points {list(points.shape)} must be [n, 3+], with n owners in order")


@kernel
def _subsample(
    values: np.ndarray, owners: np.ndarray, cell: float
) -> tuple[np.ndarray, np.ndarray]:
    means = np.empty(values.shape, np.float32)
    mean_owners = np.empty_like(owners)
    total = np.zeros(values.shape[1], np.float64)
    found = start = 0
    while start < len(values):
        stop = np.searchsorted(owners, owners[start], side="right")
        keys = _cell_keys(values[start:stop], cell)
        order = np.argsort(keys)
        members = 0
        for rank, point in enumerate(order):
            for channel in range(len(total)):
                total[channel] += values[start + point, channel]
            members += 1
            if rank + 1 == len(order) or keys[order[rank + 1]] != keys[point]:
                for channel in range(len(total)):
                    means[found, channel] = total[channel] / members
                mean_owners[found] = owners[start]
                total[:] = members = 0
                found += 1
        start = stop
    return means[:found], mean_owners[:found]


@kernel
def _cell_keys(cloud: np.ndarray, cell: float) -> np.ndarray:
    keys = np.zeros(len(cloud), np.int64)
    for point in range(len(cloud)):
        for axis in range(3):
            index = math.floor(cloud[point, axis] / cell + 0.5) + CELLS_FROM_ORIGIN
            keys[point] = keys[point] << 21 | index
    return keys


def radius_neighbours(
    points: np.ndarray,
    owners: np.ndarray,
    queries: np.ndarray,
    askers: np.ndarray,
    *,
    radius: float,
    limit: int,
) -> np.ndarray:
    """Indices [m, limit] of the points of each query's cloud within `radius`, padded with −1.

    `askers` are the queries' owners. Of more than `limit` points, the nearest are kept. Ties go by
    the points' order, which depends on the cloud alone once it has been through `grid_subsample`.
    """
    _check_clouds(points, owners)
    _check_clouds(queries, askers)
    neighbours = np.full((len(queries), limit), -1, np.int32)
    points, queries = np.ascontiguousarray(points), np.ascontiguousarray(queries)
    _search_clouds(points, owners, queries, askers, float(radius), neighbours)
    return neighbours


@kernel
def _search_clouds(
    points: np.ndarray,
    owners: np.ndarray,
    queries: np.ndarray,
    askers: np.ndarray,
    radius: float,
    neighbours: np.ndarray,
) -> None:
    first = 0
    while first < len(queries):
        last = np.searchsorted(askers, askers[first], side="right")
        start = np.searchsorted(owners, askers[first])
        stop = np.searchsorted(owners, askers[first], side="right")
        order = start + np.argsort(points[start:stop, 0], kind="mergesort")
        _search(points[order].T.copy(), order, queries[first:last], radius, neighbours[first:last])
        first = last


@kernel
def _search(
    axes: np.ndarray, order: np.ndarray, queries: np.ndarray, radius: float, neighbours: np.ndarray
) -> None:
    """`axes` [3, n] is sorted by x, so each query need only measure one slab of it."""
    limit, farthest = neighbours.shape[1], np.float32(radius * radius)
    squares = np.empty(len(order), np.float32)
    inside = np.empty(len(order) + 1, np.int64)
    for row in range(len(queries)):
        x, y, z = queries[row, 0], queries[row, 1], queries[row, 2]
        low = np.searchsorted(axes[0], x - 1.001 * radius)
        high = np.searchsorted(axes[0], x + 1.001 * radius)
        xs, ys, zs = axes[0, low:high], axes[1, low:high], axes[2, low:high]
        for slot in range(len(xs)):
            squares[slot] = (xs[slot] - x) ** 2 + (ys[slot] - y) ** 2 + (zs[slot] - z) ** 2
        count = 0
        for slot in range(len(xs)):
            inside[count] = slot
            count += squares[slot] <= farthest
        kept = inside[:count]
        if count > limit:
            kept = kept[np.argsort(squares[kept], kind="mergesort")[:limit]]
        for rank in range(len(kept)):
            neighbours[row, rank] = order[low + kept[rank]]
