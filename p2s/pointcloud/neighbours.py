"""Finding each point's neighbours."""

import numpy as np


def nearest(clouds: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    """Indices [B, M, count] of the points of float32 `clouds` [B, N, 3] nearest to each query.

    The nearest comes first. Ties go to the larger x, then y, then z.
    """
    order = np.lexsort(-clouds.transpose(2, 0, 1)[::-1])
    ranked = np.take_along_axis(clouds, order[..., None], axis=1)
    distances = ((queries[:, :, None] - ranked[:, None]) ** 2).sum(axis=-1)
    found = distances.argsort(kind="stable")[..., :count]
    return np.take_along_axis(order[:, None], found, axis=2)
