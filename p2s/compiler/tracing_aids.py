"""Habits of research code that torch.export cannot follow, each as an equivalent that it can."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_FLOAT_TENSOR = torch.FloatTensor


@contextmanager
def aided(module: nn.Module) -> Iterator[None]:
    """The aids hold within the module's `forward`, and so not for the exporter's own code."""
    plain = module.forward

    @wraps(plain)
    def forward(*inputs: Any) -> Any:
        with _Equivalents(), patch.object(torch, "FloatTensor", _FloatTensor("torch.FloatTensor")):
            return plain(*inputs)

    with patch.object(module, "forward", forward):
        yield


class _Equivalents(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function == Tensor.data.__get__:  # type: ignore[attr-defined]
            function = Tensor.detach
        elif function is torch.cdist:
            function = _distances
        return function(*args, **kwargs or {})


def _distances(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "") -> Tensor:
    return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, dim=-1)


class _FloatTensor(str):
    """lava-dl's tutorials return `torch.FloatTensor(counts)`, of numbers from `.item()`.

    It is the type's name, so that `tensor.type(torch.FloatTensor)` still works.
    """

    def __call__(self, *arguments: Any) -> Tensor:
        if len(arguments) == 1 and isinstance(arguments[0], list):
            return torch.tensor(arguments[0], dtype=torch.float32)
        return _FLOAT_TENSOR(*arguments)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, _FLOAT_TENSOR)
