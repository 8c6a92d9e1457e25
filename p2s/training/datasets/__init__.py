"""Data sets in their official layouts, recognised by what is in the folder."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from p2s.errors import DataError
from p2s.files import PathLike
from p2s.training.datasets import objects, scenes, shapenetpart
from p2s.training.datasets.dataset import IGNORED, Dataset, Kind, Sample, spread
from p2s.training.datasets.splits import Split, prepare_split, training_splits

__all__ = [
    "IGNORED",
    "Dataset",
    "Sample",
    "Split",
    "open_dataset",
    "prepare_split",
    "spread",
    "training_splits",
]

KINDS: dict[str, Kind] = {
    "modelnet40": "objects",
    "modelnet10": "objects",
    "scanobjectnn": "objects",
    "folder": "objects",
    "shapenetpart": "parts",
    "s3dis": "scenes",
    "semantickitti": "scenes",
    "scannet": "scenes",
}
OFFICIAL_LAYOUTS: tuple[Callable[[Path], Dataset | None], ...] = (
    scenes.open_s3dis,
    scenes.open_semantickitti,
    scenes.open_scannet,
    shapenetpart.open_part_files,
    shapenetpart.open_part_tables,
    objects.open_scanobjectnn,
    objects.open_modelnet_resampled,
)


def open_dataset(folder: PathLike, name: str | None = None, up: str = "z") -> Dataset:
    """The data set in `folder`. Nothing is read but its lists, and nothing is written there.

    `name` is what the caller expects: other data of the same kind will do, and "modelnet10" takes
    its ten classes out of ModelNet40. `up` is the vertical axis in the caller's own files.
    """
    root = Path(folder).absolute()
    if name is not None and name not in KINDS:
        raise DataError(f"unknown data set {name!r}; use one of {', '.join(KINDS)}")
    if not root.exists():
        raise DataError(f"{folder}: no such folder")
    try:
        # An archive unpacks into a folder of its own, and people often name the one around it.
        inside = [path for path in root.glob("[!._]*") if path.is_dir()]
        layouts: list[Callable[[Path], Dataset | None]] = [
            *OFFICIAL_LAYOUTS,
            partial(objects.open_split_tables, up=up),
            partial(objects.open_unsplit_tables, up=up),
        ]
        attempts = [
            partial(layout, place)
            for place in ([root, *inside] if len(inside) == 1 else [root])
            for layout in layouts
        ]
        attempts.append(partial(objects.open_class_folders, root, up))
        dataset = next(filter(None, (attempt() for attempt in attempts)), None)
    except (OSError, ValueError) as error:
        raise DataError(f"{folder}: {error}") from error
    if dataset is None:
        raise DataError(
            f"{folder} is in no known layout; give the folder of ModelNet, ScanObjectNN, "
            "ShapeNetPart, S3DIS, SemanticKITTI or ScanNet, or one with a subfolder for each class"
        )
    if name is not None and KINDS[name] != dataset.kind:
        raise DataError(f"{folder} holds {dataset.kind}, and {name} is a data set of {KINDS[name]}")
    if name == "modelnet10":
        return replace(dataset.only(objects.MODELNET10), name=name)
    return dataset
