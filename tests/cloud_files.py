"""One cloud in every format, written by other people's libraries wherever there is one."""

import h5py
import laspy
import numpy as np
import pypcd4
import trimesh


def rows(points, delimiter=" "):
    return "".join(delimiter.join(map(repr, row)) + "\n" for row in points.tolist())


def ply_header(encoding, count, kind="double", more=""):
    properties = "".join(f"property {kind} {axis}\n" for axis in "xyz")
    return f"ply\nformat {encoding} 1.0\nelement vertex {count}\n{properties}{more}end_header\n"


def _binary_ply(encoding, dtype):
    def write(path, points):
        path.write_bytes(
            ply_header(encoding, len(points)).encode() + points.astype(dtype).tobytes()
        )

    return write


def _pcd(encoding):
    def write(path, points):
        cloud = pypcd4.PointCloud.from_points(points, tuple("xyz"), [np.float64] * 3)
        cloud.save(path, pypcd4.Encoding(encoding))

    return write


def _las(path, points):
    header = laspy.LasHeader(version="1.2", point_format=0)
    header.offsets, header.scales = np.floor(points.min(axis=0)), np.full(3, 1e-6)
    las = laspy.LasData(header)
    las.x, las.y, las.z = points.T
    las.write(path)


def _hdf5(path, points):
    with h5py.File(path, "w") as file:
        file["scan/points"] = points


def _text(head="", delimiter=" "):
    return lambda path, points: path.write_text(head.format(len(points)) + rows(points, delimiter))


def _kitti(path, points):
    np.column_stack([points, np.zeros(len(points))]).astype("<f4").tofile(path)


# These keep at least six decimals of survey coordinates.
PRECISE = {
    "text.ply": lambda path, p: path.write_text(ply_header("ascii", len(p), "float") + rows(p)),
    "little.ply": _binary_ply("binary_little_endian", "<f8"),
    "big.ply": _binary_ply("binary_big_endian", ">f8"),
    "text.pcd": _pcd("ascii"),
    "binary.pcd": _pcd("binary"),
    "compressed.pcd": _pcd("binary_compressed"),
    "a.las": _las,
    "a.laz": _las,
    "a.off": _text("OFF\n{} 0 0\n"),
    "fused.off": _text("OFF{} 0 0\n"),
    "a.obj": lambda path, p: path.write_text("".join(f"v {r}\n" for r in rows(p).splitlines())),
    "a.xyz": _text(),
    "a.txt": _text(delimiter="\t"),
    "a.asc": _text("//X Y Z\n"),
    "a.csv": _text("x,y,z\n", ","),
    "a.pts": _text("{}\n"),
    "a.npy": np.save,
    "a.npz": lambda path, points: np.savez_compressed(path, points=points),
    "a.h5": _hdf5,
}
WRITERS = {
    **PRECISE,
    "a.bin": _kitti,
    "trimesh.ply": lambda path, points: trimesh.PointCloud(points).export(path),
}
MESH_WRITERS = {
    "binary.ply": {},
    "text.ply": {"encoding": "ascii"},
    "a.off": {},
    "a.obj": {},
    "binary.stl": {},
    "text.stl": {"file_type": "stl_ascii"},
}


def write_cloud(folder, name, points):
    WRITERS[name](folder / name, points)
    return folder / name


def write_mesh(folder, name, vertices, faces):
    trimesh.Trimesh(vertices, faces, process=False).export(folder / name, **MESH_WRITERS[name])
    return folder / name
