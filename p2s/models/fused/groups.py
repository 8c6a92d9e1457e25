"""Grouping neighbours and pooling over them on the CPU, with a kernel for each direction."""

import math
from typing import Any

import numpy as np
import torch
from numba import float32, prange
from torch import Tensor
from torch.autograd.function import once_differentiable

from p2s.jit import inline
from p2s.models.fused import takes_on_cpu
from p2s.models.fused.cpu import launch, threaded
from p2s.models.geometry import group_affine


class GroupAffine(torch.autograd.Function):
    """`group_affine` with its gradient. It keeps none of the offsets."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *tensors, _, ctx.epsilon = arguments
        ctx.save_for_backward(*tensors)
        return group_affine(*arguments)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        features, centres, near, scale = ctx.saved_tensors
        clouds = features.flatten(0, -3).contiguous()
        by_cloud, result = clouds.new_zeros(len(clouds), 2, len(scale)), torch.zeros_like(clouds)
        arguments = grad.flatten(0, -4).contiguous(), clouds, centres, near, scale, ctx.epsilon
        launch(_ungroup, *arguments, by_cloud, result)
        return result.view(features.shape), None, None, *by_cloud.sum(0), None


def max_pool(values: Tensor) -> Tensor:
    """`values.amax(-2)`. As there, equal maxima share the gradient."""
    return _Maximum.apply(values) if takes_on_cpu(values) else values.amax(-2)


class _Maximum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        highest = values.amax(-2)
        ctx.save_for_backward(values, highest)
        return highest

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        values, highest = ctx.saved_tensors
        groups = values.reshape(-1, *values.shape[-2:]).contiguous()
        rows = (each.reshape(len(groups), -1).contiguous() for each in (highest, grad))
        return launch(_share, groups, *rows, torch.empty_like(groups)).view(values.shape)


@threaded
def _share(groups: Any, highest: Any, grad: Any, out: Any) -> None:
    count, members, channels = groups.shape
    for group in prange(count):
        share = np.zeros(channels, np.float32)
        for member in range(members):
            for c in range(channels):
                share[c] += float32(groups[group, member, c] == highest[group, c])
        for c in range(channels):
            share[c] = grad[group, c] / share[c]
        for member in range(members):
            for c in range(channels):
                won = groups[group, member, c] == highest[group, c]
                out[group, member, c] = share[c] * float32(won)


@threaded
def _ungroup(
    grad: Any, clouds: Any, centres: Any, near: Any, scale: Any, epsilon: Any,
    of_affine: Any, out: Any,
) -> None:  # fmt: skip
    (batch, count, members), width = near.shape, len(scale)
    size = count * members * width
    for number in prange(len(clouds)):
        cloud, chosen, others = clouds[number], centres[number % batch], near[number % batch]
        sums, part = np.zeros((4, width)), np.empty((4, width), np.float32)
        for centre in range(count):
            part[:] = 0
            for member in range(members):
                own, other = cloud[chosen[centre]], cloud[others[centre, member]]
                _add_sums(grad[number, centre, member], own, other, part)
            sums += part
        mean = sums[2].sum() / size
        deviation = math.sqrt(max(sums[3].sum() - size * mean * mean, 0.0) / (size - 1))
        inverse = 1 / (deviation + epsilon)
        of_affine[number, 0], of_affine[number, 1] = sums[0] * inverse, sums[1]
        gain = scale * float32(inverse)
        of_deviation = -(sums[0] * scale).sum() * inverse * inverse
        pull = float32(of_deviation / ((size - 1) * deviation) if deviation else 0.0)
        through = np.empty(width, np.float32)
        for centre in range(count):
            for member in range(members):
                row = grad[number, centre, member]
                first, second = chosen[centre], others[centre, member]
                for c in range(width):
                    centred = cloud[second, c] - cloud[first, c] - float32(mean)
                    through[c] = row[c] * gain[c] + centred * pull
                for c in range(width):
                    out[number, second, c] += through[c]
                for c in range(width):
                    out[number, first, c] += row[width + c] - through[c]


@inline
def _add_sums(grad: Any, own: Any, other: Any, sums: Any) -> None:
    """Of gradient times offset, gradient, offset, and its square."""
    for c in range(len(own)):
        sums[0, c] += grad[c] * (other[c] - own[c])
        sums[1, c] += grad[c]
    for c in range(len(own)):
        offset = other[c] - own[c]
        sums[2, c] += offset
        sums[3, c] += offset * offset
