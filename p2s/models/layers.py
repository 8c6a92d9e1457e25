"""Layers for tensors that have their channels last."""

from typing import Any

import torch
from torch import Tensor, nn

from p2s.models import fused
from p2s.models.neurons import LIF


class Norm(nn.BatchNorm1d):
    """Batch norm over every axis but the last. A negative `bias` starts neurons firing sparsely."""

    def __init__(self, channels: int, bias: float = 0.0) -> None:
        super().__init__(channels)
        nn.init.constant_(self.bias, bias)

    def forward(self, values: Tensor) -> Tensor:
        if fused.takes(values, self):
            return fused.norm_fire(values, self, None)
        return super().forward(values.flatten(0, -2)).unflatten(0, values.shape[:-1])


class _Linear(nn.Linear):
    """Trains on x86 as a 1×1 convolution, which oneDNN runs up to twice as fast as BLAS."""

    LEAST_ROWS = 1024

    def forward(self, rows: Tensor) -> Tensor:
        if not (self.training and _has_onednn(rows)) or len(rows) < self.LEAST_ROWS:
            return super().forward(rows)
        image, kernel = rows[None, :, None].permute(0, 3, 1, 2), self.weight[..., None, None]
        # The dilation changes nothing, but without it one thread would fall back on BLAS.
        mixed = nn.functional.conv2d(image, kernel, self.bias, dilation=2)
        return mixed.permute(0, 2, 3, 1).flatten(0, 2)


def _has_onednn(rows: Tensor) -> bool:
    if torch.compiler.is_compiling() or not (rows.is_cpu and rows.dtype == torch.float32):
        return False
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return on_x86 and torch.backends.mkldnn.is_available()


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
        mixed = self.linear(values.flatten(0, -2)).unflatten(0, values.shape[:-1])
        if isinstance(then, LIF):
            return then(mixed, self.norm)
        if isinstance(then, Tensor) and self.norm and fused.adds(mixed, self.norm, then):
            return fused.norm_add(mixed, self.norm, then)
        normed = mixed if self.norm is None else self.norm(mixed)
        if isinstance(then, Tensor):
            return then + normed
        return normed if then is None else then(normed)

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


def repeat_steps(values: Tensor, steps: int) -> Tensor:
    """Hold `values` for `steps` steps, on a new first axis."""
    return values.expand(steps, *values.shape)
