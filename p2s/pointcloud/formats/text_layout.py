"""Working out, from its first lines, how a text file of points is laid out."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from p2s.errors import CloudError
from p2s.pointcloud.formats.columns import MAX_UNNAMED_COLUMNS, UNIT, roles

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
    shapes = {n: (len(fields), sum(map(is_number, fields))) for n, fields in rows.items()}
    most = max((numbers for _, numbers in shapes.values()), default=0)
    if not most:
        raise CloudError("there are no points: no line holds numbers")
    usual = Counter(s for s in shapes.values() if s[1] >= min(most, 3)).most_common(1)[0][0]
    width, numbers = usual
    first_usual = next(n for n in rows if shapes[n] == usual)
    title_end = max((n for n in rows if n < first_usual and _names_axes(rows[n])), default=-1)
    start = next(n for n in rows if n > title_end and _is_point(rows[n], shapes[n][1], *usual))
    if numbers < 3:
        raise CloudError(
            f"line {start + 1} has {numbers} column{'s' * (numbers > 1)} of numbers, and a point "
            "needs three: x, y and z"
        )
    body = {n: fields for n, fields in rows.items() if n >= start and fields}
    heading, above = next((rows[n] for n in reversed(rows) if n < start), []), lines[:start]
    if _starts_with_column_numbers(body, delimiter):
        heading, start = body.pop(start), min(body)
    model = next((body[n] for n in body if shapes[n] == usual), body[start])
    width = len(model)
    indexed = _has_index(heading, list(body.values()), width)
    numeric = [index for index in range(indexed, width) if is_number(model[index])]
    header, names = _find_header(above, delimiter, width, len(numeric), indexed), None
    if header is None:
        columns = tuple(numeric)
        if len(columns) > MAX_UNNAMED_COLUMNS:
            raise CloudError(
                f"line {start + 1} has {len(columns):,} numbers; write one point a line, "
                f"and name the columns if there are more than {MAX_UNNAMED_COLUMNS}"
            )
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


def _names_axes(fields: list[str]) -> bool:
    return {"x", "y", "z"} <= set(roles(fields))


def _starts_with_column_numbers(body: dict[int, list[str]], delimiter: str | None) -> bool:
    """pandas heads unnamed columns 0,1,2, and writes every float with a mark or an exponent."""
    (number, first), *rest = body.items()
    names = first if first[0] else first[1:]
    if not rest or names != [str(n) for n in range(len(names))]:
        return False
    coordinates = rest[0][1][-len(names) :][:3]
    if not first[0] or not any(field.lstrip("-").isdigit() for field in coordinates):
        return True
    if delimiter:
        raise CloudError(
            f"line {number + 1} may be a point, or the numbers of the columns; "
            "head the columns with x, y and z"
        )
    return False


def _has_index(heading: list[str], body: list[list[str]], width: int) -> bool:
    """pandas and R put row numbers first, under an empty name or none at all."""
    if width < 4:
        return False
    if len(heading) == width:
        return not heading[0] and all(heading[1:])
    counting = ([str(n) for n in range(base, base + len(body))] for base in (0, 1))
    return len(heading) == width - 1 and len(body) > 2 and [row[0] for row in body] in counting


def _find_header(
    above: Sequence[str], delimiter: str | None, width: int, numbers: int, indexed: bool
) -> list[str] | None:
    """The nearest line above the points that names x, y and z."""
    doubt = ""
    for number, line in reversed(list(enumerate(above, 1))):
        comment = COMMENT.match(line)
        text = re.sub(UNIT, "", line[comment.end() :] if comment else line)
        for mark in (delimiter, ",", None):
            fields = trimmed(split(text, mark))
            fields = [""] * (indexed and len(fields) == width - 1) + fields
            known = roles(fields)
            if _names_axes(fields) and len(known) * 2 > len(fields) - width + 3:
                if len(fields) == width or (len(fields) > width and mark and not comment):
                    return fields
                if not comment and (mark or len(known) == len(fields)):
                    doubt = doubt or (
                        f"line {number} names {len(fields)} columns, and the points have "
                        f"{width}; name all, and with decimal commas separate by semicolons"
                    )
        fields = trimmed(split(text, delimiter))
        if len(fields) == width and not doubt:
            doubt = _doubt_about(fields, number, bool(delimiter) and numbers > 3, bool(comment))
    if doubt:
        raise CloudError(doubt)
    return None


def _doubt_about(fields: list[str], number: int, spare_columns: bool, comment: bool) -> str:
    """Why a line of as many words as there are columns cannot be passed over, if it cannot."""
    if any(re.fullmatch(r"lat|latitude|lon|long|lng|longitude", f.lower()) for f in fields):
        return f"line {number} names degrees of latitude or longitude; project them to metres"
    known = roles(fields)
    if not comment and ({"x", "y", "z"} & set(known) or spare_columns):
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
