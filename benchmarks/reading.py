"""Reading a file, against the bare library call that gives the same points and features.

p2s also checks the declared length, drops points that are not finite, and scales the features.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import laspy
import numpy as np
import pypcd4
import trimesh

from benchmarks.measure import Goal, Row, compare
from p2s.pointcloud.mesh import SURFACE_POINTS
from p2s.pointcloud.read import read_cloud, read_points

GOAL = Goal("Reading a file", 0.9, 1)
CASES = {  # file: title, points
    "binary.ply": ("binary PLY", 1_000_000),
    "text.ply": ("text PLY", 100_000),
    "compressed.pcd": ("compressed PCD", 1_000_000),
    "cloud.las": ("LAS", 1_000_000),
    "cloud.laz": ("LAZ", 1_000_000),
    "cloud.xyz": ("XYZ text", 300_000),
    "cloud.npy": ("NPY", 1_000_000),
}


def write(path: Path, points: np.ndarray) -> None:
    """Write `points` in the format of one of the CASES, with that format's own library."""
    if path.suffix == ".ply":
        trimesh.PointCloud(points).export(
            path, encoding="ascii" if path.stem == "text" else "binary"
        )
    elif path.suffix == ".pcd":
        pypcd4.PointCloud.from_xyz_points(points).save(path, pypcd4.Encoding.BINARY_COMPRESSED)
    elif path.suffix == ".xyz":
        np.savetxt(path, points, "%.6f")
    elif path.suffix == ".npy":
        np.save(path, points.astype(np.float32))
    else:
        las = laspy.create(point_format=2)
        las.header.scales = np.full(3, 1e-5)
        las.x, las.y, las.z = points.T
        las.write(path)


def _las(path: Path) -> object:
    las = laspy.read(path)
    colour = np.stack([las.red, las.green, las.blue], axis=1) / np.float32(65535)
    return las.xyz, colour, las.intensity / np.float32(65535)


PEERS: dict[str, tuple[str, Callable[[Path], object]]] = {
    ".ply": ("trimesh", lambda path: trimesh.load(path, process=False).vertices),
    ".pcd": ("pypcd4", lambda path: pypcd4.PointCloud.from_path(path).numpy().astype(float)),
    ".las": ("laspy", _las),
    ".laz": ("laspy", _las),
    ".xyz": ("numpy.loadtxt", np.loadtxt),
    ".npy": ("numpy.load", lambda path: np.load(path).astype(float)),
}


def rows(threads: int) -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        for name, (title, count) in CASES.items():
            scan = np.random.default_rng(0).normal(size=(count, 3)).round(3)  # to the millimetre
            write(path := Path(folder, name), scan)
            library, read = PEERS[path.suffix]
            case = f"{title}, {count:,} points"
            yield compare(GOAL, case, partial(read_cloud, path), {library: partial(read, path)})
        trimesh.creation.icosphere(5).export(mesh := Path(folder, "mesh.off"))
        peers = {"trimesh": lambda: trimesh.load(mesh, process=False).sample(SURFACE_POINTS)}
        yield compare(GOAL, "OFF mesh, 20,480 faces, sampled", partial(read_points, mesh), peers)
