"""OFF through NumPy, and OBJ and STL through trimesh, with the checks on length that it lacks."""

import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from trimesh.exchange.obj import load_obj
from trimesh.exchange.ply import load_ply
from trimesh.exchange.stl import load_stl_ascii, load_stl_binary
from trimesh.geometry import triangulate_quads

from p2s.errors import CloudError
from p2s.pointcloud.cloud import Cloud, check_count, check_length, make_cloud
from p2s.pointcloud.formats.columns import scaled


def read_off(path: Path) -> Cloud:
    text = re.sub("#.*", "", _text(path))
    # ModelNet fuses OFF and the counts.
    header = re.match(r"(?m)\s*C?N?OFF\s*(\d+)[ \t]+(\d+)[-\d \t]*$", text)
    if header is None:
        raise CloudError("it does not start with OFF and its counts, so it is not an OFF file")
    vertices, faces = int(header[1]), int(header[2])
    check_count(vertices)
    lines = list(filter(str.strip, text[header.end() :].splitlines()))
    check_length(min(len(lines), vertices), vertices)
    if not vertices:
        raise CloudError("there are no points")
    points = np.loadtxt(lines[:vertices], comments=None, usecols=range(3), ndmin=2)
    if not faces:
        return make_cloud(points)
    check_face_lines(face_lines := lines[vertices : vertices + faces], faces)
    return make_cloud(points, triangles(_off_polygons(face_lines)))


def _off_polygons(lines: list[str]) -> Any:
    """Each line's corners, which follow their count. A colour may follow them."""
    integers = partial(np.loadtxt, lines, np.int64, comments=None, ndmin=2)
    counts: Any = integers(usecols=0).ravel()
    if (counts == 3).all():
        return integers(usecols=(1, 2, 3))
    polygons = [line.split()[1 : count + 1] for line, count in zip(lines, counts, strict=True)]
    if any(len(corners) != count for corners, count in zip(polygons, counts, strict=True)):
        raise CloudError("a face has fewer corners than it declares; the file is damaged")
    return [list(map(int, corners)) for corners in polygons]


def read_obj(path: Path) -> Cloud:
    # trimesh passes over lines that are indented or have tabs. Without groups, materials and
    # texture indices, it keeps the vertices as they are stored.
    spaced = _text(path).replace("\t", " ")
    text = re.sub(r"(?m)^ *(o|g|usemtl)\b.*|^ +|#.*|/[-\d/]*", "", spaced)
    if re.search(r"(?m)^f\s.*-", text):
        text = "\n".join(_with_absolute_indices(text.splitlines()))
    return _joined(
        load_obj(io.StringIO(text), group_material=False, skip_materials=True, maintain_order=True)
    )


def _with_absolute_indices(lines: list[str]) -> Iterator[str]:
    """A negative index counts back from its own line; trimesh counts from the end of the file."""
    vertices = 0
    for keyword, *words in filter(None, map(str.split, lines)):
        vertices += keyword == "v"
        if keyword == "f":
            words = [str(vertices + 1 + int(w)) if w.startswith("-") else w for w in words]
        yield " ".join([keyword, *words])


def read_stl(path: Path) -> Cloud:
    with path.open("rb") as file:
        head = file.read(512)
        declared, size = int.from_bytes(head[80:84], "little"), path.stat().st_size
        if b"\0" in head or size == 84 + 50 * declared:
            check_count(declared)
            check_length(min(max(size - 84, 0) // 50, declared), declared, "triangles")
            file.seek(0)
            return _joined(load_stl_binary(io.BytesIO(file.read(84 + 50 * declared))))
    text = _text(path)
    if "endsolid" not in text.rstrip().rpartition("\n")[2].lower():
        raise CloudError("it does not end with `endsolid`; the file is cut short, or is not STL")
    return _joined(load_stl_ascii(io.StringIO(text)))


def load_ply_elements(header: list[str], body: bytes) -> dict[str, Any]:
    """The header goes without its comments, on whose place and encoding trimesh would stumble."""
    kept = "\n".join(line for line in header if line.startswith(("format", "element", "property")))
    if "format ascii" in kept:  # or survey coordinates would be rounded to float32
        kept = re.sub(r"(property\s+)float(32)?\b", r"\1double", kept)
    clean = io.BytesIO(f"ply\n{kept}\nend_header\n".encode() + body)
    loaded: dict[str, Any] = load_ply(clean, fix_texture=False, skip_materials=True)
    return loaded


def check_face_lines(lines: Sequence[str] | Sequence[bytes], declared: int) -> None:
    """A last line that stops before its own count of corners does not count."""
    corners, *rest = lines[-1].split() if lines else ["0"]
    torn = corners.isdigit() and len(rest) < int(corners)
    check_length(min(len(lines) - torn, declared), declared, "faces")


def triangles(polygons: Any) -> np.ndarray | None:
    found = np.asarray(triangulate_quads(polygons), np.int64) if len(polygons) else np.empty(0)
    return found.reshape(-1, 3) if found.size else None


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _joined(loaded: dict[str, Any]) -> Cloud:
    """One cloud from all of a file's bodies."""
    bodies = list(loaded.get("geometry", {"": loaded}).values())
    if not bodies or not all(np.size(body.get("vertices", [])) for body in bodies):
        raise CloudError("there are no points")
    if any(np.shape(body["vertices"])[1:] != (3,) for body in bodies):
        raise CloudError("a vertex lacks x, y or z; the file is damaged or cut short")
    starts = np.cumsum([0, *(len(body["vertices"]) for body in bodies)])
    faces = [
        found + start
        for body, start in zip(bodies, starts, strict=False)
        if (found := triangles(body.get("faces", []))) is not None
    ]
    features = {}
    if all(body.get("vertex_colors") is not None for body in bodies):
        features["colour"] = np.concatenate([body["vertex_colors"] for body in bodies])[:, :3]
    points = np.concatenate([body["vertices"] for body in bodies])
    if not faces and np.shape(normals := bodies[0].get("vertex_normals")) == points.shape:
        features["normals"] = normals
    return make_cloud(points, np.concatenate(faces) if faces else None, **scaled(features))
