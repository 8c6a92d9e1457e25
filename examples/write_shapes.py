"""Write everyday shapes as PLY files, to try p2s without any data.

python examples/write_shapes.py FOLDER [NAME...]
"""

import sys
from pathlib import Path

import trimesh

from p2s.pointcloud.shapes import sample_shapes

folder, *names = sys.argv[1:]
Path(folder).mkdir(parents=True, exist_ok=True)
shapes = sample_shapes(points=2000)
for name in names or shapes:
    trimesh.PointCloud(shapes[name]).export(Path(folder, f"{name}.ply"))
