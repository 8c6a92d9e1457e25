"""Grid subsampling and ball search, for clouds whose points follow each other in one array.

`owners` holds each point's cloud, in ascending order.
"""

import numpy as np
from numpy import float32, int32, int64

from p2s.errors import CloudError, ProgramError
from p2s.jit import kernel, plain
from p2s.pointcloud.balls import search_balls
from p2s.pointcloud.checks import all_between, ascending
from p2s.pointcloud.sorting import stable_order

CELLS_FROM_ORIGIN = 1_000_000
"""With 21 bits an axis, one integer names a cell."""

_LARGEST = float(np.finfo(float32).max)


def grid_subsample(
    values: np.ndarray, owners: np.ndarray, *, cell: float
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of float32 `values` [n, 3+] in each occupied cell, and those means' owners.

    The means come in the order of their cells, whatever the order of the points. The origin is a
    cell's centre, so that rounding cannot split a flat, centred cloud in two.
    """
    points, owners = _clouds(values, owners)
    reach = min(CELLS_FROM_ORIGIN * cell, _LARGEST)
    if not (cell > 0 and all_between(points, -reach, reach)):
        raise CloudError(
            f"the cloud reaches {np.abs(points).max():.3g}, and the limit is {CELLS_FROM_ORIGIN:,} "
            f"cells of {cell:g} from the origin; centre it, or use larger cells"
        )
    return _subsample(points, plain(values, float32), owners, float(cell))


def _clouds(points: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates and their owners, as the kernels take them."""
    owners = plain(owners, int64)
    fits = points.ndim == 2 and points.shape[1] >= 3 and owners.shape == points.shape[:1]
    if not (fits and ascending(owners)):
        raise ProgramError(f"points {list(points.shape)} must be [n, 3+], with n owners in order")
    return plain(points[:, :3], float32), owners


@kernel
def _subsample(
    points: np.ndarray, values: np.ndarray, owners: np.ndarray, cell: float
) -> tuple[np.ndarray, np.ndarray]:
    means, mean_owners = np.empty_like(values), np.empty_like(owners)
    found = start = 0
    while start < len(values):
        stop = np.searchsorted(owners, owners[start], side="right")
        keys = _cell_keys(points[start:stop].ravel(), cell)
        cells = _average(values[start:stop], keys, means[found:])
        mean_owners[found : found + cells] = owners[start]
        found, start = found + cells, stop
    return means[:found], mean_owners[:found]


@kernel
def _cell_keys(coordinates: np.ndarray, cell: float) -> np.ndarray:
    """Each point's cell, counted within the cube around the cloud so that there are few digits."""
    steps = np.empty(len(coordinates), int32)
    low, high = CELLS_FROM_ORIGIN, -CELLS_FROM_ORIGIN
    for index in range(len(steps)):
        steps[index] = np.floor(coordinates[index] / cell + 0.5)
        low, high = min(low, steps[index]), max(high, steps[index])
    keys, side = np.empty(len(steps) // 3, int64), high - low + 1
    for point in range(len(keys)):
        x, y, z = steps[3 * point] - low, steps[3 * point + 1] - low, steps[3 * point + 2] - low
        keys[point] = (x * side + y) * side + z
    return keys


@kernel
def _average(values: np.ndarray, keys: np.ndarray, means: np.ndarray) -> int:
    """Write the mean of `values` for each distinct key, in order, and return how many there are."""
    places, cells, previous = np.empty(len(keys), np.uint32), 0, -1
    for point in stable_order(keys):
        cells += keys[point] != previous
        places[point], previous = cells - 1, keys[point]
    totals, members = np.empty(cells), np.zeros(cells, int32)
    for place in places:
        members[place] += 1
    for channel in range(values.shape[1]):
        totals[:] = 0
        for point in range(len(places)):
            totals[places[point]] += values[point, channel]
        for index in range(cells):
            totals[index] /= members[index]
        for index in range(cells):
            means[index, channel] = totals[index]
    return cells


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
    neighbours = np.empty((len(queries), limit), int32)
    _search_clouds(*_clouds(points, owners), *_clouds(queries, askers), float(radius), neighbours)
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
        search_balls(points, start, stop, queries[first:last], radius, neighbours[first:last])
        first = last
