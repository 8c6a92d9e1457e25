"""The fused kernels against plain operators, which float64 always takes."""

import copy
import os
import subprocess
import sys
from unittest import mock

import pytest
import torch
from devices import every_device, needs_gpu

from p2s.errors import ModelError
from p2s.models import IF, LIF, LinearNorm, Norm, farthest_points, fused, nearest
from p2s.models.fused.cpu.products import as_bits
from p2s.models.fused.membrane import max_pool
from p2s.models.spikenet import SpikeNetConfig
from p2s.models.spikenet.blocks import Residual
from p2s.models.spikenet.encoder import GAM, Level, Stage
from p2s.models.streamnet import StreamNet, StreamNetConfig, describe_patches
from p2s.training.chip import counting_operations

NEURONS = {
    "slayer": IF(),
    "wide": IF(0.5, "slayer", spread=1.5),
    "arctan": IF(0.5, "arctan"),
    "leaky": LIF(0.25, "sigmoid", decay=0.25, gain=0.5),
}


def outcome(function, norm, values, grad):
    values = values.clone().requires_grad_()
    output = function(values, norm)
    output.backward(grad)
    of_norm = (
        [norm.weight.grad, norm.bias.grad, norm.running_mean, norm.running_var] if norm else []
    )
    return [each.detach().double().cpu() for each in (output, values.grad, *of_norm)]


def compare(function, shape, device, normed):
    torch.manual_seed(0)
    values, grad, norm = torch.randn(shape), torch.randn(shape), None
    if normed:
        values, norm = values * 3 + 40, Norm(shape[-1], 0.2)
        torch.nn.init.normal_(norm.weight)
    twin = copy.deepcopy(norm).double() if normed else None
    expected = outcome(function, twin, values.double(), grad.double())
    values, grad, norm = values.to(device), grad.to(device), norm and norm.to(device)
    assert fused.takes(values.clone().requires_grad_(), norm)
    given = grad.clone()
    for ours, theirs in zip(outcome(function, norm, values, given), expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=5e-4)
    assert torch.equal(given, grad)


@every_device
@pytest.mark.parametrize("normed", [False, True])
@pytest.mark.parametrize("shape", [(1, 3, 101, 96), (3, 270, 37)])
@pytest.mark.parametrize("neuron", NEURONS)
def test_norm_and_neuron(neuron, shape, normed, device):
    compare(NEURONS[neuron], shape, device, normed)


@every_device
@pytest.mark.parametrize("shape", [(2, 5), (3, 200, 130)])
def test_norm_alone(shape, device):
    compare(lambda values, norm: norm(values), shape, device, normed=True)


def compare_modules(module, call, values):
    """Outputs and all gradients."""
    outcomes = []
    for dtype in (torch.float32, torch.float64):
        twin, given = copy.deepcopy(module).to(dtype), values.to(dtype, copy=True).requires_grad_()
        output = call(twin, given)
        output.backward(torch.randn(output.shape, generator=torch.manual_seed(1)).to(output))
        grads = [each.grad for each in (given, *twin.parameters())]
        outcomes.append([each.detach().cpu().double() for each in (output, *grads)])
    torch.testing.assert_close(*outcomes, rtol=1e-3, atol=2e-4)


@every_device
@pytest.mark.parametrize("depth", [1, 2])
def test_a_shortcut_added_by_the_norm(depth, device):
    torch.manual_seed(0)
    block, values = Residual(SpikeNetConfig(), 37, depth), torch.randn(3, 2, 50, 37)
    compare_modules(block.to(device), lambda block, values: block(values), values.to(device))


def compare_on_points(module, features, device):
    points = torch.randn(*features.shape[-3:-1], 3).to(device)
    for parameter in module.parameters():
        if parameter.dim() == 1:
            torch.nn.init.normal_(parameter, 0.5)
    compare_modules(
        module.to(device), lambda m, x: m(Level(points, x)).features, features.to(device)
    )


@every_device
@pytest.mark.parametrize("shape", [(2, 40, 5), (3, 2, 40, 37)])
def test_grouping(shape, device):
    torch.manual_seed(0)
    compare_on_points(GAM(shape[-1], 35, 6), torch.randn(shape) + 3, device)


@every_device
@pytest.mark.parametrize(
    ("shape", "neighbours", "folded"),
    [((2, 40, 19), 32, False), ((3, 2, 40, 19), 5, False), ((3, 2, 40, 8), 33, True)],
)
def test_a_stage_from_grouping_to_pooling(shape, neighbours, folded, device):
    torch.manual_seed(0)
    config = SpikeNetConfig(neighbours=neighbours, blocks=("dssr", "conv"))
    stage = Stage(config, shape[-1], 9, first=len(shape) == 3)
    for layer in stage.local.maps if folded else ():
        layer.fold()
    assert stage.local.fuses(torch.ones(shape, requires_grad=True))
    compare_on_points(stage, torch.randn(shape), device)


