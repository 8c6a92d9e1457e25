"""What training minimises: cross-entropy, distance from teachers, and energy."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from p2s.models.layers import LinearNorm
from p2s.models.network import Network
from p2s.training.chip import counting_operations
from p2s.training.recipe import Recipe


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """An ignored label gives a row of zeros."""
    return (labels[..., None] == torch.arange(classes, device=labels.device)).float()


def smoothed(targets: Tensor, smoothing: float) -> Tensor:
    """Move `smoothing` of each target evenly to the other classes."""
    others = (targets.sum(-1, keepdim=True) - targets) / max(targets.shape[-1] - 1, 1)
    return targets.lerp(others, smoothing)


def cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    """The mean over rows that have a target."""
    return -(targets * scores.float().log_softmax(-1)).sum() / targets.sum().clamp(min=1)


@dataclass(frozen=True)
class Objective:
    """`layers` are the spike-fed ones, and `op_energy` is in joules."""

    recipe: Recipe
    layers: Sequence[LinearNorm]
    op_energy: float
    teachers: Sequence[Network] = ()

    def __call__(self, network: nn.Module, inputs: Sequence[Tensor], targets: Tensor) -> Tensor:
        training, chip = self.recipe.training, self.recipe.chip
        with counting_operations(self.layers if chip.energy_weight else ()) as counts:
            scores = network(*inputs)
        loss = cross_entropy(scores, smoothed(targets, training.smoothing))
        if self.teachers:
            heat = training.temperature
            with torch.no_grad():
                answers = torch.stack([teacher(*inputs).float() for teacher in self.teachers])
                lesson = (answers / heat).softmax(-1).mean(0)
            loss = loss.lerp(heat**2 * cross_entropy(scores / heat, lesson), training.teacher_share)
        if counts:
            charged = (torch.stack(counts).sum() / len(targets) - chip.free_ops).relu()
            loss = loss + charged * (chip.energy_weight * self.op_energy * 1e3)
        return loss
