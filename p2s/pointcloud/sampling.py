"""Choosing points by their coordinates alone, never by their place in the array."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def farthest_points(clouds: np.ndarray, count: int) -> np.ndarray:
    """Indices [B, count] of evenly spread points in float32 clouds [B, N, 3].

    The first is the farthest from the centroid. Ties go to the larger x, then y, then z.
    """
    chosen = np.empty((len(clouds), count), np.int64)
    for batch, cloud in enumerate(clouds):
        centroid = (cloud.astype(np.float64).sum(axis=0) / len(cloud)).astype(np.float32)
        gaps = ((cloud - centroid) ** 2).sum(axis=1)
        for pick in range(count):
            ties = np.flatnonzero(gaps == gaps.max())
            for axis in range(3):
                ties = ties[cloud[ties, axis] == cloud[ties, axis].max()]
            chosen[batch, pick] = ties[0]
            distances = ((cloud - cloud[ties[0]]) ** 2).sum(axis=1)
            gaps = np.minimum(gaps, distances) if pick else distances
    return chosen
