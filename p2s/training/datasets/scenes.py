"""Scene data: S3DIS, SemanticKITTI and ScanNet v2."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from p2s.errors import DataError
from p2s.pointcloud.cloud import Cloud, make_cloud
from p2s.pointcloud.formats.kitti import RAW_IDS
from p2s.pointcloud.read import blaming, read_cloud
from p2s.training.datasets.dataset import IGNORED, Dataset, Sample, labelled, point_labels, unsplit
from p2s.training.datasets.objects import read_names

S3DIS = (
    *("ceiling", "floor", "wall", "beam", "column", "window", "door"),
    *("table", "chair", "sofa", "bookcase", "board", "clutter"),
)
KITTI_TRAIN = ("00", "01", "02", "03", "04", "05", "06", "07", "09", "10")
SCANNET = {  # the benchmark's classes, and their NYU40 ids
    **{"wall": 1, "floor": 2, "cabinet": 3, "bed": 4, "chair": 5, "sofa": 6, "table": 7},
    **{"door": 8, "window": 9, "bookshelf": 10, "picture": 11, "counter": 12, "desk": 14},
    **{"curtain": 16, "refrigerator": 24, "shower curtain": 28, "toilet": 33, "sink": 34},
    **{"bathtub": 36, "otherfurniture": 39},
}


def open_s3dis(root: Path) -> Dataset | None:
    """Area_N/ROOM/Annotations/CLASS_n.txt, tested on Area 5."""
    rooms = sorted(folder.parent for folder in root.glob("Area_*/*/Annotations"))
    if not rooms:
        return None
    train, test = (
        [
            Sample(str(r), partial(_load_room, r))
            for r in rooms
            if (r.parent.name == "Area_5") == five
        ]
        for five in (False, True)
    )
    return Dataset("s3dis", "scenes", S3DIS, train, test, "Area 5")


def _load_room(room: Path) -> Cloud:
    paths = sorted(room.glob("Annotations/[!.]*.txt"))
    if not paths:
        raise DataError(f"{room}: its Annotations folder has no .txt files")
    things = list(map(_load_annotation, paths))
    names = [path.stem.partition("_")[0] for path in paths]
    classes = [S3DIS.index(name if name in S3DIS else "clutter") for name in names]  # stairs
    table = np.concatenate(things)
    with blaming(room):
        whole = make_cloud(table[:, :3], colour=table[:, 3:].astype(np.float32) / 255)
    return labelled(whole, np.repeat(classes, list(map(len, things))), str(room))


def _load_annotation(path: Path) -> np.ndarray:
    """x y z r g b, without the point in Area 5 that has a control character in its line."""
    with blaming(path):
        lines = path.read_text(encoding="ascii").replace("\t", " ").split("\n")
        return np.loadtxt(filter(str.isprintable, lines), usecols=range(6), ndmin=2)


def open_semantickitti(root: Path) -> Dataset | None:
    """sequences/NN/{velodyne,labels}, scored on sequence 08; or one such pair of folders."""

    def scans(*folders: Path) -> list[Sample]:
        paths = sorted(path for folder in folders for path in folder.glob("velodyne/[!.]*.bin"))
        return [Sample(str(path), partial(_load_scan, path)) for path in paths]

    classes = tuple(RAW_IDS)
    for sequences in (root, root / "sequences", root / "dataset" / "sequences"):
        train, test = scans(*(sequences / n for n in KITTI_TRAIN)), scans(sequences / "08")
        if train or test:
            return Dataset("semantickitti", "scenes", classes, train, test, "sequence 08")
    loose = scans(root)
    return _last_fifth("semantickitti", classes, [[scan] for scan in loose]) if loose else None


def _load_scan(path: Path) -> Cloud:
    with blaming(label_file := path.parents[1] / "labels" / f"{path.stem}.label"):
        raw = np.fromfile(label_file, "<u4") & 0xFFFF  # the high half is the instance
    return labelled(read_cloud(path), _classes_of(raw, list(RAW_IDS.values())), str(label_file))


def open_scannet(root: Path) -> Dataset | None:
    """scans/SCENE/SCENE_vh_clean_2.labels.ply, split by scannetv2_train.txt and _val.txt."""
    pattern = "scene*/scene*_vh_clean_2.labels.ply"
    paths = sorted([*root.glob(pattern), *root.glob(f"scans/{pattern}")])
    if not paths:
        return None
    scenes = {
        path.parent.name: Sample(str(path.parent), partial(_load_mesh, path)) for path in paths
    }
    for folder in (root, root.parent, root / "Tasks" / "Benchmark"):
        if (folder / "scannetv2_val.txt").is_file():
            lists = (read_names(folder / f"scannetv2_{split}.txt") for split in ("train", "val"))
            train, test = ([scenes[name] for name in names if name in scenes] for names in lists)
            return Dataset("scannet", "scenes", tuple(SCANNET), train, test, "val")
    spaces: dict[str, list[Sample]] = {}  # scene0000_00 and scene0000_01 show the same room
    for name, scene in scenes.items():
        spaces.setdefault(name.partition("_")[0], []).append(scene)
    return _last_fifth("scannet", tuple(SCANNET), list(spaces.values()))


def _load_mesh(labels: Path) -> Cloud:
    """The label mesh is painted by class, so the colours must come from its plain twin."""
    painted = read_cloud(labels)
    if "label" not in painted.features:
        raise DataError(f"{labels}: its vertices have no `label` property")
    raw = painted.per_source_row(point_labels(painted), 0)
    mesh = read_cloud(labels.with_name(labels.name.replace(".labels", "")))
    return labelled(mesh, _classes_of(raw, [(n,) for n in SCANNET.values()]), str(labels))


def _classes_of(raw: np.ndarray, ids: Sequence[Sequence[int]]) -> np.ndarray:
    table = np.full(1 << 16, IGNORED, np.int16)
    for number, own in enumerate(ids):
        table[list(own)] = number
    return table[raw.astype(np.uint16)]


def _last_fifth(name: str, classes: tuple[str, ...], groups: list[list[Sample]]) -> Dataset:
    """A split for scenes that came without one. Each group stays on one side."""
    if len(groups) == 1:
        return unsplit(name, "scenes", classes, groups[0])
    cut = len(groups) - max(1, len(groups) // 5)
    train, test = ([s for group in side for s in group] for side in (groups[:cut], groups[cut:]))
    return Dataset(name, "scenes", classes, train, test, "the last fifth (no official split)")
