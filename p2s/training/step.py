"""One optimiser step, and the schedule of its learning rate."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from p2s.training.recipe import Training


def learning_rate(settings: Training, epochs_done: float) -> float:
    progress, first, last = (
        epochs_done / settings.epochs,
        settings.learning_rate,
        settings.final_rate,
    )
    if progress < settings.warmup:
        return first * progress / settings.warmup
    progress = (progress - settings.warmup) / (1 - settings.warmup)
    if settings.schedule == "cosine":
        return last + (first - last) * (1 + math.cos(math.pi * progress)) / 2
    if settings.schedule == "exponential":
        return first * ((last or first / 100) / first) ** progress
    return max(first / 2 ** (epochs_done // settings.halve_every), last)


class Descent:
    """Steps `network` down the gradient of `loss`, a function of a batch's row numbers."""

    def __init__(
        self, network: nn.Module, loss: Callable[[Tensor], Tensor], settings: Training
    ) -> None:
        self.loss, self.settings = loss, settings
        self.parameters = [each for each in network.parameters() if each.requires_grad]
        self.rate = self.parameters[0].new_tensor(settings.learning_rate)
        self.optimiser = self._make_optimiser()

    def _make_optimiser(self) -> torch.optim.Optimizer:
        settings = self.settings
        common: dict[str, Any] = {"lr": self.rate, "weight_decay": settings.weight_decay}
        if settings.optimiser == "sgd":
            return torch.optim.SGD(
                self.parameters, momentum=settings.momentum, fused=True, **common
            )
        common |= {"betas": (settings.momentum, 0.999), "capturable": self.rate.is_cuda}
        if settings.optimiser == "adam":
            return torch.optim.Adam(self.parameters, fused=True, **common)
        groups: list[dict[str, Any]] = [
            {"params": [each for each in self.parameters if each.dim() > 1]},
            {"params": [each for each in self.parameters if each.dim() <= 1], "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, fused=True, **common)

    def __call__(self, rows: Tensor) -> Tensor:
        self.optimiser.zero_grad()
        loss = self.loss(rows)
        loss.backward()
        if self.settings.clip_value:
            nn.utils.clip_grad_value_(self.parameters, self.settings.clip_value)
        if self.settings.clip_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.settings.clip_norm)
        self.optimiser.step()
        return loss.detach()

    def state(self) -> dict[int, Any]:
        return self.optimiser.state_dict()["state"]

    def restore(self, state: dict[int, Any]) -> None:
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state})
        for group in self.optimiser.param_groups:
            group["lr"] = self.rate  # loading left a copy


class Replayed:
    """Runs `step` as one CUDA graph: a small network's step is mostly the launching of kernels.

    The first calls run as they are, so that kernels compile and the optimiser makes its state.
    """

    WARM_UP = 3

    def __init__(self, step: Callable[[Tensor], Tensor]) -> None:
        self.step, self.calls = step, 0
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, argument: Tensor) -> Tensor:
        self.calls += 1
        if self.calls <= self.WARM_UP:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = self.step(argument)
            self.stream.synchronize()
            return result
        if self.calls == self.WARM_UP + 1:
            self.argument = argument.clone()
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.result = self.step(self.argument)
        self.argument.copy_(argument)
        self.graph.replay()
        return self.result
