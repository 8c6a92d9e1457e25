"""Which tensors hold whole numbers that are made from spikes."""

import numpy as np

from p2s.compiler import operations as op
from p2s.compiler.float_graph import FloatGraph

_COPIES = op.Reshape | op.Transpose | op.Selection | op.Concat | op.Delay


def find_bounds(graph: FloatGraph, operations: op.Operations) -> dict[str, tuple[int, int]]:
    """The range of each tensor that is a small integer."""
    bounds: dict[str, tuple[int, int]] = {}
    for operator, operation in operations.items():
        if isinstance(operation, op.Spiking | op.Raster):
            bounds[operator.outputs[0]] = (0, 1)
            continue
        names = op.data_operands(graph, operator, operation) if operation else ()
        if not names or not set(names) <= set(bounds):
            continue
        ends = np.array([bounds[name] for name in names], float)
        match operation:
            case op.Add(sign):
                ends = np.add.outer(ends[0], sign * ends[1])
            case op.Affine(gain, offset) if not (np.any(gain % 1) or np.any(offset % 1)):
                ends = np.stack([end * gain + offset for end in ends[0]])
            case op.Gate() if ends.min() >= 0 and ends.max() <= 1:
                ends = np.array([0, 1])
            case op.Reduce("max"):
                pass
            case _ if not isinstance(operation, _COPIES):
                continue
        bounds.update(dict.fromkeys(operator.outputs, (int(ends.min()), int(ends.max()))))
    return bounds


def find_whole(graph: FloatGraph, operations: op.Operations, small: set[str]) -> set[str]:
    """The `small` integers, and counts of them."""
    whole = set(small)
    for operator, operation in operations.items():
        counts = isinstance(operation, op.Reduce) and operation.mode == "sum"
        if operation and (counts or isinstance(operation, _COPIES | op.Add)):
            names = op.data_operands(graph, operator, operation)
            whole.update(operator.outputs if whole.issuperset(names) else ())
    return whole
