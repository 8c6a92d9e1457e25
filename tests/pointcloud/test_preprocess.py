import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

from p2s.errors import CloudError, ModelError
from p2s.pointcloud.cloud import make_cloud
from p2s.pointcloud.preprocess import Preprocessing
from p2s.pointcloud.shapes import sample_shapes
from p2s.pointcloud.tiling import tile, voxelise

OBJECT = Preprocessing(points=256)
SCENE = Preprocessing(points=64, features=("height",), voxel=0.3, scale=2.0)


def blob(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 3))


def assert_same_points(first, second):
    for one, other in ((first, second), (second, first)):
        assert KDTree(one).query(other)[0].max() < 1e-5


@settings(max_examples=40)
@given(
    st.integers(0, 2**32), st.sampled_from([2, 100, 256, 257, 5000]), st.sampled_from([1e-2, 1e3])
)
def test_order_position_and_unit_do_not_matter(seed, count, unit):
    points = blob(count, seed)
    moved = np.random.default_rng(seed).permutation(points) * unit + [4e6, -3e5, 10]
    (prepared,), (again,) = OBJECT.prepare(points), OBJECT.prepare(moved)
    assert prepared.shape == (256, 3) and prepared.dtype == np.float32
    assert_allclose(prepared.mean(axis=0), 0, atol=1e-6)
    assert np.linalg.norm(prepared, axis=1).max() == pytest.approx(1)
    assert_same_points(prepared, again)


def test_flat_faces_and_grids_thin_the_same_wherever_they_are():
    grid = np.mgrid[-20:21, -20:21, 0:1].reshape(3, -1).T * 0.1
    assert_same_points(OBJECT.prepare(grid)[0], OBJECT.prepare(grid[::-1] * 3 + 4e6)[0])


def test_thinning_is_a_fair_draw_of_distinct_points():
    random = np.random.default_rng(0)
    sheets = random.random((200_000, 3)) * [1, 1, 0]
    sheets[:50_000, 2] = 1
    for points in (sheets, sheets[::50].repeat(6, axis=0)):
        (prepared,) = Preprocessing(2048).prepare(points)
        assert len(np.unique(prepared, axis=0)) == 2048
        assert (prepared[:, 2] > 0).mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("stray", [0, 4e6 + 300, 1e12])
def test_a_stray_point_is_no_likelier_to_be_drawn_than_any_other(stray):
    points = np.vstack([blob(50_000) + 4e6, [[stray] * 3]])
    (prepared,) = OBJECT.prepare(points)
    assert np.linalg.norm(prepared, axis=1).mean() > 0.3


def test_a_batch_is_its_clouds_one_by_one():
    batch = blob(3 * 256).reshape(3, 256, 3).astype(np.float32)
    assert_array_equal(OBJECT.prepare(batch), [OBJECT.prepare(make_cloud(c))[0] for c in batch])
    batch[1, 5] = np.nan
    assert_array_equal(OBJECT.prepare(batch)[1], OBJECT.prepare(np.delete(batch[1], 5, 0))[0])


@pytest.mark.parametrize("count", [1, 7, 256, 1000])
def test_identical_points_are_all_at_the_centre(count):
    assert not OBJECT.prepare(np.full((count, 3), 4e6 + 0.1)).any()


def test_features_follow_their_points():
    points = blob(1000)
    preprocessing = Preprocessing(256, ("height", "intensity"))
    (prepared,) = preprocessing.prepare(np.column_stack([points, points[:, 0]]))
    assert np.corrcoef(prepared[:, 0], prepared[:, 4])[0, 1] > 0.99999
    assert_allclose(prepared[:, 3], prepared[:, 2] - prepared[:, 2].min())
    with pytest.raises(CloudError, match="needs intensity"):
        preprocessing.prepare(points)


@pytest.mark.parametrize(
    "points",
    [
        [],
        np.ones((5, 2)),
        np.ones((3, 256)),
        "text",
        [[1, 2, 3], [4]],
        np.full((4, 3), np.nan),
        blob(256) * 1e200,
        blob(999) * 1e200,
    ],
    ids=range(8),
)
def test_unusable_arrays_are_refused(points):
    with pytest.raises(CloudError):
        OBJECT.prepare(points)


@pytest.mark.parametrize(
    "wrong", [{"points": 0}, {"features": ["rgb"]}, {"voxel": -1}, {"scale": 0}]
)
def test_settings_are_checked(wrong):
    with pytest.raises(ModelError):
        Preprocessing(**wrong)


def test_shapes_are_seeded():
    first, again, other = (sample_shapes(50, seed)["chair"] for seed in (0, 0, 1))
    assert first.shape == (50, 3) and (first == again).all() and (first != other).any()


def test_voxels_hold_the_means_of_their_points():
    table = np.array([[0, 0, 0, 1], [5, 0, 0, 7], [0.1, 0.1, 0, 3.0]]) + np.array([4e6, 0, 9, 0])
    voxels, voxel_of = voxelise(table, 1.0)
    assert_allclose(voxels[voxel_of], [[0.05, 0.05, 0, 2], [5, 0, 0, 7], [0.05, 0.05, 0, 2]])
    with pytest.raises(CloudError, match="stray points"):
        voxelise(np.array([[0, 0, 0], [1e7, 1e7, 1e7]]), 0.01)


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([1, 40, 70, 150, 3000]))
def test_each_voxel_is_owned_once_whatever_the_order_and_position(seed, count):
    points = (blob(count, seed) * [4, 2, 0.5]).round(2)  # many ties, as in real scans
    order = np.random.default_rng(seed).permutation(count)
    tiling, other = tile(points, SCENE), tile(points[order] + 4e6, SCENE)
    tiles = list(tiling.tiles)
    owned = np.concatenate([each.sites[: each.owned] for each in tiles])
    assert_array_equal(np.sort(owned), np.arange(tiling.sites))
    assert_array_equal(tiling.site_of[order], other.site_of)
    for each, twin in zip(tiles, other.tiles, strict=True):
        assert len(set(each.sites)) == min(64, tiling.sites)
        assert_allclose(each.values, twin.values, atol=1e-5)


def test_a_tile_is_filled_with_what_surrounds_it():
    floor = np.mgrid[:60, :60, :1].reshape(3, -1).T * 0.3
    tiles = SCENE.prepare(floor)
    assert len(tiles) == 75
    assert np.linalg.norm(tiles[..., :3], axis=-1).max() * SCENE.scale < 2.4


def test_masked_points_are_dropped():
    points = np.random.default_rng(0).normal(size=(50, 3))
    masked = np.ma.masked_greater(np.vstack([points, [[0, 99, 0]]]), 50)
    np.testing.assert_array_equal(*map(Preprocessing(32).prepare, (masked, points)))
