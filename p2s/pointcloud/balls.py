"""Finding the points of one cloud that lie within a radius of each query.

The points are sorted by x into slots, so that a query need only measure one slab of blocks.
"""

import numpy as np
from numpy import float32, int32, int64, uint16, uintp

from p2s.jit import inline, kernel, routine
from p2s.jit.lanes import bits, cast, count_bits, keep_rolled, lowest_bit, lowest_bits, where
from p2s.jit.memory import load, store, store_first
from p2s.jit.positions import OVERRUN, append_positions
from p2s.pointcloud.blocks import BLOCK, FINITE, aligned, distances
from p2s.pointcloud.sorting import stable_order

_LANES = 16
_RANKS = np.arange(_LANES, dtype=int32)
_WIDEST_SLAB = (1 << 16) // BLOCK  # of those whose slots can be listed in 16 bits


@kernel
def search_balls(
    points: np.ndarray,
    start: int,
    stop: int,
    queries: np.ndarray,
    radius: float,
    neighbours: np.ndarray,
) -> None:
    """Fill `neighbours` from `points[start:stop]`, as `grid.radius_neighbours` describes.

    Each step takes all the queries: a vector that is read straight after it was written in parts
    would wait for the cache.
    """
    axes, indices = _along_x(points, start, stop)
    limit, nobody = neighbours.shape[1], stop - start
    farthest = min(float32(radius * radius).view(int32), FINITE)  # spare slots lie beyond
    slabs, counts = _slabs(axes[0, ::BLOCK].copy(), queries, radius), np.empty(len(queries), int64)
    listed = np.empty(neighbours.size + BLOCK + OVERRUN, uint16)
    _list_members(axes, queries, slabs, farthest, limit, listed, counts)
    spare = aligned(2, axes.shape[1] + BLOCK, int32)
    for row in range(len(queries)):
        if counts[row] <= limit and slabs[row, 1] - slabs[row, 0] <= _WIDEST_SLAB:
            for rank in range(0, limit, _LANES):
                slots = cast(load(listed, row * limit + rank, _LANES), int32)
                real = load(_RANKS, 0, _LANES) < counts[row] - rank
                slots = where(real, slots + slabs[row, 0] * BLOCK, nobody)
                store_first(neighbours, row * limit + rank, slots, limit - rank)
                keep_rolled()
            continue
        count = _measure_members(axes, queries, slabs, row, farthest, spare)
        if count > max(limit, BLOCK):
            spare[1, :count] = spare[1][stable_order(spare[0, :count].astype(int64))]
        elif count > limit:
            _rank(spare, count)
        for rank in range(limit):
            neighbours[row, rank] = spare[1, rank] if rank < count else nobody
    found = neighbours.ravel()
    for index in range(len(found)):
        found[index] = indices[uintp(found[index])]


@kernel
def _along_x(points: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """A cloud's blocks [3, slots] in order of x, and each slot's index, or −1 past the end."""
    size = stop - start
    keys = np.empty(size, int64)
    for point in range(size):
        pattern = float32(points[start + point, 0]).view(int32)  # a sign and a magnitude
        keys[point] = (1 << 31) + (pattern if pattern >= 0 else -(pattern & 0x7FFFFFFF))
    slots = -(-size // BLOCK) * BLOCK
    axes, indices = aligned(3, slots, float32), np.empty(slots + 1, int32)
    for slot, point in enumerate(stable_order(keys)):
        indices[uintp(slot)] = start + point
        for axis in range(3):
            axes[axis, uintp(slot)] = points[uintp(start + point), axis]
    axes[:, size:], indices[size:] = np.inf, -1
    return axes, indices


@kernel
def _slabs(starts: np.ndarray, queries: np.ndarray, radius: float) -> np.ndarray:
    """Each query's first block, and the one after its last. `starts` is each block's least x."""
    slabs = np.empty((len(queries), 2), int64)
    for row in range(len(queries)):
        x = queries[row, 0]
        reach = 1.001 * radius + 1e-15 * (1 + abs(x))  # past all copies of x, whatever the radius
        slabs[row, 0] = max(_up_to(starts, x - reach) - 1, 0)
        slabs[row, 1] = _up_to(starts, x + reach)
    return slabs


@inline
def _up_to(starts: np.ndarray, x: float) -> int:
    """`np.searchsorted(starts, x, "right")`, without a branch to mispredict."""
    low, size = 0, len(starts)
    while size > 0:
        half = size >> 1
        low += (size - half) * (starts[uintp(low + half)] <= x)
        size = half
    return low


@routine
def _list_members(
    axes: np.ndarray,
    queries: np.ndarray,
    slabs: np.ndarray,
    farthest: int,
    limit: int,
    listed: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Count each ball's points, and list the first `limit` by their places in the slab."""
    for row in range(len(queries)):
        query, count = (queries[row, 0], queries[row, 1], queries[row, 2]), 0
        for block in range(slabs[row, 0], slabs[row, 1]):
            inside = bits(distances(axes, block, query) <= farthest)
            end = row * limit + min(count, limit)
            append_positions(listed, end, inside, (block - slabs[row, 0]) * BLOCK)
            count += count_bits(inside)
            keep_rolled()
        counts[row] = count


@routine
def _measure_members(
    axes: np.ndarray,
    queries: np.ndarray,
    slabs: np.ndarray,
    row: int,
    farthest: int,
    members: np.ndarray,
) -> int:
    """Write the squared distances and the slots of a ball's points, and return their number."""
    query, count = (queries[row, 0], queries[row, 1], queries[row, 2]), 0
    squares, slots, last = members[0], members[1], axes.shape[1]
    for block in range(slabs[row, 0], slabs[row, 1]):
        found = distances(axes, block, query)
        store(squares, last, found)
        inside = bits(found <= farthest)
        while inside:
            lane, inside = lowest_bit(inside), inside & inside - 1
            squares[uintp(count)], slots[uintp(count)] = squares[last + lane], block * BLOCK + lane
            count += 1
    return count


@routine
def _rank(members: np.ndarray, count: int) -> None:
    """Sort up to a block of slots by distance. A point's rank is the number that go before it."""
    squares, slots, last = members[0], members[1], members.shape[1] - BLOCK
    everyone, real = load(squares, 0, BLOCK), lowest_bits(count)
    for index in range(count):
        earlier = bits(everyone == squares[index]) & ~(-1 << index)
        slots[last + count_bits(bits(everyone < squares[index]) & real | earlier)] = slots[index]
    store(slots, 0, load(slots, last, BLOCK))