@every_device
@pytest.mark.parametrize("steps", [1, 2])
def test_streamnet_from_its_codes_to_its_last_shortcut(steps, device):
    torch.manual_seed(0)
    network = StreamNet(StreamNetConfig(neighbours=0, patch_code=(4, 9), width=37), 3, 2)
    for name in ("patch_code", "features", "head"):
        delattr(network, name)
    compare_modules(network.to(device), StreamNet._encode, torch.randn(steps, 2, 30, 9).to(device))


def chained(kind):
    """A call of a module that trains as a chain, and the parts that the chain stands in for."""
    torch.manual_seed(0)
    if kind == "stage":
        stage = Stage(SpikeNetConfig(neighbours=4), 5, 9, first=True)
        level = Level(torch.randn(2, 20, 3), torch.randn(2, 20, 5, requires_grad=True))
        parts = [stage.group, stage.local, *stage.local, *stage.local.maps, *stage.local.neurons]
        return lambda: stage(level).features, parts
    network = StreamNet(StreamNetConfig(patches=8, neighbours=0, width=8), 3, 2)
    clouds, shortcut = torch.randn(2, 20, 3), network.shortcuts[0]
    parts = [network.join, shortcut, shortcut.neuron, shortcut.layer, network.neuron]
    parts.insert(0, network.patch_code.output.norm)
    return lambda: network(clouds), parts


@pytest.mark.parametrize("kind", ["stage", "streamnet"])
@pytest.mark.parametrize("hook", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_a_chain_skips_no_hook(kind, hook):
    call, parts = chained(kind)
    seen = []
    parts = [part for part in parts if "forward" in hook or not isinstance(part, GAM)]
    for part in parts:
        with getattr(part, f"register_{hook}_hook")(lambda module, *_: seen.append(module)):
            call().sum().backward()
    assert seen == parts


@pytest.mark.parametrize("kind", ["stage", "streamnet"])
def test_the_energy_loss_leaves_a_chain_fused(kind):
    call, parts = chained(kind)
    layers = [part for part in parts if isinstance(part, LinearNorm)]
    with (
        mock.patch.object(parts[-1], "forward", side_effect=AssertionError),
        counting_operations(layers) as counts,
    ):
        call()
    assert len(counts) == len(layers) and all(count.requires_grad for count in counts)


def test_a_chain_runs_a_neuron_of_your_own():
    class Silent(IF):
        def forward(self, current, norm=None):
            return 0 * super().forward(current, norm)

    network = StreamNet(StreamNetConfig(neighbours=0, patch_code=(4, 9)), 3, 2)
    spikes = torch.randn(1, 2, 30, 9, requires_grad=True)
    assert network._encode(spikes).any()
    network.neuron = Silent()
    assert not network._encode(spikes).any()


@every_device
def test_a_norm_told_not_to_track_keeps_its_statistics(device):
    norm = Norm(5).to(device)
    norm.track_running_stats, before = False, copy.deepcopy(norm.state_dict())
    norm(torch.randn(40, 5, device=device, requires_grad=True))
    torch.testing.assert_close(norm.state_dict(), before, atol=0, rtol=0)


@every_device
def test_spikes_whose_reader_gives_no_gradient(device):
    class Blocked(torch.autograd.Function):
        forward = staticmethod(lambda ctx, values: values.clone())
        backward = staticmethod(lambda ctx, grad: None)

    values = torch.randn(2, 40, 5, device=device, requires_grad=True)
    (values + Blocked.apply(IF()(values, Norm(5).to(device)))).sum().backward()
    assert (values.grad == 1).all()


@every_device
def test_grouping_equal_features_has_a_finite_gradient(device):
    features = torch.ones(1, 20, 4, requires_grad=True, device=device)
    level = Level(torch.randn(1, 20, 3).to(device), features)
    GAM(4, 5, 3).to(device)(level).features.sum().backward()
    assert features.grad.isfinite().all()


@every_device
@pytest.mark.parametrize("members", [7, 32, 33])
def test_equal_maxima_share_their_gradient(members, device):
    torch.manual_seed(0)
    values = torch.randn(3, 4, members, 37).round().to(device)
    grad = torch.randn(37).to(device).expand(3, 4, 37)
    ours = outcome(lambda values, _: max_pool(values), None, values, grad)
    torch.testing.assert_close(ours, outcome(lambda values, _: values.amax(-2), None, values, grad))


@every_device
def test_pooling_keeps_a_nan(device):
    values = torch.tensor([[[1.0, 1.0], [torch.nan, 3.0], [2.0, 2.0]]], device=device)
    assert max_pool(values.requires_grad_()).nan_to_num(-1).tolist() == [[-1, 3]]


@every_device
def test_a_voltage_at_the_threshold_fires(device):
    current = torch.tensor([[[0.5, -1.0]], [[0.5, 1.0]], [[1.0, 1.0]]], device=device)
    assert IF()(current.requires_grad_())[:, 0].tolist() == [[0, 0], [1, 0], [1, 1]]


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(130, 1, 3), (257, 64, 64), (300, 600, 70), (9001, 37, 130)]
)
@pytest.mark.parametrize("last", [1.0, 2.0, 0.5])
def test_a_linear_map_on_spikes(rows, inputs, outputs, last):
    torch.manual_seed(0)
    layer, spikes = LinearNorm(inputs, outputs), (torch.rand(rows, inputs) < 0.1).float()
    layer.fold()
    spikes[-1, -1] = last
    assert (as_bits(spikes) is not None) == (last == 1)
    compare_modules(layer, lambda layer, values: layer(values), spikes)


