"""A split as tensors on the training device, and a network's score on one."""

import torch
from torch import Tensor

from p2s.models.checkpoint import Model
from p2s.models.layers import LinearNorm
from p2s.training.chip import counting_operations
from p2s.training.datasets import Split
from p2s.training.metrics import Tally
from p2s.training.objective import cross_entropy, one_hot
from p2s.training.processes import Group


class Batches:
    def __init__(self, split: Split, model: Model, device: torch.device) -> None:
        self.split, self.classes = split, len(model.classes)
        self.clouds = torch.as_tensor(split.clouds, device=device)
        self.labels = torch.as_tensor(split.labels, device=device)
        self.extras = []
        if count := model.network.categories:
            self.extras.append(one_hot(torch.as_tensor(split.categories, device=device), count))

    def __len__(self) -> int:
        return len(self.clouds)

    def inputs(self, rows: Tensor | slice) -> list[Tensor]:
        return [values[rows] for values in (self.clouds, *self.extras)]

    def targets(self, rows: Tensor | slice) -> Tensor:
        return one_hot(self.labels[rows], self.classes)


@torch.no_grad()
def validate(
    model: Model, layers: list[LinearNorm], batches: Batches, size: int, group: Group
) -> dict[str, float]:
    """Loss, operations a cloud and metrics, the ranking one first. A batch goes to one process."""
    model.network.eval()
    tally, loss, known = Tally(model.classes), 0.0, 0.0
    with counting_operations(layers) as counts:
        for start in range(group.rank * size, len(batches), group.size * size):
            rows = slice(start, start + size)
            scores, targets = model.network(*batches.inputs(rows)), batches.targets(rows)
            labelled = float(targets.sum())
            loss, known = loss + float(cross_entropy(scores, targets)) * labelled, known + labelled
            truth = batches.split[rows]
            tally.add(truth.labels, scores.numpy(force=True), truth.categories)
    tallies, losses, knowns, operations = zip(
        *group.gather((tally, loss, known, float(sum(counts)))), strict=True
    )
    tally = Tally(model.classes)
    for part in tallies:
        tally += part
    return {
        **dict([tally.headline()]),
        **tally.summary(),
        "loss": sum(losses) / max(sum(knowns), 1),
        "synaptic_ops": sum(operations) / len(batches),
    }
