import csv
import json
import resource
import signal
import subprocess
import sys

import laspy
import numpy as np
import pytest
import torch
from cloud_files import MESH_WRITERS, PRECISE, WRITERS, write_cloud, write_mesh
from modules import compiled, settled
from numpy.testing import assert_array_equal
from torch import nn

import p2s
from p2s.cli import main
from p2s.models import IF, Config, LinearNorm, Model, Network
from p2s.pointcloud.formats.kitti import RAW_IDS
from p2s.pointcloud.preprocess import Preprocessing
from p2s.pointcloud.read import read_cloud
from p2s.pointcloud.shapes import sample_shapes, shape_mesh
from p2s.training.datasets import open_dataset, shapenetpart
from p2s.training.datasets.dataset import point_labels

MODEL = "streamnet-modelnet40"
SHAPES = sample_shapes(3000)
CHAIR = SHAPES["chair"]
P2S = [sys.executable, "-m", "p2s"]


class PerPoint(Network):
    """The smallest segmenter with work for the chip."""

    task = "segment"

    def __init__(self, channels, classes, categories):
        super().__init__(Config(), channels, classes)
        self.categories = categories
        self.layers = nn.Sequential(LinearNorm(channels, 16), IF(), LinearNorm(16, 16), IF())
        self.head, self.hint = nn.Linear(16, classes, bias=False), nn.Linear(16, classes)

    def forward(self, clouds, category=None):
        scores = self.head(self.layers(clouds[None])[0])
        return scores if category is None else scores + self.hint(category)[:, None]


def save_segmenter(path, classes, preprocessing, categories=0):
    torch.manual_seed(0)
    network = PerPoint(preprocessing.channels, len(classes), categories)
    settled(network, torch.randn(2, 256, preprocessing.channels))
    p2s.compile(Model(path.stem, network, tuple(classes), preprocessing)).save(path)
    return path


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    p2s.compile(MODEL).save(path := tmp_path_factory.mktemp("programs") / "objects.p2s")
    return path


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    path = tmp_path_factory.mktemp("programs") / "scenes.p2s"
    return save_segmenter(path, RAW_IDS, Preprocessing(256, ("height",), voxel=0.5))


