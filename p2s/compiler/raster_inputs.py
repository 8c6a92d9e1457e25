"""Inputs that are spikes already, so that the first layer can go on the chip."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import helper

from p2s.compiler.float_graph import KERNEL_DOMAIN, FloatGraph, Operator


def guard_rasters(graph: FloatGraph, samples: Sequence[Sequence[np.ndarray]]) -> FloatGraph:
    """Put a run-time check on each input that leads to neurons and looks like a raster."""
    leads_to_neurons: set[str] = set()
    for operator in reversed(graph.operators):
        fires = operator.is_kernel and operator.type in ("fire", "cuba")
        if fires or leads_to_neurons.intersection(operator.outputs):
            leads_to_neurons.update(operator.inputs)
    inputs, guards = list(graph.inputs), []
    for index, name in enumerate(graph.inputs):
        if name in leads_to_neurons and _are_rasters([sample[index] for sample in samples]):
            inputs[index] = f"{name}:unchecked"
            node = helper.make_node("require_spikes", [inputs[index]], [name], domain=KERNEL_DOMAIN)
            guards.append(Operator(node, name))
    return replace(graph, operators=(*guards, *graph.operators), inputs=tuple(inputs))


def _are_rasters(arrays: list[np.ndarray]) -> bool:
    """Zeros alone, or ones alone, are a placeholder and say nothing of the real input."""
    values = np.unique(np.concatenate(arrays, axis=None))
    return values.dtype == np.float32 and values.tolist() == [0, 1]
