"""Training for the chip: counting synaptic operations, pruning, and weights on the chip's grid."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from p2s.hw_profiles.schema import Arithmetic
from p2s.models.layers import LinearNorm

BIAS_ROOM = 8.0
"""The biases along a shortcut add up in one neuron, so every unit leaves room for this much."""


def spike_fed_layers(network: nn.Module, example: Sequence[Tensor]) -> list[LinearNorm]:
    """The layers whose input is spikes or small sums of them, found by running a copy."""
    trial, counts_spikes = copy.deepcopy(network).train(), {}

    def look(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        counts_spikes[layer] = bool((inputs[0] == inputs[0].round().abs()).all())

    for module in trial.modules():
        if isinstance(module, LinearNorm):
            module.register_forward_pre_hook(look)
    with torch.no_grad():
        trial(*example)
    pairs = zip(network.modules(), trial.modules(), strict=True)
    return [own for own, twin in pairs if isinstance(own, LinearNorm) and counts_spikes.get(twin)]


@contextmanager
def counting_operations(layers: Sequence[LinearNorm]) -> Iterator[list[Tensor]]:
    """Collect spikes × non-zero weights for each call of a layer. Gradients reach the spikes."""
    counts: list[Tensor] = []

    def count(linear: nn.Linear, inputs: tuple[Tensor, ...]) -> None:
        fan_out = (linear.weight != 0).sum(0)
        counts.append((inputs[0].sum(0, dtype=torch.float32) * fan_out).sum())

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.linear.register_forward_pre_hook(count))
        yield counts


class Grid(nn.Module):
    """Rounds to whole `step`s within `low`…`high` of them, with a straight-through gradient."""

    step: Tensor
    kept: Tensor

    def __init__(self, values: Tensor, step: float, low: int, high: int) -> None:
        super().__init__()
        self.low, self.high = low, high
        self.register_buffer("step", values.new_tensor(step))
        self.register_buffer("kept", torch.ones_like(values))

    def forward(self, values: Tensor) -> Tensor:
        steps = (values * self.kept / self.step).clamp(self.low, self.high)
        return (steps.detach().round() + (steps - steps.detach())) * self.step


@torch.no_grad()
def put_on_grid(layer: LinearNorm, arithmetic: Arithmetic, bits: int) -> None:
    """Fold the norm, and from now on round to values that the chip holds exactly.

    The unit is a power of two, so float32 adds such weights without error and the compiler finds
    the unit again. Of those that hold the bias, it is the one that changes the weights least.
    """
    layer.fold()
    weight, bias = layer.linear.weight, layer.linear.bias
    stride = arithmetic.weight_step << max(arithmetic.weight_bits - bits, 0)
    low, high = -(-arithmetic.weight_min // stride), arithmetic.weight_max // stride
    finest = math.floor(
        math.log2(max(BIAS_ROOM, 2 * float(bias.abs().max())) / arithmetic.bias_max)
    )
    grids = {2.0**e: Grid(weight, stride * 2.0**e, low, high) for e in range(finest, finest + 10)}
    unit = min(grids, key=lambda unit: float((grids[unit](weight) - weight).square().sum()))
    parametrize.register_parametrization(layer.linear, "weight", grids[unit])
    bias_grid = Grid(bias, unit, -arithmetic.bias_max, arithmetic.bias_max)
    parametrize.register_parametrization(layer.linear, "bias", bias_grid)


@torch.no_grad()
def prune(layer: LinearNorm, share: float) -> None:
    """Hold the smallest `share` of the weights of a layer on the grid at zero."""
    held = layer.linear.get_submodule("parametrizations.weight")
    kept = held.get_buffer("0.kept")
    order = (held.get_parameter("original").abs() * kept).flatten().argsort(stable=True)
    kept.view(-1)[order[: math.ceil(share * len(order))]] = 0


def fix_on_grid(layer: LinearNorm) -> None:
    """Keep the rounded values, as a plain linear map."""
    for name in ("weight", "bias"):
        parametrize.remove_parametrizations(layer.linear, name)
