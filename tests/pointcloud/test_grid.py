import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paper_equations import barycentres
from scipy.spatial import KDTree

from p2s.errors import CloudError, ProgramError
from p2s.pointcloud.aggregate import kernel_point_sum, pool_neighbours
from p2s.pointcloud.grid import grid_subsample, radius_neighbours

seeds, sizes = st.integers(0, 1000), st.lists(st.integers(1, 80), min_size=1, max_size=3)


def stacked(seed, sizes, channels=3):
    values = np.random.default_rng(seed).uniform(-1, 1, (sum(sizes), channels)).astype(np.float32)
    return values, np.repeat(np.arange(len(sizes)), sizes)


@given(seeds, sizes, st.floats(0.05, 3))
def test_each_occupied_cell_gives_its_mean(seed, sizes, cell):
    values, owners = stacked(seed, sizes, channels=5)
    means, mean_owners = grid_subsample(values, owners, cell=cell)
    for cloud in range(len(sizes)):
        expected = barycentres(values[owners == cloud].astype(float), cell)
        np.testing.assert_allclose(means[mean_owners == cloud], expected, atol=1e-6)


def test_rounding_does_not_split_a_flat_cloud():
    values, owners = stacked(0, [500])
    flat = grid_subsample(values * np.float32([1, 1, 0]), owners, cell=0.2)[0]
    rounded = grid_subsample(values * np.float32([1, 1, 1e-9]), owners, cell=0.2)[0]
    np.testing.assert_array_equal(flat[:, :2], rounded[:, :2])


@given(seeds, sizes, st.floats(0.1, 2), st.integers(1, 30))
def test_a_ball_holds_the_points_that_scipy_finds(seed, sizes, radius, limit):
    points, owners = stacked(seed, sizes)
    queries, askers = stacked(seed + 1, [7] * len(sizes))
    found = radius_neighbours(points, owners, queries, askers, radius=radius, limit=limit)
    for row, query, cloud in zip(found, queries, askers, strict=True):
        own = np.flatnonzero(owners == cloud)
        _, near = KDTree(points[own]).query(query, range(1, limit + 1), distance_upper_bound=radius)
        expected = own[near[near < len(own)]]
        assert sorted(row[: len(expected)]) == sorted(expected)
        assert (row[len(expected) :] == -1).all()


@pytest.mark.parametrize("coordinate", [np.nan, np.inf, 1e30])
def test_a_cloud_that_no_grid_holds_is_refused(coordinate):
    values, owners = stacked(0, [10])
    values[3, 1] = coordinate
    with pytest.raises(CloudError, match="cells"):
        grid_subsample(values, owners, cell=0.1)


def test_arrays_that_do_not_fit_each_other_are_refused():
    points, owners = stacked(0, [10])
    features, beyond = np.ones((1, 10, 2), np.float32), np.full((10, 4), 10, np.int32)
    for call in (
        lambda: grid_subsample(points, owners[:5], cell=0.1),
        lambda: radius_neighbours(points, owners, points, np.arange(10)[::-1], radius=1, limit=3),
        lambda: pool_neighbours(features, beyond, mean=False),
        lambda: kernel_point_sum(features, points, points, beyond, points, reach=1),
        lambda: kernel_point_sum(features, points[:5], points, beyond * 0, points, reach=1),
    ):
        with pytest.raises(ProgramError):
            call()


def assert_in_order_of_x_unless_crowded(points, queries, radius, limit):
    owners, askers = np.zeros(len(points), np.int64), np.zeros(len(queries), np.int64)
    found = radius_neighbours(points, owners, queries, askers, radius=radius, limit=limit)
    along_x = points[:, 0].argsort(kind="stable")
    for row, query in zip(found, queries, strict=True):
        squares = ((points - query).astype(np.float64) ** 2).sum(axis=1)
        near = along_x[squares[along_x] <= radius**2]
        if len(near) > limit:
            near = near[squares[near].argsort(kind="stable")[:limit]]
        assert row.tolist() == [*near, *[-1] * (limit - len(near))]


@pytest.mark.parametrize(
    ("radius", "limit"), [(0.5, 40), (0.75, 8), (1.0, 77), (2.0, 30), (1e30, 3), (1e30, 701)]
)
def test_a_crowded_ball_keeps_the_nearest_and_breaks_ties_by_order(radius, limit):
    points = np.round(4 * np.random.default_rng(0).normal(size=(700, 3)).astype(np.float32)) / 4
    assert_in_order_of_x_unless_crowded(points, points, radius, limit)


def test_a_wall_of_more_points_than_16_bits_count_is_searched_whole():
    wall = stacked(0, [70_001])[0] * np.float32([1e-4, 1, 1])
    assert_in_order_of_x_unless_crowded(wall, wall[:30], 0.02, 21)


def test_a_query_whose_cloud_has_no_points_has_no_neighbours():
    points, owners = stacked(0, [5, 0, 5])
    found = radius_neighbours(points, owners, points[:3], np.arange(3), radius=9, limit=6)
    assert (found >= 0).sum(axis=1).tolist() == [5, 0, 5]


def test_cells_at_the_grids_far_corners_stay_apart():
    corners = 999_999 * np.array(list(itertools.product((-1, 1), repeat=3)), np.float32)
    means, _ = grid_subsample(corners[::-1], np.zeros(8, np.int64), cell=1)
    np.testing.assert_array_equal(means, corners)


@pytest.mark.parametrize(("x", "radius"), [(0, 0), (-3, 0), (1e6, 1e-12)])
def test_the_smallest_ball_holds_its_own_point_among_many_of_one_x(x, radius):
    points = np.float32([(x, y, 0) for y in range(200)])
    owners = np.zeros(200, np.int64)
    found = radius_neighbours(points, owners, points, owners, radius=radius, limit=2)
    assert found.tolist() == [[point, -1] for point in range(200)]
