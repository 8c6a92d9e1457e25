import numpy as np
import pytest
import torch
from modules import ChannelsFirst, Residual, compiled
from torch import nn

import p2s
from p2s.compiler import quantise
from p2s.compiler.agreement import overlap
from p2s.errors import CompileError, ModelError, RangeError
from p2s.models import IF, LIF, LinearNorm
from p2s.program.graph import Fire, Pool, Sum, is_graded


def nodes(program):
    return [node for stage in program.chip_stages for node in stage.segment.nodes]


def matrices(program):
    synapses = [s for node in nodes(program) for s in getattr(node, "synapses", ())]
    return sorted(s.weight.shape for s in synapses if not s.one_to_one)


def scores(program, example):
    with p2s.Session(program) as session:
        return session.run(example.numpy()).scores


def assert_follows(module, example, program, least=0.8):
    assert min(each.shared for each in program.agreement) > 0.9
    assert all(each.firing_rate > 0 for each in program.agreement)
    assert overlap(scores(program, example), module(example).detach().numpy()) > least


@pytest.mark.parametrize("steps", [1, 3])
def test_an_encoder_with_branches_is_one_segment(steps):
    module, example, program = compiled(lambda: Residual(steps), (2, 16, 4, 3))
    (stage,) = program.chip_stages
    assert (stage.segment.steps, stage.rows) == (steps, 128)
    assert [node.period for node in stage.segment.inputs] == [1, 4]
    assert matrices(program) == [(20, 8), (20, 20), (20, 24), (24, 16), (32, 20)]
    pools = [(node.mode, node.run) for node in nodes(program) if isinstance(node, Pool)]
    assert pools == [("any", 4), ("count", 16)]
    reasons = {node.name: node.reason for node in program.host_nodes}
    assert reasons["embed.norm"].startswith("float embedding")
    assert reasons["head"].startswith("float head")
    assert_follows(module, example, program)


def test_a_shortcut_hands_its_value_on_unchanged():
    _, _, program = compiled(Residual, (2, 16, 4, 3))
    (stream,) = (node for node in nodes(program) if isinstance(node, Sum))
    readers = [
        s for n in nodes(program) for s in getattr(n, "synapses", ()) if s.source == stream.name
    ]
    assert len(readers) == 2
    assert all((each.weight == 1).all() and each.exponent == 0 for each in readers)


def test_axes_are_found_through_reshapes_and_gates_land_on_the_chip():
    module, example, program = compiled(ChannelsFirst, (3, 3, 3))  # every size is 3 on purpose
    (stage,) = program.chip_stages
    assert (stage.segment.steps, stage.rows) == (3, 9)
    assert matrices(program) == [(1, 12), (12, 1), (12, 12), (12, 12), (12, 12)]
    assert_follows(module, example, program)


class Masked(nn.Module):
    """A mask over channels needs the whole cloud first, and so a second segment."""

    def __init__(self):
        super().__init__()
        self.embed, self.inner, self.out = LinearNorm(3, 8), LinearNorm(8, 8), LinearNorm(8, 8)
        self.fire, self.mask = IF(0.5), IF(5.0)

    def forward(self, points):
        stream = self.inner(self.fire(self.embed(points.expand(2, *points.shape))))
        spikes = self.fire(stream)
        return stream + self.out(spikes * self.mask(spikes.sum(2, keepdim=True)))


def test_values_are_relayed_between_segments():
    module, example, program = compiled(Masked, (3, 16, 3))
    _, second = program.chip_stages
    assert sorted(send.repeat for send in second.sends) == [1, 1, 16]
    assert_follows(module, example, program)


def test_a_chip_without_graded_spikes_gets_none():
    module, example, program = compiled(Residual, (2, 16, 4, 3), target="loihi1")
    assert len(program.chip_stages) == 1
    assert not any(map(is_graded, nodes(program)))
    assert "loihi1 has no graded spikes" in {node.reason for node in program.host_nodes}
    assert_follows(module, example, program)


