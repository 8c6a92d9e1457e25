"""Combining the features [T, n, D] of each query's neighbours.

`indices` [m, limit] lists them, as `grid.radius_neighbours` does. Everything else is float32.
"""

import numpy as np

from p2s.errors import ProgramError
from p2s.jit import kernel
from p2s.jit.lanes import bits, count_bits, full, keep_rolled, lowest_bit
from p2s.jit.memory import load, load_first, store, store_first

_LANES = 16
_SPAN = 32  # kernel points that are measured at once
_AT_ONCE = 4

Links = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The pairs that correlate: each one's neighbour, its (query, kernel point), and their weight."""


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
    _check_indices(indices, features)
    shapes = [points.shape, queries.shape, kernel_points.shape[1:]]
    if shapes != [(features.shape[1], 3), (len(indices), 3), (3,)]:
        raise ProgramError(f"points, queries and kernel points {shapes} do not fit their features")
    arrays = map(np.ascontiguousarray, (features, points, queries, indices, kernel_points))
    return _sum(*arrays, np.float32(reach)).reshape(len(features), len(queries), -1)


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
    _, _, weights = _links(points, queries, indices, kernel_points, reach)
    return 3 * int((indices >= 0).sum()) * len(kernel_points) + steps * width * len(weights)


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
    sums = np.ascontiguousarray(sums).reshape(len(sums), len(queries) * len(kernel_points), -1)
    features = np.zeros((len(sums), len(points), sums.shape[2]), np.float32)
    sources, targets, weights = _links(points, queries, indices, kernel_points, reach)
    _accumulate(sums, targets, features, sources, weights)
    return features


def pool_neighbours(features: np.ndarray, indices: np.ndarray, *, mean: bool) -> np.ndarray:
    """The maximum, or else the `mean`, as [T, m, D]. Every query must have a neighbour."""
    _check_indices(indices, features)
    return _pool(np.ascontiguousarray(features), indices, bool(mean))


def _check_indices(indices: np.ndarray, features: np.ndarray) -> None:
    if features.ndim != 3 or indices.ndim != 2 or indices.max(initial=-1) >= features.shape[1]:
        raise ProgramError(f"the neighbours are not among the features {list(features.shape)}")


def _links(
    points: np.ndarray,
    queries: np.ndarray,
    indices: np.ndarray,
    kernel_points: np.ndarray,
    reach: float,
) -> Links:
    arrays = map(np.ascontiguousarray, (points, queries, indices, kernel_points))
    return _correlate(*arrays, np.float32(reach))


@kernel
def _sum(
    features: np.ndarray,
    points: np.ndarray,
    queries: np.ndarray,
    indices: np.ndarray,
    kernel_points: np.ndarray,
    reach: np.float32,
) -> np.ndarray:
    """One kernel for all three steps, since threads queue for the interpreter between kernels."""
    steps, _, width = features.shape
    sums = np.zeros((steps, len(queries) * len(kernel_points), width), np.float32)
    sources, targets, weights = _correlate(points, queries, indices, kernel_points, reach)
    _accumulate(features, sources, sums, targets, weights)
    return sums


@kernel
def _correlate(
    points: np.ndarray,
    queries: np.ndarray,
    indices: np.ndarray,
    kernel_points: np.ndarray,
    reach: np.float32,
) -> Links:
    count = len(kernel_points)
    axes = np.full((3, -(-count // _SPAN) * _SPAN), np.inf, np.float32)
    for k in range(count):
        for axis in range(3):
            axes[axis, k] = kernel_points[k, axis]
    room = indices.size * count + _AT_ONCE
    sources, targets = np.empty(room, np.uint32), np.empty(room, np.uint32)
    weights, squares = np.empty(room, np.float32), np.empty(65, np.float32)
    found = 0
    for row in range(len(queries)):
        for member in range(indices.shape[1]):
            if indices[row, member] < 0:
                break
            source = np.uintp(indices[row, member])
            for first in range(0, count, _SPAN):
                x = points[source, 0] - queries[row, 0] - load(axes, first, _SPAN)
                y = points[source, 1] - queries[row, 1] - load(axes, axes.shape[1] + first, _SPAN)
                z = (
                    points[source, 2]
                    - queries[row, 2]
                    - load(axes, 2 * axes.shape[1] + first, _SPAN)
                )
                square = x * x + y * y + z * z
                store(squares, 0, square)
                reached = bits(square < reach * reach)
                end = found + count_bits(reached)
                while True:  # few are within reach, so write that many without asking
                    store(sources, found, full(source, np.uint32, _AT_ONCE))
                    for slot in range(_AT_ONCE):
                        k, link = lowest_bit(reached), np.uintp(found + slot)
                        targets[link], weights[link] = row * count + first + k, squares[k]
                        reached &= reached - 1
                    found += _AT_ONCE
                    if not reached:
                        break
                found = end
                keep_rolled()
    for index in range(found):
        weights[index] = np.float32(1) - np.sqrt(weights[index]) / reach
    return sources[:found], targets[:found], weights[:found]


@kernel
def _accumulate(
    values: np.ndarray,
    sources: np.ndarray,
    totals: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> None:
    width = values.shape[2]
    for step in range(len(values)):
        given, summed = values[step], totals[step]
        for link in range(len(weights)):
            source, target, weight = sources[link] * width, targets[link] * width, weights[link]
            for channel in range(0, width, _LANES):
                left = width - channel
                total = load_first(summed, target + channel, _LANES, left)
                total += weight * load_first(given, source + channel, _LANES, left)
                store_first(summed, target + channel, total, left)
                keep_rolled()


@kernel
def _pool(features: np.ndarray, indices: np.ndarray, mean: bool) -> np.ndarray:
    steps, _, width = features.shape
    pooled = np.full((steps, len(indices), width), 0 if mean else -np.inf, np.float32)
    for step in range(steps):
        for row in range(len(indices)):
            result, count = pooled[step, row], 0
            for source in indices[row]:
                if source < 0:
                    break
                count += 1
                for channel in range(width):
                    held, value = result[channel], features[step, source, channel]
                    result[channel] = held + value if mean else max(held, value)
            if mean:
                for channel in range(width):
                    result[channel] /= np.float32(count)
    return pooled
