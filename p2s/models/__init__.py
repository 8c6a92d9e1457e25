"""Neurons, layers, networks and checkpoints: the kit that docs/models.md describes."""

from importlib import import_module
from typing import Any

# Imported on first use, so that listing the bundled models does not wait for torch.
_HOMES = {
    "IF": "neurons",
    "LIF": "neurons",
    "LinearNorm": "layers",
    "Norm": "norm",
    "repeat_steps": "layers",
    "farthest_points": "geometry",
    "gather": "geometry",
    "nearest": "geometry",
    "Config": "network",
    "Network": "network",
    "build_network": "registry",
    "register_network": "registry",
    "StreamNet": "streamnet",
    "StreamNetConfig": "streamnet",
    "Model": "checkpoint",
    "load_model": "checkpoint",
    "bundled_models": "bundled",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