@pytest.fixture
def call(capsys, tmp_path, monkeypatch):
    """Run a command in `tmp_path`: its exit status, JSON lines and standard error."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([*map(str, arguments), "--json"])
        out, err = capsys.readouterr()
        return ended.value.code, [json.loads(line) for line in out.splitlines()], err

    return command


def folder(parent, name):
    (parent / name).mkdir(parents=True)
    return parent / name


def test_one_cloud_has_one_label_in_every_format_and_place(call, classifier, tmp_path):
    near, far, meshes = (folder(tmp_path, name) for name in ("near", "far", "meshes"))
    mesh = shape_mesh("chair")
    for name in WRITERS:
        write_cloud(near, name, CHAIR)
    for name in PRECISE:
        write_cloud(far, name, CHAIR[::-1] + 4e6)
    for name in MESH_WRITERS:
        write_mesh(meshes, name, mesh.points, mesh.faces)
    status, records, _ = call("run", classifier, near, far, meshes)
    assert (status, len(records)) == (0, len(WRITERS) + len(PRECISE) + len(MESH_WRITERS))
    assert {record["label"] for record in records} == {"chair"}
    assert {record["points_read"] for record in records[: -len(MESH_WRITERS)]} == {3000}
    sizes = {record["file"]: (record["points_read"], record["triangles"]) for record in records}
    assert sizes[str(meshes / "binary.ply")] == (len(mesh.points), len(mesh.faces))


def test_a_batch_with_another_axis_up(call, classifier):
    np.save("batch.npy", np.stack(list(SHAPES.values()))[..., [0, 2, 1]] * [1, 1, -1])
    _, records, _ = call("run", classifier, "batch.npy", "--up", "y")
    assert [(record["index"], record["label"]) for record in records] == list(enumerate(SHAPES))


def test_tiny_clouds_have_a_defined_result(call, classifier):
    for name, points in {"one": CHAIR[:1], "same": CHAIR[[9] * 2000], "few": CHAIR[:600]}.items():
        np.save(name, points)
    status, (one, same, few), _ = call("run", classifier, "one.npy", "same.npy", "few.npy")
    assert (status, one["scores"], few["label"]) == (0, same["scores"], "chair")


def test_bad_files_are_reported_and_the_rest_go_on(call, classifier, tmp_path):
    scans = folder(tmp_path, "scans")
    for number in range(70):
        np.save(scans / f"{number:02}.npy", SHAPES[("cone", "table")[number % 2]])
    (scans / "10.npy").write_bytes(b"damaged")
    (scans / "33\x1b[2J\n.ply").touch()
    status, records, err = call("run", classifier, "scans", "absent.ply", "-o", "out.jsonl")
    assert status == 1 and "3 of 72" in err and "\x1b" not in err
    assert all(name in err for name in ("10.npy", "33", "absent.ply")) and err.count("\n") == 4
    expected = [(f"scans/{n:02}.npy", ("cone", "table")[n % 2]) for n in range(70) if n != 10]
    assert [(record["file"], record["label"]) for record in records] == expected
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())) == records


def test_a_name_never_becomes_a_formula(call, classifier, tmp_path):
    names = ["=1+1.npy", "@a.npy", "+a.npy", "\t=a.npy", 'a,"b\n.npy']
    for name in names:
        np.save(name, CHAIR)
    call("run", classifier, *names, "-o", "out.CSV")
    with (tmp_path / "out.CSV").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["file"] for row in rows] == [f"./{name}" for name in names[:-1]] + names[-1:]
    assert {row["label"] for row in rows} == {"chair"} and float(rows[0]["score_chair"]) > 0


def test_inputs_and_earlier_results_are_not_lost(call, classifier, segmenter, tmp_path):
    files = [write_cloud(tmp_path, name, CHAIR) for name in ("a.csv", "text.ply")]
    (tmp_path / "earlier.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for arguments in (
        (classifier, "a.csv", "-o", files[0]),
        (classifier, "absent.ply", "-o", "earlier.csv"),
        (classifier, "a.csv", "-o", "labels.ply"),
        (classifier, "a.csv", "-o", "absent/out.csv"),
        (segmenter, "text.ply", "-o", "."),
        (segmenter, *files, "-o", "both.ply"),
    ):
        status, records, err = call("run", *arguments)
        assert (status, records, err.count("error: ")) == (1, [], 1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_file_on_standard_input_is_not_replaced(classifier, tmp_path):
    before = (path := write_cloud(tmp_path, "a.csv", CHAIR)).read_bytes()
    with path.open() as file:
        done = subprocess.run([*P2S, "run", classifier, "-", "-o", path], stdin=file, check=False)
    assert (done.returncode, path.read_bytes()) == (1, before)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, "full disk"])
def test_a_run_that_is_cut_off_leaves_earlier_output_whole(classifier, tmp_path, stop):
    np.save(tmp_path / "many.npy", CHAIR[:1024].astype(np.float32)[None].repeat(50, axis=0))
    (tmp_path / "out.csv").write_text("earlier")
    command = [*P2S, "run", classifier, "many.npy", "-", "-o", "out.csv"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    limit = fill_disk if stop == "full disk" else None
    with subprocess.Popen(command, cwd=tmp_path, text=True, preexec_fn=limit, **pipes) as process:
        assert "chair" in process.stdout.readline()  # and standard input is still open
        if not limit:
            process.send_signal(stop)
        assert process.wait(60) == (1 if limit else 128 + stop)
        error = process.stderr.read().splitlines()[-1]
    assert error.startswith("error: cannot write out.csv" if limit else "error: stopped")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["many.npy", "out.csv"]
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_a_scene_gets_the_same_labels_in_every_format_and_order(call, segmenter, tmp_path):
    scene = np.random.default_rng(0).random((5000, 3)) * [20, 9, 3] + 4e6
    scene[17] = np.nan
    order = np.random.default_rng(1).permutation(len(scene))
    np.save("scene.npy", scene)
    np.save("turned.npy", scene[order][:, [0, 2, 1]] * [1, 1, -1])
    for name in ("a.npy", "a.ply", "a.las", "a.label"):
        status, (record,), _ = call("run", segmenter, "scene.npy", "-o", name)
        assert (status, record["points_read"], record["points_dropped"]) == (0, 4999, 1)
    labels = np.load("a.npy")
    known = np.delete(labels, 17)
    assert labels[17] == -1 and len(set(known)) > 3
    assert_array_equal(read_cloud("a.ply").features["label"].ravel(), known)
    assert_array_equal(laspy.read("a.las").classification, known)
    raw = np.array([ids[0] for ids in RAW_IDS.values()] + [0])
    assert_array_equal(np.fromfile("a.label", np.uint32), raw[labels])
    call("run", segmenter, "turned.npy", "--up", "y", "-o", "turned.ply")
    turned = read_cloud("turned.ply")
    assert_array_equal(turned.per_source_row(point_labels(turned), -1), labels[order])
    assert_array_equal(turned.points, p2s.read_points("turned.npy"))


def test_a_folder_of_scenes_gives_a_folder_of_labels(call, segmenter, tmp_path):
    for name in ("a.bin", "a.laz", "a.xyz", "a.txt"):
        write_cloud(
            tmp_path / "in/08" if name != "a.bin" else folder(tmp_path, "in/08"), name, CHAIR
        )
    status, _, err = call("run", segmenter, "in", "-o", "out")
    assert sorted(path.name for path in (tmp_path / "out/08").iterdir()) == [
        "a.label",
        "a.laz",
        "a.ply",
    ]
    assert status == 1 and "a.xyz: out/08/a.ply" in err


def test_a_program_of_tensors(call):
    _, example, program = compiled(lambda: nn.Sequential(IF(), LinearNorm(8, 6), IF()), (4, 5, 8))
    program.save("tensors.p2s")
    np.save("raster.npy", example.numpy())
    np.save("wrong.npy", np.ones((4, 4)))
    status, (record,), err = call("run", "tensors.p2s", "wrong.npy", "raster.npy", "-o", "out")
    with p2s.Session(program, "reference") as session:
        expected = session.run(example.numpy()).scores
    assert expected.any() and status == 1 and "wrong.npy" in err
    assert_array_equal(np.load("out/raster.npy"), expected)
    assert_array_equal(record["scores"], expected)


@pytest.fixture
def labelled_shapes(tmp_path):
    """Five files: three right, one filed wrongly, and one of a class that the model lacks."""
    filed = [
        ("Chair", "chair"),
        ("Chair", "cone"),
        ("Chair", "chair"),
        ("cone", "cone"),
        ("cat", "bowl"),
    ]
    for number, (label, shape) in enumerate(filed):
        (tmp_path / "own" / label).mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "own" / label / f"{number}.npy", SHAPES[shape])
    return tmp_path / "own"


def assert_scored(record):
    assert (record["samples"], record["overall_accuracy"]) == (4, 3 / 4)
    assert record["mean_class_accuracy"] == pytest.approx((2 / 3 + 1) / 2)
    assert (record["skipped_samples"], record["unknown_classes"]) == (1, ["cat"])


def test_eval_matches_classes_by_name(call, classifier, segmenter, labelled_shapes):
    assert_scored(call("eval", MODEL, labelled_shapes)[1][0])
    _, (record,), err = call("eval", classifier, labelled_shapes, "--limit", 2)
    assert not record["held_out"] and "NOT A TEST SCORE" in err
    assert (record["samples"], set(record["class_accuracy"])) == (2, {"chair", "cone"})
    status, _, err = call("eval", segmenter, labelled_shapes)
    assert status == 1 and "is for scenes" in err


def test_eval_of_a_program_needs_no_torch(classifier, labelled_shapes):
    code = "import sys; sys.modules['torch'] = None; from p2s.cli import main; main()"
    command = [sys.executable, "-c", code, "eval", classifier, labelled_shapes, "--json"]
    assert_scored(json.loads(subprocess.run(command, capture_output=True, check=True).stdout))


def test_eval_under_torchrun_counts_each_sample_once(classifier, labelled_shapes):
    (labelled_shapes / "Chair/0.npy").unlink()  # three samples for two processes
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    command = [
        *launch,
        "--nproc-per-node=2",
        "-m",
        "p2s",
        "eval",
        classifier,
        labelled_shapes,
        "--json",
    ]
    record = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (record["samples"], record["class_accuracy"]) == (3, {"chair": 0.5, "cone": 1})


def test_eval_of_a_scene_scores_the_labels_that_run_writes(call, segmenter, data):
    (scan,) = open_dataset(data / "native/semantickitti").test
    call("run", segmenter, scan.name, "-o", "labels.npy")
    _, (record,), _ = call("eval", segmenter, data / "native/semantickitti")
    truth, found = point_labels(scan.load()), np.load("labels.npy")
    truth, found = truth[truth >= 0], found[truth >= 0]
    ious = [
        ((truth == c) & (found == c)).sum() / ((truth == c) | (found == c)).sum()
        for c in {*truth, *found}
    ]
    assert (record["points"], record["miou"]) == (len(truth), pytest.approx(np.mean(ious)))


def test_parts_need_a_category_and_stay_within_it(call, tmp_path, data):
    program = save_segmenter(tmp_path / "parts.p2s", shapenetpart.CLASSES, Preprocessing(256), 16)
    np.save("chair.npy", CHAIR)
    assert "needs the shape's category" in call("run", program, "chair.npy")[2]
    call("run", program, "chair.npy", "--category", "chair", "-o", "labels.npy")
    assert set(np.load("labels.npy")) <= {12, 13, 14, 15}
    _, (record,), _ = call("eval", program, data / "shapenetpart", "--limit", 5)
    assert record["held_out"] and record["points"] == 5 * 2048 and 0 < record["instance_miou"] < 1
