"""Points on the surface of a triangle mesh."""

from dataclasses import replace

import numpy as np

from p2s.pointcloud.cloud import Cloud

SURFACE_POINTS = 16_384


def sample_surface(mesh: Cloud, count: int = SURFACE_POINTS, seed: int = 0) -> Cloud:
    """`count` points spread at random by area, with their normals and the vertices' features.

    A cloud without faces, or whose faces have no area, is returned as it is.
    """
    if mesh.faces is None:
        return mesh
    with np.errstate(over="ignore", invalid="ignore"):
        normals = _face_normals(mesh.points, mesh.faces)
        areas = np.linalg.norm(normals, axis=1)
    if not 0 < areas.sum() < np.inf:
        return mesh
    random = np.random.default_rng(seed)
    faces = random.choice(len(areas), count, p=areas / areas.sum())
    corners, weights = mesh.faces.take(faces, axis=0), random.dirichlet(np.ones(3), count)

    def blend(values: np.ndarray) -> np.ndarray:
        return np.einsum("nc,ncv->nv", weights, values.take(corners, axis=0))

    features = {k: blend(v).astype(np.float32) for k, v in mesh.features.items() if k != "label"}
    features["normals"] = _unit(features.get("normals", normals.take(faces, axis=0)))
    return Cloud(blend(mesh.points), features)


def with_normals(mesh: Cloud) -> Cloud:
    """A mesh that stores no normals gets the area-weighted mean of the faces at each vertex."""
    if mesh.faces is None or "normals" in mesh.features:
        return mesh
    normals = _face_normals(mesh.points, mesh.faces)
    sums = [np.bincount(mesh.faces.ravel(), along.repeat(3), len(mesh)) for along in normals.T]
    return replace(mesh, features={**mesh.features, "normals": _unit(np.column_stack(sums))})


def _face_normals(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Each as long as twice its face's area."""
    first, second, third = points.take(faces.T, axis=0)
    return np.cross(second - first, third - first)


def _unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32)
