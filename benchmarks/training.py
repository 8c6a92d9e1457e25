"""One training step (geometry, forward, backward, AdamW), against the same network in SpikingJelly.

The peer gets SpikingJelly's multi-step neurons and torch's linear maps and batch norm. All else is
shared: weights, surrogate, geometry, optimiser, the allocator's settings and, on a GPU, bfloat16
and (but for the first peer, which is SpikingJelly as it comes) the CUDA graph.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from spikingjelly.activation_based import functional, surrogate
from torch import Tensor, nn

from benchmarks.measure import Call, Goal, Row, compare
from p2s.models import LIF, Norm
from p2s.training.memory import reusing_memory
from p2s.training.recipe import Training, load_recipe
from p2s.training.starting import starting_model
from p2s.training.step import Descent, Replayed

ON_CPU, ON_GPU = Goal("Training step, CPU", 1.5, 2), Goal("Training step, GPU", 2, 3)
STEPS = {"cpu": 1, "cuda": 10}
"""Steps to a timing. A GPU runs behind its host, and is waited for once."""


@dataclass(frozen=True)
class Case:
    title: str
    recipe: str
    batch: int
    device: str


CASES = (
    Case("StreamNet", "streamnet-modelnet40", 32, "cpu"),
    Case("Small SpikeNet, T = 3", "spikenet-small-modelnet40", 8, "cpu"),
    Case("StreamNet", "streamnet-modelnet40", 128, "cuda"),
    Case("SpikeNet, T = 3", "spikenet-modelnet40", 32, "cuda"),
)


class JellyNeuron(nn.Module):
    """What a multi-step `IFNode` calls. Resetting a node would break torch.compile's graph.

    On bfloat16 it takes torch's operators, unless a `storage` type asks for its Triton kernels.
    """

    def __init__(self, ours: LIF, storage: torch.dtype | None) -> None:
        super().__init__()
        self.threshold, self.storage = float(ours.threshold), storage
        self.slope = surrogate.ATan(2 / ours.spread)

    def forward(self, current: Tensor) -> Tensor:
        rest = torch.zeros_like(current[0], dtype=self.storage)
        settings = {"detach_reset": True, "neuron_storage": self.storage}
        return functional.if_multi_step(current, rest, self.threshold, 0.0, self.slope, **settings)[
            0
        ]


class TorchNorm(nn.BatchNorm1d):
    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values.flatten(0, -2)).view(values.shape)


def in_spikingjelly(network: nn.Module, storage: torch.dtype | None = None) -> nn.Module:
    network = copy.deepcopy(network)
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, LIF):
                setattr(parent, name, JellyNeuron(child, storage))
            elif isinstance(child, Norm):
                child.__class__ = TorchNorm
            elif isinstance(child, nn.Linear):
                child.__class__ = nn.Linear
    return network


def peers_of(ours: nn.Module, on_gpu: bool) -> dict[str, tuple[nn.Module, bool]]:
    """Each form of the network, and whether its step is a CUDA graph."""
    compiled = partial(torch.compile, dynamic=False)
    peers = {
        "SpikingJelly": (in_spikingjelly(ours), False),
        "with torch.compile": (compiled(in_spikingjelly(ours)), on_gpu),
    }
    if on_gpu:
        peers["with its Triton neurons"] = (in_spikingjelly(ours, torch.bfloat16), True)
        peers["with both"] = (compiled(in_spikingjelly(ours, torch.bfloat16)), True)
    return peers


def training_steps(network: nn.Module, case: Case, replayed: bool) -> tuple[Call, int]:
    """A call that trains `network`, warmed up, and the most GPU memory that a step takes."""
    on_gpu = case.device == "cuda"
    clouds = torch.randn(case.batch, 1024, 3, device=case.device)
    clouds = nn.functional.normalize(clouds, dim=-1) * torch.rand_like(clouds[:, :1])
    rows = torch.arange(case.batch, device=case.device)

    def loss(rows: Tensor) -> Tensor:
        with torch.autocast(case.device, torch.bfloat16, enabled=on_gpu, cache_enabled=False):
            return nn.functional.cross_entropy(network(clouds[rows]), rows % 40)

    descent = Descent(network, loss, Training())
    step = Replayed(descent) if replayed else descent

    def call() -> None:
        for _ in range(STEPS[case.device]):
            step(rows)
        if on_gpu:
            torch.cuda.synchronize()

    step(rows)
    if not on_gpu:
        return call, 0
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    step(rows)
    return call, torch.cuda.max_memory_allocated() - held


def contenders(case: Case) -> dict[str, tuple[Call, int]]:
    recipe = load_recipe(case.recipe, ["network.surrogate=arctan"])
    ours = starting_model(recipe, [str(index) for index in range(40)]).network.to(case.device)
    on_gpu = case.device == "cuda"
    entries = {"p2s": (ours, on_gpu), **peers_of(ours, on_gpu)}
    return {
        name: training_steps(each, case, replayed) for name, (each, replayed) in entries.items()
    }


def measure(case: Case, entries: dict[str, tuple[Call, int]]) -> Row:
    def named(name: str) -> str:
        return f"{name} ({entries[name][1] / 2**30:.2f} GiB)" if entries[name][1] else name

    peers = {named(name): call for name, (call, _) in entries.items() if name != "p2s"}
    goal = ON_GPU if case.device == "cuda" else ON_CPU
    title = f"{case.title}, batch {case.batch}"
    row = compare(goal, title, entries["p2s"][0], peers, items=STEPS[case.device])
    return replace(row, ours=row.ours + named("p2s").removeprefix("p2s"))


def rows(threads: int) -> Iterator[Row]:
    torch.set_num_threads(threads)
    for case in CASES:
        if case.device == "cpu" or torch.cuda.is_available():
            with reusing_memory():
                row = measure(case, contenders(case))
            yield row
