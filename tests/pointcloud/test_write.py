import laspy
import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal

from p2s.errors import OutputError
from p2s.pointcloud.cloud import make_cloud
from p2s.pointcloud.read import read_cloud
from p2s.pointcloud.write import write_labels

POINTS = np.array([[4e6, 5e5, 1.25], [np.nan, 0, 0], [4e6 + 0.001, 5e5, -3], [4e6 + 90, 5e5, 0]])
CLOUD = make_cloud(POINTS, colour=np.full((4, 3), 0.2, np.float32))
LABELS, CLASSES = np.array([2, 0, 1]), ("car", "road", "pole")


def test_every_source_row_keeps_its_place(tmp_path):
    for name in ("a.ply", "a.NPY", "a.label"):
        write_labels(tmp_path / name, CLOUD, LABELS, CLASSES)
    vertices = trimesh.load(tmp_path / "a.ply", process=False).metadata["_ply_raw"]["vertex"][
        "data"
    ]
    assert_array_equal(vertices["label"], [2, -1, 0, 1])
    assert_array_equal(vertices["x"], POINTS[:, 0])
    assert_array_equal(vertices["green"], [51, 0, 51, 51])
    assert_array_equal(np.load(tmp_path / "a.NPY"), [2, -1, 0, 1])
    assert_array_equal(np.fromfile(tmp_path / "a.label", np.uint32), [80, 0, 10, 40])


def test_a_class_name_cannot_break_the_header(tmp_path):
    write_labels(tmp_path / "a.ply", CLOUD, LABELS, ("a\nend_header", "end_header b", "é"))
    assert_array_equal(read_cloud(tmp_path / "a.ply").features["label"].ravel(), LABELS)


@pytest.mark.parametrize("name", ["a.las", "a.laz"])
def test_las_keeps_survey_precision(tmp_path, name):
    write_labels(tmp_path / name, CLOUD, LABELS, CLASSES)
    las = laspy.read(tmp_path / name)
    assert las.header.are_points_compressed == name.endswith("z")
    assert_allclose(las.xyz, CLOUD.points, rtol=0, atol=1e-6)
    assert_array_equal(las.classification, LABELS)


@pytest.mark.parametrize("name", ["simple.laz", "test1_4.las"])
@pytest.mark.parametrize("classes", [13, 50])
def test_a_las_source_keeps_its_other_fields(tmp_path, data, name, classes):
    source = data / "native/las" / name
    cloud = read_cloud(source)
    labels = np.arange(len(cloud)) % classes
    write_labels(tmp_path / "a.las", cloud, labels, list(map(str, range(classes))), source)
    before, after = laspy.read(source), laspy.read(tmp_path / "a.las")
    assert_array_equal(after.classification, labels)
    for field in ("X", "gps_time", "intensity"):
        assert_array_equal(after[field], before[field])
    assert {v.record_id for v in before.vlrs} <= {v.record_id for v in after.vlrs}


def test_an_unknown_format_writes_nothing(tmp_path):
    with pytest.raises(OutputError, match=r"\.ply"):
        write_labels(tmp_path / "a.obj", CLOUD, LABELS, CLASSES)
    assert not list(tmp_path.iterdir())
