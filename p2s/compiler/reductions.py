"""Splitting a reduction over both time and points, since the chip can do the part over points."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from onnx import helper

from p2s.compiler import operations as op
from p2s.compiler.axis_search import find_axes
from p2s.compiler.float_graph import FloatGraph, Operator
from p2s.compiler.observe import Observed
from p2s.compiler.recognition import describe_all


def split_reductions(graph: FloatGraph, seen: Mapping[str, Observed]) -> FloatGraph | None:
    """The graph with each such reduction as two, the one over time last. None if it has none."""
    operations = describe_all(graph, seen)
    axes = find_axes(graph, operations, seen)
    operators, constants = [], {}
    for operator, operation in operations.items():
        if isinstance(operation, op.Reduce) and operator.type.startswith("Reduce"):
            tensor, (result,) = operator.inputs[0], operator.outputs
            time = axes[tensor].time
            dim = time.dim(seen[tensor].shape) if time else None
            if dim in operation.dims and len(operation.dims) > 1:
                by_step, others = f"{result}:by_step", f"{result}:others"
                constants[others] = np.array([each for each in operation.dims if each != dim])
                first = helper.make_node(operator.type, [tensor, others], [by_step])
                inputs = [by_step, *operator.inputs[1:]]
                second = helper.make_node(operator.type, inputs, [result], **operator.attributes)
                operators += [Operator(node, operator.module) for node in (first, second)]
                continue
        operators.append(operator)
    if not constants:
        return None
    return replace(graph, operators=tuple(operators), constants=graph.constants | constants)
