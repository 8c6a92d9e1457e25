"""The compiler's passes, in order."""

from collections.abc import Iterable
from typing import Any

from torch import nn

from p2s.compiler.agreement import check_agreement
from p2s.compiler.capture import capture
from p2s.compiler.host_fusion import fuse_host
from p2s.compiler.host_nodes import host_nodes
from p2s.compiler.lowering import lower
from p2s.compiler.observe import Interpreter, observe
from p2s.compiler.placement import place
from p2s.compiler.quantise import quantise
from p2s.compiler.schedule import schedule
from p2s.compiler.segments import cut
from p2s.compiler.source import Source, open_source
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
    optimize: str | None = None,
    max_chips: int | None = None,
) -> Program:
    """Compile a bundled model's name, a checkpoint, or a module with its `example` input.

    `calibrate` holds clouds, or for a module more inputs like the example. They set the ranges of
    graded values and the activity by which cores are balanced.
    """
    profile = load_target(target)
    source = open_source(model, example, calibrate)
    program = translate(source, profile)
    with Session(program, threads=1) as session:
        activity = session.trace_prepared(*source.samples[0]).values
    return map_program(program, [activity], optimize=optimize, max_chips=max_chips)


def translate(source: Source, target: Target) -> Program:
    """The integer program for `source`, before any choice of lanes or cores."""
    limits = target.arithmetic
    widths = Widths(limits.spike_sum_bits, limits.graded_sum_bits, limits.message_bits)

    graph = capture(source.module, source.samples[0], source.batched)
    interpreter = Interpreter(graph)
    seen = observe(interpreter, source.samples)
    placement = place(graph, seen, target)
    chip = lower(graph, placement, seen, source.norm_peaks(), limits.graded_spikes)
    segments = cut(graph, chip, quantise(chip.drafts, limits), widths)
    stages = schedule(*fuse_host(graph, list(placement.reasons), segments, seen), seen)
    agreement = check_agreement(source, interpreter, chip, segments)

    read = {name for stage in stages for name in stage.inputs}
    inputs = tuple(
        Tensor(name, (-1, *array.shape[1:]) if source.batched else array.shape, array.dtype.name)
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
