"""Real samples where there are any, and otherwise small folders built to the official layout."""

import json
from collections import Counter

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from p2s.errors import DataError, P2SError
from p2s.pointcloud.preprocess import Preprocessing
from p2s.training.datasets import IGNORED, open_dataset, prepare_split, spread, training_splits
from p2s.training.datasets.dataset import point_labels
from p2s.training.recipe import load_recipe, recipe_names

TOWER = np.random.default_rng(0).random((32, 3)) * [1, 9, 1]  # y up
SMALL = Preprocessing(16)
TILES = Preprocessing(1024, ("height",), voxel=0.1)
SAMPLES = ("s3dis", "scannet", "semantickitti")


def table(path, labels, **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update({"data": [TOWER] * len(labels), "label": np.array(labels)[:, None], **more})


def text(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        np.savetxt(path, content, delimiter="," if "resampled" in str(path) else " ")


def names(dataset, samples):
    return [(dataset.categories or dataset.classes)[sample.label] for sample in samples]


def assert_upright(sample):
    assert_allclose(sample.load().points[:, 2], TOWER[:, 1])


def histogram(dataset, sample):
    return Counter((*dataset.classes, "ignored")[label] for label in point_labels(sample.load()))


def test_modelnet_tables_inside_the_folder_that_they_were_unpacked_in(tmp_path):
    root = tmp_path / "modelnet40_ply_hdf5_2048"
    table(root / "ply_data_train0.h5", [0, 1])
    table(root / "ply_data_train1.h5", [2])
    table(root / "ply_data_test0.h5", [1, 2])
    text(root / "shape_names.txt", "airplane\r\nbed\r\nnight_stand\r\n")
    whole, ten = open_dataset(tmp_path), open_dataset(root, "modelnet10")
    assert names(whole, whole.train) == ["airplane", "bed", "night_stand"]
    assert names(ten, ten.train) == names(ten, ten.test) == ["bed", "night_stand"]
    assert_allclose(whole.test[1].load().points, TOWER[:, [0, 2, 1]])


def test_modelnet_resampled(tmp_path):
    root = tmp_path / "modelnet40_normal_resampled"
    for split, shape in (("train", "bed_0001"), ("test", "night_stand_0201")):
        text(root / f"modelnet40_{split}.txt", shape)
        text(root / shape[:-5] / f"{shape}.txt", np.hstack([TOWER, [[0, 1, 0]] * 32]))
    text(root / "modelnet40_shape_names.txt", "bed\nnight_stand\n")
    dataset = open_dataset(root)
    assert names(dataset, [*dataset.train, *dataset.test]) == ["bed", "night_stand"]
    assert_upright(dataset.test[0])
    assert_allclose(dataset.test[0].load().features["normals"], [[0, 0, 1]] * 32)


def test_scanobjectnn_takes_the_hardest_variant(tmp_path):
    root = tmp_path / "h5_files/main_split"
    table(root / "training_objectdataset_augmentedrot_scale75.h5", [0, 14])
    table(root / "test_objectdataset_augmentedrot_scale75.h5", [4])
    table(root / "test_objectdataset.h5", [1, 1])
    dataset = open_dataset(tmp_path, "scanobjectnn")
    assert names(dataset, [*dataset.train, *dataset.test]) == ["bag", "toilet", "chair"]
    assert_upright(dataset.test[0])


@pytest.mark.parametrize("layout", ["{0}/{1}", "{1}/{0}", "ModelNet10/{0}/{1}"])
@pytest.mark.parametrize("held", ["test", "val"])
def test_a_users_folders(tmp_path, layout, held):
    for label, split in (("cup", "train"), ("pan", "train"), ("pan", held)):
        text(tmp_path / layout.format(label, split) / "a.xyz", TOWER)
    dataset = open_dataset(tmp_path, up="y")
    assert (names(dataset, dataset.train), names(dataset, dataset.test)) == (
        ["cup", "pan"],
        ["pan"],
    )
    assert_upright(dataset.test[0])


def test_validation_is_a_seeded_share_of_each_class_and_never_trained_on(tmp_path):
    for number in range(30):
        text(tmp_path / "ab"[number < 10] / f"{number}.xyz", TOWER ** (1 + number / 9))
    dataset = open_dataset(tmp_path)
    (train, check), (_, again), (_, other) = (
        training_splits(dataset, SMALL, 0.2, s) for s in (0, 0, 1)
    )
    assert Counter(check.labels) == {0: 4, 1: 2}
    assert (
        len(np.unique(np.concatenate([train.clouds, check.clouds]), axis=0)) == 30 == len(train) + 6
    )
    assert (check.clouds == again.clouds).all() and (check.clouds != other.clouds).any()
    assert "no test split" in dataset.test_name


def test_shapenetpart_points_and_seg_files(tmp_path):
    for split in ("train", "val", "test"):
        listing = json.dumps([f"shape_data/02954340/{split}"])
        text(tmp_path / f"train_test_split/shuffled_{split}_file_list.json", listing)
        text(tmp_path / f"02954340/points/{split}.pts", TOWER)
        text(tmp_path / f"02954340/points_label/{split}.seg", 1 + (TOWER[:, 1] > 4.5))
    dataset = open_dataset(tmp_path)
    split = prepare_split(dataset, dataset.train, SMALL)
    assert list(split.categories) == [2, 2]
    heights, labels = split.clouds[0, :, 2], split.labels[0]
    assert heights[labels == 6].max() < heights[labels == 7].min()


def test_semantickitti_sequences(tmp_path):
    for sequence in ("00", "08", "10", "11"):
        for kind, name, values in (
            ("velodyne", "0.bin", np.ones((4, 4), "<f4")),
            ("labels", "0.label", np.array([252 | 7 << 16, 60, 52, 259], "<u4")),
        ):
            (folder := tmp_path / "dataset/sequences" / sequence / kind).mkdir(parents=True)
            values.tofile(folder / name)
    dataset = open_dataset(tmp_path)
    assert (len(dataset.train), "/08/" in dataset.test[0].name) == (2, True)
    assert_array_equal(point_labels(dataset.test[0].load()), [0, 8, IGNORED, 4])
    (tmp_path / "dataset/sequences/08/labels/0.label").write_bytes(bytes(12))
    with pytest.raises(DataError, match="3 labels for 4 points"):
        dataset.test[0].load()


def test_s3dis_stairs_are_clutter_and_its_damaged_line_is_left_out(tmp_path):
    room = tmp_path / "Area_5/hallway_6/Annotations"
    text(room / "ceiling_1.txt", "0 0 3 1 1 1\n1 0 3 185\x10187 182\n2 0 3 1 1 1\n")
    text(room / "stairs_1.txt", "0 0 0 255 0 51\n")
    cloud = open_dataset(tmp_path).test[0].load()
    assert_array_equal(point_labels(cloud), [0, 0, 12])
    assert_allclose(cloud.features["colour"][[0, 2]], [[1 / 255] * 3, [1, 0, 0.2]])


def test_scannet_lists(tmp_path):
    scenes = ("scene0001_00", "scene0002_00", "scene0002_01")
    for scene in scenes:
        text(tmp_path / "scans" / scene / f"{scene}_vh_clean_2.labels.ply", "")
    assert [sample.name[-12:] for sample in open_dataset(tmp_path).test] == list(scenes[1:])
    text(tmp_path / "scannetv2_val.txt", scenes[0])
    text(tmp_path / "scannetv2_train.txt", "\n".join(scenes[1:]))
    assert [sample.name[-12:] for sample in open_dataset(tmp_path).test] == [scenes[0]]


def test_wrong_folders_are_refused(tmp_path):
    with pytest.raises(DataError, match="no such folder"):
        open_dataset(tmp_path / "absent")
    with pytest.raises(DataError, match="no known layout"):
        open_dataset(tmp_path)
    text(tmp_path / "shape_names.txt", "only\n")
    table(tmp_path / "train.h5", [0])
    with pytest.raises(DataError, match="holds objects"):
        open_dataset(tmp_path, "s3dis")
    table(tmp_path / "train.h5", [1])
    with pytest.raises(DataError, match="label 1"):
        open_dataset(tmp_path)
    text(tmp_path / "train.h5", "damaged")
    with pytest.raises(P2SError, match=r"train\.h5"):
        open_dataset(tmp_path)


def test_real_modelnet(data):
    whole, ten = (open_dataset(data / "modelnet40", name) for name in (None, "modelnet10"))
    assert [len(s) for s in (whole.train, whole.test, ten.train, ten.test)] == [
        9843,
        2468,
        3991,
        908,
    ]
    assert len({sample.label for sample in spread(whole.test, 128)}) == 40
    assert np.linalg.norm(whole.train[0].load().points, axis=1).max() == pytest.approx(1, abs=0.01)
    meshes = open_dataset(data / "native/modelnet_off")
    assert names(meshes, [*meshes.train, *meshes.test]) == ["bathtub", "bathtub", "table"]


def test_real_scanned_objects(data):
    dataset = open_dataset(data / "scanned_objects")
    counts = Counter(names(dataset, dataset.test))
    assert (counts["car"], counts["cabinet"], counts.total()) == (71, 7, 106)


def test_real_shapenetpart(data):
    packed, native = (open_dataset(data / name) for name in ("shapenetpart", "native/shapenetpart"))
    assert Counter(names(packed, packed.test))["car"] == 158
    for line in (data / "shapenetpart/part_ranges.txt").read_text().splitlines()[1:]:
        name, _, first, last = line.split()
        own = [n for n, part in enumerate(packed.classes) if part.startswith(f"{name}/")]
        assert own == list(range(int(first), int(last) + 1))
    shapes = [*native.train, *native.test]
    assert sorted(names(native, shapes)) == ["skateboard"] * 2 + ["table"] * 2
    for cloud in (shape.load() for shape in shapes if native.categories[shape.label] == "table"):
        top = point_labels(cloud) == 47
        assert cloud.points[top, 2].mean() > cloud.points[~top, 2].mean()


def test_real_s3dis(data):
    dataset = open_dataset(data / "native/s3dis")
    counts = histogram(dataset, dataset.test[0])
    assert (counts.total(), set(counts)) == (
        175_538,
        {"ceiling", "floor", "wall", "door", "clutter"},
    )
    train, check = training_splits(dataset, TILES)
    heights = train.clouds[..., 3]
    assert heights[train.labels == 1].max() < 0.3 < 2 < heights[train.labels == 0].min()
    assert len(check)


def test_real_scannet_agrees_with_its_own_annotations(data):
    root = data / "native/scannet"
    dataset, scene = open_dataset(root), root / "scans/scene0000_00/scene0000_00"
    labels = point_labels(cloud := dataset.test[0].load())
    segments = json.loads(
        scene.with_name(f"{scene.name}_vh_clean_2.0.010000.segs.json").read_text()
    )
    for group in json.loads(scene.with_suffix(".aggregation.json").read_text())["segGroups"]:
        if group["label"] in ("bed", "toilet", "refrigerator", "floor"):
            inside = np.isin(segments["segIndices"], group["segments"])
            assert dataset.classes[int(np.median(labels[inside]))] == group["label"]
    assert Preprocessing(features=("normals",)).table(cloud)[labels == 1, 5].mean() > 0.9
    assert len(np.unique(cloud.features["colour"], axis=0)) > 1000


def test_real_semantickitti_within_a_memory_budget(data):
    dataset = open_dataset(data / "native/semantickitti")
    assert (len(dataset.train), len(dataset.test)) == (6, 1)
    assert histogram(dataset, dataset.train[0])["road"] > 10_000
    split = prepare_split(dataset, dataset.train, TILES, max_bytes=500_000)
    assert 400_000 < split.clouds.nbytes + split.labels.nbytes <= 500_000


@pytest.mark.parametrize("name", [n for n in recipe_names() if n.split("-")[-1] in SAMPLES])
def test_scene_recipes_suit_their_data(data, name):
    recipe = load_recipe(name)
    dataset = open_dataset(data / "native" / recipe.data.name, recipe.data.name)
    split = prepare_split(dataset, dataset.test, recipe.preprocessing)
    assert len(dataset.classes) == recipe.data.classes
    assert 0.3 < np.median(np.linalg.norm(split.clouds[..., :3], axis=-1)) < 2


@pytest.mark.parametrize(
    ("learnt", "scored", "name"), [("Training", "Testing", "test"), ("train", "valid", "val")]
)
def test_other_names_for_splits_do_not_become_classes(tmp_path, learnt, scored, name):
    for path in (f"{learnt}/nut/a.xyz", f"{learnt}/bolt/b.xyz", f"{scored}/nut/c.xyz"):
        text(tmp_path / path, TOWER)
    dataset = open_dataset(tmp_path)
    assert (dataset.classes, names(dataset, dataset.test)) == (("bolt", "nut"), ["nut"])
    assert (len(dataset.train), dataset.test_name, dataset.held_out) == (2, name, True)


def test_own_tables_keep_their_axes_and_their_splits_apart(tmp_path):
    text(tmp_path / "shape_names.txt", "tower\n")
    table(tmp_path / "train.h5", [0])
    assert_allclose(open_dataset(tmp_path).train[0].load().points, TOWER)
    assert_upright(open_dataset(tmp_path, up="y").train[0])
    table(tmp_path / "latest_train.h5", [0])
    with pytest.raises(DataError, match="both train and test"):
        open_dataset(tmp_path)
