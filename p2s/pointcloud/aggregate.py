"""Combining the features [T, n, D] of each query's neighbours.

`indices` [m, limit] lists them, as `grid.radius_neighbours` does. Everything else is float32.
"""

import numpy as np

from p2s.errors import ProgramError
from p2s.jit import kernel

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
    steps, _, width = features.shape
    sums = np.zeros((steps, len(queries) * len(kernel_points), width), np.float32)
    sources, targets, weights = _links(points, queries, indices, kernel_points, reach)
    _accumulate(np.ascontiguousarray(features), sources, sums, targets, weights)
    return sums.reshape(steps, len(queries), -1)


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
    sums = sums.reshape(len(sums), len(queries) * len(kernel_points), -1)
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
    points, queries = np.ascontiguousarray(points), np.ascontiguousarray(queries)
    return _correlate(points, queries, indices, kernel_points.T.copy(), np.float32(reach))


@kernel
def _correlate(
    points: np.ndarray,
    queries: np.ndarray,
    indices: np.ndarray,
    axes: np.ndarray,
    reach: np.float32,
) -> Links:
    count = axes.shape[1]
    room = np.count_nonzero(indices >= 0) * count
    sources, targets = np.empty(room, np.uint32), np.empty(room, np.uint32)
    weights, squares = np.empty(room, np.float32), np.empty(count, np.float32)
    found = np.uint64(0)
    for row in range(len(queries)):
        for source in indices[row]:
            if source < 0:
                break
            x = points[source, 0] - queries[row, 0]
            y = points[source, 1] - queries[row, 1]
            z = points[source, 2] - queries[row, 2]
            for k in range(count):
                squares[k] = (x - axes[0, k]) ** 2 + (y - axes[1, k]) ** 2 + (z - axes[2, k]) ** 2
            for k in range(count):  # few are within reach, so write them all and keep those
                sources[found], targets[found], weights[found] = source, row * count + k, squares[k]
                found += np.uint64(squares[k] < reach * reach)
    return sources[:found], targets[:found], np.float32(1) - np.sqrt(weights[:found]) / reach


@kernel
def _accumulate(
    values: np.ndarray,
    sources: np.ndarray,
    totals: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> None:
    for step in range(len(values)):
        for link in range(len(weights)):
            source, target, weight = sources[link], targets[link], weights[link]
            for channel in range(values.shape[2]):
                totals[step, target, channel] += weight * values[step, source, channel]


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
