"""LAS and LAZ through laspy."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import laspy
import lazrs
import numpy as np

from p2s.errors import CloudError, OutputError
from p2s.pointcloud.cloud import Cloud, check_count, check_length, make_cloud
from p2s.pointcloud.formats.columns import scaled

CHUNK_BYTES = {False: 1 << 19, True: 1 << 26}  # to stay in cache; if compressed, to use every core
MAX_CHUNK_POINTS = 20_000_000  # writers use 50,000
FIELDS = {"colour": ("red", "green", "blue"), "intensity": ("intensity",)}


def read_las(path: Path) -> Cloud:
    _check_layout(path)
    with _panics_as_errors(), laspy.open(path, read_evlrs=False) as reader:
        header = reader.header
        count, size = header.point_count, header.point_format.size
        check_count(count)
        if header.are_points_compressed:
            _check_chunks(path, header)
        else:
            held = (path.stat().st_size - header.offset_to_point_data) // size
            check_length(min(held, count), count)
        points, features = np.empty((count, 3)), {"intensity": np.empty((count, 1), np.uint16)}
        if "red" in header.point_format.dimension_names:
            features["colour"] = np.empty((count, 3), np.uint16)
        done = 0
        for chunk in reader.chunk_iterator(CHUNK_BYTES[header.are_points_compressed] // size):
            rows = slice(done, done := done + len(chunk))
            for axis, name in enumerate("xyz"):
                points[rows, axis] = chunk[name]
            for feature, values in features.items():
                for column, name in enumerate(FIELDS[feature]):
                    values[rows, column] = chunk.array[name]
    check_length(done, count)
    return make_cloud(points, None, **scaled(features))


def _check_layout(path: Path) -> None:
    """laspy and lazrs loop over, or allocate, as many records as these counts claim."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(105)
        if head[:4] != b"LASF":
            raise CloudError("it does not start with LASF, so it is not a LAS or LAZ file")
        start, records, point_format = struct.unpack_from("<IIB", head, 96)
        check_length(min(size, start), start, "bytes of header")
        check_length(min(start // 54, records), records, "variable-length records")
        if point_format & 0x80:
            file.seek(start)
            (table,) = struct.unpack("<q", file.read(8))
            if table == -1:  # written to a pipe: the offset comes last
                file.seek(-8, 2)
                (table,) = struct.unpack("<q", file.read(8))
            check_length(min(size, table + 8), table + 8, "bytes")
            file.seek(table + 4)
            (chunks,) = struct.unpack("<I", file.read(4))
            check_length(min(size // 20, chunks), chunks, "compressed chunks")


def _check_chunks(path: Path, header: laspy.LasHeader) -> None:
    """lazrs trusts these sizes, and aborts the whole process if it cannot allocate them."""
    packing = lazrs.LazVlr(header.vlrs.get("LasZipVlr")[0].record_data)
    check_length(packing.item_size(), header.point_format.size, "bytes a point")
    with path.open("rb") as file:
        file.seek(header.offset_to_point_data)
        chunks = lazrs.read_chunk_table(file, packing)
    packed, counts = sum(size for _, size in chunks), [count for count, _ in chunks]
    check_length(min(path.stat().st_size, packed), packed, "compressed bytes")
    check_length(min(sum(counts), header.point_count), header.point_count)
    if max(counts, default=0) > MAX_CHUNK_POINTS:
        raise CloudError(
            f"it declares {max(counts):,} points in one compressed chunk, and the limit is "
            f"{MAX_CHUNK_POINTS:,}; compress it again"
        )


@contextmanager
def _panics_as_errors() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if type(error).__name__ == "PanicException":  # Rust's, which is not an Exception
            raise ValueError(error) from error
        raise


def write_las(
    path: Path, cloud: Cloud, labels: np.ndarray, classes: Sequence[str], source: Path | None
) -> None:
    """Labels go in `classification`. A LAS `source` keeps its other fields and projection."""
    if len(classes) > 256:
        raise OutputError(f"LAS holds 256 classes, and the model has {len(classes)}; write PLY")
    las = laspy.read(source) if source else _new_las(cloud)
    if len(classes) > 32 and las.point_format.id < 6:  # the older formats have five bits
        coloured = "red" in las.point_format.dimension_names
        las = laspy.convert(las, point_format_id=7 if coloured else 6)
    las.classification = labels.astype(np.uint8)
    names = "\n".join(classes).encode()
    kept = [record for record in las.vlrs if record.user_id not in ("p2s", "copc")]
    las.vlrs = [*kept, laspy.VLR("p2s", 1, "class names, one a line", names)]
    if las.evlrs:
        las.evlrs[:] = [record for record in las.evlrs if record.user_id != "copc"]
    las.write(path)


def _new_las(cloud: Cloud) -> laspy.LasData:
    header = laspy.LasHeader(version="1.4", point_format=7 if "colour" in cloud.features else 6)
    header.offsets = np.floor(cloud.points.min(axis=0))
    extent = max(float((cloud.points.max(axis=0) - header.offsets).max()), 1)
    header.scales = np.full(3, 10 ** np.ceil(np.log10(extent / 2e9)))  # as fine as 31 bits allow
    las = laspy.LasData(header)
    las.x, las.y, las.z = cloud.points.T
    for feature, names in FIELDS.items():
        for name, values in zip(names, cloud.features.get(feature, np.empty(0)).T, strict=False):
            las[name] = (values.clip(0, 1) * 65535).round().astype(np.uint16)
    return las
