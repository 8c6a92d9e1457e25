"""Sampling and neighbours on one thread, against fpsample and SciPy."""

from collections.abc import Iterator
from functools import partial

import fpsample
import numpy as np
from scipy.spatial import KDTree

from benchmarks.measure import Goal, Row, compare
from benchmarks.workloads import clouds
from p2s.pointcloud.neighbours import nearest
from p2s.pointcloud.sampling import farthest_points

GOAL = Goal("Sampling and neighbours", 1, 2)
CASES = (  # clouds, points, centres, neighbours
    (1, 1024, 64, 16),
    (256, 1024, 64, 16),
    (16, 3000, 700, 27),
    (1, 200_000, 10_000, 32),
)


def rows(threads: int) -> Iterator[Row]:
    for batch, size, count, neighbours in CASES:
        points = clouds(batch, size)
        samplers = {
            f"fpsample, tree of height {height}": partial(_fpsample, points, count, height)
            for height in ((3, 5) if size < 10_000 else (7, 9))
        }
        case = f"{count:,} of {size:,} points, batch {batch}"
        ours = partial(farthest_points, points, count)
        yield compare(GOAL, f"farthest {case}", ours, samplers, batch)

        centres = np.take_along_axis(points, ours()[..., None], axis=1)
        ours = partial(nearest, points, centres, neighbours)
        peer = partial(_scipy, points, centres, neighbours)
        yield compare(GOAL, f"{neighbours} nearest to {case}", ours, {"SciPy": peer}, batch)


def _fpsample(points: np.ndarray, count: int, height: int) -> None:
    for cloud in points:
        fpsample.bucket_fps_kdline_sampling(cloud, count, height, start_idx=0)


def _scipy(points: np.ndarray, centres: np.ndarray, neighbours: int) -> None:
    for cloud, queries in zip(points, centres, strict=True):
        tree = KDTree(cloud, leafsize=32, balanced_tree=False, compact_nodes=False)
        tree.query(queries, neighbours)