class OnGrid(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = (nn.Linear(24, 24) for _ in range(3))
        self.fire, self.leaky = IF(), LIF(0.5)
        for layer, unit in ((self.first, 1 / 16), (self.second, 1 / 256), (self.third, 1 / 4)):
            for values in layer.parameters():
                values.data = torch.randint(-8, 8, values.shape) * unit

    def forward(self, raster):
        stream = self.first(self.fire(raster))
        spikes = self.fire(stream + self.second(self.fire(stream)))
        return self.leaky(self.third(spikes))


def test_weights_on_a_grid_lose_nothing_even_at_the_threshold():
    module, example, program = compiled(OnGrid, (4, 200, 24))
    assert matrices(program) == [(24, 24)] * 3
    wanted = module(example).detach().numpy()
    assert 0.02 < wanted.mean() < 0.5
    np.testing.assert_array_equal(scores(program, example), wanted)


class Interrupted(nn.Module):
    """Real values in the middle of a spiking network."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.fire = LinearNorm(6, 16), LinearNorm(16, 16), IF(0.5)

    def forward(self, raster):
        gain = raster.abs().max()
        return self.fire(self.second(torch.tanh(self.first(self.fire(raster))) * gain))


def test_graded_input_reaches_the_chip_and_never_overflows_silently():
    module, example, program = compiled(Interrupted, (2, 50, 6))
    assert len(program.chip_stages) == 2
    assert "the chip has no Tanh" in {node.reason for node in program.host_nodes}
    assert_follows(module, example, program)
    with pytest.raises(RangeError, match=r"reached .* --calibrate"):
        scores(program, example * 100)
    wide = p2s.compile(module, example=(example * 10,), calibrate=[example * 100])
    assert overlap(scores(wide, example * 100), module(example * 100).detach().numpy()) > 0.9


class AcrossRows(nn.Module):
    """Each step here mixes rows in a way that a mistaken layout would get silently wrong."""

    def __init__(self):
        super().__init__()
        self.channels, self.rows, self.fire = LinearNorm(6, 6), LinearNorm(6, 6), IF(0.5)
        self.position = nn.Parameter(torch.randn(6, 1))

    def forward(self, raster):
        spikes = self.fire(self.channels(self.fire(raster)))
        mixed = self.fire(self.rows(spikes.transpose(-1, -2)) + self.position)
        return torch.stack([mixed.amax(1), (mixed * spikes.transpose(1, 2)).amax(2)])


def test_operators_that_mix_rows_stay_right():
    module, example, program = compiled(AcrossRows, (6, 6, 6, 6))
    assert matrices(program) == [(6, 6)] * 2
    assert_follows(module, example, program)


def test_a_model_without_neurons_runs_on_the_host():
    module, example, program = compiled(lambda: nn.Sequential(nn.Linear(3, 4), nn.ReLU()), (5, 3))
    assert not program.chip_stages
    np.testing.assert_allclose(scores(program, example), module(example).detach(), atol=1e-6)


def test_a_gross_disagreement_names_the_first_layer_at_fault(monkeypatch):
    honest = quantise._fire

    def faulty(draft, scale, synapses):
        node = honest(draft, scale, synapses)
        broken = Fire(node.name, node.channels, synapses, 100 * node.threshold, node.bias)
        return broken if node.name == "leaky" else node

    monkeypatch.setattr(quantise, "_fire", faulty)
    with pytest.raises(CompileError, match=r"^leaky: .* shares only 0%"):
        compiled(Residual, (2, 16, 4, 3))


class Noisy(nn.Module):
    def forward(self, values):
        return torch.randn_like(values)


class Branching(nn.Module):
    def forward(self, values):
        return values if values.sum() > 0 else -values


@pytest.mark.parametrize(
    ("module", "example", "error", "words"),
    [
        (nn.Linear(3, 4), None, ModelError, "pass example="),
        (nn.Linear(3, 4), "points", ModelError, "must be a tensor"),
        (nn.Linear(3, 4), torch.ones(2, 5), CompileError, "cannot trace Linear"),
        (nn.Threshold(0, torch.nan), -torch.ones(2, 3), CompileError, "gives NaN"),
        (Branching(), torch.ones(2, 3), CompileError, "cannot trace Branching"),
        (Noisy(), torch.ones(20, 30), CompileError, "new output at each call"),
    ],
)
def test_what_cannot_compile_is_refused_in_one_line(module, example, error, words, capfd):
    with pytest.raises(error, match=words) as caught:
        p2s.compile(module, example=example)
    assert "\n" not in str(caught.value)
    assert capfd.readouterr() == ("", "")
    assert module.training


def test_constants_near_zero_and_one_are_not_optimised_away():
    class Nearly(nn.Module):
        def forward(self, values):
            return (1 / (values * values + 1e-8) * 1.000005 - 1e-9) / 0.999995

    example = torch.tensor([[0.0, 1e-4, 1.0]])
    program = p2s.compile(Nearly(), example=example)
    np.testing.assert_allclose(scores(program, example), Nearly()(example), rtol=1e-6)


def test_a_bias_is_rounded_so_that_silent_rows_fire_as_in_the_model():
    torch.manual_seed(0)
    layer = nn.Linear(8, 40)
    layer.bias.data = 0.5 + torch.linspace(-2e-4, 2e-4, 40)  # two steps just reach 1, or just fail
    module, raster = nn.Sequential(layer, IF()), (torch.rand(2, 20, 8) < 0.3).float()
    silence = torch.zeros_like(raster)
    wanted = module(silence).detach()
    assert wanted.mean() == 0.25
    np.testing.assert_array_equal(scores(p2s.compile(module, example=raster), silence), wanted)
