"""The fast engine as a back end."""

from collections.abc import Mapping, Sequence

import numpy as np

from p2s.errors import ProgramError
from p2s.program.graph import Input, Segment, is_graded
from p2s.runtime.backend import ReferenceBackend, SegmentRun
from p2s.runtime.fast.transfer import Port, Transfer

_INT32 = np.iinfo(np.int32)

_Opened = tuple[Transfer, Sequence[str], Sequence[str]]
"""With the names of all nodes, and of those that it gives."""


class FastBackend:
    """Runs segments on this processor. Any number of threads may call it at once."""

    def __init__(self) -> None:
        self._transfers: dict[object, _Opened] = {}

    def run(
        self, segment: Segment, inputs: Mapping[str, np.ndarray], clouds: int, trace: bool = False
    ) -> SegmentRun:
        arrays = [_entering(segment, node, inputs[node.name]) for node in segment.inputs]
        key = (segment, trace, *[(array.dtype, len(array)) for array in arrays])
        if key not in self._transfers:
            self._transfers[key] = _open(segment, arrays, trace)
        transfer, names, shown = self._transfers[key]
        counts = np.zeros((len(names), clouds), np.int64)
        outputs = transfer(arrays, counts)
        if outputs is None:
            return ReferenceBackend().run(segment, inputs, clouds, trace)
        values = dict(zip(shown, outputs, strict=True))
        return SegmentRun(values, {name: counts[index] for index, name in enumerate(names)})

    def close(self) -> None:
        self._transfers.clear()


def _open(segment: Segment, arrays: Sequence[np.ndarray], trace: bool) -> _Opened:
    dtypes = {node.name: "int32" if is_graded(node) else "uint8" for node in segment.nodes}
    names, given = list(dtypes), zip(segment.inputs, arrays, strict=True)
    shown = names if trace else segment.outputs
    inlets = [Port(node.name, array.dtype.name, len(array)) for node, array in given]
    outlets = [Port(name, dtypes[name], segment.steps) for name in shown]
    return Transfer(segment, inlets, outlets, counts_graded=True), names, shown


def _entering(segment: Segment, node: Input, array: np.ndarray) -> np.ndarray:
    """`array` in a type that the kernels read, with only one step if it is held over time."""
    if array.ndim != 3 or len(array) != segment.steps:
        raise ProgramError(
            f"{node.name}: has the shape {list(array.shape)}, not [{segment.steps}, rows, channels]"
        )
    if not array.strides[0]:
        array = array[:1]
    if array.dtype == np.int32 or (array.dtype == np.uint8 and not node.graded):
        return array
    return array.astype(np.float64).clip(_INT32.min, _INT32.max).astype(np.int32)
