"""Checking the fast engine against Lava, value by value."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from p2s.errors import CloudError, RangeError
from p2s.files import PathLike
from p2s.pointcloud.cloud import FEATURE_WIDTHS, Cloud
from p2s.pointcloud.read import cloud_files, read_clouds
from p2s.pointcloud.shapes import sample_shapes
from p2s.program.graph import Input, is_graded
from p2s.program.program import ChipStage, Program
from p2s.program.reference import Values, run_segment
from p2s.runtime.backend import Backend
from p2s.runtime.difference import Difference, first_difference
from p2s.runtime.fast import FastBackend
from p2s.runtime.session import Session

GENERATED_SAMPLES = 3


@dataclass(frozen=True)
class Sample:
    """What one cloud puts into each segment, by segment name."""

    name: str
    inputs: dict[str, Values]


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


def verify(program: Program, samples: Iterable[Sample], backend: Backend) -> Verification:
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


def file_samples(program: Program, paths: Sequence[PathLike]) -> Iterator[Sample]:
    """The clouds in files and folders, and of a scene its first tile."""
    if not program.preprocessing:
        raise CloudError(f"{program.name} takes tensors and not clouds; verify it without files")
    if not (files := list(cloud_files(paths))):
        raise CloudError(f"no cloud files in {', '.join(map(str, paths))}")
    with Session(program, threads=1) as session:
        for clouds in map(read_clouds, files):
            for index in range(len(clouds)):
                yield _sample(session, clouds.name(index), clouds[index])


def generated_samples(program: Program, count: int = GENERATED_SAMPLES) -> Iterator[Sample]:
    """Generated shapes, or seeded input to each segment where bare points will not do."""
    preprocessing = program.preprocessing
    if preprocessing and not set(preprocessing.features) & set(FEATURE_WIDTHS):
        with Session(program, threads=1) as session:
            for name, points in islice(sample_shapes(preprocessing.points).items(), count):
                yield _sample(session, f"the generated {name}", points)
        return
    for seed in range(count):
        rng = np.random.default_rng(seed)
        inputs = {stage.segment.name: _seeded_inputs(stage, rng) for stage in program.chip_stages}
        yield Sample(f"the input of seed {seed}", inputs)


def _sample(session: Session, name: str, cloud: Cloud | np.ndarray) -> Sample:
    takes_category = len(session.program.inputs) > 1
    try:
        values = session.trace(cloud, category=0 if takes_category else None).values
    except (CloudError, RangeError) as error:
        raise type(error)(f"{name}: {error}") from error
    segments = (stage.segment for stage in session.program.chip_stages)
    return Sample(
        name,
        {each.name: {n.name: values[each.name][n.name] for n in each.inputs} for each in segments},
    )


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
