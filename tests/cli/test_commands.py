"""The main job through the commands, and what they do with files that are no good."""

import json
import subprocess
import sys

import numpy as np
import pytest

from p2s.cli import compile_main, main
from p2s.models.bundled import bundled_path
from p2s.pointcloud.shapes import sample_shapes

MODEL = "streamnet-modelnet40"


def call(capsys, *arguments, command=main):
    with pytest.raises(SystemExit) as ended:
        command([str(each) for each in arguments])
    return ended.value.code, *capsys.readouterr()


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """The bundled checkpoint alone, compiled in a fresh process."""
    folder = tmp_path_factory.mktemp("main-job")
    for name, points in sample_shapes(2000).items():
        np.save(folder / f"{name}.npy", points)
    program = folder / "model.p2s"
    return program, json.loads(
        python("-m", "p2s", "compile", bundled_path(MODEL), "-o", program, "--json")
    )


def test_the_bundled_model_is_one_segment_on_one_chip(compiled):
    _, record = compiled
    assert (record["chip_segments"], record["chips"]) == (1, 1)
    assert 1 <= record["cores"] <= 120
    assert record["host_nodes"]
    assert all(node["name"] and node["reason"] for node in record["host_nodes"])


def test_the_bundled_model_names_the_generated_shapes(compiled, capsys):
    program, _ = compiled
    names = ["chair", "table", "airplane", "bottle"]
    status, out, _ = call(
        capsys, "run", program, *(program.with_name(f"{n}.npy") for n in names), "--json"
    )
    records = [json.loads(line) for line in out.splitlines()]
    assert status == 0
    assert [record["label"] for record in records] == names
    assert all(record["points_read"] == 2000 and len(record["scores"]) == 40 for record in records)


def test_the_bundled_model_keeps_to_its_budget(compiled, capsys):
    program, _ = compiled
    record = json.loads(call(capsys, "profile", program, "--json")[1])
    low, high = record["chip_energy_range_j"]
    assert record["measured"] is False
    assert 1e6 < record["synaptic_ops"] <= 10e6
    assert low < record["chip_energy_j"] <= min(high, 0.85e-3)
    assert record["system_energy_j"] > record["chip_energy_j"]


def test_running_a_program_imports_none_of_torch_lava_and_onnx(compiled):
    program, _ = compiled
    script = (
        "import sys, p2s; "
        "p2s.Session(p2s.load(sys.argv[1])).run(p2s.read_points(sys.argv[2])); "
        "print({'torch', 'lava', 'onnx'} & set(sys.modules))"
    )
    assert python("-c", script, program, program.with_name("chair.npy")).strip() == "set()"


def test_help_imports_nothing_heavy():
    script = (
        "import sys, p2s.cli\n"
        "try: p2s.cli.main(['--help'])\n"
        "except SystemExit: print({'numpy', 'numba', 'torch', 'pydantic'} & set(sys.modules))"
    )
    assert python("-c", script).endswith("set()\n")


def spoil(good, path, how):
    if how == "empty":
        path.touch()
    elif how == "cut short":
        path.write_bytes(good.read_bytes()[: good.stat().st_size // 2])
    elif how == "other":
        path.write_bytes(np.random.default_rng(0).bytes(5000))
    elif how == "folder":
        path.mkdir()
    return path


@pytest.mark.parametrize("how", ["missing", "empty", "cut short", "other", "folder"])
@pytest.mark.parametrize("what", ["model", "program", "cloud"])
def test_a_bad_file_gives_one_line_and_no_output(compiled, tmp_path, capsys, what, how):
    program, _ = compiled
    cloud = program.with_name("chair.npy")
    good = {"model": bundled_path(MODEL), "program": program, "cloud": cloud}[what]
    bad = spoil(good, tmp_path / f"bad{good.suffix}", how)
    arguments = {
        "model": ["compile", bad, "-o", tmp_path / "out.p2s"],
        "program": ["run", bad, cloud, "-o", tmp_path / "out.jsonl"],
        "cloud": ["run", program, bad, "-o", tmp_path / "out.jsonl"],
    }[what]
    status, out, err = call(capsys, *arguments)
    assert (status, out) == (1, "")
    assert len(err.splitlines()) == 1
    assert bad.name in err
    assert set(tmp_path.iterdir()) <= {bad}


def test_compiling_never_replaces_the_model(tmp_path, capsys):
    model = tmp_path / "model.pt"
    model.write_bytes(bundled_path(MODEL).read_bytes())
    for option in ("-o", "--html"):
        status, _, err = call(capsys, model, option, model, command=compile_main)
        assert status == 1
        assert "would replace" in err
    assert model.read_bytes() == bundled_path(MODEL).read_bytes()


def test_a_model_in_place_of_a_program_says_to_compile_it(capsys):
    assert f"p2s-compile {MODEL}" in call(capsys, "verify", MODEL)[2]


def test_list_names_what_ships(capsys):
    record = json.loads(call(capsys, "list", "--json")[1])
    assert MODEL in record["models"]
    assert set(record["models"]) <= set(record["recipes"])
    assert {"loihi1", "loihi2"} <= set(record["targets"])


def test_doctor_gives_a_remedy_only_for_what_is_missing(capsys):
    packages = json.loads(call(capsys, "doctor", "--json")[1])["packages"]
    remedies = {each["name"]: each["install"] for each in packages}
    assert remedies["lava-nc"] is remedies["torch"] is None
    assert "INRC" in remedies["lava-loihi"]
