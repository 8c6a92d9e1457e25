"""Finding each point's neighbours.

A search first finds a radius that holds only a few more points than were asked for, without
sorting anything, and then ranks those few.
"""

import numpy as np
from numpy import int32

from p2s.errors import CloudError
from p2s.jit import inline, kernel
from p2s.jit.lanes import bits, count_bits, full, greatest, least, lowest_bit
from p2s.jit.memory import load, store
from p2s.jit.vector import maximum, minimum
from p2s.pointcloud.blocks import (
    BLOCK,
    BOXES,
    FINITE,
    Point,
    allocate,
    arrange,
    box_distances,
    checked,
    distances,
    spatial_order,
    wins_tie,
)


def nearest(clouds: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    """Indices [B, M, count] of the points of float32 `clouds` [B, N, 3] nearest to each query.

    The nearest comes first. Ties go to the larger x, then y, then z.
    """
    clouds, queries = checked(clouds), checked(queries, "queries")
    if len(queries) != len(clouds):
        raise CloudError(f"{len(clouds)} clouds cannot answer {len(queries)} sets of queries")
    if not 1 <= count <= clouds.shape[1]:
        raise CloudError(f"cannot find {count} neighbours among {clouds.shape[1]} points")
    return _nearest(clouds, queries, *spatial_order(clouds, queries), int(count))


@kernel
def _nearest(
    clouds: np.ndarray, queries: np.ndarray, order: np.ndarray, places: np.ndarray, count: int
) -> np.ndarray:
    found = np.empty((len(queries), queries.shape[1], count), np.int64)
    points, indices, boxes = allocate(clouds.shape[1])
    slots = points.shape[1]
    blocks = np.arange(slots // BLOCK)  # those that the search visits
    gaps = np.empty(slots + BLOCK, int32)  # to their points
    close = np.empty((4, slots + BLOCK), int32)  # gaps and slots within the radius; then ranked
    for batch in range(len(clouds)):
        if len(order):
            indices = order[batch]
        arrange(clouds[batch], points, indices, boxes)
        for number in range(queries.shape[1]):
            query = queries[batch, number, 0], queries[batch, number, 1], queries[batch, number, 2]
            visited, radius = len(blocks), FINITE
            for attempt in range(2 if len(order) else 1):
                if attempt:
                    visited = _blocks_within(boxes, query, radius, blocks)
                elif len(order):
                    visited = _blocks_around(places[batch, number], count, blocks)
                radius = min(radius, _measure(points, blocks[:visited], query, count, gaps))
            held = _collect(gaps, blocks[:visited], radius, close[0], close[1])
            _rank(close, held, count, points, indices)
            for rank in range(count):
                found[batch, number, rank] = indices[np.uintp(close[3, rank])]
    return found


@inline
def _blocks_around(place: int, count: int, blocks: np.ndarray) -> int:
    """List the blocks near `place` on the curve, with at least `count` points among them."""
    wanted = min(count // BLOCK + 3, len(blocks))
    first = min(max(place // BLOCK - wanted // 2, 0), len(blocks) - wanted)
    for index in range(wanted):
        blocks[index] = first + index
    return wanted


@inline
def _blocks_within(boxes: np.ndarray, query: Point, radius: int, blocks: np.ndarray) -> int:
    listed = 0
    for first in range(0, boxes.shape[1], BOXES):
        reached = bits(box_distances(boxes, first, query) <= radius)
        while reached:
            blocks[listed] = first + lowest_bit(reached)
            reached &= reached - 1
            listed += 1
    return listed


@inline
def _measure(
    points: np.ndarray, blocks: np.ndarray, query: Point, count: int, gaps: np.ndarray
) -> int:
    """Fill `gaps` from `blocks`, and return a radius that holds `count` points and few more."""
    closest, farthest = full(FINITE, int32, BLOCK), full(0, int32, BLOCK)
    for index in range(len(blocks)):
        found = distances(points, blocks[index], query)
        store(gaps, index * BLOCK, found)
        closest, farthest = minimum(closest, found), maximum(farthest, found)
    low, end = least(closest), len(blocks) * BLOCK
    if 4 * count > 3 * BLOCK:
        return _bisect(gaps[:end], low, min(greatest(farthest), FINITE), count)
    store(gaps, end, closest)  # a radius that holds enough of the lanes' minima is cheaper to find
    return _bisect(gaps[end : end + BLOCK], low, greatest(closest), count)


@inline
def _bisect(gaps: np.ndarray, low: int, high: int, count: int) -> int:
    while low < high:
        middle, within = (low + high) >> 1, 0
        for start in range(0, len(gaps), BLOCK):
            within += count_bits(bits(load(gaps, start, BLOCK) <= middle))
        if 0 <= within - count <= count >> 2:
            return middle
        low, high = (middle + 1, high) if within < count else (low, middle)
    return high


@inline
def _collect(
    gaps: np.ndarray, blocks: np.ndarray, radius: int, close_gaps: np.ndarray, slots: np.ndarray
) -> int:
    held = 0
    for index in range(len(blocks)):
        within = bits(load(gaps, index * BLOCK, BLOCK) <= radius)
        end = held + count_bits(within)
        while True:  # four at a time, needed or not: a mispredicted branch would cost more
            for spare in range(4):
                lane = lowest_bit(within)
                close_gaps[np.uintp(held + spare)] = gaps[index * BLOCK + lane]
                slots[np.uintp(held + spare)] = blocks[index] * BLOCK + lane
                within &= within - 1
            held += 4
            if not within:
                break
        held = end
    return held


@inline
def _rank(
    close: np.ndarray, held: int, count: int, points: np.ndarray, indices: np.ndarray
) -> None:
    """Put the slots of the `count` nearest of the `held` points, in order, into `close[3]`."""
    gaps, slots, ranked_gaps, ranked = close[0], close[1], close[2], close[3]
    if held <= BLOCK:  # a point's rank is the number of nearer ones, unless there are ties
        everyone, real, taken = load(gaps, 0, BLOCK), ~(-2 << held - 1), 0
        for index in range(held):
            rank = count_bits(bits(everyone < gaps[index]) & real)
            ranked[np.uintp(rank)] = slots[index]
            taken |= 1 << rank
        if taken == real:
            return
    for index in range(held):
        gap, slot, rank = gaps[index], slots[index], min(index, count)
        while rank and gap <= ranked_gaps[rank - 1]:
            if gap == ranked_gaps[rank - 1] and not wins_tie(
                points, indices, slot, ranked[rank - 1]
            ):
                break
            ranked_gaps[rank], ranked[rank] = ranked_gaps[rank - 1], ranked[rank - 1]
            rank -= 1
        ranked_gaps[rank], ranked[rank] = gap, slot
