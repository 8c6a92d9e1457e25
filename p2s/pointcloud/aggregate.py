"""Combining the features [T, n, D] of each query's neighbours.

`indices` [m, limit] lists them, as `grid.radius_neighbours` does. Everything else is float32.
"""

import numpy as np

from p2s.jit import kernel


@kernel
def kernel_point_sum(
    features: np.ndarray,
    points: np.ndarray,
    queries: np.ndarray,
    indices: np.ndarray,
    kernel_points: np.ndarray,
    reach: float,
) -> np.ndarray:
    """`Σᵢ max(0, 1 − ‖xᵢ − x − pₖ‖ / reach) · fᵢ` for each kernel point pₖ, as [T, m, K·D]."""
    steps, _, width = features.shape
    sums = np.zeros((steps, len(queries), len(kernel_points), width), np.float32)
    axes, scratch = kernel_points.T.copy(), _scratch(indices.shape[1] * len(kernel_points))
    for row in range(len(queries)):
        sources, targets, weights = _correlate(
            points, queries[row], indices[row], axes, reach, scratch
        )
        for step in range(steps):
            for link in range(len(weights)):
                source, target, weight = sources[link], targets[link], weights[link]
                for channel in range(width):
                    sums[step, row, target, channel] += weight * features[step, source, channel]
    return sums.reshape(steps, len(queries), len(kernel_points) * width)


@kernel
def kernel_point_spread(
    sums: np.ndarray,
    points: np.ndarray,
    queries: np.ndarray,
    indices: np.ndarray,
    kernel_points: np.ndarray,
    reach: float,
) -> np.ndarray:
    """The transpose of `kernel_point_sum`, which carries its gradient back to [T, n, D]."""
    steps, width = len(sums), sums.shape[2] // len(kernel_points)
    by_point = sums.reshape(steps, len(queries), len(kernel_points), width)
    features = np.zeros((steps, len(points), width), np.float32)
    axes, scratch = kernel_points.T.copy(), _scratch(indices.shape[1] * len(kernel_points))
    for row in range(len(queries)):
        sources, targets, weights = _correlate(
            points, queries[row], indices[row], axes, reach, scratch
        )
        for step in range(steps):
            for link in range(len(weights)):
                source, target, weight = sources[link], targets[link], weights[link]
                for channel in range(width):
                    features[step, source, channel] += weight * by_point[step, row, target, channel]
    return features


Links = tuple[np.ndarray, np.ndarray, np.ndarray]


@kernel
def _scratch(links: int) -> Links:
    return np.empty(links, np.uint32), np.empty(links, np.uint32), np.empty(links, np.float32)


@kernel
def _correlate(
    points: np.ndarray,
    query: np.ndarray,
    indices: np.ndarray,
    axes: np.ndarray,
    reach: float,
    scratch: Links,
) -> Links:
    """The neighbour, kernel point and correlation of the few pairs that correlate at all."""
    sources, targets, weights = scratch
    farthest, found = np.float32(reach * reach), 0
    for source in indices:
        if source < 0:
            break
        x = points[source, 0] - query[0]
        y = points[source, 1] - query[1]
        z = points[source, 2] - query[2]
        for target in range(axes.shape[1]):
            square = (x - axes[0, target]) ** 2 + (y - axes[1, target]) ** 2
            square += (z - axes[2, target]) ** 2
            sources[found], targets[found], weights[found] = source, target, square
            found += square < farthest
    for link in range(found):
        weights[link] = np.float32(1) - np.sqrt(weights[link]) / np.float32(reach)
    return sources[:found], targets[:found], weights[:found]


@kernel
def pool_neighbours(features: np.ndarray, indices: np.ndarray, mean: bool) -> np.ndarray:
    """The maximum, or else the `mean`, as [T, m, D]. Every query must have a neighbour."""
    steps, _, width = features.shape
    pooled = np.empty((steps, len(indices), width), np.float32)
    for step in range(steps):
        for row in range(len(indices)):
            result, count = pooled[step, row], np.count_nonzero(indices[row] >= 0)
            result[:] = 0 if mean else -np.inf
            for source in indices[row, :count]:
                for channel in range(width):
                    held, value = result[channel], features[step, source, channel]
                    result[channel] = held + value if mean else max(held, value)
            if mean:
                result /= np.float32(count)
    return pooled
