"""Comparing the program with the model that it came from, layer by layer.

Each layer is given the float model's own spikes. Its figure then shows its own rounding, and not
the drift of the layers before it, which a spiking network amplifies.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from p2s.compiler.drafts import ChipGraph, Fired
from p2s.compiler.importers.swaps import Swap, swapped
from p2s.compiler.observe import Interpreter
from p2s.compiler.source import Source
from p2s.errors import CompileError
from p2s.program.graph import is_graded
from p2s.program.program import Agreement, ChipStage
from p2s.program.reference import evaluate

GROSS = 0.5
"""Rounding to 8 bits leaves well over nine tenths shared; below this, something is wrong."""

_STABLE = 0.99
_FEW_SPIKES = 32
_FAITHFUL = 0.9
"""A twin differs from its foreign neuron by float rounding alone, which flips a rare spike."""


def check_swaps(source: Source) -> None:
    """Run the source as it is, and give each twin what the module that it stands for gets."""
    if source.foreign.swaps:
        with swapped([_beside_original(swap) for swap in source.foreign.swaps]):
            source.output(source.samples[0])


def _beside_original(swap: Swap) -> Swap:
    original = getattr(swap.owner, swap.method)

    def both(*arguments: Any) -> Any:
        results = swap.twin(*arguments), original(*arguments)
        for pair in zip(*([r] if isinstance(r, Tensor) else r for r in results), strict=True):
            ours, theirs = (each.numpy(force=True) for each in pair)
            if (shared := overlap(ours, theirs)) < _FAITHFUL and np.sum(ours != theirs) > 1:
                raise CompileError(
                    f"{swap.name}: p2s's version of it shares only {shared:.0%} of its output on "
                    "the sample input; it does not behave as its class does"
                )
        return results[1]

    return replace(swap, twin=both)


def check_agreement(
    source: Source, interpreter: Interpreter, chip: ChipGraph, stages: Sequence[ChipStage]
) -> tuple[Agreement, ...]:
    """Each layer's agreement on the first sample. A gross disagreement is a `CompileError`."""
    sample, output = source.samples[0], interpreter.graph.output
    spikes = {each.tensor for each in chip.drafts.values() if isinstance(each, Fired)}
    crossing = {output, *(name for stage in stages for name in (*stage.inputs, *stage.outputs))}
    tensors = {
        name: value if name in crossing else value.astype(np.uint8)
        for name, value, _ in interpreter.tensors(sample)
        if name in crossing or name in spikes
    }
    _check_capture(source, tensors[output])
    return tuple(each for stage in stages for each in _layers(stage, chip, tensors))


def overlap(first: np.ndarray, second: np.ndarray) -> float:
    """From 0 to 1. For spikes, those that both have as a share of those that either has."""
    first, second = first.astype(np.float32, copy=False), second.astype(np.float32, copy=False)
    either = np.maximum(np.abs(first), np.abs(second)).sum(dtype=np.float64)
    return (
        float(max(0, 1 - np.abs(first - second).sum(dtype=np.float64) / either)) if either else 1.0
    )


def _check_capture(source: Source, captured: np.ndarray) -> None:
    sample = source.samples[0]
    wanted = source.output(sample)
    if (shared := overlap(captured, wanted)) >= GROSS:
        return
    if not np.array_equal(wanted, source.output(sample)):
        raise CompileError(
            f"{source.name} gives a new output at each call; a model must keep no state between "
            "calls and draw no random numbers"
        )
    # In a deep untrained network, float rounding alone flips a spike that changes everything.
    nudged = tuple(
        each * np.float32(1 + 1e-4) if each.dtype.kind == "f" else each for each in sample
    )
    if overlap(source.output(nudged), wanted) > _STABLE:
        raise CompileError(
            f"the captured graph shares only {shared:.0%} of the output of {source.name} on the "
            "sample input; look for code that torch.export does not see, such as NumPy calls"
        )


def _layers(
    stage: ChipStage, chip: ChipGraph, tensors: dict[str, np.ndarray]
) -> Iterator[Agreement]:
    values = stage.encode(tensors)
    for node in stage.segment.nodes:
        values[node.name] = value = evaluate(stage.segment, node, values)
        draft = chip.drafts[node.name]
        if isinstance(draft, Fired) and draft.tensor and node not in stage.segment.inputs:
            values[node.name] = wanted = draft.axes.layout().to_chip(tensors[draft.tensor])
            yield compare_layer(node.name, value, wanted)
    decoded = stage.decode(values)
    for receive in stage.receives:
        if receive.tensor in tensors and is_graded(stage.segment[receive.node]):
            shared = overlap(decoded[receive.tensor], tensors[receive.tensor])
            yield _checked(receive.node, shared, values[receive.node], _FEW_SPIKES)
    tensors.update(decoded | tensors)


def compare_layer(layer: str, value: np.ndarray, wanted: np.ndarray) -> Agreement:
    return _checked(layer, overlap(value, wanted), value, int(np.logical_or(value, wanted).sum()))


def _checked(layer: str, shared: float, value: np.ndarray, evidence: int) -> Agreement:
    if shared < GROSS and evidence >= _FEW_SPIKES:
        raise CompileError(
            f"{layer}: the chip's version shares only {shared:.0%} of the model's output on the "
            "sample input; its weights, bias or threshold span more than the chip's bits hold"
        )
    return Agreement(layer, shared, float(np.mean(value != 0)))
