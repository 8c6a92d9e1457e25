"""Writing a label for every point of a cloud, in the order that its source had them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from p2s.errors import OutputError
from p2s.files import PathLike, replacing
from p2s.pointcloud.cloud import Cloud
from p2s.pointcloud.formats.kitti import write_label
from p2s.pointcloud.formats.ply import write_ply

LABEL_FORMATS = ("ply", "las", "laz", "npy", "label")


def write_labels(
    path: PathLike,
    cloud: Cloud,
    labels: np.ndarray,
    classes: Sequence[str],
    source: PathLike | None = None,
) -> None:
    """Write class indices `labels` [N] in the format of `path`'s extension, whole or not at all.

    Rows that were dropped from the source keep their place, with the label -1. Where `source` and
    `path` are both LAS or LAZ, the output keeps the source's other fields.
    """
    extension = _extension(path)
    if extension not in LABEL_FORMATS:
        raise OutputError(f"cannot write labels to {path}; use .{', .'.join(LABEL_FORMATS)}")
    with replacing(path) as scratch:
        if extension == "ply":
            write_ply(scratch, cloud, labels, classes)
        elif extension == "label":
            write_label(scratch, cloud, labels, classes)
        elif extension == "npy":
            write_array(scratch, cloud.per_source_row(labels.astype(np.int32), -1))
        else:
            from p2s.pointcloud.formats.las import write_las

            survey = source and _extension(source) in ("las", "laz") and Path(source).is_file()
            write_las(scratch, cloud, labels, classes, Path(source) if source and survey else None)


def write_array(path: Path, array: np.ndarray) -> None:
    with path.open("wb") as file:  # given a name, NumPy would append .npy to .NPY
        np.save(file, array)


def _extension(path: PathLike) -> str:
    return Path(path).suffix[1:].lower()
