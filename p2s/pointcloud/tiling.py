"""Cutting a cloud into inputs for a segmenter, so that every point gets a label back."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from p2s.errors import CloudError
from p2s.pointcloud.cloud import Cloud
from p2s.pointcloud.mesh import sample_surface
from p2s.pointcloud.normalise import GRID_OFFSET, random_rows

if TYPE_CHECKING:
    from p2s.pointcloud.preprocess import Preprocessing

OWNED_SHARE = 0.75  # of a tile's rows; the others show the network what surrounds them
FLOOR_QUANTILE = 0.02  # stray returns lie below the ground


@dataclass(frozen=True, eq=False)
class Tile:
    """A network's input `values` [points, channels], and the site that each row stands for.

    The first `owned` rows are those whose labels count. Each site is owned by exactly one tile.
    """

    values: np.ndarray
    sites: np.ndarray
    owned: int


@dataclass(frozen=True, eq=False)
class Tiling:
    """Sites are a scene's voxels, or an object's chosen points. Point i takes site `site_of[i]`."""

    sites: int
    site_of: np.ndarray
    tiles: Iterator[Tile]


def tile(source: Cloud | ArrayLike, preprocessing: "Preprocessing") -> Tiling:
    """A scene's tiles, made as they are asked for, or an object's single one."""
    cloud = preprocessing.cloud(source)
    return (_tile_scene if preprocessing.voxel else _tile_object)(cloud, preprocessing)


def _tile_object(cloud: Cloud, preprocessing: "Preprocessing") -> Tiling:
    count, table = preprocessing.points, preprocessing.table(sample_surface(cloud))
    chosen = table[random_rows(table, count)]
    whole = Tile(preprocessing.normalised(chosen), np.arange(count), count)
    if len(cloud) == count and cloud.faces is None:
        return Tiling(count, whole.sites, iter([whole]))
    from scipy.spatial import KDTree

    return Tiling(count, KDTree(chosen[:, :3]).query(cloud.points)[1], iter([whole]))


def _tile_scene(cloud: Cloud, preprocessing: "Preprocessing") -> Tiling:
    voxels, site_of = voxelise(preprocessing.table(cloud), preprocessing.voxel)
    if "height" in preprocessing.features:
        floor = np.quantile(voxels[:, 2], FLOOR_QUANTILE)
        voxels[:, preprocessing.columns("height")] = voxels[:, 2:3] - floor

    def tiles() -> Iterator[Tile]:
        size, everything = preprocessing.points, np.arange(len(voxels))
        count = 1 if len(voxels) <= size else int(np.ceil(len(voxels) / (size * OWNED_SHARE)))
        axes = np.ascontiguousarray(voxels[:, :3].T)
        for owned, around in _split(
            axes, everything, everything[:0], min(count, len(voxels)), size
        ):
            sites = np.resize(np.concatenate([owned, around]), size)
            values = voxels[sites]
            values[:, :3] = (values[:, :3] - values[:, :3].mean(axis=0)) / preprocessing.scale
            yield Tile(values.astype(np.float32), sites, len(owned))

    return Tiling(len(voxels), site_of, tiles())


def voxelise(table: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Each occupied voxel's mean row, measured from the cloud's corner, and each row's voxel."""
    corner = np.zeros(table.shape[1])
    keys, cells = np.zeros(len(table), np.int64), 1.0
    for axis in range(3):
        corner[axis] = table[:, axis].min()
        span = float(table[:, axis].max()) - float(corner[axis])
        cells *= span / size + 2
        if cells >= 2.0**63:
            raise CloudError(
                f"the scene spans {span:.3g} m along {'xyz'[axis]}, too much for voxels of "
                f"{size} m; give it in metres, without stray points far away"
            )
        keys *= int(span / size + 2)
        keys += ((table[:, axis] - corner[axis]) / size + GRID_OFFSET).astype(np.int64)
    _, voxel_of, counts = np.unique(keys, return_inverse=True, return_counts=True)
    voxels = np.empty((len(counts), table.shape[1]))
    for column, start in enumerate(corner):
        voxels[:, column] = np.bincount(voxel_of, table[:, column] - start) / counts
    # To the micrometre, so that the order of summing cannot decide a tie between two voxels.
    voxels[:, :3] = np.floor(voxels[:, :3] * 1e6 + GRID_OFFSET) / 1e6
    return voxels, voxel_of


def _split(
    axes: np.ndarray, owned: np.ndarray, around: np.ndarray, tiles: int, size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Halve a region along its longest side until each part is one tile.

    A part keeps as many of the voxels nearest to its box as fill its tiles.
    """
    inside = axes.take(owned, axis=1)
    low, high = inside.min(axis=1, keepdims=True), inside.max(axis=1, keepdims=True)
    room = tiles * size - len(owned)
    if len(around) > room:
        outside = axes.take(around, axis=1)
        outside -= outside.clip(low, high)
        around = around[np.einsum("an,an->n", outside, outside).argpartition(room)[:room]]
        del outside
    if tiles == 1:
        yield owned, around
        return
    cut = len(owned) * (tiles // 2) // tiles
    first, second = np.split(owned[inside[(high - low).argmax()].argpartition(cut)], [cut])
    del inside
    yield from _split(axes, first, np.concatenate([second, around]), tiles // 2, size)
    yield from _split(axes, second, np.concatenate([first, around]), tiles - tiles // 2, size)
