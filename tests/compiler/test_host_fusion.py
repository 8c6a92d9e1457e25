"""Fusing host work into the crossings changes the stages, and never the result."""

import numpy as np
import onnx
import pytest
import torch
from modules import ChannelsFirst, Residual, compiled
from torch import nn

import p2s
from p2s.compiler import pipeline
from p2s.errors import RangeError
from p2s.models import IF, LIF, LinearNorm, repeat_steps
from p2s.program.program import FloatStage, KernelStage


class Pooled(nn.Module):
    """[B, patches, neighbours, 3], as a stage of SpikeNet: hold, fire, map, take the maximum."""

    def __init__(self, sign=1.0, reused=False):
        super().__init__()
        self.embed, self.map = LinearNorm(3, 20), LinearNorm(20, 12)
        self.fire, self.sign, self.reused = LIF(0.4), sign, reused

    def forward(self, points):
        spikes = self.fire(repeat_steps(self.embed(points).sin(), 3))
        mapped = self.map(spikes) * self.sign
        pooled = mapped.amax(-2)
        return pooled + (spikes[..., :12] * mapped).sin().mean(-2) if self.reused else pooled


class Graded(nn.Module):
    """A potential from the host that a shortcut carries on, so that it crosses as graded values."""

    def __init__(self):
        super().__init__()
        self.fire, self.map, self.out = IF(), LinearNorm(7, 7), LinearNorm(7, 5)

    def forward(self, values):
        stream = self.map(self.fire(repeat_steps(values, 2))) + repeat_steps(values, 2)
        return self.out(self.fire(stream))


CASES = {
    "pooled": (Pooled, (2, 5, 4, 3)),
    "negated": (lambda: Pooled(sign=-1.0), (2, 5, 4, 3)),
    "reused": (lambda: Pooled(reused=True), (2, 5, 4, 3)),
    "graded": (Graded, (9, 7)),
    "residual": (Residual, (2, 6, 4, 3)),
    "channels first": (ChannelsFirst, (2, 10, 3)),
}


def run(program, example, backend="fast"):
    with p2s.Session(program, backend) as session:
        return session.run(example.numpy())


@pytest.mark.parametrize("name", CASES)
def test_the_result_stays_the_same(name, monkeypatch, tmp_path):
    _, example, program = compiled(*CASES[name])
    program.save(tmp_path / "fused.p2s")
    monkeypatch.setattr(pipeline, "fuse_host", lambda graph, host, chip, seen: (graph, host, chip))
    expected = run(compiled(*CASES[name])[2], example, "reference")
    fast, plain = (run(p2s.load(tmp_path / "fused.p2s"), example, b) for b in ("fast", "reference"))
    np.testing.assert_array_equal(fast.scores, plain.scores)
    np.testing.assert_allclose(fast.scores, expected.scores, atol=1e-5)
    np.testing.assert_equal(fast.spike_counts, expected.spike_counts)
    np.testing.assert_equal(plain.spike_counts, expected.spike_counts)


def test_the_host_is_left_with_the_embedding_alone():
    _, _, program = compiled(*CASES["pooled"])
    embedding, chip = program.stages
    assert isinstance(embedding, FloatStage) and not isinstance(chip, KernelStage)
    operators = {node.op_type for node in onnx.load_from_string(embedding.model).graph.node}
    assert not operators & {"BatchNormalization", "ReduceMax"}
    assert chip.sends[0].neurons["threshold"] == 0.4
    assert chip.receives[0].run == 4


@pytest.mark.parametrize("value", [1e9, -1e30, torch.inf, torch.nan])
def test_input_beyond_the_range_is_an_error_when_fused_too(value):
    _, example, program = compiled(*CASES["graded"])
    example[3, 2] = value
    with pytest.raises(RangeError, match="the input reached"):
        run(program, example)
