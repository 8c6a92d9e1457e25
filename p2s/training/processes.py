"""The processes that `torchrun` started for one job, or this process alone."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed

from p2s.errors import ModelError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Group:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the one process that prints and writes."""
        return self.rank == 0

    def gather(self, value: Value) -> list[Value]:
        """Every process's `value`, by rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def follow_leader(self, module: torch.nn.Module) -> None:
        """Take on the first process's running statistics."""
        for buffer in module.buffers() if self.size > 1 else ():
            distributed.broadcast(buffer, 0)


@contextmanager
def join(device: str = "auto") -> Iterator[Group]:
    """Meet the job's other processes. "auto" gives each its own GPU, where there are GPUs."""
    chosen = _choose(device)
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    starts = distributed.is_available() and distributed.is_torchelastic_launched()
    starts = starts and not distributed.is_initialized()
    if starts:
        # Torch would import this later, and its default arguments would then keep the group alive.
        importlib.import_module("torch.distributed.nn")
        distributed.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
    try:
        if distributed.is_available() and distributed.is_initialized():
            yield Group(chosen, distributed.get_rank(), distributed.get_world_size())
        else:
            yield Group(chosen)
    finally:
        if starts:
            distributed.destroy_process_group()


def _choose(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    kind, _, number = name.partition(":")
    if kind not in ("auto", "cuda") or not (number or "0").isdecimal():
        raise ModelError(f"the device is {name!r}; use auto, cpu, cuda or cuda:N")
    index = int(number or os.environ.get("LOCAL_RANK", "0"))
    if index >= (found := torch.cuda.device_count()):
        raise ModelError(f"there is no GPU {index}: torch finds {found}; use --device cpu")
    return torch.device("cuda", index)
