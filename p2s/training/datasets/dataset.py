"""What every data set looks like once it is open: classes, and samples that load on demand."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from p2s.errors import CloudError, DataError
from p2s.pointcloud.cloud import Cloud
from p2s.pointcloud.parts import parts_by_category

IGNORED = -1
NO_SPLIT = "all (there is no test split)"
Kind = Literal["objects", "parts", "scenes"]


@dataclass(frozen=True)
class Sample:
    """`load` gives the cloud with z up, and any per-point classes as its feature `label`.

    `label` is an object's class, or the category of a shape that has parts.
    """

    name: str
    load: Callable[[], Cloud]
    label: int = IGNORED

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name this sample if its cloud does not suit a model."""
        try:
            yield
        except CloudError as error:
            raise DataError(f"{self.name}: {error}") from error


@dataclass(frozen=True)
class Dataset:
    """`test_name` says what `test` holds, which is not always an official split."""

    name: str
    kind: Kind
    classes: tuple[str, ...]
    train: Sequence[Sample]
    test: Sequence[Sample]
    test_name: str = "test"

    @property
    def held_out(self) -> bool:
        """False where there is no test split, so that `test` is what training would take."""
        return self.test_name != NO_SPLIT

    @property
    def task(self) -> Literal["classify", "segment"]:
        return "classify" if self.kind == "objects" else "segment"

    @property
    def categories(self) -> tuple[str, ...]:
        return tuple(parts_by_category(self.classes)) if self.kind == "parts" else ()

    def only(self, classes: Sequence[str]) -> "Dataset":
        """The objects of these classes, numbered as they are there."""
        number = {old: classes.index(c) for old, c in enumerate(self.classes) if c in classes}
        train, test = (
            [
                replace(sample, label=number[sample.label])
                for sample in split
                if sample.label in number
            ]
            for split in (self.train, self.test)
        )
        return replace(self, classes=tuple(classes), train=train, test=test)


def unsplit(name: str, kind: Kind, classes: Sequence[str], samples: Sequence[Sample]) -> Dataset:
    """Samples that come as one heap, to train on or to score."""
    return Dataset(name, kind, tuple(classes), samples, samples, NO_SPLIT)


def labelled(cloud: Cloud, labels: np.ndarray, name: str) -> Cloud:
    """`cloud` with a class for each of its points, from one for each row of its source."""
    if len(labels) != len(cloud) + cloud.dropped:
        raise DataError(f"{name}: {len(labels):,} labels for {len(cloud) + cloud.dropped:,} points")
    kept = labels if cloud.kept is None else labels[cloud.kept]
    return replace(cloud, features={**cloud.features, "label": kept.astype(np.int16)[:, None]})


def point_labels(cloud: Cloud) -> np.ndarray:
    return cloud.features["label"][:, 0]


def spread(samples: Sequence[Sample], limit: int | None) -> list[Sample]:
    """At most `limit` samples, each class in about its own share, however the files are sorted."""
    if limit is None or limit >= len(samples):
        return list(samples)
    by_class = np.argsort([sample.label for sample in samples], kind="stable")
    middles = (2 * np.arange(limit) + 1) * len(samples) // (2 * limit)
    return [samples[index] for index in np.sort(by_class[middles])]
