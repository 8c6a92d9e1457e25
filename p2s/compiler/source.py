"""What the compiler starts from: a module, sample inputs, and what its program must remember."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from p2s.compiler.importers.modules import Choice, adopt, call
from p2s.compiler.importers.state_dicts import refuse_pickled_module
from p2s.compiler.importers.swaps import Foreign
from p2s.errors import ModelError
from p2s.files import PathLike
from p2s.models.checkpoint import Model, load_model
from p2s.pointcloud.preprocess import Preprocessing
from p2s.runtime.samples import generated_clouds

Sample = tuple[np.ndarray, ...]

_GENERATED_SAMPLES = 4
_CLOUDS_AT_ONCE = 4
_MOST_OF_A_BATCH = 16
_DEVIATIONS = 6
"""A norm's output is expected within this many standard deviations of its mean."""


@dataclass(frozen=True)
class Source:
    """When `batched`, the first sample holds one cloud and the second holds more."""

    name: str
    module: nn.Module
    samples: tuple[Sample, ...]
    batched: bool = False
    task: Literal["classify", "segment", "tensor"] = "tensor"
    classes: tuple[str, ...] = ()
    preprocessing: Preprocessing | None = None
    foreign: Foreign = field(default_factory=Foreign)

    def output(self, sample: Sample) -> np.ndarray:
        return call(self.module, sample).numpy(force=True)

    def one_by_one(self) -> Iterator[Sample]:
        """The samples, with each cloud of a batch on its own."""
        for sample in self.samples:
            count = len(sample[0]) if self.batched else 1
            yield from zip(*(np.split(array, count) for array in sample), strict=True)

    def norm_peaks(self) -> dict[str, float]:
        """The magnitude that each batch norm's learnt statistics foretell for its output."""
        return {
            name: float((norm.bias.abs() + _DEVIATIONS * norm.weight.abs()).detach().max())
            for name, norm in self.module.named_modules()
            if isinstance(norm, nn.modules.batchnorm._BatchNorm) and norm.affine
        }


def open_source(
    model: PathLike | Model | nn.Module,
    example: Any,
    calibrate: Iterable[Any] | None,
    take: Choice = None,
) -> Source:
    if isinstance(model, nn.Module):
        return _from_module(model, example, calibrate, take)
    if not isinstance(model, Model):
        refuse_pickled_module(Path(model))
        model = load_model(model)
    if example is not None or take is not None:
        raise ModelError(f"{model.name} knows its input and output; give no example, take nothing")
    return _from_model(model, calibrate)


def _from_model(model: Model, calibrate: Iterable[Any] | None) -> Source:
    network, preprocessing = model.network, model.preprocessing
    if calibrate is None:
        clouds = _generated(preprocessing)
    else:
        prepared = [_some(preprocessing.prepare(cloud)) for cloud in calibrate]
        if not prepared:
            raise ModelError("there are no clouds to calibrate on")
        clouds = np.concatenate(prepared)
    if len(clouds) < 3:  # two batches of different sizes show which axes follow the batch
        clouds = np.resize(clouds, (3, *clouds.shape[1:]))
    inputs = [clouds]
    if network.categories:
        one_hot = np.eye(network.categories, dtype=np.float32)
        inputs.append(one_hot[np.arange(len(clouds)) % network.categories])
    starts = range(1, len(clouds), _CLOUDS_AT_ONCE)
    samples = tuple(zip(*(np.split(array, starts) for array in inputs), strict=True))
    module, foreign = adopt(network, samples[0])
    return Source(
        model.name,
        module,
        samples,
        batched=True,
        task=network.task,
        classes=tuple(model.classes),
        preprocessing=preprocessing,
        foreign=foreign,
    )


def _from_module(
    module: nn.Module, example: Any, calibrate: Iterable[Any] | None, take: Choice
) -> Source:
    name = type(module).__name__
    if example is None:
        raise ModelError(f"to compile the module {name}, pass example=(tensors that it takes)")
    samples = tuple(
        as_sample(each) for each in (example, *(() if calibrate is None else calibrate))
    )
    shapes = {tuple(array.shape for array in sample) for sample in samples}
    if len(shapes) > 1:
        raise ModelError(f"calibration inputs must have the example's shape; got {sorted(shapes)}")
    module, foreign = adopt(module, samples[0], take)
    return Source(type(module).__name__, module, samples, foreign=foreign)


def as_sample(inputs: Any) -> Sample:
    tensors: Sequence[Any] = inputs if isinstance(inputs, tuple | list) else (inputs,)
    if not tensors or not all(isinstance(each, torch.Tensor | np.ndarray) for each in tensors):
        raise ModelError("an example must be a tensor, or a tuple of tensors")
    arrays = tuple(map(_as_array, tensors))
    if not all(each.dtype.kind in "biuf" and each.size for each in arrays):
        raise ModelError("an example must hold real numbers, and at least one")
    if not all(np.isfinite(each).all() for each in arrays):
        raise ModelError("the example or a calibration input holds NaN or infinity")
    return arrays


def _as_array(values: torch.Tensor | np.ndarray) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.is_floating_point() else values).numpy(force=True)
    return values.astype(np.float32) if values.dtype.kind == "f" else values


def _some(batch: np.ndarray) -> np.ndarray:
    """A spread of a large batch, or of the many tiles of a scene."""
    return batch[:: -(-len(batch) // _MOST_OF_A_BATCH)]


def _generated(preprocessing: Preprocessing) -> np.ndarray:
    shapes = islice(generated_clouds(preprocessing), _GENERATED_SAMPLES)
    return np.array([points for _, points in shapes], np.float32)
