"""From a cloud of any size to a network's input, the same way in training and in deployment."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from p2s.errors import CloudError, ModelError
from p2s.pointcloud.cloud import FEATURE_WIDTHS, Cloud, make_cloud
from p2s.pointcloud.mesh import sample_surface, with_normals

MAX_MODEL_POINTS = 1 << 20
_WIDTHS = {**FEATURE_WIDTHS, "height": 1}


@dataclass(frozen=True)
class Preprocessing:
    """What a model takes: `points` rows of x, y, z and then the named `features`, with z up.

    An object model sees a random subset, centred on its mean and scaled to the unit sphere. A scene
    model has a `voxel` size in metres. It sees tiles of `points` voxels, each centred on its mean
    and measured in units of `scale` metres (see `p2s.pointcloud.tiling`).

    Files supply colour, normals and intensity. Height is worked out from the points.
    """

    points: int = 1024
    features: tuple[str, ...] = ()
    voxel: float = 0.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", tuple(self.features))  # JSON and TOML give lists
        if not isinstance(self.points, int) or not 1 <= self.points <= MAX_MODEL_POINTS:
            raise ModelError(f"points is {self.points!r}; use 1 to {MAX_MODEL_POINTS:,}")
        if len(set(self.features) & set(_WIDTHS)) != len(self.features):
            raise ModelError(
                f"features is {list(self.features)}; use each of {', '.join(_WIDTHS)} at most once"
            )
        if not (0 <= self.voxel < math.inf and 0 < self.scale < math.inf):
            raise ModelError(f"voxel is {self.voxel} and scale {self.scale}; use lengths in metres")

    @property
    def channels(self) -> int:
        return 3 + sum(_WIDTHS[name] for name in self.features)

    def columns(self, feature: str) -> slice:
        """Where one of `features` lies among the channels."""
        start = 3 + sum(_WIDTHS[name] for name in self.features[: self.features.index(feature)])
        return slice(start, start + _WIDTHS[feature])

    def prepare(self, clouds: Cloud | ArrayLike) -> np.ndarray:
        """Float32 [B, points, channels] for a cloud, an array [N, 3+] or a batch [B, N, 3+].

        A cloud that already has `points` points keeps their order. An object's mesh is sampled by
        area. A scene gives its tiles.
        """
        from p2s.pointcloud.normalise import random_rows, to_unit_sphere

        batch = [clouds] if isinstance(clouds, Cloud) else as_batch(clouds)
        if self.voxel:
            from p2s.pointcloud.tiling import tile

            return np.stack([each.values for cloud in batch for each in tile(cloud, self).tiles])
        prepared = np.empty((len(batch), self.points, self.channels), np.float32)
        ready = isinstance(batch, np.ndarray) and batch.shape[1] == self.points
        if ready and not self.features and to_unit_sphere(np.asarray(batch), prepared):
            return prepared
        for index, cloud in enumerate(batch):
            table = self.table(sample_surface(self.cloud(cloud)))
            prepared[index] = self.normalised(table.take(random_rows(table, self.points), axis=0))
        return prepared

    def cloud(self, source: Cloud | ArrayLike) -> Cloud:
        """`source` as a cloud. An array's columns are x, y, z and then the features from files."""
        if isinstance(source, Cloud):
            return source
        batch = as_batch(source)
        if len(batch) != 1:
            raise CloudError(f"expected one cloud [N, 3], and got a batch of {len(batch)}")
        rows, features, start = batch[0], {}, 3
        for name in (name for name in self.features if name in FEATURE_WIDTHS):
            end = start + FEATURE_WIDTHS[name]
            if end <= rows.shape[1]:
                features[name] = rows[:, start:end]
            start = end
        return make_cloud(rows[:, :3], None, **features)

    def table(self, cloud: Cloud) -> np.ndarray:
        """Float64 [N, channels] in the cloud's own coordinates, with z standing in for height."""
        if not self.features:
            return cloud.points
        if "normals" in self.features:
            cloud = with_normals(cloud)
        available = {**cloud.features, "height": cloud.points[:, 2:]}
        if missing := [name for name in self.features if name not in available]:
            raise CloudError(
                f"the model needs {' and '.join(missing)} for each point, and this cloud has "
                f"{', '.join(['x, y, z', *cloud.features])}; export it with {missing[0]}"
            )
        table = np.hstack([cloud.points, *(available[name] for name in self.features)])
        return np.nan_to_num(table, copy=False, nan=0, posinf=0, neginf=0)

    def normalised(self, rows: np.ndarray) -> np.ndarray:
        """An object's chosen rows of `table`, as the network takes them."""
        from p2s.pointcloud.normalise import to_unit_sphere, too_large

        values = np.empty(rows.shape, np.float32)
        if not to_unit_sphere(rows[None], values[None]):
            raise too_large(rows)
        values[:, 3:] = rows[:, 3:]
        if "height" in self.features:
            values[:, self.columns("height")] = values[:, 2:3] - values[:, 2].min()
        return values


def as_batch(points: ArrayLike) -> np.ndarray:
    """Float32 or float64 [B, N, 3+] from an array [N, 3+] or [B, N, 3+]."""
    try:
        array = np.asarray(points)
    except (TypeError, ValueError, RuntimeError) as error:
        raise CloudError(f"the points do not form an array: {error}") from error
    if array.dtype.kind not in "fiu":
        raise CloudError(f"points must be real numbers, and these are of type {array.dtype}")
    if array.ndim not in (2, 3) or array.shape[-1] < 3 or not array.size:
        raise CloudError(f"points have shape {list(array.shape)}; use [N, 3] or [B, N, 3], N ≥ 1")
    if array.shape[-2] == 3 and array.shape[-1] > 16:
        raise CloudError(f"points have shape {list(array.shape)}; put x, y, z on the last axis")
    if array is not points and isinstance(points, np.ma.MaskedArray):
        array = np.where(points.mask, np.nan, array)
    array = np.ascontiguousarray(array, np.float32 if array.dtype == np.float32 else np.float64)
    return array if array.ndim == 3 else array[None]
