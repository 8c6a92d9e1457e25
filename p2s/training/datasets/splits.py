"""Samples as arrays for training, through the preprocessing that deployment uses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from p2s.errors import DataError
from p2s.pointcloud.cloud import Cloud
from p2s.pointcloud.normalise import random_rows
from p2s.pointcloud.preprocess import Preprocessing
from p2s.pointcloud.tiling import tile
from p2s.training.datasets.dataset import IGNORED, Dataset, Sample, point_labels, spread

SPLIT_BYTES = 4 << 30


@dataclass(frozen=True, eq=False)
class Split:
    """Float32 `clouds` [n, points, channels] and int64 `labels` [n] or [n, points].

    Shapes with parts also have `categories` [n]. Scenes come as their tiles.
    """

    clouds: np.ndarray
    labels: np.ndarray
    categories: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.clouds)

    def __getitem__(self, rows: np.ndarray | slice) -> "Split":
        categories = None if self.categories is None else self.categories[rows]
        return Split(self.clouds[rows], self.labels[rows], categories)


def training_splits(
    dataset: Dataset,
    preprocessing: Preprocessing,
    validation: float = 0.1,
    seed: int = 0,
    limit: int | None = None,
) -> tuple[Split, Split]:
    """The training split, as a part to learn from and a seeded share of each class to validate on.

    Whole scenes are set aside where there are enough of them, and tiles otherwise.
    """
    samples = spread(dataset.train, limit)
    if not samples:
        raise DataError(f"{dataset.name} has no training samples in this folder")
    aside = _set_aside(np.array([sample.label for sample in samples]), validation, seed)
    if dataset.kind == "scenes" and aside.any():
        learn, check = ([samples[i] for i in np.flatnonzero(part)] for part in (~aside, aside))
        return (
            prepare_split(dataset, learn, preprocessing, seed),
            prepare_split(dataset, check, preprocessing, seed, int(SPLIT_BYTES * validation)),
        )
    whole = prepare_split(dataset, samples, preprocessing, seed)
    if not aside.any():
        aside = _set_aside(np.zeros(len(whole), int), validation, seed, at_least=1)
    return whole[~aside], whole[aside]


def _set_aside(labels: np.ndarray, share: float, seed: int, at_least: int = 0) -> np.ndarray:
    random, aside = np.random.default_rng(seed), np.zeros(len(labels), bool)
    for label in np.unique(labels) if share else ():
        members = random.permutation(np.flatnonzero(labels == label))
        aside[members[: min(max(round(share * len(members)), at_least), len(members) - 1)]] = True
    return aside


def prepare_split(
    dataset: Dataset,
    samples: Sequence[Sample],
    preprocessing: Preprocessing,
    seed: int = 0,
    max_bytes: int = SPLIT_BYTES,
) -> Split:
    """Where scenes would exceed `max_bytes`, each gives an equal, seeded share of its tiles."""
    if (dataset.kind == "scenes") != bool(preprocessing.voxel):
        need = "needs a voxel size" if dataset.kind == "scenes" else "takes no voxel size"
        raise DataError(f"{dataset.name} holds {dataset.kind}, so its preprocessing {need}")
    tile_bytes = preprocessing.points * (4 * preprocessing.channels + 8)
    most_tiles = max(1, max_bytes // (tile_bytes * len(samples)))
    random, clouds, labels = np.random.default_rng(seed), [], []
    for sample in samples:
        cloud = sample.load()
        with sample.blamed():
            if dataset.kind == "scenes":
                values, truth = _scene_tiles(cloud, preprocessing, len(dataset.classes))
                useful = np.flatnonzero((truth != IGNORED).any(axis=1))
                drawn = np.sort(random.permutation(useful)[:most_tiles])
                values, truth = values[drawn], truth[drawn]
            elif dataset.kind == "parts":
                table = preprocessing.table(cloud)
                rows = random_rows(table, preprocessing.points)
                values = preprocessing.normalised(table[rows])[None]
                truth = point_labels(cloud)[None, rows]
            else:
                values, truth = preprocessing.prepare(cloud), np.array([sample.label])
        clouds.append(values)
        labels.append(truth)
    categories = np.array([sample.label for sample in samples]) if dataset.kind == "parts" else None
    return Split(np.concatenate(clouds), np.concatenate(labels, dtype=np.int64), categories)


def _scene_tiles(
    cloud: Cloud, preprocessing: Preprocessing, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Every tile, with each voxel labelled as most of its labelled points are."""
    tiling, labels = tile(cloud, preprocessing), point_labels(cloud)
    known = labels != IGNORED
    pairs = tiling.site_of[known] * classes + labels[known]
    votes = np.bincount(pairs, minlength=tiling.sites * classes).reshape(-1, classes)
    winners = np.where(votes.any(axis=1), votes.argmax(axis=1), IGNORED)
    tiles = list(tiling.tiles)
    return np.stack([t.values for t in tiles]), np.stack([winners[t.sites] for t in tiles])
