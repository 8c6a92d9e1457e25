"""A point cloud in memory, as every reader gives it and every model takes it."""

from dataclasses import dataclass, field, replace

import numpy as np

from p2s.errors import CloudError

MAX_POINTS = 500_000_000
BLOCK_ROWS = 1 << 15
FEATURE_WIDTHS = {"colour": 3, "normals": 3, "intensity": 1}

# Rotations, never mirrors: for each vertical axis, the signed columns that become x, y and z.
_TURNS = {
    "x": ((1, 2, 0), (1, 1, 1)),
    "y": ((0, 2, 1), (1, -1, 1)),
    "z": ((0, 1, 2), (1, 1, 1)),
    "-x": ((1, 2, 0), (-1, 1, -1)),
    "-y": ((0, 2, 1), (1, 1, -1)),
    "-z": ((0, 1, 2), (1, -1, -1)),
}


@dataclass(frozen=True, eq=False)
class Cloud:
    """Finite float64 `points` [N, 3], and `features` [N, width] by name.

    Colour and intensity run from 0 to 1. `kept` marks which of the source's rows these points
    are, if any were dropped. With `faces`, the points are the vertices of a triangle mesh.
    """

    points: np.ndarray
    features: dict[str, np.ndarray] = field(default_factory=dict)
    kept: np.ndarray | None = None
    faces: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.points)

    @property
    def dropped(self) -> int:
        """How many of the source's rows had a coordinate that is not finite."""
        return 0 if self.kept is None else len(self.kept) - len(self)

    def upright(self, up: str) -> "Cloud":
        """This cloud, turned so that its axis `up` becomes z."""
        return self if checked_up(up) == "z" else self.with_axes(*_TURNS[up])

    def with_axes(self, columns: tuple[int, ...], signs: tuple[int, ...] = (1, 1, 1)) -> "Cloud":
        """This cloud, with these of its axes as x, y and z."""

        def turn(vectors: np.ndarray) -> np.ndarray:
            turned = vectors.take(columns, axis=1)
            turned *= signs
            return turned

        features = {k: turn(v) if k == "normals" else v for k, v in self.features.items()}
        return replace(self, points=turn(self.points), features=features)

    def per_source_row(self, values: np.ndarray, missing: float) -> np.ndarray:
        """Spread one value a point over the source's rows, with `missing` in the dropped ones."""
        if self.kept is None:
            return values
        rows = np.full((len(self.kept), *values.shape[1:]), missing, values.dtype)
        rows[self.kept] = values
        return rows


def make_cloud(
    points: np.ndarray, faces: np.ndarray | None = None, **features: np.ndarray
) -> Cloud:
    """A cloud of the finite rows of `points` [N, 3], and of the faces that use only those."""
    xyz, all_finite = _widened(points)
    if not len(xyz):
        raise CloudError("there are no points")
    if faces is not None and not 0 <= faces.min() <= faces.max() < len(xyz):
        raise CloudError(f"a face uses a vertex that is not among the {len(xyz):,} in the file")
    columns = {name: values.reshape(len(xyz), -1) for name, values in features.items()}
    if all_finite:
        return Cloud(xyz, columns, faces=faces)
    finite = np.isfinite(xyz)
    kept = finite[:, 0] & finite[:, 1] & finite[:, 2]
    if not kept.any():
        raise CloudError(f"none of the {len(xyz):,} points has finite coordinates")
    if faces is not None:
        faces = (np.cumsum(kept) - 1)[faces[kept[faces].all(axis=1)]]
    return Cloud(xyz[kept], {name: values[kept] for name, values in columns.items()}, kept, faces)


def _widened(points: np.ndarray) -> tuple[np.ndarray, bool]:
    """Float64, and whether all is finite. A block is checked while it is in cache."""
    ready = points.dtype == np.float64 and points.flags.c_contiguous
    xyz, all_finite = points if ready else np.empty(points.shape), True
    with np.errstate(invalid="ignore", over="ignore"):
        for start in range(0, len(points), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            if not ready:
                xyz[rows] = points[rows]
            source = points if points.flags.c_contiguous else xyz
            all_finite = all_finite and bool(np.isfinite(source[rows]).all())
    return xyz, all_finite


def checked_up(up: str) -> str:
    if up not in _TURNS:
        raise CloudError(f"the vertical axis is {up!r}; use one of {', '.join(_TURNS)}")
    return up


def check_count(count: int) -> None:
    """Refuse a cloud by its declared size, before any memory is set aside for it."""
    if not 0 <= count <= MAX_POINTS:
        raise CloudError(
            f"it declares {count:,} points, and the limit is {MAX_POINTS:,}; split it into tiles"
        )


def check_length(found: int, declared: int, what: str = "points") -> None:
    if found != declared:
        state = "cut short" if found < declared else "damaged"
        raise CloudError(
            f"it declares {declared:,} {what} and holds {found:,}; the file is {state}"
        )
