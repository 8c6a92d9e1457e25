"""Neurons against lava-dl's SLAYER and SpikingJelly's formulas."""

import pytest
import torch

from p2s.errors import ModelError
from p2s.models import IF, LIF, LinearNorm
from p2s.models.surrogates import SURROGATES
from p2s.runtime.lava.compat import enable_lava_dl


def spikes_and_gradient(neuron, current, grad):
    current = current.clone().requires_grad_()
    spikes = neuron(current)
    return spikes, *torch.autograd.grad(spikes, current, grad.to(spikes.dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["fused", "plain"])
@pytest.mark.parametrize(("steps", "decay", "spread"), [(1, 0, 1), (4, 0, 1.6), (4, 0.5, 1)])
def test_spikes_and_gradients_equal_slayers(steps, decay, spread, dtype):
    enable_lava_dl()
    from lava.lib.dl.slayer.neuron import cuba

    torch.manual_seed(steps)
    # On SLAYER's fixed-point grid. It fires above its threshold, so that lies half a step lower.
    current = torch.randint(-6, 12, (steps, 5, 40)) / 8
    grad, tau_grad = torch.randn(current.shape), spread / 200
    slayer = cuba.Neuron(1 - 2**-12, 1, decay, tau_grad, scale_grad=10, scale=1 << 12)
    theirs = spikes_and_gradient(lambda x: slayer(x.movedim(0, -1)).movedim(-1, 0), current, grad)
    ours = spikes_and_gradient(LIF(1.0, "slayer", decay, 1.0, spread), current.to(dtype), grad)
    assert (current[0] == 1).any() and 0.1 < theirs[0].mean() < 0.5
    assert torch.equal(ours[0].float(), theirs[0])
    torch.testing.assert_close(ours[1].float(), theirs[1], atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize(
    ("name", "smooth_step"),
    [
        ("arctan", lambda x: torch.atan(torch.pi * x) / torch.pi),
        ("sigmoid", lambda x: torch.sigmoid(4 * x)),
    ],
)
def test_a_surrogate_is_the_slope_of_its_step(name, smooth_step):
    excess = torch.linspace(-3, 3, 61, requires_grad=True)
    (slope,) = torch.autograd.grad(smooth_step(excess).sum(), excess)
    torch.testing.assert_close(SURROGATES[name](excess), slope)


def test_an_unknown_surrogate_is_refused():
    with pytest.raises(ModelError, match="slayer, arctan, sigmoid"):
        IF(surrogate="triangle")


@pytest.mark.parametrize("folded", [False, True])
def test_many_rows_train_like_a_plain_linear_map(folded):
    layer, rows = LinearNorm(12, 7), torch.randn(1500, 12, requires_grad=True)
    if folded:
        layer.fold()
    linear, grad = layer.linear, torch.randn(1500, 7)
    outputs = linear(rows), torch.nn.functional.linear(rows, linear.weight, linear.bias)
    ours, plain = (
        (output, *torch.autograd.grad(output, [rows, *linear.parameters()], grad))
        for output in outputs
    )
    torch.testing.assert_close(ours, plain, atol=1e-3, rtol=1e-4)


def test_folding_changes_no_output():
    layer, rows = LinearNorm(6, 9, bias=-0.5), torch.randn(50, 6) + 2
    layer(rows)
    before = layer.eval()(rows)
    layer.fold()
    torch.testing.assert_close(layer(rows), before)
