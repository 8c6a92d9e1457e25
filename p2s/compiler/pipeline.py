"""The compiler's passes, in order."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from torch import nn

from p2s.compiler.agreement import check_agreement, check_swaps, overlap
from p2s.compiler.capture import capture
from p2s.compiler.host_fusion import fuse_host
from p2s.compiler.host_nodes import host_nodes
from p2s.compiler.importers.modules import Choice
from p2s.compiler.importers.netx import import_net, is_net
from p2s.compiler.importers.swaps import swapped
from p2s.compiler.lowering import lower
from p2s.compiler.observe import Interpreter, observe
from p2s.compiler.owners import takes_batches, with_owners
from p2s.compiler.placement_rules import place
from p2s.compiler.quantise import quantise
from p2s.compiler.raster_inputs import guard_rasters
from p2s.compiler.reductions import split_reductions
from p2s.compiler.schedule import schedule
from p2s.compiler.segments import cut
from p2s.compiler.source import Source, as_sample, open_source
from p2s.errors import ModelError
from p2s.files import PathLike
from p2s.hw_profiles import Target, load_target
from p2s.models.checkpoint import Model
from p2s.program.arithmetic import Widths
from p2s.program.mapping import map_program
from p2s.program.program import Program, Tensor
from p2s.runtime.session import Session


def compile(
    model: PathLike | Model | nn.Module,
    target: PathLike | Target = "loihi2",
    *,
    example: Any = None,
    calibrate: Iterable[Any] | None = None,
    take: Choice = None,
    optimize: str | None = None,
    max_chips: int | None = None,
) -> Program:
    """Compile a bundled model's name, a checkpoint, a .net file, or a module with an `example`.

    `calibrate` holds clouds, or for a module more inputs like the example. They set the ranges of
    graded values and the activity by which cores are balanced. Of a module that returns several
    tensors, `take` names the one that is wanted, by position or by key.
    """
    profile = load_target(target)
    if is_net(model):
        if calibrate is not None or take is not None:
            raise ModelError(f"{model} has its own scales and one output; give it only an example")
        raster = None if example is None else as_sample(example)
        program, values = import_net(Path(model), profile, _widths(profile), raster)
        return map_program(program, [values], optimize=optimize, max_chips=max_chips)
    source = open_source(model, example, calibrate, take)
    program, sample = translate(source, profile), source.samples[0]
    with Session(program, threads=1) as session:
        trace = session.trace_prepared(*sample)
        shared = overlap(trace.tensors[program.output], source.output(sample))
        program = replace(program, output_agreement=shared)
        others = () if calibrate is None else islice(source.one_by_one(), 1, None)
        activity = chain([trace.values], (session.trace_prepared(*one).values for one in others))
        return map_program(program, activity, optimize=optimize, max_chips=max_chips)


def translate(source: Source, target: Target) -> Program:
    """The integer program for `source`, before any choice of lanes or cores."""
    limits = target.arithmetic

    check_swaps(source)
    with swapped(source.foreign.swaps):
        graph = capture(source.module, source.samples[0], source.batched)
    graph = guard_rasters(graph, source.samples)
    interpreter = Interpreter(graph)
    seen = observe(interpreter, source.samples)
    if split := split_reductions(graph, seen):
        graph, interpreter = split, Interpreter(split)
        seen = observe(interpreter, source.samples)
    placement = place(graph, seen, target, source.foreign.host_only)
    chip = lower(graph, placement, seen, source.norm_peaks(), limits.graded_spikes)
    segments = cut(graph, chip, quantise(chip.drafts, limits), _widths(target))
    segments = with_owners(graph, segments, seen)
    stages = schedule(*fuse_host(graph, list(placement.reasons), segments, seen), seen)
    agreement = check_agreement(source, interpreter, chip, segments)

    read = {name for stage in stages for name in stage.inputs}
    batched = source.batched and takes_batches(graph, segments)
    inputs = tuple(
        Tensor(name, (-1, *array.shape[1:]) if batched else array.shape, array.dtype.name)
        for name, array in zip(graph.inputs, source.samples[0], strict=True)
    )
    return Program(
        name=source.name,
        task=source.task,
        inputs=inputs,
        output=graph.output,
        stages=stages,
        target=target.model_dump(mode="json"),
        constants={name: graph.constants[name] for name in sorted(read & graph.constants.keys())},
        classes=source.classes,
        preprocessing=source.preprocessing,
        host_nodes=host_nodes(placement, seen),
        agreement=agreement,
    )


def _widths(target: Target) -> Widths:
    limits = target.arithmetic
    return Widths(limits.spike_sum_bits, limits.graded_sum_bits, limits.message_bits)
