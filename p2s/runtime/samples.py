"""The inputs that a program is profiled or verified on: the user's, or else generated ones."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from p2s.errors import CloudError
from p2s.pointcloud.preprocess import Preprocessing
from p2s.pointcloud.read import blaming, cloud_files, read_clouds
from p2s.pointcloud.shapes import sample_shapes
from p2s.program.program import Program
from p2s.runtime.scenes import category_input

GENERATED_VALUES = 30_000_000
"""Large programs get fewer shapes: as many as make about this many values on the chip."""

NOISE_RATE = 0.2


class Sample(NamedTuple):
    """One cloud, as `Session.run_prepared` takes it."""

    name: str
    arrays: list[np.ndarray]


def given_samples(
    program: Program, inputs: Iterable[Any], up: str | None, category: str | None
) -> Iterator[Sample]:
    """From files, folders, clouds and arrays. Of a scene, the middle tile stands for all."""
    for number, given in enumerate(inputs, 1):
        is_path = isinstance(given, str | os.PathLike)
        if program.preprocessing is None:
            name = str(given) if is_path else f"input {number}"
            with blaming(name):
                given = np.load(given, allow_pickle=False) if is_path else given
                arrays = [np.asarray(a) for a in (given if isinstance(given, tuple) else [given])]
            yield Sample(name, arrays)
            continue
        for name, cloud in _clouds_in(given, up) if is_path else [(f"cloud {number}", given)]:
            with blaming(name):
                batch = program.preprocessing.prepare(cloud)
            for points in batch[[len(batch) // 2]] if program.preprocessing.voxel else batch:
                yield _sample(program, name, points, category)


def generated_samples(program: Program, category: str | None) -> Iterator[Sample]:
    """Everyday shapes with random features or, for a program of plain tensors, random spikes."""
    if (preprocessing := program.preprocessing) is None:
        rng = np.random.default_rng(0)
        shapes = [np.abs(tensor.shape).astype(int) for tensor in program.inputs]
        yield Sample("random spikes", [rng.random(shape) < NOISE_RATE for shape in shapes])
        return
    values = sum(sum(stage.node_sizes) for stage in program.chip_stages)
    count = max(GENERATED_VALUES // max(values, 1), 1)
    for name, points in islice(generated_clouds(preprocessing), count):
        yield _sample(program, name, points, category)


def generated_clouds(preprocessing: Preprocessing) -> Iterator[tuple[str, np.ndarray]]:
    """Prepared everyday shapes by name, with made-up values for any features beyond x, y and z."""
    rng, bare = np.random.default_rng(0), Preprocessing(preprocessing.points)
    for name, shape in sample_shapes(preprocessing.points).items():
        features = rng.random((preprocessing.points, preprocessing.channels - 3))
        yield name, np.hstack([bare.prepare(shape)[0], features])


def _clouds_in(path: str | os.PathLike[str], up: str | None) -> Iterator[tuple[str, Any]]:
    if not (files := list(cloud_files([path]))):
        raise CloudError(f"{path}: the folder holds no point-cloud files")
    for clouds in (read_clouds(file, up) for file in files):
        yield from ((clouds.name(index), clouds[index]) for index in range(len(clouds)))


def _sample(program: Program, name: str, points: np.ndarray, category: str | None) -> Sample:
    """A part segmenter is told of its first category, unless one is named."""
    arrays = [points[None]]
    if category is not None:
        classes = program.classes if program.task == "segment" else ()
        arrays += category_input(classes, category)[0]
    else:
        arrays += [np.eye(1, tensor.shape[-1]) for tensor in program.inputs[1:]]
    return Sample(name, arrays)
