"""Points as text: XYZ, TXT, ASC, CSV and PTS, the way that people and spreadsheets save them."""

import re
from collections.abc import Iterable
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from p2s.errors import CloudError
from p2s.pointcloud.cloud import Cloud, check_count, check_length
from p2s.pointcloud.formats.columns import UNIT, from_columns, from_table
from p2s.pointcloud.formats.text_layout import (
    CELL_ERROR,
    COMMENT,
    Layout,
    find_layout,
    split,
    trimmed,
)

HEAD_LINES = 40
MAX_HEAD_LINES = 10_000
MAX_LINE = 1 << 16
BLOCK_CHARACTERS = 1 << 20
MISSING = re.compile(
    rf"|{CELL_ERROR}|n/?a|null|none|-?nan\(ind\)|-?1\.#(qnan|ind|inf)0*", re.IGNORECASE
)


def read_text(path: Path) -> Cloud:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = _read_head(iter(lambda: file.readline(MAX_LINE), ""))
        layout = find_layout(head)
        parser = _Parser(layout, path.suffix.lower() == ".pts")
        parser.note_counts(head[: layout.start])
        try:
            table = parser.parse_file(path)
        except ValueError:
            rest = iter(partial(file.readlines, BLOCK_CHARACTERS), [])
            table = np.concatenate(
                list(map(parser.parse_lines, chain([head[layout.start :]], rest)))
            )
    check_count(len(table))
    if parser.declared is not None:
        check_length(len(table), parser.declared, f"points on line {parser.count_line}")
    if layout.names:
        return from_columns(dict(zip(layout.names, table.T, strict=True)))
    try:
        return from_table(table, intensity_first=parser.pts)
    except CloudError as error:
        raise CloudError(f"from line {layout.start + 1} on, {error}") from error


def _read_head(lines: Iterable[str]) -> list[str]:
    """Lines enough to get past any preamble and see some points."""
    head, numeric = [], 0
    for line in islice(lines, MAX_HEAD_LINES):
        head.append(line)
        if len(line) == MAX_LINE and "\0" not in line:
            raise CloudError(
                f"line {len(head)} has over {MAX_LINE:,} characters; write one point a line"
            )
        numeric += bool(re.search(r"\d[\"\s,;|]+[-+.\d]", line)) and not COMMENT.match(line)
        if numeric == HEAD_LINES:
            break
    return head


class _Parser:
    """NumPy reads a clean file whole, and another by blocks. Those it refuses go line by line."""

    def __init__(self, layout: Layout, pts: bool) -> None:
        self.layout, self.pts = layout, pts
        self.line = layout.start
        self.declared: int | None = None
        self.count_line = 0
        # Every column has a field, so that NumPy checks each row's length.
        kinds = ["f8" if index in layout.columns else "U1" for index in range(layout.width)]
        self.dtype = np.dtype([(str(index), kind) for index, kind in enumerate(kinds)])
        group = re.escape("." if layout.decimal == "," else ",")
        self.grouped = re.compile(rf"[-+]?\d{{1,3}}([{group}'’ \xa0\u202f]\d{{3}})+(\D\d*)?")

    def note_counts(self, preamble: list[str]) -> None:
        for number, line in enumerate(preamble, 1):
            if count := re.fullmatch(r"\s*(\d+)[\s,;]*", line):
                self.declared, self.count_line = int(count[1]), number
                check_count(self.declared)

    def parse_file(self, path: Path) -> np.ndarray:
        if self.layout.decimal == ",":
            raise ValueError("NumPy reads decimal points only")
        return self._load(path.absolute(), self.layout.start)

    def parse_lines(self, lines: list[str]) -> np.ndarray:
        try:
            block = self._parse_clean(lines)
        except ValueError:
            rows = (self._parse_line(line, n) for n, line in enumerate(lines, self.line + 1))
            block = np.array([row for row in rows if row]).reshape(-1, len(self.layout.columns))
        self.line += len(lines)
        return block

    def _parse_clean(self, lines: list[str]) -> np.ndarray:
        layout = self.layout
        if all(line.isspace() for line in lines):
            raise ValueError("NumPy warns of a block without rows")
        if layout.decimal == ",":
            text = "".join(lines)
            if "." in text or layout.delimiter == ",":
                raise ValueError("not every comma is a decimal mark")
            lines = text.replace(",", ".").split("\n")
        return self._load(lines)

    def _load(self, source: Path | list[str], skip: int = 0) -> np.ndarray:
        layout = self.layout
        records = np.loadtxt(
            source,
            self.dtype,
            None,
            layout.delimiter,
            None,
            skip,
            ndmin=1,
            encoding="utf-8-sig",
            quotechar='"',
        )
        if layout.columns == tuple(range(layout.width)):
            return records.view(np.float64).reshape(-1, layout.width)
        return np.stack([records[str(index)] for index in layout.columns], axis=1)

    def _parse_line(self, line: str, number: int) -> list[float] | None:
        layout = self.layout
        fields = split(line, layout.delimiter)
        filled = trimmed(fields)
        if not filled or COMMENT.match(line):
            return None
        if (
            layout.header
            and trimmed(split(re.sub(UNIT, "", line), layout.delimiter)) == layout.header
        ):
            return None  # files that were joined end to end
        if self.pts and self.declared is not None and len(filled) == 1 and filled[0].isdigit():
            self.declared += int(filled[0])  # the next scan's count
            return None
        remark = layout.delimiter is None and not any(map(_has_digit, filled[layout.width :]))
        # Between spaces, a missing value would move the next one into its column.
        least = layout.width if layout.header and not layout.delimiter else max(layout.columns) + 1
        if len(fields) < least or (len(filled) > layout.width and not remark):
            raise CloudError(
                f"line {number} has {len(filled)} columns, and the others have {layout.width}: "
                f"{line.strip()[:60]!r}; correct or remove it"
            )
        return [self._parse_number(fields[index], number) for index in layout.columns]

    def _parse_number(self, field: str, number: int) -> float:
        text, decimal = field.replace("−", "-"), self.layout.decimal
        if MISSING.fullmatch(text):
            return np.nan
        if self.grouped.fullmatch(text) and decimal in text:
            text = re.sub(rf"[^-+\d{decimal}]", "", text)
        try:
            if "_" in text or ("." in text and decimal == ","):
                raise ValueError(text)
            return float(text.replace(decimal, "."))
        except ValueError:
            raise CloudError(
                f"line {number} has {field[:40]!r} where a number such as 1234{decimal}5 belongs; "
                "correct or remove it"
            ) from None


def _has_digit(field: str) -> bool:
    return re.search(r"\d", field) is not None
