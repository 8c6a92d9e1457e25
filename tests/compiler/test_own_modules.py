"""Plain PyTorch as users have it: in wrappers, with several outputs, and saved in many ways."""

import argparse
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from modules import ChannelsFirst, settled
from torch import nn

import p2s
from p2s.cli import compile_main
from p2s.compiler.importers.state_dicts import load_module
from p2s.errors import CompileError, ModelError
from p2s.models import IF
from p2s.report import compile_report

EXAMPLE = (np.ones((2, 5, 3), np.float32),)
BUILDER = "modules:ChannelsFirst"


@pytest.fixture(scope="module")
def module():
    torch.manual_seed(0)
    return settled(ChannelsFirst(), torch.randn(2, 5, 3))


def prefixed(state, prefix):
    return {prefix + key: value for key, value in state.items()}


def zeros(state):
    return {key: 0 * value for key, value in state.items()}


@pytest.mark.parametrize(
    "spell",
    [
        lambda state: state,
        lambda state: {"state_dict": prefixed(state, "module."), "epoch": 3},
        lambda state: {"model": state, "model_ema": zeros(state), "best": np.float64(0.9)},
        lambda state: {
            "net": prefixed(state, "_orig_mod.module."),
            "args": argparse.Namespace(a=1),
        },
        lambda state: {"state_dict": prefixed(state, "backbone.") | {"loss.weight": torch.ones(3)}},
        lambda state: {"run": {"weights": state}, "optimizer": {"state": {0: {"step": 1}}}},
        lambda state: {k: v for k, v in state.items() if "num_batches" not in k},
    ],
)
def test_a_state_dict_is_found_however_it_was_saved(tmp_path, module, spell):
    torch.save(spell(module.state_dict()), tmp_path / "weights.pt")
    loaded = load_module(tmp_path / "weights.pt", BUILDER, EXAMPLE)
    for key, value in module.state_dict().items():
        assert "num_batches" in key or torch.equal(loaded.state_dict()[key], value)


class Planted:
    def __reduce__(self):
        return print, ("the file's code ran",)


@pytest.mark.parametrize(
    ("spell", "words"),
    [
        (lambda state: {"student": state, "teacher": state}, "under student and teacher"),
        (lambda state: state | {"extra.bias": torch.ones(1)}, "also holds extra.bias"),
        (lambda state: dict(list(state.items())[1:]), "lacks embed.0.weight"),
        (lambda state: state | {"out.0.bias": torch.ones(1)}, r"out.0.bias has the shape \[1\]"),
        (lambda state: [1, 2], "holds no weights"),
        (lambda state: {"model": state, "hook": Planted()}, "unsafe to load"),
        (lambda state: ChannelsFirst(), r"pickled module.*weights_only=False.*state_dict\(\)"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, module, spell, words, capsys):
    torch.save(spell(module.state_dict()), tmp_path / "weights.pt")
    with pytest.raises(ModelError, match=words):
        load_module(tmp_path / "weights.pt", BUILDER, EXAMPLE)
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("whole.pt", "pickled module"),
        ("weights.pt", "--model"),
        ("weights.pt --model modules:ChannelsFirst", "needs --input-shape"),
        ("weights.pt --model modules:ChannelsFirst --input-shape 2,0", "not a list of sizes"),
        ("weights.pt --model modules --input-shape 2,5,3", "package.module:function"),
        ("weights.pt --model nowhere:build --input-shape 2,5,3", "No module named 'nowhere'"),
        ("weights.pt --model builtins:dict --input-shape 2,5,3", "gives a dict"),
        ("missing.pt --model modules:ChannelsFirst --input-shape 2,5,3", "cannot read missing.pt"),
        ("weights.pt --model modules:ChannelsFirst --example missing.npy", "missing.npy"),
    ],
)
def test_the_command_refuses_in_words(tmp_path, module, arguments, words, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    torch.save(module, "whole.pt")
    torch.save(module.state_dict(), "weights.pt")
    with pytest.raises(SystemExit, match=r"[12]"):
        compile_main(arguments.split())
    assert words in capsys.readouterr().err
    assert not list(tmp_path.glob("*.p2s"))


NETS = """
import sys
from torch import nn
from p2s.models import IF

class Net(nn.Linear):
    def forward(self, raster):
        assert not {"spikingjelly", "lava.lib.dl.slayer"} & set(sys.modules)
        return {"input": raster, "spikes": IF()(super().forward(raster))}

def build():
    return Net(4, 3, bias=False)
"""


def test_a_fresh_process_compiles_code_from_the_current_folder(tmp_path):
    (tmp_path / "nets.py").write_text(NETS)
    torch.save({"module.weight": torch.eye(3, 4) / 2}, tmp_path / "weights.pt")
    raster = np.random.default_rng(0).random((6, 2, 4)) < 0.5
    np.save(tmp_path / "raster.npy", raster)
    options = "weights.pt --model nets:build --example raster.npy --take spikes --netx out --json"
    command = [sys.executable, "-I", "-m", "p2s", "compile", *options.split()]
    record = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert (record["output_agreement"], len(record["netx"]["files"])) == (1, 1)
    with p2s.Session(p2s.load(tmp_path / "weights.p2s")) as session:
        wanted = raster & (raster.cumsum(0) % 2 == 0)
        np.testing.assert_array_equal(session.run(raster).scores, wanted[..., :3])


class Pair(nn.Module):
    def forward(self, values):
        return IF()(values), 2 * values


def test_wrappers_are_removed_and_one_output_is_taken():
    example = torch.ones(2, 3)
    with pytest.raises(CompileError, match=r"returns the tensors 0, 1.*--take"):
        p2s.compile(Pair(), example=example)
    wrapped = torch.compile(nn.DataParallel(Pair()), backend="eager")
    program = p2s.compile(wrapped, example=example, take=1)
    with p2s.Session(program) as session:  # ones alone do not make it a raster
        np.testing.assert_array_equal(session.run(np.full((2, 3), 0.25)).scores, example / 2)
    assert program.name == "Pair"
    with pytest.raises(ModelError, match="TorchScript"):
        p2s.compile(torch.jit.script(nn.Linear(3, 2)), example=example)


class RandomStart(nn.Module):
    def forward(self, points):
        return points[:, torch.randint(5, (2,))]


class ByHand(nn.Module):
    def forward(self, values):
        return (values.cumsum(0) > 0.5).float()


def test_what_p2s_cannot_make_spiking_is_named():
    example = torch.rand(2, 5, 3)
    with pytest.raises(CompileError, match=r"^1 draws random numbers"):
        p2s.compile(nn.Sequential(IF(), RandomStart()), example=example)
    program = p2s.compile(nn.Sequential(ByHand(), nn.Linear(3, 2)), example=example)
    assert any(node.name == "0" and "p2s.models.IF" in node.reason for node in program.host_nodes)
    assert "Nothing runs on the chip" in compile_report(program).record()["warnings"][0]


@pytest.mark.parametrize("example", [np.full(3, np.nan), np.zeros((0, 3)), np.array(["a"])])
def test_an_example_without_finite_numbers_is_refused(example):
    with pytest.raises(ModelError, match="example"):
        p2s.compile(IF(), example=example)
