"""The networks and clouds that are timed."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import p2s
from benchmarks.measure import ONLY, scratch
from benchmarks.peers import exported
from p2s.models import LIF, Model, load_model
from p2s.pointcloud.shapes import sample_shapes
from p2s.training.recipe import load_recipe
from p2s.training.starting import untrained_model


@dataclass(frozen=True)
class Workload:
    """A bundled model, or with a `rate`, an untrained recipe whose neurons fire at that rate.

    Peers take `chunk` clouds at a time on each thread: what suits their caches best.
    """

    title: str
    source: str
    batches: tuple[int, ...]
    chunk: int
    rate: float | None = None
    settings: tuple[str, ...] = ()

    def model(self) -> Model:
        if self.rate is None:
            return load_model(self.source)
        model = untrained_model(load_recipe(self.source, self.settings))
        _set_rates(model, self.rate)
        return model

    def program(self) -> p2s.Program:
        return p2s.load(self.program_file())

    def program_file(self) -> Path:
        return self._kept("p2s", lambda: p2s.compile(self.model(), calibrate=[clouds(3)]))

    def onnx_program(self) -> p2s.Program:
        return p2s.load(self.onnx_file())

    def onnx_file(self) -> Path:
        """The whole network in floats, for onnxruntime."""
        return self._kept("onnx.p2s", lambda: exported(self.model(), clouds(3)))

    def _kept(self, suffix: str, make: Callable[[], p2s.Program]) -> Path:
        """A file that is made once for all sections."""
        name = re.sub(r"\W+", "-", self.title)
        path = scratch() / f"{name}.{suffix}"
        if not path.exists():
            make().save(path)
        return path


STREAMNET = Workload("StreamNet", "streamnet-modelnet40", (1, 256), 8)
SMALL_SPIKENET = Workload("small SpikeNet", "spikenet-small-modelnet40", (1, 16), 2)
SMALL_P2SRESLNET = Workload("small P2SResLNet", "p2sreslnet-small-modelnet40", (1, 32), 16)
TINY_STREAMNET = Workload("tiny StreamNet", "streamnet-tiny-modelnet40", (256,), 32)
ROBUST_STREAMNET = Workload("robust StreamNet", "streamnet-robust-modelnet40", (256,), 8)
SPIKENET = Workload("SpikeNet at 6.6%", "spikenet-modelnet40", (1,), 1, 0.066)
BUSY_SPIKENET = Workload("SpikeNet at 20%", "spikenet-modelnet40", (1,), 1, 0.2)
P2SRESLNET = Workload("P2SResLNet at 15%", "p2sreslnet-modelnet40", (32,), 16, 0.15)
ODD_STREAMNET = Workload(
    "StreamNet at 10%, T = 5, widths 72, 200, 330, 3,000 points",
    "streamnet-modelnet40",
    (16,),
    2,
    0.1,
    (
        "preprocessing.points=3000",
        "network.steps=5",
        "network.patches=100",
        "network.neighbours=12",
        "network.local=72",
        "network.width=200",
        "network.features=330",
    ),
)
ALL = (
    STREAMNET,
    SMALL_SPIKENET,
    SMALL_P2SRESLNET,
    ODD_STREAMNET,
    SPIKENET,
    BUSY_SPIKENET,
    P2SRESLNET,
)


def chosen(*candidates: Workload) -> list[Workload]:
    """Those that `--only` leaves."""
    return [each for each in candidates if re.search(os.environ.get(ONLY, ""), each.title)]


def clouds(count: int, points: int = 1024) -> np.ndarray:
    """Float32 [count, points, 3]: everyday shapes, each stretched in its own way."""
    shapes = np.stack(list(sample_shapes(points, seed=1).values()))
    stretch = np.random.default_rng(0).uniform(0.7, 1.4, (count, 1, 3))
    return (shapes[np.arange(count) % len(shapes)] * stretch).astype(np.float32)


def _set_rates(model: Model, rate: float) -> None:
    """Move each threshold to where it gives `rate`. Gates on whole numbers stay as they are."""

    def adjust(neuron: LIF, arguments: tuple[Tensor, ...]) -> None:
        current, norm = (*arguments, None)[:2]
        current = current if norm is None else norm(current)
        current = current.flatten(1)[:, :: max(current[0].numel() // 50_000, 1) | 1]
        if torch.equal(current, current.round()):
            return
        low, high = 1e-3, float(current.max()) * len(current)
        for _ in range(16):
            neuron.threshold = (low + high) / 2
            fires_too_often = neuron.forward(current).mean() > rate
            low, high = (neuron.threshold, high) if fires_too_often else (low, neuron.threshold)

    neurons = [module for module in model.network.modules() if isinstance(module, LIF)]
    hooks = [neuron.register_forward_pre_hook(adjust) for neuron in neurons]
    for name, module in model.network.named_modules():
        if isinstance(module, torch.nn.BatchNorm1d) and not name.startswith("head"):
            hooks.append(module.register_forward_pre_hook(_adopt_statistics))
    with torch.no_grad():
        model.network.eval()(torch.tensor(model.preprocessing.prepare(clouds(2))))
    for hook in hooks:
        hook.remove()


def _adopt_statistics(norm: torch.nn.BatchNorm1d, arguments: tuple[Tensor]) -> None:
    assert norm.running_mean is not None and norm.running_var is not None
    rows = arguments[0].flatten(0, -2)
    norm.running_mean.copy_(rows.mean(0))
    norm.running_var.copy_(rows.var(0).clamp(min=1e-3))
