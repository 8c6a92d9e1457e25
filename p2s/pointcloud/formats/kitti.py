"""KITTI's raw scans, and SemanticKITTI's label files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from p2s.errors import CloudError
from p2s.pointcloud.cloud import Cloud, check_count, make_cloud
from p2s.pointcloud.formats.columns import scaled

RAW_IDS = {  # the benchmark's classes and the ids that count as each; the first is the one written
    "car": (10, 252),
    "bicycle": (11,),
    "motorcycle": (15,),
    "truck": (18, 258),
    "other-vehicle": (20, 13, 16, 256, 257, 259),
    "person": (30, 254),
    "bicyclist": (31, 253),
    "motorcyclist": (32, 255),
    "road": (40, 60),
    "parking": (44,),
    "sidewalk": (48,),
    "other-ground": (49,),
    "building": (50,),
    "fence": (51,),
    "vegetation": (70,),
    "trunk": (71,),
    "terrain": (72,),
    "pole": (80,),
    "traffic-sign": (81,),
}


def read_scan(path: Path) -> Cloud:
    """Float32 x, y, z and remission. nuScenes' `.pcd.bin` adds a fifth value, the ring."""
    width = 5 if path.name.lower().endswith(".pcd.bin") else 4
    count, over = divmod(path.stat().st_size, 4 * width)
    check_count(count)
    if over:
        raise CloudError(
            f"a scan has {4 * width} bytes a point, and {over} are left over; "
            "the file is cut short, or is not a KITTI scan"
        )
    table = np.fromfile(path, "<f4").reshape(count, width)
    if table[0].tobytes().startswith(b"CCB"):
        raise CloudError("it is CloudCompare's own format; export it as PLY or LAS")
    remission = table[:, 3]
    levels = remission[remission > 1]  # sensors give fractions or whole numbers
    if (remission < 0).any() or (levels > 65535).any() or (levels % 1 > 0).any():
        raise CloudError(
            f"a scan has {width} float32 values a point, and its fourth values are not remissions; "
            "it is not a KITTI scan, so save it as .npy"
        )
    return make_cloud(table[:, :3], None, **scaled({"intensity": remission}))


def write_label(path: Path, cloud: Cloud, labels: np.ndarray, classes: Sequence[str]) -> None:
    """SemanticKITTI's own ids for its classes, and index + 1 for others: 0 means unlabelled."""
    official = set(classes) <= set(RAW_IDS)
    ids = [RAW_IDS[name][0] if official else n + 1 for n, name in enumerate(classes)]
    path.write_bytes(cloud.per_source_row(np.array(ids, "<u4")[labels], 0).tobytes())
