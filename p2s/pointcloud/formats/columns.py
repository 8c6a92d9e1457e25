"""Which column is which, by the names that tools give them, or else by what they hold."""

import re
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.lib.stride_tricks import as_strided

from p2s.errors import CloudError
from p2s.pointcloud.cloud import Cloud, make_cloud

MAX_UNNAMED_COLUMNS = 16
UNIT = r"\s*(\(.*?\)|\[.*?\])"
_AXIS = (
    "(p|pos|position|points?|coords?|coordinates?|vertex|field)?{0}(coord|coordinate|pos|[cm]?m)?"
)
_PATTERNS = {
    "x": _AXIS.format("x") + "|points(mxyz)?0|easting|east",
    "y": _AXIS.format("y") + "|points(mxyz)?1|northing|north",
    "z": _AXIS.format("z") + "|points(mxyz)?2",
    "elevation": "elevation|elev|height|altitude|alt",
    **{f"n{a}": f"n{a}|normals?{a}|normals{i}" for i, a in enumerate("xyz")},
    **{c: f"(diffuse|colou?r)?({c}|{c[0]}f?)" for c in ("red", "green", "blue")},
    "intensity": "(scalar)?(intensity|reflectance|reflectivity|remission)|i",
    "label": "(scalar)?label",
}
_GROUPS = {
    "colour": ("red", "green", "blue"),
    "normals": ("nx", "ny", "nz"),
    "intensity": ("intensity",),
    "label": ("label",),
}


def roles(names: Iterable[str]) -> dict[str, int]:
    """The position of each column that p2s knows. Of two for one role, the plainer name wins."""
    found: dict[str, int] = {}
    bare = [re.sub(r"[\W_]", "", re.sub(UNIT, "", name.lower())) for name in names]
    for role, pattern in _PATTERNS.items():
        matches = [index for index, name in enumerate(bare) if re.fullmatch(pattern, name)]
        if matches:
            found[role] = min(matches, key=lambda index: bare[index] != role)
    if "elevation" in found:
        found.setdefault("z", found.pop("elevation"))
    return found


def from_records(records: np.ndarray, faces: np.ndarray | None = None) -> Cloud:
    """A cloud from a structured array."""
    return from_columns({name: records[name] for name in records.dtype.names or ()}, faces)


def from_columns(named: Mapping[str, np.ndarray], faces: np.ndarray | None = None) -> Cloud:
    names = list(named)
    columns = {role: named[names[index]] for role, index in roles(names).items()}
    if missing := [axis for axis in "xyz" if axis not in columns]:
        raise CloudError(f"it has no column {missing[0]}, only {', '.join(map(repr, names[:12]))}")
    features = {
        feature: np.column_stack([columns[role] for role in group])
        for feature, group in _GROUPS.items()
        if all(role in columns for role in group)
    }
    return make_cloud(_side_by_side(*(columns[axis] for axis in "xyz")), faces, **scaled(features))


def _side_by_side(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """[N, 3], with no copy where the columns are neighbours in one table already."""
    alike = all((v.dtype, v.shape, v.strides) == (x.dtype, x.shape, x.strides) for v in (y, z))
    gaps = np.diff([column.ctypes.data for column in (x, y, z)])
    if alike and x.base is not None and x.base is y.base is z.base and (gaps == x.itemsize).all():
        return as_strided(x, (len(x), 3), (*x.strides, x.itemsize), writeable=x.flags.writeable)
    return np.stack([x, y, z], axis=1, dtype=np.float64)


def from_table(table: np.ndarray, intensity_first: bool = False, **known: np.ndarray) -> Cloud:
    """A cloud from unnamed columns: x, y, z, and then what can be told from its values."""
    if table.shape[1] < 3:
        raise CloudError(f"it has {table.shape[1]} columns, and a point needs three: x, y and z")
    if table.shape[1] > 3 and _numbers_the_points(table[:1000, :4]):
        raise CloudError(
            "its first column may be a point number or a time, and not x; "
            "remove it, or name the columns, as in id,x,y,z"
        )
    features = _guess_features(table, intensity_first) if table.shape[1] > 3 else {}
    return make_cloud(table[:, :3], None, **scaled(features | known))


def _numbers_the_points(rows: np.ndarray) -> bool:
    """Whether the first column counts up, holds ids beside fractions, or is a Unix time."""
    rows = rows[np.isfinite(rows).all(axis=1)].astype(np.float64)
    if len(rows) < 4:
        return False
    first, whole = rows[:, 0], (rows == rows.round()).all(axis=0)
    ids = whole[0] and not whole[1:3].all() and len(np.unique(first)) == len(first)
    return bool(ids or (np.diff(first) == 1).all() or first.min() > 1e9 > abs(rows[:, 1:]).max())


def _guess_features(table: np.ndarray, intensity_first: bool) -> dict[str, np.ndarray]:
    """Normals have unit length. Colours are three bytes or fractions. Intensity stands alone."""
    sample = table[:: len(table) // 1000 + 1, :MAX_UNNAMED_COLUMNS].astype(np.float64)
    sample = sample[np.isfinite(sample).all(axis=1)]
    rest, features = list(range(3, sample.shape[1])) if len(sample) else [], {}
    for start in rest[:-2]:
        lengths = np.linalg.norm(sample[:, start : start + 3], axis=1)
        if (abs(lengths - 1) < 0.02).sum() > 0.9 * np.count_nonzero(lengths):
            features["normals"] = table[:, start : start + 3]
            rest = [column for column in rest if not start <= column < start + 3]
            break
    lead = len(rest) in (1, 4) and (intensity_first or not _is_colour(sample[:, rest[:3]]))
    if lead or len(rest) == 1:
        features["intensity"] = table[:, rest.pop(0)]
    if len(rest) >= 3 and _is_colour(sample[:, rest[:3]]):
        features["colour"] = table[:, rest[:3]]
    return features


def _is_colour(values: np.ndarray) -> bool:
    whole = (values == values.round()).all()
    return bool(values.min() >= 0 and values.max() <= (255 if whole else 1))


def scaled(features: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Features as float32, with colour and intensity from 0 to 1."""
    return {
        name: _fractions(values) if name in ("colour", "intensity") else values.astype(np.float32)
        for name, values in features.items()
    }


def _fractions(values: np.ndarray) -> np.ndarray:
    """Files do not state their full scale: LAS often keeps 8-bit colours in 16-bit fields."""
    fractions = values.astype(np.float32)
    if values.dtype.kind == "f":
        fractions[~np.isfinite(fractions)] = 0
    low, high = fractions.min(initial=0), fractions.max(initial=0)
    if low < -1 and low >= -2048 and high < 2048:  # Leica's signed 12 bits
        return (fractions + 2048) / 4095
    fractions /= 65535 if high > 255 else 255 if high > 1 or values.dtype == np.uint8 else 1
    return fractions
