"""PLY. NumPy reads the vertex table, and trimesh the faces if there are any.

trimesh alone would accept a file that is cut short, round text to float32, and need several
gigabytes for ten million points of text.
"""

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from p2s.errors import CloudError
from p2s.pointcloud.cloud import Cloud, check_length
from p2s.pointcloud.formats.columns import from_records
from p2s.pointcloud.formats.records import binary_records, header_lines, text_records

_ORDERS: dict[str, Literal["=", "<", ">"]] = {
    "ascii": "=",
    "binary_little_endian": "<",
    "binary_big_endian": ">",
}
_TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2"},
    **{"int": "i4", "uint": "u4", "float": "f4", "double": "f8"},
}


@dataclass
class _Element:
    """Each of `properties` is a name and its type, or a list's length type and item type."""

    name: str
    count: int
    properties: list[tuple[str, list[np.dtype]]] = field(default_factory=list)

    @property
    def dtype(self) -> np.dtype:
        if any(len(types) > 1 for _, types in self.properties):
            raise CloudError(f"its {self.name} element holds a list; only faces may")
        return np.dtype([(name, types[0]) for name, types in self.properties])


def read_ply(path: Path) -> Cloud:
    with path.open("rb") as file:
        if b"ply" not in file.readline(16).lower():
            raise CloudError("it does not start with `ply`, so it is not a PLY file")
        header, start = header_lines(file, "end_header"), file.tell()
        text, elements = _parse_header(header)
        if "vertex" not in (names := [element.name for element in elements]):
            raise CloudError("there are no points")
        for element in elements[: names.index("vertex") + 1]:
            if text:
                records = text_records(file, element.dtype, element.count, element is elements[-1])
            else:
                records = binary_records(file, element.dtype, element.count)
        following = elements[names.index("vertex") + 1 :]
        if "face" not in (element.name for element in following):
            return from_records(records)
        from p2s.pointcloud.formats.meshes import check_face_lines, ply_faces, triangles

        if text:
            lines = [line for line in file if not line.isspace()]
            check_face_lines(lines, sum(element.count for element in following))
        elif (mixed := _mixed_polygons(file, following[0])) is not None:
            return from_records(records, triangles(mixed))
        file.seek(start)
        body = b"".join(line for line in file if not line.isspace()) if text else file.read()
    return from_records(records, ply_faces(header, body))


def _parse_header(header: list[str]) -> tuple[bool, list[_Element]]:
    """Whether the body is text, and the elements that are not empty."""
    order, elements = _ORDERS["ascii"], []
    for keyword, *words in map(str.split, header):
        if keyword == "format":
            order = _ORDERS[words[0]]
        elif keyword == "element":
            elements.append(_Element(words[0], int(words[1])))
        elif keyword == "property":
            types = [np.dtype(_TYPES.get(word, word)) for word in words[:-1] if word != "list"]
            elements[-1].properties.append((words[-1], [t.newbyteorder(order) for t in types]))
    return order == "=", [element for element in elements if element.count]


def _mixed_polygons(file: BinaryIO, faces: _Element) -> list[np.ndarray] | None:
    """Binary faces of several sizes, as Blender writes them. trimesh reads only one size."""
    if faces.name != "face" or [len(types) for _, types in faces.properties] != [2]:
        return None
    (length, index), body = faces.properties[0][1], file.read()
    if len(body) >= length.itemsize:
        first = int(np.frombuffer(body, length, 1)[0])
        if len(body) == faces.count * (length.itemsize + first * index.itemsize):
            return None
    polygons: list[np.ndarray] = []
    offset = 0
    while len(polygons) < faces.count and offset + length.itemsize <= len(body):
        corners, start = int(np.frombuffer(body, length, 1, offset)[0]), offset + length.itemsize
        offset = start + corners * index.itemsize
        if not start <= offset <= len(body):
            break
        polygons.append(np.frombuffer(body, index, corners, start))
    check_length(len(polygons), faces.count, "faces")
    return polygons


def write_ply(path: Path, cloud: Cloud, labels: np.ndarray, classes: Sequence[str]) -> None:
    """Every source row with its `label`, in its own colour if it has one, or else its class's."""
    if "colour" in cloud.features:
        colours = cloud.features["colour"]
    else:
        hues = np.arange(len(classes)) * 0.618  # the golden ratio keeps neighbours far apart
        colours = np.array([colorsys.hsv_to_rgb(h % 1, 0.7, 0.9) for h in hues], np.float32)[labels]
    rows = np.empty(len(cloud) + cloud.dropped, [("xyz", "<f8", 3), ("rgb", "u1", 3), ("l", "<i4")])
    rows["xyz"] = cloud.per_source_row(cloud.points, np.nan)
    rows["rgb"] = cloud.per_source_row((colours.clip(0, 1) * 255).round(), 0)
    rows["l"] = cloud.per_source_row(labels, -1)
    header = [
        "ply",
        "format binary_little_endian 1.0",
        *(f"comment label {number} {name!a}" for number, name in enumerate(classes)),
        f"element vertex {len(rows)}",
        *(f"property double {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        "property int label",
        "end_header\n",
    ]
    with path.open("wb") as file:
        file.write("\n".join(header).encode())
        file.write(rows.view(np.uint8).data)
