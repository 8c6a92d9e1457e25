"""PCD. pypcd4 reads the header and compressed bodies, and NumPy the plain tables.

pypcd4 alone would accept a file that is cut short, and round survey coordinates in text to float32.
"""

import struct
from pathlib import Path

import numpy as np
from pypcd4 import Encoding, MetaData, PointCloud

from p2s.errors import CloudError
from p2s.pointcloud.cloud import Cloud, check_count, check_length
from p2s.pointcloud.formats.columns import from_columns
from p2s.pointcloud.formats.records import binary_records, bytes_left, header_lines, text_records

MAX_VALUES = 10_000
LZF_MAX_RATIO = 100


def read_pcd(path: Path) -> Cloud:
    with path.open("rb") as file:
        header = _parse(header_lines(file, "DATA"))
        dtype, count = header.build_dtype(), header.points
        if header.data == Encoding.ASCII:
            records = text_records(file, dtype, count)
        elif header.data == Encoding.BINARY:
            records = binary_records(file, dtype, count)
        else:
            check_count(count)
            packed, unpacked = struct.unpack("<II", file.read(8))
            check_length(min(bytes_left(file), packed), packed, "compressed bytes")
            check_length(min(unpacked, packed * LZF_MAX_RATIO) // dtype.itemsize, count)
            file.seek(0)
            records = PointCloud.from_fileobj(file).pc_data
    columns = {name: records[name] for name in records.dtype.names or ()}
    for name in {"rgb", "rgba"} & set(columns):
        columns |= _unpack_colour(columns[name])
    return from_columns(columns)


def _parse(lines: list[str]) -> MetaData:
    """Older headers name other versions, and may leave out COUNT."""
    fields = next((line.split()[1:] for line in lines if line.startswith("FIELDS")), [])
    known = [line for line in lines if not line.startswith("VERSION")]
    header = MetaData.parse_header(["COUNT" + " 1" * len(fields), *known])
    if (values := sum(header.count)) > MAX_VALUES:
        raise CloudError(f"it declares {values:,} values a point; the limit is {MAX_VALUES:,}")
    return header


def _unpack_colour(packed: np.ndarray) -> dict[str, np.ndarray]:
    """PCL packs three bytes into a float's bits, and in text writes that float or the integer."""
    if packed.dtype == np.float64 and (packed == packed.round()).all():
        packed = packed.astype(np.int64)
    bits = packed.astype(np.float32).view(np.uint32) if packed.dtype.kind == "f" else packed
    shifts = {"red": 16, "green": 8, "blue": 0}
    return {name: (bits >> shift).astype(np.uint8) for name, shift in shifts.items()}
