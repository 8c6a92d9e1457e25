"""Describing the caller's arrays to the kernels, which trust what they are told."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from p2s.errors import ProgramError
from p2s.program.graph import Input
from p2s.program.host_neurons import Dynamics
from p2s.runtime.fast import tables

_KINDS = {"uint8": tables.BYTES, "int32": tables.INTEGERS, "float32": tables.FLOATS}
_KIND_OF = {np.dtype(name): kind for name, kind in _KINDS.items()}
_NO_NEURONS = (0.0,) * len(Dynamics._fields)


@dataclass(slots=True)
class Port:
    """An array [steps, rows, channels] that enters or leaves a segment. One step stands for all.

    Floats are multiplied by `scale` and rounded as they enter, unless they drive `neurons`; they
    leave as `value × scale + offset`. `run` rows of the segment share a row of the array: as
    copies of it when it enters, and as their maximum when it leaves.
    """

    node: str
    array: np.ndarray
    run: int = 1
    scale: np.ndarray | None = None
    offset: np.ndarray | None = None
    neurons: Dynamics | None = None

    @property
    def held(self) -> bool:
        return len(self.array) == 1 and self.neurons is None

    def record(self, node_index: int) -> tuple[Any, ...]:
        array = self.array
        kind = tables.CURRENTS if self.neurons else _KIND_OF[array.dtype]
        steps, rows, channels = array.shape
        layout = (_address(array), steps, rows * channels if steps > 1 else 0, self.run)
        places = (*layout, _address(self.scale), _address(self.offset))
        return (kind, node_index, *places, *(self.neurons or _NO_NEURONS))


def entering(node: Input, steps: int, array: np.ndarray) -> np.ndarray:
    """`array` made contiguous, with only one step if it is held over time."""
    if array.ndim != 3 or len(array) not in (1, steps) or array.shape[2] != node.channels:
        raise ProgramError(
            f"{node.name}: the input has the shape {array.shape}, "
            f"not [{steps}, rows, {node.channels}]"
        )
    return np.ascontiguousarray(array if array.strides[0] else array[:1])


def by_channel(values: np.ndarray, channels: int) -> np.ndarray:
    return np.ascontiguousarray(np.broadcast_to(values, channels), np.float32)


def _address(array: np.ndarray | None) -> int:
    return 0 if array is None else array.ctypes.data
