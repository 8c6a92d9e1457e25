"""Sampling and neighbours against their definitions, written out plainly, and against SciPy."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from p2s.errors import CloudError
from p2s.pointcloud.neighbours import nearest
from p2s.pointcloud.sampling import farthest_points


def first_by(keys, cloud):
    """The points' order by `keys`, with ties going to the larger x, y and z."""
    return np.lexsort((-cloud[:, 2], -cloud[:, 1], -cloud[:, 0], keys))


def squared(cloud, point):
    return ((cloud - point) ** 2).sum(axis=1)


def plain_farthest_points(cloud, count):
    gaps = squared(cloud, cloud.mean(axis=0, dtype=np.float64).astype(np.float32))
    chosen = []
    for pick in range(count):
        chosen.append(first_by(-gaps, cloud)[0])
        gaps = np.minimum(gaps if pick else np.inf, squared(cloud, cloud[chosen[-1]]))
    return chosen


def random_clouds(points, spacing):
    """With a `spacing`, points lie on a grid, which makes ties and copies."""
    clouds = np.random.default_rng(points).normal(size=(2, points, 3)).astype(np.float32)
    return np.round(clouds / spacing) if spacing else clouds


every_size = pytest.mark.parametrize("points", [1, 5, 64, 65, 1000, 4500])
every_spacing = pytest.mark.parametrize("spacing", [0, 0.25, 2, 100])


@every_size
@every_spacing
def test_farthest_points_follow_the_definition(points, spacing):
    clouds = random_clouds(points, spacing)
    assert farthest_points(clouds, 30).tolist() == [plain_farthest_points(c, 30) for c in clouds]


@every_size
@every_spacing
def test_nearest_follows_the_definition(points, spacing):
    clouds = random_clouds(points, spacing)
    queries = np.concatenate([clouds[:, :8], 3 * random_clouds(4, spacing) + 1], axis=1)
    expected = np.array(
        [
            [first_by(squared(cloud, query), cloud) for query in asked]
            for cloud, asked in zip(clouds, queries, strict=True)
        ]
    )
    for count in {min(count, points) for count in (1, 3, 16, 48, 49, 64, 200)}:
        np.testing.assert_array_equal(nearest(clouds, queries, count), expected[..., :count])


def test_nearest_agrees_with_scipy_on_a_large_cloud():
    clouds = random_clouds(30_000, 0)[:1]
    found = nearest(clouds, clouds[:, :2000], 24)[0]
    expected, _ = KDTree(clouds[0]).query(clouds[0, :2000], 24)
    reached = np.linalg.norm(clouds[0, found] - clouds[0, :2000, None], axis=-1)
    np.testing.assert_allclose(reached, expected, atol=1e-6)


@pytest.mark.parametrize("spacing", [0, 0.5])
def test_the_order_of_the_points_changes_nothing(spacing):
    cloud = random_clouds(5000, spacing)[0]
    clouds = np.stack([cloud, np.random.default_rng(0).permutation(cloud)])
    centres = np.take_along_axis(clouds, farthest_points(clouds, 50)[..., None], axis=1)
    found = nearest(clouds, centres, 12)
    np.testing.assert_array_equal(clouds[0, found[0]], clouds[1, found[1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda good: farthest_points(good[0], 2), "shape"),
        (lambda good: farthest_points(good[:, :0], 2), "shape"),
        (lambda good: farthest_points(good * np.nan, 2), "not a number"),
        (lambda good: farthest_points(good * 1e25, 2), "within"),
        (lambda good: farthest_points(good, -1), "cannot choose"),
        (lambda good: nearest(good, good[..., :2], 2), "queries have the shape"),
        (lambda good: nearest(good, good + np.inf, 2), "queries hold"),
        (lambda good: nearest(good, good[:1], 2), "2 clouds cannot answer 1"),
        (lambda good: nearest(good, good, 11), "11 neighbours among 10"),
        (lambda good: nearest(good, good, 0), "0 neighbours"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(CloudError, match=message):
        call(random_clouds(10, 0))