@every_device
def test_a_wrong_width_never_reaches_a_kernel(device):
    spikes = torch.zeros(200, 9, device=device, requires_grad=True)
    with pytest.raises(RuntimeError, match="shapes"):
        LinearNorm(8, 4).to(device)(spikes)
    with pytest.raises(ModelError, match="8 channels got values of 9"):
        Norm(8).to(device)(spikes)


@every_device
def test_a_stage_trains_in_bfloat16(device):
    torch.manual_seed(0)
    stage = Stage(SpikeNetConfig(neighbours=8), 16, 32, first=True).to(device)
    level, grads = Level(torch.randn(4, 64, 3).to(device), torch.randn(4, 64, 16).to(device)), []
    stage.pooled = torch.nn.Identity()
    for mixed in (False, True):
        with torch.autocast(device, torch.bfloat16, enabled=mixed):
            features = level.features.bfloat16() if mixed and device == "cuda" else level.features
            output = stage(Level(level.points, features.requires_grad_())).features
        of_each = torch.autograd.grad(output.float().square().sum(), list(stage.parameters()))
        grads.append(torch.cat([each.flatten() for each in of_each]))
    assert torch.cosine_similarity(*grads, dim=0) > 0.95


def test_the_fused_layer_keeps_one_tensor_for_its_backward_pass():
    layer, kept = LinearNorm(8, 16), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: kept.append(t.numel()) or t, lambda t: t
    ):
        layer(torch.randn(3, 100, 8), IF())
    assert kept.count(3 * 100 * 16) == 1


@needs_gpu
@pytest.mark.parametrize("size", [37, 1024, 2500])
@pytest.mark.parametrize("coarse", [False, True])
def test_the_gpu_chooses_the_points_that_the_host_does(size, coarse):
    clouds = torch.randn(3, size, 3, generator=torch.Generator().manual_seed(size))
    if coarse:  # ties, and repeated points
        clouds = (clouds * 2).round() / 2

    def chosen(clouds):
        queries, batch = clouds[:, :20] + 0.25, torch.arange(3, device=clouds.device)[:, None]
        near = nearest(clouds, queries, 24).flatten(1)
        return clouds[batch, torch.cat([farthest_points(clouds, 32), near], 1)].cpu()

    assert torch.equal(chosen(clouds.cuda()), chosen(clouds))


@needs_gpu
@pytest.mark.parametrize("radii", [(), (0.5,), (0.15, 0.3, 0.6)])
def test_the_gpu_describes_patches_as_plain_operators_do(radii):
    points = torch.rand(2, 203, 3, generator=torch.manual_seed(0)).cuda()
    expected = describe_patches(points.double(), points[:, :37].double(), radii).float()
    torch.testing.assert_close(describe_patches(points, points[:, :37], radii), expected)


def test_the_first_kernel_leaves_torch_its_number_of_threads():
    code = "import torch; from p2s.models.fused.cpu import launch; torch.set_num_threads(2)\n"
    code += "launch(lambda: None); print(torch.get_num_threads())"
    env = {**os.environ, "NUMBA_NUM_THREADS": "3"}
    assert int(subprocess.check_output([sys.executable, "-c", code], env=env)) == 2
