"""Data sets stored as HDF5 tables: `data` [n, points, 3], `label` [n], and `pid` for parts."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from pathlib import Path

import h5py
import numpy as np

from p2s.errors import CloudError, DataError
from p2s.pointcloud.cloud import Cloud, make_cloud
from p2s.pointcloud.formats.arrays import stated_up
from p2s.training.datasets.dataset import Sample, labelled

Orient = Callable[[Cloud], Cloud]


def with_up(axis: str) -> Orient:
    return partial(Cloud.upright, up=axis)


def table_samples(paths: Iterable[Path], orient: Orient, numbers: Sequence[int]) -> list[Sample]:
    """`numbers` gives the class for each stored label. A file's `up_axis` overrules `orient`."""
    samples = []
    for path in sorted(paths):
        try:
            with h5py.File(path) as file:
                labels, shape = file["label"][()].ravel(), file["data"].shape
                own = with_up(up) if (up := stated_up(file.attrs)) else orient
        except (OSError, KeyError, CloudError) as error:
            raise DataError(f"{path}: not a table of `data` and `label`: {error}") from error
        if len(shape) != 3 or shape[0] != len(labels) or shape[2] < 3:
            raise DataError(f"{path}: `data` has shape {list(shape)}, for {len(labels):,} labels")
        if unknown := set(labels.tolist()) - set(range(len(numbers))):
            raise DataError(f"{path}: label {min(unknown)} is not one of {len(numbers)} classes")
        samples += [
            Sample(f"{path}[{row}]", partial(_load, path, row, own), numbers[int(label)])
            for row, label in enumerate(labels)
        ]
    return samples


def _load(path: Path, row: int, orient: Orient) -> Cloud:
    columns, scale = _columns(path, path.stat().st_mtime_ns)
    features = {"normals": columns["normal"][row]} if "normal" in columns else {}
    points = columns["data"][row, :, :3].astype(np.float64) * scale
    cloud = orient(make_cloud(points, None, **features))
    return labelled(cloud, columns["pid"][row], f"{path}[{row}]") if "pid" in columns else cloud


@lru_cache(maxsize=2)
def _columns(path: Path, modified: int) -> tuple[dict[str, np.ndarray], float]:
    """A whole file at once: its rows are compressed together, and are asked for in order."""
    try:
        with h5py.File(path) as file:
            columns = {name: file[name][()] for name in ("data", "normal", "pid") if name in file}
            return columns, float(file["data"].attrs.get("scale", 1))
    except OSError as error:
        raise DataError(f"{path}: {error}") from error
