import io
import os
import re
import struct
import sys
import threading
import tracemalloc
import zlib

import h5py
import laspy
import numpy as np
import pypcd4
import pytest
import trimesh
from cloud_files import MESH_WRITERS, PRECISE, WRITERS, ply_header, rows, write_cloud, write_mesh
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from p2s.errors import CloudError
from p2s.pointcloud.mesh import sample_surface
from p2s.pointcloud.preprocess import Preprocessing
from p2s.pointcloud.read import cloud_files, read_cloud, read_clouds, read_points

POINTS = np.random.default_rng(0).normal(size=(200, 3))
BOX = trimesh.creation.box((1, 2, 4))
UNDECLARED = ("a.obj", "a.xyz", "a.txt", "a.asc", "a.csv", "a.bin")


@pytest.mark.parametrize("name", PRECISE)
@settings(max_examples=12)
@given(st.integers(0, 2**32), st.integers(1, 70), st.sampled_from([0, -4e6, 4e6]))
def test_any_cloud_comes_back_in_order(tmp_path_factory, name, seed, count, shift):
    points = np.random.default_rng(seed).normal(size=(count, 3)) + shift
    found = read_points(write_cloud(tmp_path_factory.mktemp("cloud"), name, points))
    assert found.dtype == np.float64
    assert_allclose(found, points, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", WRITERS)
def test_upper_case_extensions_and_standard_input(tmp_path, monkeypatch, name):
    path = write_cloud(tmp_path, name, POINTS).rename(tmp_path / name.upper())
    assert_allclose(read_points(path), POINTS, atol=1e-6)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    (piped,) = read_clouds("-", format="bin" if name == "a.bin" else None)
    assert_allclose(piped.points, POINTS, atol=1e-6)


def test_a_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    content = write_cloud(tmp_path, "big.ply", POINTS).read_bytes()
    threading.Thread(target=pipe.write_bytes, args=[content]).start()
    assert_array_equal(read_points(pipe), POINTS)


def every_file(folder):
    (folder / "meshes").mkdir()
    return [write_cloud(folder, name, POINTS) for name in WRITERS] + [
        write_mesh(folder / "meshes", name, BOX.vertices, BOX.faces) for name in MESH_WRITERS
    ]


def test_a_file_cut_short_is_an_error_that_names_it(tmp_path):
    for path in every_file(tmp_path):
        whole = path.read_bytes()
        lines = whole.rstrip().splitlines(keepends=True)
        cuts = [whole[: len(whole) * share // 100] for share in (0, 3, 30, 50, 75, 90)]
        if whole.isascii():
            cuts += [b"".join(lines[:-1]), b"".join(lines[: len(lines) // 2])]
        for cut in cuts if path.name not in UNDECLARED else [b""]:
            path.write_bytes(cut)
            with pytest.raises(CloudError, match=path.name):
                read_cloud(path)


def test_a_scan_cut_inside_a_point(tmp_path):
    path = write_cloud(tmp_path, "a.bin", POINTS)
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(CloudError, match="cut short"):
        read_cloud(path)


@pytest.mark.filterwarnings("error")
def test_damage_raises_only_our_errors_on_one_line(tmp_path, capfd):
    refused = 0
    for path in every_file(tmp_path):
        whole, random = path.read_bytes(), np.random.default_rng(zlib.crc32(path.name.encode()))
        for trial in range(int(os.environ.get("P2S_DAMAGE_TRIALS", 40))):
            damaged = np.frombuffer(whole, np.uint8).copy()
            places = random.integers(min(len(whole), 400) if trial % 2 else len(whole), size=3)
            damaged[places] = random.choice([*b"\0\xff\n -9.", random.integers(256)], 3)
            path.write_bytes(damaged.tobytes())
            try:
                assert np.isfinite(read_points(path)).all()
            except CloudError as error:
                assert path.name in str(error) and "\n" not in str(error)
                refused += 1
    assert refused > 200
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("count", [400_000_000, 4_000_000_000])
def test_a_header_that_overstates_is_refused_before_memory_is_taken(tmp_path, count):
    paths = []
    for name in ("text.ply", "little.ply", "text.pcd", "binary.pcd", "compressed.pcd", "a.off"):
        paths.append(path := write_cloud(tmp_path, name, POINTS))
        head, body = path.read_bytes()[:250], path.read_bytes()[250:]
        path.write_bytes(head.replace(b"200", b"%d" % count) + body)
    for name in ("a.las", "a.laz"):
        paths.append(path := write_cloud(tmp_path, name, POINTS))
        path.write_bytes((raw := path.read_bytes())[:107] + struct.pack("<I", count) + raw[111:])
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (count, 3)}
        np.lib.format.write_array_header_1_0(file, header)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("points", (count, 3), "f8", chunks=(1000, 3))
    (tmp_path / "a.stl").write_bytes(bytes(80) + struct.pack("<I", count) + bytes(500))
    for path in [*paths, *(tmp_path / name for name in ("a.npy", "a.h5", "a.stl"))]:
        tracemalloc.start()
        with pytest.raises(CloudError, match=path.name):
            read_cloud(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 80e6, path


@pytest.mark.parametrize("name", ["text.ply", "big.ply", "compressed.pcd", "a.csv", "a.npy"])
def test_points_that_are_not_finite_are_dropped_and_counted(tmp_path, name):
    points = POINTS.copy()
    points[0, 1], points[7, 2] = np.nan, -np.inf
    cloud = read_cloud(write_cloud(tmp_path, name, points))
    assert cloud.dropped == 2
    assert_allclose(cloud.points, np.delete(POINTS, [0, 7], axis=0))
    with pytest.raises(CloudError, match="finite"):
        read_cloud(write_cloud(tmp_path, name, points[:1]))


@pytest.mark.parametrize("name", MESH_WRITERS)
def test_meshes_are_sampled_by_area_and_the_same_every_time(tmp_path, name):
    path = write_mesh(tmp_path, name, BOX.vertices, BOX.faces)
    mesh = read_cloud(path)
    cloud = sample_surface(mesh)
    on_side = np.isclose(abs(cloud.points), [0.5, 1, 2])
    assert_allclose(on_side.mean(axis=0), np.array([8, 4, 2]) / 14, atol=0.015)
    inner = on_side.sum(axis=1) == 1
    assert_allclose(cloud.features["normals"][inner], (on_side * np.sign(cloud.points))[inner])
    assert_array_equal(read_points(path), BOX.vertices if "ply" in name else cloud.points)
    assert_array_equal(*(Preprocessing(64, ("normals",)).prepare(each) for each in (mesh, cloud)))


def test_polygons_of_several_sizes(tmp_path):
    corners = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1.0]])
    faces = "element face 2\nproperty list uchar int vertex_indices\n"
    body = struct.pack("<B4iB3i", 4, 0, 1, 2, 3, 3, 0, 1, 4)
    header = ply_header("binary_little_endian", 5, more=faces).encode()
    lines = "".join(f"{x} {y} {z}\n" for x, y, z in corners)
    files = {
        "binary.ply": header + corners.tobytes() + body,
        "text.ply": (ply_header("ascii", 5, more=faces) + lines + "4 0 1 2 3\n3 0 1 4\n").encode(),
        "a.off": f"OFF\n# two faces\n5 2 0\n{lines}4 0 1 2 3\n3 0 1 4\n".encode(),
        "a.obj": "".join(f"v {line}\n" for line in lines.splitlines()).encode()
        + b"vn 0 0 1\no a\nusemtl a\nf 1//1 2//1 3//1 4//1\no b\nusemtl b\nf 1 2 5\n",
    }
    untidy = files["text.ply"].replace(b"format", b"comment H\xf6he\n\nformat")
    files["untidy.ply"] = untidy.replace(b"4 0 1", b"\n4 0 1").replace(b"\n", b"\r\n")
    files["relative.obj"] = (
        b"v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nf -4 -3 -2 -1\nv 0 0 1\nf 1 2 -1\n"
    )
    files["indented.obj"] = files["relative.obj"].replace(b"\nv 1", b" # remark\n  v\t1")
    painted = ply_header("binary_little_endian", 5, more=faces + "property uchar red\n").encode()
    files["painted.ply"] = painted + corners.tobytes() + body[:17] + b"\7" + body[17:] + b"\7"
    faces_first = ply_header("ascii", 5).replace("element vertex", faces + "element vertex")
    files["faces_first.ply"] = (faces_first + "4 0 1 2 3\n3 0 1 4\n" + lines).encode()
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        mesh = read_cloud(tmp_path / name)
        assert (sample_surface(mesh).points[:, 2] == 0).mean() == pytest.approx(2 / 3, abs=0.02)
        assert_array_equal(mesh.points, corners)


@pytest.mark.parametrize("sizes", [(3,), (4,), (3, 4)])
def test_an_off_file_gives_what_trimesh_reads(tmp_path, sizes):
    rng = np.random.default_rng(0)
    lines = [f"{x} {y:e}\t{z} 255 0 0 255" for x, y, z in rng.normal(size=(31, 3))]
    for size in rng.choice(sizes, 17):
        lines.append(" ".join(map(str, [size, *rng.choice(31, size), *[0.5] * rng.choice([0, 3])])))
    (path := tmp_path / "a.off").write_text("COFF31 17 0\n" + "\n".join(lines))
    mesh, expected = read_cloud(path), trimesh.load(path, process=False)
    assert_array_equal(mesh.points, expected.vertices)
    assert_array_equal(mesh.faces, expected.faces)


def test_an_off_pentagon_becomes_a_fan(tmp_path):
    (path := tmp_path / "a.off").write_text("OFF\n5 1 0\n" + "0 0 0\n" * 5 + "5 4 3 2 1 0\n")
    assert read_cloud(path).faces.tolist() == [[4, 3, 2], [4, 2, 1], [4, 1, 0]]


@pytest.mark.parametrize("face", ["3 0 1", "4 0 1 2", "3 0 1 3", "3 0 1 -1", "-3 0 1 2", "3 0 1 x"])
def test_an_off_file_with_a_damaged_face_is_refused(tmp_path, face):
    (path := tmp_path / "a.off").write_text(f"OFF\n3 2 0\n0 0 0\n1 0 0\n0 1 0\n{face}\n3 0 1 2\n")
    with pytest.raises(CloudError, match=r"damaged|not among"):
        read_cloud(path)


def test_polygons_whose_sizes_average_to_the_first(tmp_path):
    faces = "element face 3\nproperty list uchar int vertex_indices\n"
    body = struct.pack("<B4iB3iB5i", 4, 0, 1, 2, 3, 3, 4, 5, 6, 5, 7, 8, 9, 10, 11)
    header = ply_header("binary_little_endian", 200, more=faces).encode()
    (tmp_path / "a.ply").write_bytes(header + POINTS.tobytes() + body)
    found = read_cloud(tmp_path / "a.ply").faces
    assert (len(found), set(found.ravel())) == (6, set(range(12)))


def test_vertices_that_hold_a_list(tmp_path):
    far, views = POINTS + 4e6, "property list uchar int views\n"
    text = ply_header("ascii", 200, "float", views) + rows(far).replace("\n", " 2 7 8\n")
    body = b"".join(struct.pack("<3dB2i", *point, 2, 7, 8) for point in far)
    for whole in (
        text.encode(),
        ply_header("binary_little_endian", 200, more=views).encode() + body,
    ):
        (tmp_path / "a.ply").write_bytes(whole)
        assert_array_equal(read_points(tmp_path / "a.ply"), far)
        (tmp_path / "a.ply").write_bytes(whole[:-500])
        with pytest.raises(CloudError, match="cut short"):
            read_points(tmp_path / "a.ply")


@pytest.mark.parametrize("name", ["little.ply", "binary.pcd"])
def test_points_beyond_the_declared_count_are_not_lost(tmp_path, name):
    whole = (path := write_cloud(tmp_path, name, POINTS)).read_bytes()
    path.write_bytes(whole + bytes(4000))  # PCL pads to a page
    assert_array_equal(read_points(path), POINTS)
    path.write_bytes(whole + POINTS.tobytes())
    with pytest.raises(CloudError, match="declares 200 points and holds 400"):
        read_points(path)


def test_other_bin_files_are_not_taken_for_scans(tmp_path):
    room = np.hstack([abs(POINTS) * 5, np.full((200, 3), 99)]).astype("<f4").tobytes()
    for content, cause in {room: "not a KITTI scan", b"CCB2" + bytes(28): "CloudCompare"}.items():
        (tmp_path / "a.bin").write_bytes(content)
        with pytest.raises(CloudError, match=cause):
            read_points(tmp_path / "a.bin")


@pytest.mark.parametrize("odd", [1, 3e38, np.nan, -np.inf])
def test_float32_arrays_of_several_blocks(tmp_path, odd):
    points = np.random.default_rng(0).normal(size=(70_001, 3)).astype(np.float32)
    points[40_000, 1] = odd
    np.save(tmp_path / "a.npy", points)
    assert_array_equal(read_points(tmp_path / "a.npy"), points[np.isfinite(points[:, 1])])


def test_hdf5_with_notes_beside_the_points(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(zip("xyz", POINTS.T, strict=True), name="hall", label=3)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["points"], file.attrs["up_axis"] = POINTS, np.bytes_("Y")
    assert_array_equal(read_points(tmp_path / "a.h5"), POINTS)
    assert_array_equal(read_points(tmp_path / "b.h5")[:, 2], POINTS[:, 1])


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_an_organised_pcd_with_padding_and_colour(tmp_path, encoding):
    packed = np.full(200, 0x00FF8000, np.uint32)
    pad = np.zeros(200, np.uint8)
    names, types = ("x", "p", "y", "z", "q", "rgb"), ("f4", "u1", "f4", "f4", "u1", "u4")
    columns = [POINTS[:, 0], pad, POINTS[:, 1], POINTS[:, 2], pad, packed]
    path = tmp_path / "a.pcd"
    pypcd4.PointCloud.from_points(columns, names, types).save(path, pypcd4.Encoding(encoding))
    content = path.read_bytes().replace(b"x p y z q", b"x _ y z _")
    path.write_bytes(content.replace(b"WIDTH 200\nHEIGHT 1", b"WIDTH 20\nHEIGHT 10"))
    cloud = read_cloud(path)
    assert_allclose(cloud.points, POINTS, atol=1e-6)
    assert_allclose(cloud.features["colour"], [[1, 128 / 255, 0]] * 200)


def test_arrays_by_shape_and_name(tmp_path):
    np.save(tmp_path / "turned.npy", POINTS.T)
    np.savez(tmp_path / "apart.npz", z=POINTS[:, 2], y=POINTS[:, 1], x=POINTS[:, 0])
    np.save(tmp_path / "records.npy", np.rec.fromarrays(POINTS.T, names="X,Y,Z"))
    np.savez(tmp_path / "painted.npz", xyz=POINTS, colors=np.full((200, 3), 51, np.uint8))
    for path in tmp_path.iterdir():
        assert_array_equal(read_points(path), POINTS)
    assert_allclose(read_cloud(tmp_path / "painted.npz").features["colour"], 0.2)
    np.save(tmp_path / "batch.npy", POINTS.reshape(4, 50, 3))
    assert_array_equal(read_clouds(tmp_path / "batch.npy")[3].points, POINTS[150:])
    np.savez(tmp_path / "two.npz", a=POINTS, b=POINTS)
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    np.save(tmp_path / "indexed.npy", np.column_stack([np.arange(200), POINTS]))
    for name, cause in {
        "indexed.npy": "point number",
        "batch.npy": "4 clouds",
        "two.npz": "'a', 'b'",
        "objects.npy": "never",
    }.items():
        with pytest.raises(CloudError, match=cause):
            read_cloud(tmp_path / name)


def test_hdf5_never_leads_to_another_file(tmp_path):
    other = write_cloud(tmp_path, "a.h5", POINTS)
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["points"] = h5py.ExternalLink(other, "scan/points")
    with h5py.File(tmp_path / "raw.h5", "w") as file:
        file.create_dataset("points", (9, 3), "u1", external=[(other, 0, 27)])
    for name in ("link.h5", "raw.h5"):
        with pytest.raises(CloudError):
            read_cloud(tmp_path / name)


@pytest.mark.parametrize("up", ["x", "y", "z", "-x", "-y", "-z"])
def test_up_turns_without_mirroring(tmp_path, up):
    np.save(tmp_path / "axes.npy", np.hstack([np.eye(3), np.eye(3)]))
    cloud = read_cloud(tmp_path / "axes.npy", up)
    assert cloud.points["xyz".index(up[-1]), 2] == (-1 if "-" in up else 1)
    assert np.linalg.det(cloud.points) == 1
    assert_array_equal(cloud.features["normals"], cloud.points)


def test_folders_give_their_visible_clouds_once(tmp_path):
    (tmp_path / "b").mkdir()
    for name in ("c.PLY", "a.xyz", "b/z.las", "._a.xyz", "notes.md"):
        (tmp_path / name).touch()
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    found = [str(path.relative_to(tmp_path)) for path in cloud_files([tmp_path])]
    assert found == ["a.xyz", "b/z.las", "c.PLY"]


def second_reader(path):
    suffix = path.suffix
    if suffix in (".las", ".laz"):
        las = laspy.read(path)
        assert_allclose(
            [las.xyz.min(0), las.xyz.max(0)], [las.header.mins, las.header.maxs], atol=0.01
        )
        return las.xyz
    if suffix == ".pcd":
        head, _, body = path.read_bytes().partition(b"DATA ascii")
        if not body:
            return pypcd4.PointCloud.from_path(path).numpy(tuple("xyz"))
        table = np.loadtxt(io.BytesIO(body))
        assert b"POINTS %d" % len(table) in head
        return table[:, :3]
    if suffix == ".bin":
        return np.fromfile(path, "<f4").reshape(-1, 4)[:, :3]
    if suffix == ".stl" and path.read_bytes().isascii():
        return np.array(re.findall(r"vertex\s+(\S+)\s+(\S+)\s+(\S+)", path.read_text()), float)
    if suffix in (".ply", ".off", ".obj", ".stl"):
        scene = trimesh.load_scene(path, process=False, fix_texture=False, maintain_order=True)
        return np.concatenate([body.vertices for body in scene.geometry.values()])
    lines = [line.replace(",", " ").split() for line in path.read_text().splitlines()]
    return np.array([line[:3] for line in lines if len(line) > 2 and line[0] != "X"], float)


def test_real_files_agree_with_a_second_reader(data):
    others = ("2D_oneBox.csv", "synsetoffset2category.txt", "scene0000_00.txt")
    paths = [
        p for p in cloud_files([data / "native"]) if p.name not in others and p.suffix != ".tsv"
    ]
    assert len(paths) > 60
    for path in paths:
        cloud, expected = read_cloud(path), second_reader(path)
        finite = np.isfinite(expected).all(axis=1)
        assert (len(cloud), cloud.dropped) == (finite.sum(), (~finite).sum()), path
        assert_allclose(cloud.points, expected[finite], rtol=1e-6, atol=1e-7, err_msg=str(path))
    with pytest.raises(CloudError, match=r"2D_oneBox\.csv: line 1 has 2 columns"):
        read_cloud(data / "native/csv/2D_oneBox.csv")


@pytest.mark.parametrize(
    ("name", "feature", "first"),
    [
        ("pts/test.pts", "colour", np.array([97, 59, 38]) / 255),
        ("pts/test.pts", "intensity", [(2048 - 1035) / 4095]),
        ("xyz/points_cloudcompare.xyz", "colour", np.array([117, 73, 49]) / 255),
        ("xyz/oni.xyz", "normals", [-0.518633, -0.562817, -0.643628]),
        ("las/simple.laz", "colour", np.array([68, 77, 88]) / 255),
    ],
)
def test_real_features(data, name, feature, first):
    assert_allclose(read_cloud(data / "native" / name).features[feature][0], first, rtol=1e-6)
