"""ShapeNetPart: 16 categories with 50 parts, stored with y up. Training takes train and val."""

import json
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import h5py
import numpy as np

from p2s.errors import DataError
from p2s.pointcloud.cloud import Cloud, make_cloud
from p2s.pointcloud.read import blaming, read_cloud
from p2s.training.datasets.dataset import Dataset, Sample, labelled
from p2s.training.datasets.tables import table_samples, with_up

CATEGORIES = {  # synset: name, parts
    "02691156": ("airplane", 4),
    "02773838": ("bag", 2),
    "02954340": ("cap", 2),
    "02958343": ("car", 4),
    "03001627": ("chair", 4),
    "03261776": ("earphone", 3),
    "03467517": ("guitar", 3),
    "03624134": ("knife", 2),
    "03636649": ("lamp", 4),
    "03642806": ("laptop", 2),
    "03790512": ("motorbike", 6),
    "03797390": ("mug", 2),
    "03948459": ("pistol", 3),
    "04099429": ("rocket", 3),
    "04225987": ("skateboard", 3),
    "04379243": ("table", 3),
}
CLASSES = tuple(f"{name}/{part}" for name, count in CATEGORIES.values() for part in range(count))
FIRST_PARTS = (0, *accumulate(count for _, count in CATEGORIES.values()))


def open_part_tables(root: Path) -> Dataset | None:
    """The HDF5 release, `hdf5_data`."""
    test = set(root.glob("*test*.h5"))
    train = {*root.glob("*train*.h5"), *root.glob("*val*.h5")} - test
    if not train | test:
        return None
    with blaming(first := min(train | test)), h5py.File(first) as file:
        if "pid" not in file:
            return None
    splits = (table_samples(paths, with_up("y"), range(len(CATEGORIES))) for paths in (train, test))
    return Dataset("shapenetpart", "parts", CLASSES, next(splits), next(splits))


def open_part_files(root: Path) -> Dataset | None:
    """The text releases: `..._benchmark_v0_normal`, or `..._benchmark_v0` with .pts and .seg."""
    if not (root / "train_test_split").is_dir():
        return None

    def samples(split: str) -> list[Sample]:
        listing, found = root / "train_test_split" / f"shuffled_{split}_file_list.json", []
        with blaming(listing):
            shapes = sorted(entry.split("/")[1:] for entry in json.loads(listing.read_bytes()))
            for synset, shape in shapes:
                category, folder = list(CATEGORIES).index(synset), root / synset
                for path in (folder / f"{shape}.txt", folder / "points" / f"{shape}.pts"):
                    if path.is_file():
                        found.append(Sample(str(path), partial(_load, path, category), category))
        return found

    dataset = Dataset(
        "shapenetpart", "parts", CLASSES, samples("train") + samples("val"), samples("test")
    )
    if len(dataset.test) < 2874:
        return replace(dataset, test_name=f"test ({len(dataset.test):,} of the 2,874 shapes)")
    return dataset


def _load(path: Path, category: int) -> Cloud:
    first, end = FIRST_PARTS[category : category + 2]
    if path.suffix == ".txt":
        with blaming(path):
            table = np.loadtxt(path, usecols=range(7), ndmin=2)
            cloud, labels = make_cloud(table[:, :3], normals=table[:, 3:6]), table[:, 6]
    else:
        cloud = read_cloud(path)
        with blaming(seg := path.parents[1] / "points_label" / f"{path.stem}.seg"):
            labels = np.loadtxt(seg, ndmin=1) - 1 + first
    if not ((first <= labels) & (labels < end)).all():
        raise DataError(f"{path}: its parts must be numbered {first} to {end - 1}")
    return labelled(cloud.upright("y"), labels, str(path))
