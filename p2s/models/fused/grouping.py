"""SpikeNet's geometric affine module, and any neurons on it, as one differentiable step.

It keeps the features and the indices, and nothing of the size of its output.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from p2s.models.fused import Dynamics, Groups, kernels


class Group(torch.autograd.Function):
    """Gives [steps, B, M, k, 2C]. The features have `steps` steps, or one that is held."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, scale: Tensor, shift: Tensor, centres: Tensor, near: Tensor,
        epsilon: float, steps: int, dynamics: Dynamics,
    ) -> Tensor:  # fmt: skip
        groups = Groups(features.contiguous(), centres.contiguous(), near.contiguous())
        passes, width = kernels("grouping", features), features.shape[-1]
        ctx.size, ctx.neuron = near[0].numel() * width, (steps, dynamics)
        total, squares = passes.offset_sums(groups).split(1, -1)
        mean = total / ctx.size
        deviation = ((squares - total * mean).relu() / (ctx.size - 1)).sqrt()
        inverse = 1 / (deviation + epsilon)
        gain = scale * inverse
        ctx.save_for_backward(mean, deviation, inverse, gain, shift, *groups)
        out = features.new_empty((steps, *near.shape, 2 * width))
        passes.group(groups, gain, shift, *ctx.neuron, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        mean, deviation, inverse, gain, shift, *parts = ctx.saved_tensors
        groups, passes = Groups(*parts), kernels("grouping", grad)
        arguments = groups, gain, shift, *ctx.neuron, grad.contiguous()
        of_shift, of_gain = passes.gradient_sums(*arguments).unbind(-2)
        of_deviation = -(of_gain * gain).sum(-1, keepdim=True) * inverse
        slope = torch.where(deviation > 0, of_deviation / ((ctx.size - 1) * deviation), 0)
        of_features = torch.zeros_like(groups.features, dtype=torch.float32)
        passes.ungroup(*arguments, slope, -mean * slope, of_features)
        return of_features, (of_gain * inverse).sum((0, 1)), of_shift.sum((0, 1)), *[None] * 5
