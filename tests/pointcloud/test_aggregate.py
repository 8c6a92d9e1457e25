import numpy as np
import pytest
from scipy.spatial.distance import cdist

from p2s.errors import ProgramError
from p2s.pointcloud.aggregate import (
    kernel_point_macs,
    kernel_point_spread,
    kernel_point_sum,
    pool_neighbours,
)

REACH = 0.9
# Steps, queries, neighbours, kernel points and channels, either side of every vector's width.
SIZES = [
    (1, 1, 1, 1, 1),
    (1, 131, 33, 20, 4),
    (3, 57, 16, 7, 5),
    (2, 300, 7, 15, 16),
    (1, 40, 70, 3, 17),
    (2, 9, 15, 33, 33),
    (1, 3, 1700, 2, 64),
    (2, 23, 40, 5, 131),
]


def example(steps, queries, limit, kernel_points, width, least=0):
    """Features and their geometry. Queries have from `least` to `limit` neighbours."""
    rng = np.random.default_rng(queries)
    features = rng.normal(size=(steps, 77, width)).astype(np.float32)
    points, asking, kernel = (
        rng.uniform(-1, 1, (count, 3)).astype(np.float32) for count in (77, queries, kernel_points)
    )
    indices = rng.integers(77, size=(queries, limit), dtype=np.int32)
    indices[np.arange(limit) >= rng.integers(least, limit + 1, (queries, 1))] = -1
    return features, (points, asking, indices, kernel)


def correlations(points, queries, indices, kernel):
    """[queries, kernel points, neighbours]"""
    apart = [cdist(kernel, points[row] - at) for at, row in zip(queries, indices, strict=True)]
    return (1 - np.array(apart) / REACH).clip(min=0) * (indices >= 0)[:, None]


@pytest.mark.parametrize("sizes", SIZES)
def test_kernel_points_sum_their_neighbours_by_correlation(sizes):
    features, geometry = example(*sizes)
    weights, indices = correlations(*geometry), geometry[2]
    expected = np.einsum("mkh,tmhd->tmkd", weights, features[:, indices])
    sums = kernel_point_sum(features, *geometry, reach=REACH)
    np.testing.assert_allclose(sums, expected.reshape(*sizes[:2], -1), rtol=1e-5, atol=2e-5)
    macs = 3 * (indices >= 0).sum() * sizes[3] + sizes[0] * sizes[4] * (weights > 0).sum()
    assert kernel_point_macs(features, *geometry, reach=REACH) == macs


@pytest.mark.parametrize("sizes", SIZES)
def test_spreading_is_the_transpose_of_summing(sizes):
    features, geometry = example(*sizes)
    sums = np.random.default_rng(0).normal(size=(*sizes[:2], *sizes[3:])).astype(np.float32)
    expected = np.zeros(features.shape)
    shares = np.einsum("mkh,tmkd->tmhd", correlations(*geometry), sums)
    np.add.at(expected, (slice(None), geometry[2]), shares)
    spread = kernel_point_spread(sums.reshape(*sizes[:2], -1), *geometry, reach=REACH)
    np.testing.assert_allclose(spread, expected, rtol=1e-5, atol=5e-5)


@pytest.mark.parametrize("sizes", SIZES[1:])
def test_a_sum_does_not_depend_on_the_queries_beside_it(sizes):
    features, (points, queries, indices, kernel) = example(*sizes)
    together = kernel_point_sum(features, points, queries, indices, kernel, reach=REACH)
    later = kernel_point_sum(features, points, queries[2:], indices[2:], kernel, reach=REACH)
    np.testing.assert_array_equal(later, together[:, 2:])


@pytest.mark.parametrize("sizes", SIZES)
def test_pooling_takes_the_maximum_or_the_mean(sizes):
    features, (_, _, indices, _) = example(*sizes, least=1)
    members = np.where((indices >= 0)[..., None], features[:, indices], np.nan)
    np.testing.assert_array_equal(
        pool_neighbours(features, indices, mean=False), np.nanmax(members, axis=2)
    )
    np.testing.assert_allclose(
        pool_neighbours(features, indices, mean=True), np.nanmean(members, axis=2), atol=1e-5
    )


def test_the_last_of_the_most_neighbours_counts_and_more_are_refused():
    features, origin = np.ones((1, 1, 1), np.float32), np.zeros((1, 3), np.float32)
    indices = np.zeros((1, 65_537), np.int32)
    assert kernel_point_sum(features, origin, origin, indices[:, 1:], origin, reach=1) == 65_536
    with pytest.raises(ProgramError, match="65,536"):
        kernel_point_sum(features, origin, origin, indices, origin, reach=1)
