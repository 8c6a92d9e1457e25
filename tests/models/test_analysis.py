import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from paper_equations import ball, barycentres, lively, random_clouds

from p2s.cli.analyse import analyse as command
from p2s.errors import CloudError, ModelError, OutputError
from p2s.models import LIF, Model, build_network
from p2s.models.analysis import analyse, spikes_by_point, write_coloured
from p2s.pointcloud.preprocess import Preprocessing
from p2s.pointcloud.read import read_cloud

SPIKENET = {"width": 4, "stages": 2, "centres": 16, "reduction": 2, "neighbours": 4}
SETTINGS = {
    "spikenet": SPIKENET | {"head": [6]},
    "spikenet-segmenter": SPIKENET | {"categories": 2},
    "p2sreslnet": {"width": 8, "stages": 2, "depth": 2, "cell": 0.15, "steps": 2},
    "streamnet": {"patches": 8, "neighbours": 4},
}
CLOUDS = random_clouds(4, 64).numpy()


def tiny(kind, **settings):
    preprocessing = Preprocessing(points=64)
    inputs = [torch.from_numpy(preprocessing.prepare(CLOUDS))]
    inputs += [torch.eye(2).repeat(2, 1)] * (kind == "spikenet-segmenter")
    network = lively(lambda: build_network(kind, SETTINGS[kind] | settings, 3, 3), *inputs)
    return Model(kind, network, ("cap/0", "cap/1", "car/0"), preprocessing)


def set_firing(layer, channels):
    """Make the neurons after `layer` fire always in `channels`, and never in the others."""
    with torch.no_grad():
        layer.norm.bias[:] = -1000
        layer.norm.bias[channels] = 1000


def test_spikenets_formula_by_hand():
    model = tiny("spikenet", stages=1, blocks=["spiking_conv", "spiking_conv"])
    stage = model.network.encoder.stages[0]
    stage.local.neurons[0].threshold = -1000
    set_firing(stage.local.maps[0], [0, 5])
    analysis = analyse(model, CLOUDS)

    assert list(analysis.layer_rates.values()) == [1, 0.25]
    assert analysis.block_rates == {"encoder.stages.0": (4 * 1 + 0.25) / 5}
    multiply_adds = 64 * 3 * 4 + 8 * 6 + 6 * 3
    local, pooled = 16 * 4 * 8 * 8, 16 * 8 * 8
    expected = 4.6e-12 * multiply_adds + 0.9e-12 * 3 * (local * 1 + pooled * 0.25)
    assert analysis.energy()["energy_j"] / expected == pytest.approx(1)
    without_spikes = 4.6e-12 * (multiply_adds + local + pooled)
    assert analysis.energy()["non_spiking_energy_j"] / without_spikes == pytest.approx(1)


def test_p2sreslnets_formula_by_hand():
    model = tiny("p2sreslnet")
    for index, block in enumerate(model.network.blocks):
        set_firing(block.narrow, [] if index else [1])
    points = barycentres(model.preprocessing.prepare(CLOUDS[0])[0], 0.15)
    pairs = sum(len(ball(points, point, 2.5 * 0.15, 40)) for point in points)

    formula = analyse(model, CLOUDS[:1]).record()["p2sreslnet_formula"]
    assert formula["multiply_adds"] == pairs * 4 * 8
    assert formula["accumulates"] == 2 * pairs * 4 * 4 * 0.25


@pytest.mark.parametrize("kind", SETTINGS)
def test_every_layer_on_points_can_colour_them(kind):
    model = tiny(kind)
    category = "car" if model.network.categories else None
    rates = analyse(model, CLOUDS[:1], category).layer_rates
    assert set(rates) == {n for n, m in model.network.named_modules() if isinstance(m, LIF)}
    for layer, rate in rates.items():
        if layer.endswith(".mask") or layer.startswith(("category", "context.join")):
            with pytest.raises(ModelError, match="belong to no points"):
                spikes_by_point(model, CLOUDS[0], layer, category=category)
        else:
            points, spikes = spikes_by_point(model, CLOUDS[0], layer, category=category)
            assert (points.shape, spikes.shape, spikes.any()) == ((64, 3), (64,), rate > 0)


def test_a_neuron_for_height_colours_the_upper_points(tmp_path):
    model = tiny("p2sreslnet", cell=0.01)
    conv = model.network.stem.conv.map
    conv.norm.reset_parameters()
    with torch.no_grad():
        conv.linear.weight.zero_()
        conv.linear.weight[3, 2] = 1e6  # channel 3 reads z at the central kernel point
    points, spikes = spikes_by_point(model, CLOUDS[0], "stem.neuron", channel=3)
    np.testing.assert_array_equal(spikes, 2 * (points[:, 2] > 0))

    write_coloured(tmp_path / "height.ply", points, spikes)
    written = read_cloud(tmp_path / "height.ply")
    red, _, blue = written.features["colour"].T
    np.testing.assert_array_equal(red > blue, written.points[:, 2] > 0)
    with pytest.raises(OutputError, match=r"use \.ply"):
        write_coloured(tmp_path / "height.las", points, spikes)


def test_bad_requests_are_refused_and_leave_the_network_alone():
    model = tiny("p2sreslnet")
    model.network.train()
    with pytest.raises(ModelError, match="no neurons named 'stem'"):
        spikes_by_point(model, CLOUDS[0], "stem")
    with pytest.raises(ModelError, match="channels 0 to 7, and no 8"):
        spikes_by_point(model, CLOUDS[0], "stem.neuron", channel=8)
    with pytest.raises(CloudError, match="no clouds"):
        analyse(model, [])
    assert model.network.training
    assert not model.network.stem._forward_hooks


def test_the_command_reports_and_colours(tmp_path):
    model, clouds, output = (str(tmp_path / name) for name in ("m.pt", "clouds.npy", "out.ply"))
    tiny("p2sreslnet").save(model)
    np.save(clouds, CLOUDS)
    colour = ["--layer", "blocks.2.conv_neuron", "-o", output]
    result = CliRunner().invoke(command, [model, clouds, "--limit", "3", "--json", *colour])
    expected = analyse(tiny("p2sreslnet"), CLOUDS[:3]).record()
    assert json.loads(result.stdout) == expected | {"output": output}
    assert len(read_cloud(output)) == 64

    assert "Means over 10 clouds" in CliRunner().invoke(command, [model]).stdout
    assert "Means over 1 cloud." in CliRunner().invoke(command, [model, "--limit", "1"]).stdout
    assert "would replace" in str(CliRunner().invoke(command, [model, output, *colour]).exception)
    assert "both --layer and" in CliRunner().invoke(command, [model, "-o", output]).output
