"""Grid subsampling and ball search, for clouds whose points follow each other in one array.

`owners` holds each point's cloud, in ascending order.
"""

import math

import numpy as np

from p2s.errors import CloudError, ProgramError
from p2s.jit import kernel
from p2s.jit.lanes import bits, cast, count_bits
from p2s.jit.memory import load, store
from p2s.jit.positions import OVERRUN, append_positions
from p2s.pointcloud.blocks import BLOCK, FINITE, allocate, distances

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
        _search(points, order, queries[first:last], radius, neighbours[first:last])
        first = last


@kernel
def _search(
    points: np.ndarray,
    order: np.ndarray,
    queries: np.ndarray,
    radius: float,
    neighbours: np.ndarray,
) -> None:
    """`order` sorts a cloud's `points` by x, so each query need only measure one slab of them."""
    axes, _, _ = allocate(len(order))
    for slot in range(len(order)):
        for axis in range(3):
            axes[axis, slot] = points[order[slot], axis]
    starts = axes[0, ::BLOCK].copy()
    farthest = min(np.float32(radius * radius).view(np.int32), FINITE)  # spare slots lie beyond
    room, limit = axes.shape[1] + BLOCK, neighbours.shape[1]
    spare = np.empty((4, room), np.int32)
    squares, inside, kept, ranked = spare[0], spare[1], spare[2], spare[3]
    lanes = np.empty(BLOCK + OVERRUN, np.uint16)
    for row in range(len(queries)):
        query, count = (queries[row, 0], queries[row, 1], queries[row, 2]), 0
        block = max(np.searchsorted(starts, query[0] - 1.001 * radius) - 1, 0)
        while block < len(starts) and starts[block] <= query[0] + 1.001 * radius:
            found = distances(axes, block, query)
            store(squares, block * BLOCK, found)
            added = append_positions(lanes, 0, bits(found <= farthest), 0)
            store(inside, count, cast(load(lanes, 0, BLOCK), np.int32) + block * BLOCK)
            count, block = count + added, block + 1
        if count <= limit:
            for rank in range(count):
                neighbours[row, rank] = order[np.uintp(inside[rank])]
            continue
        for index in range(count):
            kept[index] = squares[np.uintp(inside[index])]
        if count > BLOCK:
            neighbours[row] = order[inside[np.argsort(kept[:count], kind="mergesort")[:limit]]]
            continue
        everyone, real = load(kept, 0, BLOCK), ~(-2 << count - 1)
        for index in range(count):  # a point's rank is the number of points that go before it
            earlier = bits(everyone == kept[index]) & ~(-1 << index)
            ranked[count_bits(bits(everyone < kept[index]) & real | earlier)] = inside[index]
        for rank in range(limit):
            neighbours[row, rank] = order[np.uintp(ranked[rank])]
