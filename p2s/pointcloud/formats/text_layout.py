"""Working out, from its first lines, how a text file of points is laid out."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from p2s.errors import CloudError
from p2s.pointcloud.formats.columns import UNIT, roles

DELIMITERS = (";", "\t", "|", ",", None)  # None is any run of white space
CELL_ERROR = r"#(N/A|[A-Z][A-Z/0]+[!?])"  # a spreadsheet's, such as #DIV/0!
COMMENT = re.compile(rf"\s*(?!{CELL_ERROR})(#|//|%)")
_NUMBER = re.compile(
    r"[-+−]?((\d+([.,'’]\d+)*\.?|[.,]\d+)(e[-+]?\d+)?|\d{1,3}(\s\d{3})+[.,]\d+|nan|inf|infinity)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Layout:
    """`start` lines come before the first point, and `header` is the one that names the columns.

    `columns` are the positions to read: x, y and z first. `names` gives their roles, if known.
    """

    delimiter: str | None
    decimal: str
    width: int
    columns: tuple[int, ...]
    names: tuple[str, ...] | None
    start: int
    header: list[str] | None


def split(line: str, delimiter: str | None) -> list[str]:
    """A line's fields, without quotes, padding or a remark at its end."""
    line = re.sub(r"\s#\s.*", "", line) if "#" in line else line
    if '"' in line:
        text = line if delimiter else " ".join(line.split())
        fields = next(csv.reader([text], delimiter=delimiter or " ", skipinitialspace=True))
    else:
        fields = line.split(delimiter)
    return [field.strip() for field in fields]


def trimmed(fields: list[str]) -> list[str]:
    while fields and not fields[-1]:
        fields = fields[:-1]
    return fields


def is_number(field: str) -> bool:
    return _NUMBER.fullmatch(field) is not None


def find_layout(lines: Sequence[str]) -> Layout:
    if any("\0" in line for line in lines):
        raise CloudError("it is not UTF-8 text; save it as UTF-8, or as plain CSV")
    live = {n: line for n, line in enumerate(lines) if line.strip() and not COMMENT.match(line)}
    delimiter = _find_delimiter(list(live.values())[-9:])
    rows = {n: trimmed(split(line, delimiter)) for n, line in live.items()}
    counts = {n: sum(map(is_number, fields)) for n, fields in rows.items()}
    most = max(counts.values(), default=0)
    if not most:
        raise CloudError("there are no points: no line holds numbers")
    typical = Counter((len(rows[n]), count) for n, count in counts.items() if count >= min(most, 3))
    width, numbers = typical.most_common(1)[0][0]
    start = next(n for n, fields in rows.items() if _is_point(fields, counts[n], width, numbers))
    if numbers < 3:
        raise CloudError(
            f"line {start + 1} has {numbers} column{'s' * (numbers > 1)} of numbers, and a point "
            "needs three: x, y and z"
        )
    body = {n: fields for n, fields in rows.items() if n >= start and fields}
    if delimiter == "," and _is_column_numbers(list(body.values())):
        del body[start]
        start = min(body)
    model = next(
        fields for n, fields in body.items() if (len(fields), counts[n]) == (width, numbers)
    )
    numeric = [index for index, field in enumerate(model) if is_number(field)]
    header, names = _find_header(lines[:start], delimiter, model), None
    if header is None:
        columns = tuple(numeric)
    else:
        known = roles(header)
        used = {r: i for r, i in known.items() if r in "xyz" or (i in numeric and r != "label")}
        columns, names, width = tuple(used.values()), tuple(used), len(header)
    decimal = _find_decimal(body, columns, delimiter)
    return Layout(delimiter, decimal, width, columns, names, start, header)


def _find_delimiter(lines: Sequence[str]) -> str | None:
    """The first that yields three numbers a line. Commas come late, as they may be decimal."""

    def score(delimiter: str | None) -> tuple[int, int]:
        counts = [sum(map(is_number, split(line, delimiter))) for line in lines]
        points = sum(count >= 3 for count in counts)
        return points, 0 if points else counts.count(2)

    return max(DELIMITERS, key=score)


