"""PLY. NumPy reads plain tables, and trimesh the elements that hold lists, such as faces.

trimesh alone would accept a file that is cut short, round text to float32, and need several
gigabytes for ten million points of text.
"""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from p2s.errors import CloudError
from p2s.pointcloud.cloud import Cloud, check_length
from p2s.pointcloud.formats.columns import from_columns, from_records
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
    def has_lists(self) -> bool:
        return any(len(types) > 1 for _, types in self.properties)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype([(name, types[0]) for name, types in self.properties])


def read_ply(path: Path) -> Cloud:
    with path.open("rb") as file:
        if b"ply" not in file.readline(16).lower():
            raise CloudError("it does not start with `ply`, so it is not a PLY file")
        header, start = header_lines(file, "end_header"), file.tell()
        text, elements = _parse_header(header)
        if "vertex" not in (names := [element.name for element in elements]):
            raise CloudError("there are no points")
        leading = elements[: names.index("vertex") + 1]
        if not any(element.has_lists for element in leading):
            read = text_records if text else binary_records
            for element in leading:
                records = read(file, element.dtype, element.count, element is elements[-1])
            if "face" not in names:
                return from_records(records)
            following = elements[len(leading)]
            if not text and (polygons := _mixed_polygons(file, following)) is not None:
                from p2s.pointcloud.formats.meshes import triangles

                return from_records(records, triangles(polygons))
        file.seek(start)
        return _read_with_lists(file, header, text, elements)


def _read_with_lists(
    file: BinaryIO, header: list[str], text: bool, elements: list[_Element]
) -> Cloud:
    from p2s.pointcloud.formats.meshes import check_face_lines, load_ply_elements, triangles

    lines = [line for line in file if not line.isspace()] if text else []
    rows = iter(lines)
    for element in elements if text else ():
        own = list(islice(rows, element.count))
        if element.name == "face":
            check_face_lines(own, element.count)
        check_length(len(own), element.count, f"rows of {element.name}")
    loaded = load_ply_elements(header, b"".join(lines) if text else file.read())
    stored = loaded["metadata"]["_ply_raw"]["vertex"]["data"]
    vertex = next(element for element in elements if element.name == "vertex")
    columns = {name: np.ravel(stored[name]) for name, types in vertex.properties if len(types) == 1}
    return from_columns(columns, triangles(loaded.get("faces", [])))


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
    lists = [name for name, types in faces.properties if len(types) > 1]
    if faces.name != "face" or not lists:
        return None
    corners = next((name for name in lists if name.startswith("vertex_ind")), lists[0])
    body, offset = file.read(), 0
    polygons: list[np.ndarray] = []
    with suppress(ValueError):  # the body has ended
        while len(polygons) < faces.count:
            values: dict[str, np.ndarray] = {}
            lengths_at: list[int] = []
            for name, (*length, item) in faces.properties:
                count = 1
                if length:
                    count = max(0, int(np.frombuffer(body, length[0], 1, offset)[0]))
                    lengths_at += range(offset, offset := offset + length[0].itemsize)
                values[name] = np.frombuffer(body, item, count, offset)
                offset += values[name].nbytes
            if not polygons and len(body) == faces.count * offset:
                lengths = np.frombuffer(body, np.uint8).reshape(-1, offset)[:, lengths_at]
                if (lengths == lengths[0]).all():
                    return None
            polygons.append(values[corners])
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
