"""lava-dl's SLAYER. Its tensors are [batch, channels, ..., time], and its neurons fixed point.

Blocks run their own code. Their synapses become plain convolutions with the weights as trained,
and their neurons and delays get twins.
"""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from p2s.compiler.importers import operators
from p2s.compiler.importers.swaps import Foreign, Swap, library_class, overrides
from p2s.errors import CompileError
from p2s.program.arithmetic import DECAY_UNITY
from p2s.program.foreign_neurons import Output

PACKAGE = "lava.lib.dl.slayer"


def adopt_slayer(model: nn.Module, foreign: Foreign, run: Callable[[], object]) -> None:
    """Prepare the SLAYER parts of `model`, the compiler's own copy. `run` calls it on a sample."""
    parts = {
        name or type(model).__name__: (module, origin)
        for name, module in model.named_modules()
        if (origin := library_class(module, PACKAGE))
    }
    if not parts:
        return
    for name, (module, origin) in parts.items():
        _check(name, module, origin)
        if _role(origin) == "neuron.cuba":
            _put_at_rest(module)
    run()  # SLAYER sizes its delays and decays, and applies its masks, in a forward pass
    for name, (module, origin) in parts.items():
        role = _role(origin)
        if role == "neuron.cuba":
            twin = _Neurons(name, module)
            foreign.swaps.append(Swap(name, module, "dynamics", twin.dynamics))
            if not overrides(module, origin, ["forward", "spike"]):
                foreign.swaps.append(Swap(name, module, "forward", twin.forward))
        elif role == "axon.delay":
            steps = module.delay.detach().clone()
            twin_delay = partial(_delayed, delay=steps, sampling_time=module.sampling_time)
            foreign.swaps.append(Swap(name, module, "forward", twin_delay))
        elif role == "synapse.layer":
            _fix_weights(module)
        elif role.startswith("block.") and getattr(module, "mask", None) is not None:
            module.mask = None
    function = sys.modules[f"{PACKAGE}.axon.delay"]._delayFunctionNoGradient
    foreign.swaps.append(Swap("slayer.axon.delay", function, "apply", _delayed))


def _role(origin: type) -> str:
    return origin.__module__.removeprefix(f"{PACKAGE}.")


def _check(name: str, module: Any, origin: type) -> None:
    role = _role(origin)
    if origin.__name__ in ("Recurrent", "KWTA"):
        raise CompileError(f"{name} is a {origin.__name__} block, and p2s has no feedback loops")
    if role.startswith("neuron.") and origin.__name__ == "Neuron" and role != "neuron.cuba":
        raise CompileError(f"{name} is a slayer.{role} neuron; p2s takes slayer.neuron.cuba")
    replaced = {"neuron.cuba": "dynamics", "axon.delay": "forward", "synapse.layer": "forward"}
    if role in replaced and overrides(module, origin, [replaced[role]]):
        raise CompileError(
            f"{name}: {type(module).__name__} has its own {replaced[role]}(), and p2s knows only "
            f"that of slayer.{role}.{origin.__name__}"
        )


def _put_at_rest(neuron: Any) -> None:
    """Every input of a program starts from rest, as it does on the chip."""
    neuron.persistent_state = False
    neuron.current_state, neuron.voltage_state = torch.zeros(1), torch.zeros(1)


@torch.no_grad()
def _fix_weights(synapse: Any) -> None:
    """Apply weight norm and rounding once, in SLAYER's own arithmetic."""
    if synapse.weight_norm_enabled:
        synapse.disable_weight_norm()
    if synapse.pre_hook_fx is not None:
        synapse.weight = nn.Parameter(synapse.pre_hook_fx(synapse.weight))
        synapse.pre_hook_fx = None


class _Neurons:
    def __init__(self, name: str, neuron: Any) -> None:
        self.decays = [
            each.detach().round().long() for each in (neuron.current_decay, neuron.voltage_decay)
        ]
        self.bias, self.gain = _norm(name, neuron.norm)
        self.scale = int(neuron.s_scale)
        self.output = Output.GRADED_SPIKES if neuron.graded_spike else Output.SPIKES
        self.level = 0
        if neuron.threshold is not None:
            # SLAYER compares in float32, where a large threshold loses the epsilon above it.
            self.level = math.ceil(
                np.float32((neuron.threshold + neuron.threshold_eps) * self.scale)
            )

    def forward(self, arriving: Tensor) -> Tensor:
        return self._run(arriving, self.decays[1], self.level, self.output)

    def dynamics(self, arriving: Tensor) -> tuple[Tensor, Tensor]:
        current = self._run(arriving, torch.tensor([DECAY_UNITY]), 0, Output.VOLTAGE)
        return current, self._run(arriving, self.decays[1], self.level, Output.VOLTAGE)

    def _run(self, arriving: Tensor, voltage_decay: Tensor, level: int, output: Output) -> Tensor:
        constants = self.decays[0], voltage_decay, self.bias
        settings = self.scale, level, self.gain, int(output)
        return _time_last(operators.cuba(_time_first(arriving), *constants, *settings))


@torch.no_grad()
def _norm(name: str, norm: Any) -> tuple[Tensor, float]:
    """The bias and the gain that a neuron's norm puts between its current and its voltage."""
    if norm is None:
        return torch.zeros(1), 1.0
    origin = library_class(norm, PACKAGE)
    if origin is None or overrides(norm, origin, ["forward"]):
        raise CompileError(
            f"{name} has a {type(norm).__name__} inside it, and p2s takes MeanOnlyBatchNorm or "
            "WgtScaleBatchNorm there; put other norms before the neuron"
        )
    gain = 1 / norm.std(norm.running_var).item() if hasattr(norm, "running_var") else 1.0
    return -norm.pre_hook_fx(norm.running_mean).flatten(), gain


def _delayed(values: Tensor, delay: Tensor | float, sampling_time: float) -> Tensor:
    if not isinstance(delay, Tensor) and delay < 0:
        raise CompileError(f"slayer.axon.delay by {delay} looks into the future; use 0 or more")
    steps = (torch.as_tensor(delay) / sampling_time).long().flatten().expand(values.shape[1])
    return _time_last(operators.delay(_time_first(values), steps))


def _time_first(values: Tensor) -> Tensor:
    """[T, batch, ..., channels]."""
    return values.permute(-1, 0, *range(2, values.ndim - 1), 1)


def _time_last(values: Tensor) -> Tensor:
    return values.permute(1, -1, *range(2, values.ndim - 1), 0).contiguous()