def _is_point(fields: list[str], count: int, width: int, numbers: int) -> bool:
    """A damaged first point must be reported, not passed over as a title."""
    if count >= min(numbers, 2) and (count == len(fields) or len(fields) == width):
        return is_number(fields[0]) or count >= numbers - 1
    return False


def _is_column_numbers(rows: Sequence[list[str]]) -> bool:
    """pandas heads unnamed columns 0,1,2."""
    first = rows[0] if rows[0][0] else rows[0][1:]
    counting = first == [str(n) for n in range(len(first))]
    return counting and len(rows) > 1 and all("." in field for field in rows[1][-3:])


def _find_header(above: Sequence[str], delimiter: str | None, row: list[str]) -> list[str] | None:
    """The nearest line above the points that names x, y and z."""
    doubt = ""
    for number, line in reversed(list(enumerate(above, 1))):
        comment = COMMENT.match(line)
        text = re.sub(UNIT, "", line[comment.end() :] if comment else line)
        for mark in (delimiter, ",", None):
            fields = trimmed(split(text, mark))
            known = roles(fields)
            if {"x", "y", "z"} <= set(known) and len(known) * 2 > len(fields) - len(row) + 3:
                if len(fields) == len(row) or (len(fields) > len(row) and mark and not comment):
                    return fields
                if not comment and (mark or len(known) == len(fields)):
                    doubt = doubt or (
                        f"line {number} names {len(fields)} columns, and the points have "
                        f"{len(row)}; name all, and with decimal commas separate by semicolons"
                    )
        fields = trimmed(split(text, delimiter))
        if len(fields) == len(row) and not comment and not doubt:
            doubt = _doubt_about(fields, number, delimiter, sum(map(is_number, row)))
    if doubt:
        raise CloudError(doubt)
    return None


def _doubt_about(fields: list[str], number: int, delimiter: str | None, numbers: int) -> str:
    """Why a line of as many words as there are columns cannot be passed over, if it cannot."""
    if any(re.fullmatch(r"lat|latitude|lon|long|lng|longitude", f.lower()) for f in fields):
        return f"line {number} names degrees of latitude or longitude; project them to metres"
    known = roles(fields)
    if {"x", "y", "z"} & set(known) or (delimiter and numbers > 3):
        missing = " and ".join(axis for axis in "xyz" if axis not in known)
        listed = ", ".join(map(repr, fields[:12]))
        return f"line {number} names the columns {listed}, and not {missing}; name them x, y and z"
    return ""


def _find_decimal(rows: dict[int, list[str]], columns: Sequence[int], delimiter: str | None) -> str:
    """The decimal mark. Where both occur, 1,234.5 settles it, but 1,234 beside 5.6 does not."""
    values = [
        (n, fields[i])
        for n, fields in rows.items()
        for i in columns
        if i < len(fields) and is_number(fields[i])
    ]
    for _, value in values:
        if "," in value and "." in value:
            return max(",.", key=value.rindex)
    comma, point = (next(((n, v) for n, v in values if mark in v), None) for mark in ",.")
    if comma and point:
        raise CloudError(
            f"line {comma[0] + 1} has {comma[1]!r} and line {point[0] + 1} has {point[1]!r}; "
            "use one decimal mark throughout, and no thousands separators"
        )
    grouped = all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}|[^,]*", value) for _, value in values)
    whole = any("," not in row[i] for row in rows.values() for i in columns[:3] if i < len(row))
    if comma and grouped and whole and delimiter != ";":
        raise CloudError(
            f"line {comma[0] + 1} has {comma[1]!r}, whose comma may mark decimals or thousands; "
            "save it with decimal points and no thousands separators"
        )
    return "," if comma else "."
