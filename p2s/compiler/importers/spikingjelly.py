"""SpikingJelly's multi-step neurons. Its other layers are plain PyTorch, and trace as they are."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from p2s.compiler.importers import operators
from p2s.compiler.importers.swaps import Foreign, Swap, library_class, overrides
from p2s.errors import CompileError
from p2s.models.neurons import fire

PACKAGE = "spikingjelly.activation_based"

_DYNAMICS = (
    "forward",
    "single_step_forward",
    "multi_step_forward",
    "single_step_functional_forward",
    "multi_step_functional_forward",
    "neuronal_charge",
    "neuronal_fire",
    "neuronal_reset",
)


@dataclass(frozen=True)
class _Leak:
    """`v ← (1 − voltage_decay)·v + gain·current`, with v counted from the reset voltage."""

    voltage_decay: float = 0.0
    gain: float = 1.0
    current_decay: float = 1.0


def _leaky(decay: float, node: Any) -> _Leak:
    return _Leak(decay, decay if node.decay_input else 1.0)


def _current_based(node: Any) -> _Leak | None:
    """Its voltage leaks towards zero, which must then be where it resets."""
    return None if node.v_reset else _Leak(1 - node.v_decay, current_decay=1 - node.c_decay)


_NODES: dict[str, Callable[[Any], _Leak | None]] = {
    "IFNode": lambda node: _Leak(),
    "SimpleIFNode": lambda node: _Leak(),
    "LIFNode": lambda node: _leaky(1 / node.tau, node),
    "SimpleLIFNode": lambda node: _leaky(1 / node.tau, node),
    "ParametricLIFNode": lambda node: _leaky(node.w.detach().sigmoid().item(), node),
    "CUBALIFNode": _current_based,
}


def adopt_spikingjelly(model: nn.Module, foreign: Foreign) -> None:
    """Prepare the SpikingJelly parts of `model`, the compiler's own copy."""
    stateful: list[Any] = [
        each for each in model.modules() if library_class(each, PACKAGE) and hasattr(each, "reset")
    ]

    def put_at_rest(*_: object) -> None:
        for module in stateful:
            module.reset()

    if stateful:
        model.register_forward_pre_hook(put_at_rest)
    for path, node in model.named_modules():
        name = path or type(model).__name__
        if _repeats_stateless_layers(node):
            foreign.swaps.append(Swap(name, node, "forward", partial(_all_steps_at_once, node)))
        if not (origin := library_class(node, f"{PACKAGE}.neuron")):
            continue
        node.register_forward_pre_hook(partial(_refuse_single_steps, name))
        if leak := _known_leak(node, origin):
            foreign.swaps.append(Swap(name, node, "forward", partial(_spikes, name, node, leak)))
        else:
            foreign.host_only[path] = f"the chip has no neuron like this {type(node).__name__}"


def _repeats_stateless_layers(module: nn.Module) -> bool:
    origin = library_class(module, PACKAGE)
    if origin is None or origin.__name__ != "MultiStepContainer":
        return False
    stateless = not any(hasattr(each, "reset") for each in module.modules())
    return stateless and not overrides(module, origin, ["forward"])


def _all_steps_at_once(layers: Any, values: Tensor) -> Tensor:
    """A loop over the steps would put one copy of the weights on the chip for each."""
    return nn.Sequential.forward(layers, values.flatten(0, 1)).unflatten(0, values.shape[:2])


def _known_leak(node: Any, origin: type) -> _Leak | None:
    if origin.__name__ not in _NODES or overrides(node, origin, _DYNAMICS):
        return None
    plain = getattr(node.surrogate_function, "spiking", True)
    numbers = (node.v_threshold, node.v_reset, getattr(node, "tau", None))
    fixed = not any(isinstance(each, Tensor) for each in numbers)
    return _NODES[origin.__name__](node) if plain and fixed else None


def _refuse_single_steps(name: str, node: Any, inputs: object) -> None:
    if getattr(node, "step_mode", "m") == "s":
        raise CompileError(
            f"{name} is in single-step mode, where its time axis cannot be seen; call "
            "functional.set_step_mode(model, 'm') and give it [T, batch, ...] in one call"
        )


def _spikes(name: str, node: Any, leak: _Leak, current: Tensor) -> Tensor:
    if isinstance(node.v, Tensor) and node.v.shape == current.shape[1:]:
        raise CompileError(
            f"{name} is called with a voltage left in it, and the chip's neurons start at rest; "
            "give each call a node of its own, or reset it in between"
        )
    rest, soft_reset = node.v_reset or 0.0, node.v_reset is None
    threshold = min(node.v_threshold - rest, torch.finfo(torch.float32).max)
    current = current if leak.gain == 1 else current * leak.gain
    settings = threshold, leak.voltage_decay, leak.current_decay, soft_reset
    spikes = fire(current, *settings)
    if torch.compiler.is_exporting():  # the model may read these; if not, they are never computed
        node.v_seq = operators.voltages(current, spikes, *settings) + rest
        node.v = node.v_seq[-1]
    return spikes
