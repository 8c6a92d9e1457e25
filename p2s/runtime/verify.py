"""Checking the fast engine against Lava, value by value."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from p2s.errors import BackendError, CloudError, RangeError
from p2s.program.graph import Input, is_graded
from p2s.program.program import ChipStage, Program
from p2s.program.reference import Values, run_segment
from p2s.runtime.backend import Backend
from p2s.runtime.difference import Difference, first_difference
from p2s.runtime.fast import FastBackend
from p2s.runtime.samples import Sample, generated_samples
from p2s.runtime.session import Session

GENERATED_SAMPLES = 3


@dataclass(frozen=True)
class Stimulus:
    """What one cloud puts into each segment, by segment name."""

    name: str
    inputs: Mapping[str, Values]


@dataclass
class Verification:
    """How much was compared, up to the first `difference`, which `sample` caused."""

    samples: int = 0
    values: int = 0
    spikes: int = 0
    layers: set[tuple[str, str]] = field(default_factory=set)
    active_layers: set[tuple[str, str]] = field(default_factory=set)
    sample: str | None = None
    difference: Difference | None = None

    @property
    def silent_layers(self) -> list[str]:
        """Those that never sent a message, so that their agreement shows little."""
        return sorted(layer for _, layer in self.layers - self.active_layers)


def verify(program: Program, samples: Iterable[Stimulus], backend: Backend) -> Verification:
    """Give both back ends each segment's input, and compare every layer that `backend` sees.

    The engine runs twice, since it takes other paths when it need not keep the inner layers.
    """
    result, engine = Verification(), FastBackend()
    for sample in samples:
        result.samples += 1
        for segment in (stage.segment for stage in program.chip_stages):
            inputs = sample.inputs[segment.name]
            found = backend.run(segment, inputs, 1, trace=True).values
            for trace in (True, False):
                expected = engine.run(segment, inputs, 1, trace).values
                shared = {name: found[name] for name in expected if name in found}
                if difference := first_difference(segment, expected, shared):
                    result.sample, result.difference = sample.name, difference
                    return result
            for node in segment.nodes:
                if node.name in found and not isinstance(node, Input):
                    messages = int(np.count_nonzero(found[node.name]))
                    result.values += found[node.name].size
                    result.spikes += 0 if is_graded(node) else messages
                    result.layers.add((segment.name, node.name))
                    if messages:
                        result.active_layers.add((segment.name, node.name))
    return result


def traced(program: Program, samples: Iterable[Sample]) -> Iterator[Stimulus]:
    """What the host sends to the chip for each sample.

    An ordinary run does not trace: it fuses the crossings into the engine. So that the comparison
    speaks for it too, it has to give the spike counts and the scores of the trace.
    """
    segments = [stage.segment for stage in program.chip_stages]
    with Session(program) as session:
        for name, arrays in samples:
            try:
                trace, result = session.trace_prepared(*arrays), session.run_prepared(*arrays)
            except (CloudError, RangeError) as error:
                raise type(error)(f"{name}: {error}") from error
            pairs = {
                f"spike count of {layer}": (count, trace.messages[layer])
                for layer, count in result.spike_counts.items()
            }
            pairs["output"] = result.scores, trace.tensors[program.output]
            for what, pair in pairs.items():
                if not np.array_equal(*pair, equal_nan=True):
                    raise BackendError(f"{name}: the fast engine's {what} differs when it traces")
            inputs = {
                each.name: {node.name: trace.values[each.name][node.name] for node in each.inputs}
                for each in segments
            }
            yield Stimulus(name, inputs)


def generated(program: Program, count: int = GENERATED_SAMPLES) -> Iterator[Stimulus]:
    """Generated shapes or, for a program of plain tensors, seeded input to each segment."""
    if program.preprocessing:
        yield from traced(program, islice(generated_samples(program, None), count))
        return
    for seed in range(count):
        rng = np.random.default_rng(seed)
        inputs = {stage.segment.name: _seeded_inputs(stage, rng) for stage in program.chip_stages}
        yield Stimulus(f"the input of seed {seed}", inputs)


def _seeded_inputs(stage: ChipStage, rng: np.random.Generator) -> Values:
    """Noise over each input's range, weakened until, like real input, it overflows nothing."""
    segment, strength = stage.segment, 1.0
    while True:
        inputs = {}
        for node in segment.inputs:
            shape = (segment.steps, stage.rows // node.period, node.channels)
            if node.graded:
                noise = rng.integers(node.low, node.high, shape, endpoint=True) * strength
                inputs[node.name] = noise.astype(np.int32)
            else:
                inputs[node.name] = (rng.random(shape) < strength / 3).astype(np.uint8)
        try:
            run_segment(segment, inputs)
            return inputs
        except RangeError:
            if not any(value.any() for value in inputs.values()):
                raise
            strength /= 2
