"""Spiking point-cloud networks from PyTorch to Intel Loihi."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from p2s.errors import P2SError

if TYPE_CHECKING:
    from p2s.compiler import compile
    from p2s.pointcloud.read import read_points
    from p2s.program.program import Program
    from p2s.program.storage import load
    from p2s.runtime.session import Result, Session

__all__ = ["P2SError", "Program", "Result", "Session", "compile", "load", "read_points"]

# Imported on first use, so that running a program never pays for torch.
_HOMES = {
    "Program": "p2s.program.program",
    "Result": "p2s.runtime.session",
    "Session": "p2s.runtime.session",
    "compile": "p2s.compiler",
    "load": "p2s.program.storage",
    "read_points": "p2s.pointcloud.read",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'p2s' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
