"""How strongly a query's neighbours correlate with a kernel point.

A group of queries is laid out as one run of (query, neighbour) pairs, so that vectors are full
however many neighbours each has. A kernel point reaches about a tenth of them: its links.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint16, uint32

from p2s.jit import inline, kernel, routine
from p2s.jit.lanes import bits, every, full, keep_rolled, lowest_bit, multiply_add, sqrt
from p2s.jit.memory import load, load_first, store
from p2s.jit.positions import OVERRUN, append_positions
from p2s.pointcloud.blocks import BLOCK, aligned

MOST_NEIGHBOURS = 1 << 16
"""A link names its pair in 16 bits."""

_PAIRS = 1536  # what a group reads stays in the first-level cache
_LANES = 16


class Pairs(NamedTuple):
    """Room for the pairs of `queries` queries. Pairs of one query follow each other."""

    queries: int
    sources: np.ndarray
    """Each pair's neighbour."""
    rows: np.ndarray
    """Each pair's query."""
    staged: np.ndarray
    offsets: np.ndarray
    """[3, pairs], from query to neighbour."""
    weights: np.ndarray
    links: np.ndarray


@kernel
def allocate_pairs(limit: int) -> Pairs:
    queries = max(_PAIRS // max(limit, 1), 1)
    room = (queries * limit // BLOCK + 2) * BLOCK
    ends, numbers = aligned(2, room, uint32), aligned(8, room, float32)
    links = np.empty(room + OVERRUN, uint16)
    return Pairs(queries, ends[0], ends[1], numbers[:4], numbers[4:7], numbers[7], links)


@routine
def pair_up(
    pairs: Pairs, points: np.ndarray, queries: np.ndarray, indices: np.ndarray, first: int
) -> int:
    """Lay out the group of queries that starts at `first`, and return its number of pairs."""
    count, limit = 0, indices.shape[1]
    for row in range(first, min(first + pairs.queries, len(queries))):
        for member in range(0, limit, _LANES):
            sources = load_first(indices, row * limit + member, _LANES, limit - member)
            store(pairs.sources, count, sources)
            store(pairs.rows, count, full(row, uint32, _LANES))
            count += min(lowest_bit(bits(sources < 0) | 1 << _LANES), limit - member)
            keep_rolled()
    for pair in range(count):
        point = load_first(points, 3 * pairs.sources[pair], 4, 3)
        store(pairs.staged, 4 * pair, point - load_first(queries, 3 * pairs.rows[pair], 4, 3))
    for pair in range(0, count, _LANES):
        staged = load(pairs.staged, 4 * pair, 64)
        store(pairs.offsets[0], pair, every(staged, 0, 4))
        store(pairs.offsets[1], pair, every(staged, 1, 4))
        store(pairs.offsets[2], pair, every(staged, 2, 4))
    for axis in range(3):
        store(pairs.offsets[axis], count, full(np.inf, float32, BLOCK))
    return count


@inline
def correlate(pairs: Pairs, count: int, kernel_point: np.ndarray, reach: float) -> int:
    """Set the `weights`, list the `links` to `kernel_point` in order, and return their number."""
    at_x, at_y, at_z = kernel_point[0], kernel_point[1], kernel_point[2]
    slope, one, found = full(-1 / reach, float32, BLOCK), full(1, float32, BLOCK), 0
    for first in range(0, count, BLOCK):
        x = load(pairs.offsets[0], first, BLOCK) - at_x
        y = load(pairs.offsets[1], first, BLOCK) - at_y
        z = load(pairs.offsets[2], first, BLOCK) - at_z
        square = multiply_add(z, z, multiply_add(y, y, x * x))
        store(pairs.weights, first, multiply_add(sqrt(square), slope, one))
        found = append_positions(pairs.links, found, bits(square < reach * reach), first)
        keep_rolled()
    return found
