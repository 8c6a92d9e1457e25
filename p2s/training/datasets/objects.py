"""Classification data: ModelNet, ScanObjectNN, and folders of files by class."""

from functools import partial
from pathlib import Path

from p2s.errors import DataError
from p2s.pointcloud.cloud import Cloud
from p2s.pointcloud.read import cloud_files, read_cloud
from p2s.training.datasets.dataset import Dataset, Sample, unsplit
from p2s.training.datasets.tables import table_samples, with_up

MODELNET10 = (
    *("bathtub", "bed", "chair", "desk", "dresser"),
    *("monitor", "night_stand", "sofa", "table", "toilet"),
)
SCANOBJECTNN = (
    *("bag", "bin", "box", "cabinet", "chair", "desk", "display", "door"),
    *("shelf", "table", "bed", "pillow", "sink", "sofa", "toilet"),
)
SPLIT_FOLDERS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def read_names(path: Path) -> tuple[str, ...]:
    """A list with one name a line."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    return tuple(line.strip() for line in lines if line.strip())


def open_split_tables(root: Path, up: str) -> Dataset | None:
    """`modelnet40_ply_hdf5_2048`, or any train*.h5 and test*.h5 beside shape_names.txt."""
    train, test = (list(root.glob(f"*{split}*.h5")) for split in ("train", "test"))
    if not (root / "shape_names.txt").is_file() or not train + test:
        return None
    classes = read_names(root / "shape_names.txt")
    if both := set(train) & set(test):
        raise DataError(f"{min(both)} has both train and test in its name; rename it")
    official = all(path.name.startswith("ply_data_") for path in train + test)
    orient = _like_the_meshes if official else with_up(up)
    splits = (table_samples(paths, orient, range(len(classes))) for paths in (train, test))
    return Dataset(root.name, "objects", classes, next(splits), next(splits))


def open_modelnet_resampled(root: Path) -> Dataset | None:
    """`modelnet40_normal_resampled`: a text file of points and normals for each shape, y up."""
    name = next((n for n in ("modelnet40", "modelnet10") if (root / f"{n}_test.txt").is_file()), "")
    if not name:
        return None
    classes = read_names(root / f"{name}_shape_names.txt")

    def samples(split: str) -> list[Sample]:
        shapes = read_names(root / f"{name}_{split}.txt")
        paths = (root / shape.rpartition("_")[0] / f"{shape}.txt" for shape in shapes)
        return [
            Sample(str(path), partial(_load_resampled, path), classes.index(path.parent.name))
            for path in paths
        ]

    return Dataset(name, "objects", classes, samples("train"), samples("test"))


def open_scanobjectnn(root: Path) -> Dataset | None:
    """The main split of the hardest variant, PB_T50_RS."""
    pattern = "objectdataset_augmentedrot_scale75.h5"
    for folder in (root, root / "main_split", root / "h5_files" / "main_split"):
        train, test = (list(folder.glob(f"{split}_{pattern}")) for split in ("training", "test"))
        if train + test:
            splits = (table_samples(paths, with_up("y"), range(15)) for paths in (train, test))
            return Dataset("scanobjectnn", "objects", SCANOBJECTNN, next(splits), next(splits))
    return None


def open_unsplit_tables(root: Path, up: str) -> Dataset | None:
    """One NAME.h5, or a folder of them, each with its NAME_shape_names.txt."""
    lists = {
        table: table.with_name(f"{table.stem}_shape_names.txt")
        for table in ([root] if root.is_file() else sorted(root.glob("*.h5")))
    }
    names = {table: read_names(path) for table, path in lists.items() if path.is_file()}
    if not names:
        return None
    classes = list(dict.fromkeys(name for own in names.values() for name in own))
    samples = [
        sample
        for table, own in names.items()
        for sample in table_samples([table], with_up(up), [classes.index(name) for name in own])
    ]
    return unsplit(root.stem, "objects", classes, samples)


def open_class_folders(root: Path, up: str) -> Dataset | None:
    """CLASS/{train,test}/FILE as in ModelNet's meshes, {train,test}/CLASS/FILE, or CLASS/FILE."""
    found: list[tuple[str, str | None, Path]] = []
    for path in cloud_files([root]) if root.is_dir() else ():
        folders = path.relative_to(root).parts[:-1]
        split = next(filter(None, (SPLIT_FOLDERS.get(part.lower()) for part in folders)), None)
        if label := next((part for part in folders if part.lower() not in SPLIT_FOLDERS), None):
            found.append((label, split, path))
    if not found:
        return None
    classes = tuple(sorted({label for label, _, _ in found}))
    if len(classes) == 1 and (inner := open_class_folders(root / classes[0], up)):
        return inner  # the one folder was the archive's own, not a class
    present = {split for _, split, _ in found}
    scored = "val" if "val" in present and "test" not in present else "test"
    train: list[Sample] = []
    test: list[Sample] = []
    for label, split, path in found:
        if split is None and len(present) > 1:
            raise DataError(f"{path} is in neither a train nor a test folder; move it into one")
        sample = Sample(str(path), partial(read_cloud, path, up), classes.index(label))
        (test if split == scored else train).append(sample)
    if present == {None}:
        return unsplit(root.name, "objects", classes, train)
    return Dataset(root.name, "objects", classes, train, test, scored)


def _load_resampled(path: Path) -> Cloud:
    return _like_the_meshes(read_cloud(path))


def _like_the_meshes(cloud: Cloud) -> Cloud:
    """ModelNet's point releases exchange y and z. Merely turning them would face them backwards."""
    return cloud.with_axes((0, 2, 1))
