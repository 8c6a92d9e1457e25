"""Tables whose header has declared their row count and types, as in PLY and PCD."""

import os
from itertools import islice
from typing import BinaryIO

import numpy as np

from p2s.errors import CloudError
from p2s.pointcloud.cloud import check_count, check_length

MAX_HEADER_LINES = 10_000


def header_lines(file: BinaryIO, last: str) -> list[str]:
    """The lines that are not blank, up to the one that starts with `last`."""
    lines = []
    for _ in range(MAX_HEADER_LINES):
        if line := file.readline(1 << 16).decode("utf-8-sig", errors="replace").strip():
            lines.append(line)
        if line.startswith(last):
            return lines
    raise CloudError(f"its header has no {last} line; the file is cut short, or of another format")


def bytes_left(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size - file.tell()


def binary_records(file: BinaryIO, dtype: np.dtype, count: int, last: bool = True) -> np.ndarray:
    """If this is the file's `last` table, only padding may follow it."""
    check_count(count)
    held = bytes_left(file) // dtype.itemsize
    check_length(min(held, count), count)
    records = np.fromfile(file, dtype, count)
    if last and file.read(1 << 16).strip(b"\0\r\n "):
        check_length(held, count)
    return records


def text_records(file: BinaryIO, dtype: np.dtype, count: int, last: bool = True) -> np.ndarray:
    """Types are widened: headers say `float` above survey coordinates, and `uchar` above 255.0.

    If this is the file's `last` table, rows beyond `count` are an error as well.
    """
    check_count(count)
    names = dtype.names or ()
    wide = np.dtype([(n, "f8" if dtype[n].itemsize > 2 else "f4") for n in names])
    rows = (line for line in file if not line.isspace())
    blocks, found = [], 0
    while lines := list(islice(rows, 1 << 16 if last else min(1 << 16, count - found))):
        blocks.append(np.loadtxt(lines, wide, comments=None, ndmin=1))
        found += len(lines)
    check_length(found, count)
    return np.concatenate(blocks) if blocks else np.empty(0, wide)
