"""Training's steps as single kernels, forward and backward.

`membrane` and `grouping` hold the autograd functions. Their passes over the data are in the modules
of the same names in `cpu` (numba) and `cuda` (Triton), which offer the same functions.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple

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
"""Passes its current on."""


class Term(NamedTuple):
    """`values` [rows, C] times `affine[0]`, plus `affine[1]`.

    For a norm, the batch's mean and inverse deviation follow in `affine` [4, C].
    """

    values: Tensor
    affine: Tensor


class Groups(NamedTuple):
    """`features` [S, B, N, C], and the points `near` [B, M, k] each of `centres` [B, M]."""

    features: Tensor
    centres: Tensor
    near: Tensor


HAS_TRITON = find_spec("triton") is not None


def takes(values: Tensor, norm: nn.BatchNorm1d | None = None) -> bool:
    """Whether the kernels apply. Inference, tracing and other devices use plain operators."""
    if torch.compiler.is_compiling() or not values.requires_grad or not torch.is_grad_enabled():
        return False
    if values.dim() < 2 or values.numel() <= values.shape[-1]:
        return False
    if norm is not None and not (norm.training and norm.affine and norm.momentum is not None):
        return False
    return on_triton(values) or on_numba(values)


def runs_as(module: object, kind: type[nn.Module]) -> bool:
    """Whether `module` is a `kind` with that class's `forward`, so that a kernel may stand in."""
    return isinstance(module, kind) and type(module).forward is kind.forward


def has_hooks(*modules: nn.Module) -> bool:
    """Whether a hook in `modules` waits for a call. Of them all, a chain calls only linear maps."""
    kinds = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
    parts = (part for each in modules for part in each.modules() if not isinstance(part, nn.Linear))
    return any(getattr(part, kind) for part in parts for kind in kinds)


def on_numba(values: Tensor) -> bool:
    return values.is_cpu and values.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def on_triton(values: Tensor) -> bool:
    return values.is_cuda and values.dtype != torch.float64 and HAS_TRITON


def kernels(name: str, values: Tensor) -> ModuleType:
    """The module `name` of the device that holds `values`."""
    return import_module(f"{__name__}.{values.device.type}.{name}")
