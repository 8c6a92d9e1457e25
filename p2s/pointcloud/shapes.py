"""Everyday objects built from boxes and turned profiles, so that p2s can be tried without data."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from p2s.pointcloud.cloud import Cloud
from p2s.pointcloud.mesh import sample_surface

Span = tuple[float, float]


def sample_shapes(points: int = 1024, seed: int = 0) -> dict[str, np.ndarray]:
    """Float64 [points, 3] surface points for each shape, by ModelNet40 class name, with z up."""
    return {name: sample_surface(shape_mesh(name), points, seed).points for name in SHAPES}


def shape_mesh(name: str) -> Cloud:
    corners = np.concatenate(SHAPES[name]()).reshape(-1, 3)
    return Cloud(corners, faces=np.arange(len(corners)).reshape(-1, 3))


def _skin(rings: np.ndarray) -> np.ndarray:
    """Triangles [n, 3, 3] that join each closed ring of `rings` [R, K, 3] to the next."""
    onward = np.roll(rings, -1, axis=1)
    lower = np.stack([rings[:-1], onward[:-1], onward[1:]], axis=2)
    upper = np.stack([rings[:-1], onward[1:], rings[1:]], axis=2)
    return np.concatenate([lower, upper]).reshape(-1, 3, 3)


def _slab(outline: Sequence[Sequence[float]], thickness: Sequence[float]) -> np.ndarray:
    """A convex `outline`, swept along the vector `thickness`."""
    ring = np.array(outline, np.float64)
    centre = np.broadcast_to(ring.mean(axis=0), ring.shape)
    return _skin(np.stack([centre, ring, ring + thickness, centre + thickness]))


def _box(x: Span, y: Span, z: Span) -> np.ndarray:
    base = [(x[i], y[j], z[0]) for i, j in ((0, 0), (1, 0), (1, 1), (0, 1))]
    return _slab(base, (0, 0, z[1] - z[0]))


def _turned(*profile: Span) -> np.ndarray:
    """A profile of (radius, height) pairs, turned about z."""
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    radii, heights = np.array(profile).T[..., None]
    rings = np.broadcast_arrays(radii * np.cos(angles), radii * np.sin(angles), heights)
    return _skin(np.stack(rings, axis=-1))


def _legs(x: float, y: float, width: float, height: float) -> list[np.ndarray]:
    return [
        _box((left, left + width), (front, front + width), (0, height))
        for left, front in product((-x, x - width), (-y, y - width))
    ]


def _chair() -> list[np.ndarray]:
    back = [(-0.22, 0.18, 0.47), (0.22, 0.18, 0.47), (0.22, 0.26, 0.95), (-0.22, 0.26, 0.95)]
    seat = _box((-0.22, 0.22), (-0.22, 0.22), (0.43, 0.47))
    return [seat, _slab(back, (0, 0.035, 0)), *_legs(0.22, 0.22, 0.035, 0.43)]


def _table() -> list[np.ndarray]:
    return [_box((-0.45, 0.45), (-0.75, 0.75), (0.7, 0.74)), *_legs(0.38, 0.66, 0.06, 0.7)]


def _airplane() -> list[np.ndarray]:
    body = _turned((0, -1), (0.06, -0.93), (0.1, -0.75), (0.1, 0.5), (0.03, 0.97), (0, 1))
    engine = _turned((0, -0.33), (0.05, -0.33), (0.05, -0.17), (0, -0.1))
    fin = [(0, 0.62, 0.07), (0, 0.9, 0.05), (0, 1.02, 0.38), (0, 0.92, 0.38)]
    wing = [(0.08, -0.25, -0.05), (0.95, 0.22, 0.02), (0.95, 0.32, 0.02), (0.08, 0.15, -0.05)]
    tail = [(0.03, 0.72, 0.03), (0.36, 0.93, 0.05), (0.36, 1.01, 0.05), (0.03, 0.93, 0.03)]
    along_y = [0, 2, 1]
    side = [
        _slab(wing, (0, 0, 0.02)),
        _slab(tail, (0, 0, 0.01)),
        engine[..., along_y] + np.array([0.33, 0.05, -0.1]),
    ]
    mirrored = [part * np.array([-1, 1, 1]) for part in side]
    return [body[..., along_y], _slab(fin, (0.01, 0, 0)), *side, *mirrored]


def _bottle() -> list[np.ndarray]:
    shoulder = [(0.038, 0.18), (0.03, 0.205), (0.015, 0.225)]
    return [_turned((0, 0), (0.038, 0), *shoulder, (0.014, 0.3), (0, 0.3))]


def _cone() -> list[np.ndarray]:
    return [_turned((0, 0), (0.5, 0), (0, 1))]


def _bowl() -> list[np.ndarray]:
    outside = [(0, 0), (0.4, 0), (0.7, 0.17), (0.9, 0.4), (1, 0.7)]
    return [_turned(*outside, *((0.96 * r, 0.04 + 0.94 * z) for r, z in reversed(outside)))]


def _lamp() -> list[np.ndarray]:
    stand = _turned((0, 0), (0.13, 0), (0.13, 0.025), (0.014, 0.04), (0.014, 0.85))
    return [stand, _turned((0.19, 0.74), (0.11, 1))]


def _bookshelf() -> list[np.ndarray]:
    shelves = [_box((-0.4, 0.4), (-0.15, 0.15), (z, z + 0.02)) for z in np.linspace(0, 1.78, 6)]
    sides = [_box((x, x + 0.02), (-0.15, 0.15), (0, 1.8)) for x in (-0.42, 0.4)]
    return [*shelves, *sides, _box((-0.42, 0.42), (0.15, 0.16), (0, 1.8))]


def _sofa() -> list[np.ndarray]:
    arms = [_box((x, x + 0.2), (-0.45, 0.45), (0.06, 0.62)) for x in (-1.05, 0.85)]
    seat = _box((-0.85, 0.85), (-0.45, 0.22), (0.06, 0.43))
    back = _box((-0.85, 0.85), (0.22, 0.45), (0.06, 0.85))
    parts = [*arms, seat, back, *_legs(1, 0.4, 0.06, 0.06)]
    return [part[..., [1, 0, 2]] * np.array([1, -1, 1]) for part in parts]  # ModelNet's pose


def _laptop() -> list[np.ndarray]:
    screen = [(-0.17, 0.11, 0.02), (0.17, 0.11, 0.02), (0.17, 0.17, 0.24), (-0.17, 0.17, 0.24)]
    return [_box((-0.17, 0.17), (-0.12, 0.12), (0, 0.018)), _slab(screen, (0, 0.008, 0))]


SHAPES: dict[str, Callable[[], list[np.ndarray]]] = {
    "chair": _chair,
    "table": _table,
    "airplane": _airplane,
    "bottle": _bottle,
    "cone": _cone,
    "bowl": _bowl,
    "lamp": _lamp,
    "bookshelf": _bookshelf,
    "sofa": _sofa,
    "laptop": _laptop,
}
