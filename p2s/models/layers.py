"""Layers for tensors that have their channels last."""

from torch import Tensor, nn


class LinearNorm(nn.Module):
    """A bias-free linear map, then batch norm over all other axes. The compiler folds the two."""

    def __init__(self, inputs: int, outputs: int, bias: float = 0.0) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.norm = nn.BatchNorm1d(outputs)
        nn.init.constant_(self.norm.bias, bias)

    def forward(self, values: Tensor) -> Tensor:
        return self.norm(self.linear(values.flatten(0, -2))).unflatten(0, values.shape[:-1])


def repeat_steps(values: Tensor, steps: int) -> Tensor:
    """Hold `values` for `steps` steps, on a new first axis."""
    return values.expand(steps, *values.shape)
