"""The fast engine as a back end."""

from collections.abc import Mapping

import numpy as np

from p2s.errors import ProgramError
from p2s.program.graph import Segment, is_graded
from p2s.runtime.backend import ReferenceBackend, SegmentRun
from p2s.runtime.fast.transfer import Port, Transfer

_INT32 = np.iinfo(np.int32)


class FastBackend:
    """Runs segments on this processor. Any number of threads may call it at once."""

    def __init__(self) -> None:
        self._transfers: dict[object, Transfer] = {}

    def run(
        self, segment: Segment, inputs: Mapping[str, np.ndarray], clouds: int, trace: bool = False
    ) -> SegmentRun:
        arrays = [_entering(segment, node.name, inputs[node.name]) for node in segment.inputs]
        forms = tuple((array.dtype.name, len(array)) for array in arrays)
        names = [node.name for node in segment.nodes]
        shown = names if trace else segment.outputs
        if (key := (segment, forms, trace)) not in self._transfers:
            pairs = zip(segment.inputs, forms, strict=True)
            dtypes = {node.name: "int32" if is_graded(node) else "uint8" for node in segment.nodes}
            self._transfers[key] = Transfer(
                segment,
                [Port(node.name, *form) for node, form in pairs],
                [Port(name, dtypes[name], segment.steps) for name in shown],
            )
        counts = np.zeros((len(names), clouds), np.int64)
        outputs = self._transfers[key](arrays, counts)
        if outputs is None:
            return ReferenceBackend().run(segment, inputs, clouds, trace)
        values = dict(zip(shown, outputs, strict=True))
        return SegmentRun(values, dict(zip(names, counts, strict=True)))

    def close(self) -> None:
        self._transfers.clear()


def _entering(segment: Segment, name: str, array: np.ndarray) -> np.ndarray:
    """`array` in a type that the kernels read, with only one step if it is held over time."""
    if array.ndim != 3 or len(array) != segment.steps:
        raise ProgramError(
            f"{name}: has the shape {list(array.shape)}, not [{segment.steps}, rows, channels]"
        )
    if not array.strides[0]:
        array = array[:1]
    if array.dtype in (np.uint8, np.int32):
        return array
    return array.astype(np.float64).clip(_INT32.min, _INT32.max).astype(np.int32)
