"""Checking that a program's stages fit together, before any of them runs."""

import math
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from itertools import chain
from types import ModuleType

import numpy as np

from p2s.errors import ProgramError
from p2s.hw_profiles import Target
from p2s.program.crossing import Layout
from p2s.program.kernels import KERNELS
from p2s.program.program import ChipStage, FloatStage, KernelStage, Program

MAX_VALUES = 1 << 31
"""The most values that one node may hold for a cloud: 400 times SpikeNet's largest."""


def validate(program: Program) -> None:
    """Raises `ProgramError` at the first fault. Segments check themselves when they are made."""
    if not program.inputs or any(
        np.dtype(each.dtype).kind not in "biuf" for each in program.inputs
    ):
        raise ProgramError("its inputs are not arrays of numbers")
    if (program.task == "tensor") != (program.preprocessing is None):
        raise ProgramError(f"its preprocessing does not suit the task {program.task}")
    known = {tensor.name for tensor in program.inputs} | set(program.constants)
    for index, stage in enumerate(program.stages):
        if missing := set(stage.inputs) - known:
            raise ProgramError(f"stage {index} reads {min(missing)}, which nothing makes before it")
        known.update(stage.outputs)
        if isinstance(stage, KernelStage) and stage.kernel not in KERNELS:
            raise ProgramError(f"stage {index} needs the kernel {stage.kernel}; upgrade p2s")
        if isinstance(stage, FloatStage):
            _check_float_stage(index, stage)
        if isinstance(stage, ChipStage):
            _check_chip_stage(stage)
    if program.output not in known:
        raise ProgramError(f"nothing makes its output, {program.output}")
    if len({stage.segment.name for stage in program.chip_stages}) < len(program.chip_stages):
        raise ProgramError("two of its segments have one name")
    _check_core_map(program, Target.model_validate(program.target))


def _check_core_map(program: Program, target: Target) -> None:
    if (core_map := program.core_map) is None:
        return
    names = sorted(stage.segment.name for stage in program.chip_stages)
    if not sorted(core_map.segments) == sorted(chain(*core_map.loads)) == names:
        raise ProgramError("its core map does not list its segments")
    cores = min(core_map.chips, target.board.chips) * target.chip.cores
    for name, split in chain(*(splits.items() for splits in core_map.segments.values())):
        places, edges = split.places, (split.lanes, split.channels)
        rising = all(each[:1] == (0,) and (np.diff(each) > 0).all() for each in edges)
        shaped = places.size and places.shape == split.neurons.shape and places.dtype.kind in "iu"
        if not (rising and shaped and 0 <= places.min() <= places.max() < cores):
            raise ProgramError(f"its core map for {name} is malformed")


@cache
def _onnx_schema() -> ModuleType:
    """ONNX's protobuf classes alone. The package around them takes 0.4 s to import."""
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    if not (spec and spec.loader):
        raise ProgramError("its float layers cannot be checked without onnx; reinstall p2s")
    spec.loader.exec_module(schema := module_from_spec(spec))
    return schema


def _check_float_stage(index: int, stage: FloatStage) -> None:
    """ONNX can name weights in other files, and operators that load them."""
    model = _onnx_schema().ModelProto.FromString(stage.model)
    graph = model.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    tensors = [*graph.initializer, *(t for each in attributes for t in (each.t, *each.tensors))]
    nested = any(
        each.HasField("g") or each.graphs or each.HasField("sparse_tensor") or each.sparse_tensors
        for each in attributes
    )
    if any(tensor.external_data or tensor.data_location for tensor in tensors):
        raise ProgramError(f"stage {index} keeps weights in another file")
    if nested or model.functions or graph.sparse_initializer or any(n.domain for n in graph.node):
        raise ProgramError(f"stage {index} holds more than plain ONNX operators")


def _check_chip_stage(stage: ChipStage) -> None:
    segment = stage.segment
    sent = sorted(send.node for send in stage.sends)
    received = {receive.node for receive in stage.receives}
    if sent != sorted(node.name for node in segment.inputs) or received - set(segment.outputs):
        raise ProgramError(f"{segment.name}: its crossings do not match its inputs and outputs")
    values = segment.steps * stage.rows * max(node.channels for node in segment.nodes)
    repeats = [send.repeat for send in stage.sends] + [each.run for each in stage.receives]
    if not 1 <= values <= MAX_VALUES or not all(1 <= n <= stage.rows for n in repeats):
        raise ProgramError(f"{segment.name}: holds {values:,} values; the limit is {MAX_VALUES:,}")
    if stage.lanes < 1:
        raise ProgramError(f"{segment.name}: has {stage.lanes} lanes")
    crossings = [(send.node, send.layout, [send.scale]) for send in stage.sends]
    crossings += [(each.node, each.layout, [each.unit, each.offset]) for each in stage.receives]
    for node, layout, vectors in crossings:
        channels = segment[node].channels
        sized = all(each.shape == (channels,) and each.dtype.kind == "f" for each in vectors)
        if not sized or not _fits(layout, segment.steps, channels):
            raise ProgramError(f"{segment.name}: the crossing for {node} has the wrong shape")


def _fits(layout: Layout, steps: int, channels: int) -> bool:
    factors, order = layout.factors, layout.order
    return (
        len(order) >= 2
        and sorted(order) == list(range(len(factors)))
        and factors[order[0]] in (1, steps)
        and factors[order[-1]] == channels
        and factors.count(-1) == layout.shape.count(-1) <= 1
        and (-1 in factors or math.prod(factors) == math.prod(layout.shape))
    )
