"""Batch norm and neuron as one differentiable step, for training.

It keeps only its input for the backward pass, which works the voltages out again. The per-channel
arithmetic is here. The passes over the data are in `cpu` (numba) and `cuda` (Triton), which offer
the same four functions on contiguous [steps, rows, channels] tensors.
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Dynamics(NamedTuple):
    """A neuron's settings. `keep` is 1 − decay, and `surrogate` a place in `SURROGATES`."""

    threshold: float
    keep: float
    gain: float
    spread: float
    surrogate: int


NO_NEURON = Dynamics(0.0, 0.0, 1.0, 1.0, -1)


class Affine(NamedTuple):
    """The per-channel map `(x − mean)·scale + bias`."""

    mean: Tensor
    scale: Tensor
    bias: Tensor


@cache
def has_triton() -> bool:
    return find_spec("triton") is not None


def takes(values: Tensor, norm: nn.BatchNorm1d | None) -> bool:
    """Whether the kernels apply. Inference, tracing and other devices use plain operators."""
    if torch.compiler.is_compiling() or not values.requires_grad or not torch.is_grad_enabled():
        return False
    if values.dim() < 2 or values.numel() <= values.shape[-1]:
        return False
    if norm is not None and not (norm.training and norm.affine and norm.momentum is not None):
        return False
    if values.is_cuda:
        return values.dtype != torch.float64 and has_triton()
    return values.is_cpu and values.dtype == torch.float32


def adds(values: Tensor, norm: nn.BatchNorm1d, shortcut: Tensor) -> bool:
    """Whether `norm_add` applies."""
    return takes(values, norm) and (values.shape, values.dtype) == (shortcut.shape, shortcut.dtype)


def takes_on_cpu(values: Tensor) -> bool:
    """Whether the kernels of `groups` apply."""
    return takes(values, None) and values.is_cpu


def norm_fire(values: Tensor, norm: nn.BatchNorm1d | None, dynamics: Dynamics | None) -> Tensor:
    """Normalise `values` [T, ..., C] and run neurons on them. Either step may be left out."""
    steps = len(values) if dynamics else 1
    rows = values.reshape(steps, -1, values.shape[-1]).contiguous()
    weight, bias = (None, None) if norm is None else (norm.weight, norm.bias)
    return _NormFire.apply(rows, weight, bias, norm, dynamics, None).view(values.shape)


def norm_add(values: Tensor, norm: nn.BatchNorm1d, shortcut: Tensor) -> Tensor:
    """`shortcut + norm(values)` in one pass."""
    rows, added = (each.reshape(1, -1, each.shape[-1]).contiguous() for each in (values, shortcut))
    return _NormFire.apply(rows, norm.weight, norm.bias, norm, None, added).view(values.shape)


def kernels_for(values: Tensor) -> ModuleType:
    return import_module(f"{__name__}.{values.device.type}")


@cache
def _identity(channels: int, device: torch.device) -> Affine:
    zeros = torch.zeros(channels, device=device)
    return Affine(zeros, zeros + 1, zeros)


def _statistics(values: Tensor, norm: Any) -> tuple[Tensor, Tensor]:
    """The batch's mean and inverse deviation. The norm's running statistics follow them."""
    count = values.shape[0] * values.shape[1]
    pivot = values[0, 0].float()  # sums about a typical value lose no digits
    offset, square = kernels_for(values).moments(values, pivot) / count
    mean, variance = pivot + offset, torch.addcmul(square, offset, offset, value=-1).relu_()
    if norm.track_running_stats:
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
        norm.num_batches_tracked.add_(1)
    return mean, variance.add_(norm.eps).rsqrt_()


class _NormFire(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, weight: Any, bias: Any, norm: Any, dynamics: Dynamics | None,
        shortcut: Tensor | None,
    ) -> Tensor:  # fmt: skip
        identity = _identity(values.shape[-1], values.device)
        affine, precision, kernels = identity, None, kernels_for(values)
        if norm is not None:
            mean, precision = _statistics(values, norm)
            affine = Affine(mean, weight * precision, bias.detach())
        ctx.save_for_backward(values, precision, *affine)
        ctx.dynamics = dynamics
        if shortcut is None:
            return kernels.forward(values, affine, dynamics)
        result = torch.empty_like(values)
        kernels.combine(shortcut, identity.scale, values, affine, result)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        values, precision, *parts = ctx.saved_tensors
        affine, kernels = Affine(*parts), kernels_for(values)
        grad, sums = kernels.backward(values, grad.contiguous(), affine, ctx.dynamics)
        if precision is None:
            return grad, None, None, None, None, None
        grad_bias, grad_weight = sums[0], sums[1] * precision
        share = affine.scale * (-1 / (values.shape[0] * values.shape[1]))
        through_statistics = Affine(affine.mean, share * grad_weight * precision, share * grad_bias)
        result = grad if ctx.dynamics else torch.empty_like(grad)  # autograd's own may be shared
        kernels.combine(grad, affine.scale, values, through_statistics, result)
        return (
            result,
            grad_weight,
            grad_bias,
            None,
            None,
            grad if ctx.needs_input_grad[-1] else None,
        )
