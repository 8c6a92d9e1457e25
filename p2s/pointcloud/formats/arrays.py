"""NPY, NPZ and HDF5: one cloud [N, 3+], or a batch [B, N, 3+]."""

import math
import zipfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from p2s.errors import CloudError
from p2s.pointcloud.cloud import (
    BLOCK_ROWS,
    Cloud,
    check_count,
    check_length,
    checked_up,
    make_cloud,
)
from p2s.pointcloud.formats.columns import (
    MAX_UNNAMED_COLUMNS,
    from_columns,
    from_records,
    from_table,
    roles,
)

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
    with path.open("rb") as file:
        shape, fortran, dtype = _read_header(file, path.stat().st_size)
        if shape[1:] == (3,) and shape[0] and dtype == np.float32 and not fortran:
            return _read_float32_points(file, shape[0])
    return _points(_read_file(path), {})


def _read_float32_points(file: BufferedReader, count: int) -> Cloud:
    """The usual file. Each block is read, checked and widened while it is in cache."""
    points, buffer, squares = np.empty((count, 3)), np.empty((BLOCK_ROWS, 3), np.float32), 0.0
    for start in range(0, count, BLOCK_ROWS):
        block = buffer[: count - start]
        check_length(file.readinto(block.data), block.nbytes, "bytes")
        points[start : start + BLOCK_ROWS] = block
        squares += float(np.vdot(block, block))  # finite only if all are, and quicker to find
    return Cloud(points) if math.isfinite(squares) else make_cloud(points)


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
        return Batch(found.tables, found.features, scale, stated_up(file.attrs) or "z")


def stated_up(attributes: Mapping[str, Any]) -> str | None:
    """An HDF5 file's `up_axis`. Writers in C and MATLAB store it as bytes."""
    if "up_axis" not in attributes:
        return None
    return checked_up(np.asarray(attributes["up_axis"], str).item().lower())


def _read_file(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        return _read_array(file, path.stat().st_size)


def _members(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def _read_member(archive: zipfile.ZipFile, archive_size: int, name: str) -> np.ndarray:
    entry = archive.getinfo(f"{name}.npy")
    with archive.open(entry) as file:
        return _read_array(file, min(entry.file_size, archive_size * DEFLATE_MAX_RATIO))


def _read_array(file: IO[bytes], size: int) -> np.ndarray:
    _read_header(file, size)
    file.seek(0)
    return npy.read_array(file)


def _read_header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Checked first, since NumPy allocates whatever a header claims."""
    old = npy.read_magic(file) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    _check_size(shape, dtype, size - file.tell())
    return shape, fortran, dtype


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
        paths = {name.split("/")[-1]: name for name in names}
        columns = {last: load(path).ravel() for last, path in paths.items() if roles([last])}
        length = max(map(len, columns.values()))  # a lone `label` is the whole cloud's
        return from_columns({name: each for name, each in columns.items() if len(each) == length})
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
    if array.shape[-1] > MAX_UNNAMED_COLUMNS:
        if array.shape[-2] > MAX_UNNAMED_COLUMNS:
            raise CloudError(
                f"its array has shape {list(array.shape)}; "
                f"a point has 3 to {MAX_UNNAMED_COLUMNS} values"
            )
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
