"""Stand-in networks that read the answer from a feature show whether labels find their points."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from p2s.errors import CloudError
from p2s.pointcloud.cloud import make_cloud
from p2s.pointcloud.preprocess import Preprocessing
from p2s.pointcloud.shapes import shape_mesh
from p2s.runtime.scenes import label_points

PARTS = ("cap/0", "cap/1", "mug/0", "mug/1")


def test_each_point_of_a_scene_gets_its_own_voxels_label():
    random = np.random.default_rng(0)
    cells = random.integers(20, size=(20_000, 3))
    truth = cells @ [1, 3, 7] % 5
    cloud = make_cloud(cells + random.random(cells.shape) * 0.2 + 4e6, intensity=truth)
    preprocessing = Preprocessing(512, ("intensity",), voxel=1.0)

    def network(tiles):
        return -abs(tiles[..., 3:] - np.arange(5))

    labels, scores = label_points(network, cloud, preprocessing, "abcde")
    assert_array_equal(labels, truth)
    assert_array_equal(scores.argmax(axis=1), truth)


def by_height(clouds, category):
    assert_array_equal(category, [[0, 1]])
    return np.stack([*np.full((2, *clouds.shape[:2]), 9), -clouds[..., 2], clouds[..., 2]], axis=-1)


@pytest.mark.parametrize("count", [10, 128, 5000])
def test_parts_are_chosen_within_the_category(count):
    points = np.random.default_rng(0).random((count, 3))
    points[::2, 2] += 5
    labels, _ = label_points(by_height, make_cloud(points), Preprocessing(128), PARTS, "mug")
    assert_array_equal(labels, 2 + (points[:, 2] > 2))


def test_a_mesh_is_seen_by_its_surface_and_labelled_at_its_vertices():
    cone = shape_mesh("cone")
    labels, _ = label_points(by_height, cone, Preprocessing(128), PARTS, 1)
    assert_array_equal(labels, 2 + (cone.points[:, 2] > 0))


@pytest.mark.parametrize("category", [None, "car", 2])
def test_a_part_segmenter_needs_a_category_that_it_knows(category):
    with pytest.raises(CloudError, match="cap, mug"):
        label_points(by_height, shape_mesh("cone"), Preprocessing(128), PARTS, category)
