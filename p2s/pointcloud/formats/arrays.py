"""NPY, NPZ and HDF5: one cloud [N, 3+], or a batch [B, N, 3+]."""

import io
import math
import zipfile
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
from numpy.lib import format as npy

from p2s.errors import CloudError
from p2s.pointcloud.cloud import Cloud, check_count, check_length
from p2s.pointcloud.formats.columns import from_columns, from_records, from_table

POINT_NAMES = ("points", "xyz", "data", "pos", "coord", "coords", "vertices", "pointcloud")
FEATURE_NAMES = {
    "normals": ("normals", "normal"),
    "colour": ("colours", "colour", "colors", "color", "rgb"),
    "intensity": ("intensity", "intensities", "strength"),
}
DEFLATE_MAX_RATIO = 1100


@dataclass(frozen=True, eq=False)
class Batch:
    tables: np.ndarray
    features: dict[str, np.ndarray] = field(default_factory=dict)
    scale: float = 1.0
    up: str = "z"

    def __len__(self) -> int:
        return len(self.tables)

    def __getitem__(self, index: int) -> Cloud:
        table = self.tables[index]
        if self.scale != 1:
            table = np.hstack([table[:, :3].astype(np.float64) * self.scale, table[:, 3:]])
        return from_table(table, False, **{k: v[index] for k, v in self.features.items()})


def read_npy(path: Path) -> Cloud | Batch:
    return _points(_read_file(path), {})


def read_npz(path: Path) -> Cloud | Batch:
    with zipfile.ZipFile(path) as archive:
        return _choose(_members(archive), partial(_read_member, archive, path.stat().st_size))


def read_arrays(path: Path) -> list[np.ndarray]:
    """The array of an .npy file, or all those of an .npz file, whatever their shapes."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"PK"
    if not zipped:
        return [_read_file(path)]
    with zipfile.ZipFile(path) as archive:
        return [_read_member(archive, path.stat().st_size, name) for name in _members(archive)]


def read_hdf5(path: Path) -> Cloud | Batch:
    import h5py

    with h5py.File(path, locking=False) as file:
        datasets: dict[str, h5py.Dataset] = {}  # visiting follows no link to another file
        file.visititems(lambda k, v: datasets.update({k: v} if isinstance(v, h5py.Dataset) else {}))

        def load(name: str) -> np.ndarray:
            dataset = datasets[name]
            if dataset.external or dataset.is_virtual:
                raise CloudError(
                    f"its array {name!r} is stored in another file; save it in this one"
                )
            _check_size(dataset.shape, dataset.dtype, path.stat().st_size * DEFLATE_MAX_RATIO)
            return np.asarray(dataset[()])

        found = _choose(datasets, load)
        if isinstance(found, Cloud):
            return found
        scale = float(datasets["data"].attrs.get("scale", 1)) if "data" in datasets else 1
        return Batch(found.tables, found.features, scale, str(file.attrs.get("up_axis", "z")))


def _read_file(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        return _read_array(file, path.stat().st_size)


def _members(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def _read_member(archive: zipfile.ZipFile, archive_size: int, name: str) -> np.ndarray:
    entry = archive.getinfo(f"{name}.npy")
    with archive.open(entry) as file:
        return _read_array(
            cast(io.BufferedIOBase, file), min(entry.file_size, archive_size * DEFLATE_MAX_RATIO)
        )


def _read_array(file: io.BufferedIOBase, size: int) -> np.ndarray:
    old = npy.read_magic(file) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    _check_size(shape, dtype, size - file.tell())
    raw = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    check_length(file.readinto(raw.data), len(raw), "bytes")
    return raw.view(dtype).reshape(shape, order="F" if fortran else "C")


def _check_size(shape: tuple[int, ...], dtype: np.dtype, available: int) -> None:
    if dtype.hasobject:
        raise CloudError("it holds Python objects, which p2s never loads; save plain numbers")
    check_count(math.prod(shape) // 3)
    declared = math.prod(shape) * dtype.itemsize
    check_length(min(available, declared), declared, "bytes")


def _choose(names: Collection[str], load: Callable[[str], np.ndarray]) -> Cloud | Batch:
    """The points among named arrays, with the features that lie beside them."""

    def called(*wanted: str) -> list[str]:
        return [name for word in wanted for name in names if name.lower().split("/")[-1] == word]

    if not called(*POINT_NAMES) and [len(called(axis)) for axis in "xyz"] == [1, 1, 1]:
        return from_columns({name.split("/")[-1]: load(name).ravel() for name in names})
    candidates = next(filter(None, map(called, POINT_NAMES)), list(names))
    if len(candidates) != 1:
        listed = ", ".join(map(repr, candidates[:8])) or "none"
        raise CloudError(f"its arrays are {listed}; exactly one must be named `points`")
    beside = {feature: called(*words) for feature, words in FEATURE_NAMES.items()}
    features = {feature: load(found[0]) for feature, found in beside.items() if found}
    return _points(load(candidates[0]), features)


def _points(array: np.ndarray, features: dict[str, np.ndarray]) -> Cloud | Batch:
    if array.dtype.names:
        return from_records(array.ravel())
    if array.dtype.kind not in "fiu":
        raise CloudError(f"it holds values of type {array.dtype}, and points are real numbers")
    if array.ndim not in (2, 3) or not array.size:
        raise CloudError(f"its array has shape {list(array.shape)}; use [N, 3] or [B, N, 3], N ≥ 1")
    if array.shape[-1] > 16:
        if array.shape[-2] > 16:
            raise CloudError(f"its array has shape {list(array.shape)}; a point has 3 to 16 values")
        array = array.swapaxes(-1, -2)  # channels first, as PyTorch's convolutions want them
    rows = array.shape[:-1]
    tables = array.reshape(-1, *array.shape[-2:])
    fitting = {
        name: values.reshape(*tables.shape[:2], -1)[..., :3]
        for name, values in features.items()
        if values.shape[: len(rows)] == rows
        and values.shape[len(rows) :] in (((), (1,)) if name == "intensity" else ((3,), (4,)))
    }
    return Batch(tables, fitting)
