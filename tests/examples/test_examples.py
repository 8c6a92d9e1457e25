"""Each script in examples/, run as its reader would, but in this process to save the imports."""

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from lava_support import chain_case, install_standin, program_of

import p2s
from p2s.pointcloud.shapes import sample_shapes
from p2s.program.mapping import map_program

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def labels(printed):
    """The number right and the names, from the source model and then from Lava."""
    return [(int(n), names.split()) for n, names in re.findall(r"(\d+) of 10 right: (.*)", printed)]


def test_slayer(example):
    printed = example("slayer_points.py")
    theirs, ours = labels(printed)
    assert ours == theirs and ours[0] >= 7
    assert "1 chip segment" in printed


def test_spikingjelly(example):
    printed = example("spikingjelly_points.py")
    assert [right >= 7 for right, _ in labels(printed)] == [True, True]
    assert "1 chip segment" in printed


def test_own_network_on_own_files(example, tmp_path):
    names = ["airplane", "bottle", "table"]
    for seed in range(12):
        for name in names:
            (tmp_path / "scans" / name).mkdir(parents=True, exist_ok=True)
            np.savetxt(
                tmp_path / "scans" / name / f"{seed}.xyz", sample_shapes(200, seed + 1)[name]
            )
    assert "1 chip segment" in example("own_network.py", tmp_path / "scans", tmp_path / "own.p2s")
    example("write_shapes.py", tmp_path / "new", *names)
    program = p2s.load(tmp_path / "own.p2s")
    with p2s.Session(program) as session:
        found = [session.run(p2s.read_points(tmp_path / "new" / f"{n}.ply")).labels for n in names]
    assert [program.classes[label] for (label,) in found] == names


def test_profiling_on_a_board(example, tmp_path, monkeypatch):
    path = tmp_path / "chain.p2s"
    map_program(program_of(chain_case()), []).save(path)
    with pytest.raises(SystemExit, match="needs Intel's lava-loihi extension"):
        example("profile_on_inrc.py", path, "testing")
    install_standin(monkeypatch, tmp_path)
    assert "Measured on testing" in example("profile_on_inrc.py", path, "testing")
    assert json.loads(path.with_suffix(".readings.json").read_text())
    assert "Measured on testing" in path.with_suffix(".html").read_text(encoding="utf-8")
