"""Layers for tensors that have their channels last."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from p2s.models import fused
from p2s.models.fused import runs_as
from p2s.models.fused.membrane import Membrane
from p2s.models.neurons import LIF
from p2s.models.norm import Norm, norm_fuses
from p2s.models.opaque import exporting


class _Linear(nn.Linear):
    """Trains faster on the CPU: it skips zeros among spikes, and uses oneDNN on x86."""

    LEAST_ROWS = 128

    def forward(self, rows: Tensor) -> Tensor:
        if not self.training or torch.compiler.is_compiling() or not fused.on_numba(rows):
            return super().forward(rows)
        if rows.shape[1:] != (self.in_features,) or len(rows) < self.LEAST_ROWS:
            return super().forward(rows)
        products = fused.kernels("products", rows)
        if packed := products.as_bits(rows):
            mixed = products.SpikeProduct.apply(rows, self.weight, packed)
        else:
            mixed = products.dense_product(rows, self.weight)
        return mixed if self.bias is None else mixed + self.bias


def _alike(first: Tensor, second: Tensor) -> bool:
    return (first.shape, first.dtype) == (second.shape, second.dtype)


class LinearNorm(nn.Module):
    """A bias-free linear map, then batch norm over all other axes. The compiler folds the two."""

    def __init__(self, inputs: int, outputs: int, bias: float = 0.0) -> None:
        super().__init__()
        self.linear = _Linear(inputs, outputs, bias=False)
        self.norm: Any = Norm(outputs, bias)  # None once folded

    def forward(self, values: Tensor, then: nn.Module | Tensor | None = None) -> Tensor:
        """`layer(x, neuron)` is `neuron(layer(x))`, and `layer(x, shortcut)` adds that tensor.

        Both train faster that way, and in less memory.
        """
        mixed = self.mix(values)
        if isinstance(then, LIF):
            return then(mixed, self.norm)
        if isinstance(then, Tensor) and self.fuses(mixed) and _alike(then, mixed):
            return Membrane.holding(then).total(mixed, self.norm)
        normed = mixed if self.norm is None else self.norm(mixed)
        if isinstance(then, Tensor):
            return then + normed
        return normed if then is None else then(normed)

    def fuses(self, values: Tensor) -> bool:
        """Whether a `Membrane` can stand in for the norm, on values such as these."""
        return self.training and norm_fuses(values, self.norm)

    def mix(self, values: Tensor) -> Tensor:
        """The linear map alone."""
        return self.linear(values.flatten(0, -2)).unflatten(0, values.shape[:-1])

    @torch.no_grad()
    def fold(self) -> None:
        """Replace the norm, at its running statistics, by scaled weights and a bias."""
        if self.norm is None:
            return
        scale = self.norm.weight * (self.norm.running_var + self.norm.eps).rsqrt()
        self.linear.weight.mul_(scale[:, None])
        self.linear.bias = nn.Parameter(self.norm.bias - self.norm.running_mean * scale)
        self.norm = None

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if f"{prefix}linear.bias" in state:
            self.fold()
        super()._load_from_state_dict(state, prefix, *rest)


def chain_fuses(layers: Sequence[LinearNorm], neurons: Sequence[nn.Module], values: Tensor) -> bool:
    """Whether `fire_chain` applies."""
    if not all(runs_as(layer, LinearNorm) and layer.fuses(values) for layer in layers):
        return False
    return all(runs_as(neuron, LIF) for neuron in neurons)


def fire_chain(
    layers: Sequence[LinearNorm], neurons: Sequence[Any], spikes: Tensor
) -> tuple[Tensor, Membrane]:
    """Each layer adds to one membrane, whose spikes in the layer's neurons feed the next."""
    membrane = Membrane()
    for layer, neuron in zip(layers, neurons, strict=True):
        spikes, membrane = membrane.fire(layer.mix(spikes), layer.norm, neuron.dynamics)
    return spikes, membrane


def repeat_steps(values: Tensor, steps: int) -> Tensor:
    """Hold `values` for `steps` steps, on a new first axis."""
    if steps == 1 and values.requires_grad and not exporting():
        return values[None]  # an expansion's gradient would be summed, over its one step
    return values.expand(steps, *values.shape)
