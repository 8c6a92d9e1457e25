"""Batch norm for tensors that have their channels last."""

from torch import Tensor, nn

from p2s.models import fused
from p2s.models.fused.membrane import Membrane


class Norm(nn.BatchNorm1d):
    """Batch norm over every axis but the last. A negative `bias` starts neurons firing sparsely."""

    def __init__(self, channels: int, bias: float = 0.0) -> None:
        super().__init__(channels)
        nn.init.constant_(self.bias, bias)

    def forward(self, values: Tensor) -> Tensor:
        if fused.takes(values, self):
            return Membrane().total(values, self)
        return super().forward(values.flatten(0, -2)).unflatten(0, values.shape[:-1])


def norm_fuses(values: Tensor, norm: nn.BatchNorm1d | None) -> bool:
    """Whether a kernel may work out `norm(values)` without calling `norm`."""
    if norm is None:
        return fused.takes(values)
    return fused.runs_as(norm, Norm) and fused.takes(values, norm) and not fused.has_hooks(norm)
