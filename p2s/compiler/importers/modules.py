"""Taking over a user's module: a copy for inference, with its foreign parts made traceable."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from p2s.compiler.importers.slayer import adopt_slayer
from p2s.compiler.importers.spikingjelly import adopt_spikingjelly
from p2s.compiler.importers.swaps import Foreign
from p2s.errors import CompileError, ModelError, P2SError

Choice = int | str | None
"""Which of a module's several outputs is meant: a position, or a key."""


def adopt(
    module: nn.Module, sample: Sequence[np.ndarray], output: Choice = None
) -> tuple[nn.Module, Foreign]:
    """The copy returns one tensor. The caller's module keeps its device, mode and state."""
    module = unwrapped(module)
    if any(isinstance(each, torch.jit.ScriptModule) for each in module.modules()):
        raise ModelError("TorchScript hides a model's layers; pass the module that was scripted")
    try:
        with _Detaching():
            own = copy.deepcopy(module).cpu().float().eval()
    except Exception as error:  # a module can hold anything
        raise ModelError(f"cannot copy {type(module).__name__}: {error}") from error
    own.register_forward_hook(partial(_chosen, output))
    foreign = Foreign()
    adopt_spikingjelly(own, foreign)
    adopt_slayer(own, foreign, partial(call, own, sample))
    return own, foreign


def unwrapped(module: Any) -> nn.Module:
    """Without the wrappers of data parallelism and of torch.compile."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    return unwrapped(module._orig_mod) if "_orig_mod" in module._modules else module


def call(module: nn.Module, sample: Sequence[np.ndarray]) -> Any:
    try:
        with torch.no_grad():
            return module(*map(torch.tensor, sample))
    except P2SError:
        raise
    except Exception as error:  # this is the user's code, so anything may be raised
        shapes = ", ".join(str(list(each.shape)) for each in sample)
        cause = str(error).strip().partition("\n")[0]
        raise CompileError(f"{type(module).__name__} fails on input {shapes}: {cause}") from error


class _Detaching(TorchFunctionMode):
    """torch will not copy a tensor with a history, such as a normed weight or a neuron's state."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **kwargs or {})


def _chosen(choice: Choice, module: nn.Module, inputs: object, result: Any) -> Tensor:
    if isinstance(result, Tensor) and choice in (None, 0):
        return result
    listed = dict(enumerate(result if isinstance(result, Sequence) else [result]))
    items = result if isinstance(result, Mapping) else listed
    tensors = {key: value for key, value in items.items() if isinstance(value, Tensor)}
    if choice is None and len(tensors) == 1:
        (choice,) = tensors
    if choice in tensors:
        return tensors[choice]
    name, keys = type(module).__name__, ", ".join(map(str, tensors))
    if not tensors:
        raise CompileError(f"{name} returns a {type(result).__name__} with no tensor in it")
    raise CompileError(
        f"{name} returns the tensors {keys}, and a program has one output; "
        "name it with --take, or in Python with take="
    )
