"""Batch norm, a shortcut, and then neurons or pooling, as one differentiable step.

A step keeps only the linear map's output. The backward pass works the voltages out again.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from p2s.errors import ModelError
from p2s.models.fused import NO_NEURON, Dynamics, Term, kernels, takes

MOST_POOLED = 32
"""The members that reach a group's maximum are noted in the bits of one integer."""


class Membrane(NamedTuple):
    """A potential [T, ..., C] as a sum of `terms`. It is never written out: each reader adds them.

    `handle` has the potential's shape, and stands for it in autograd. Each method first adds
    `norm(values)`, or `values` if there is no norm.
    """

    terms: tuple[Term, ...] = ()
    handle: Tensor | None = None

    @classmethod
    def holding(cls, potential: Tensor) -> "Membrane":
        return cls((_term(potential, None),), potential)

    def fire(
        self, values: Tensor, norm: nn.BatchNorm1d | None, dynamics: Dynamics
    ) -> tuple[Tensor, "Membrane"]:
        """The neurons' spikes, and the new potential."""
        terms = (*self.terms, _term(values, norm))
        spikes, handle = _Fire.apply(values, *_parameters(norm), self.handle, terms, dynamics)
        return spikes, Membrane(terms, handle)

    def total(self, values: Tensor, norm: nn.BatchNorm1d | None) -> Tensor:
        return self.fire(values, norm, NO_NEURON)[0]

    def pool(self, values: Tensor, norm: nn.BatchNorm1d | None) -> Tensor:
        """`amax(-2)` of the total. As there, equal maxima share the gradient."""
        if values.shape[-2] > MOST_POOLED:
            return (self.total(values, norm) if self.terms or norm else values).amax(-2)
        terms = (*self.terms, _term(values, norm))
        return _Pool.apply(values, *_parameters(norm), self.handle, terms)


def max_pool(values: Tensor) -> Tensor:
    return Membrane().pool(values, None) if takes(values) else values.amax(-2)


def _parameters(norm: nn.BatchNorm1d | None) -> tuple[Tensor | None, Tensor | None]:
    return (None, None) if norm is None else (norm.weight, norm.bias)


@cache
def _identity(channels: int, device: torch.device) -> Tensor:
    return torch.eye(4, 1, dtype=torch.float32, device=device).repeat(1, channels)


def _term(values: Tensor, norm: Any) -> Term:
    """A norm's running statistics follow the batch's."""
    rows = _rows(values.detach())
    if norm is None:
        return Term(rows, _identity(rows.shape[1], rows.device))
    if norm.num_features != rows.shape[1]:
        raise ModelError(
            f"a norm of {norm.num_features} channels got values of {rows.shape[1]}; "
            "give it the width of the layer before it"
        )
    return Term(rows, kernels("membrane", rows).normalise(rows, norm))


def _rows(values: Tensor) -> Tensor:
    return values.contiguous().view(-1, values.shape[-1])


def _paired(saved: Sequence[Tensor]) -> list[Term]:
    return [Term(*pair) for pair in zip(saved[::2], saved[1::2], strict=True)]


class _Fire(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, weight: Tensor | None, bias: Tensor | None, handle: Tensor | None,
        terms: Sequence[Term], dynamics: Dynamics,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        fires = dynamics != NO_NEURON
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*(part for term in terms[0 if fires else -1 :] for part in term))
        ctx.shape, ctx.normed = values.shape, weight is not None
        ctx.neuron = len(values) if fires else 1, dynamics
        out = values.new_empty(values.shape)
        kernels("membrane", values).forward(terms, *ctx.neuron, _rows(out))
        return out, values.new_empty_strided(values.shape, [0] * values.dim())

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, grad: Tensor | None, carried: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        terms = _paired(ctx.saved_tensors)
        if grad is None:
            grad = terms[-1].values.new_zeros(ctx.shape)
        passes = kernels("membrane", grad)
        grad, carried = _rows(grad), None if carried is None else _rows(carried)
        of_potential = grad if ctx.neuron[1] == NO_NEURON else torch.empty_like(grad)
        sums = passes.backward(terms, *ctx.neuron, grad, carried, of_potential)
        of_values, of_weight, of_bias, hands_on = of_potential, None, None, ctx.needs_input_grad[3]
        if ctx.normed:
            through = passes.through_norm(sums, terms[-1].affine, len(grad))
            of_weight, of_bias = through[2], through[3]
            if hands_on or of_potential is grad:
                of_values = torch.empty_like(grad)
            passes.combine(of_potential, terms[-1], through, of_values)
        of_handle = of_potential.view(ctx.shape) if hands_on else None
        return of_values.view(ctx.shape), of_weight, of_bias, of_handle, None, None


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, weight: Tensor | None, bias: Tensor | None, handle: Tensor | None,
        terms: Sequence[Term],
    ) -> Tensor:  # fmt: skip
        ctx.shape, ctx.normed = values.shape, weight is not None
        highest = values.new_empty((*values.shape[:-2], values.shape[-1]))
        winners = torch.empty_like(_rows(highest), dtype=torch.int32)
        winning = torch.empty_like(winners, dtype=torch.float32) if ctx.normed else None
        kernels("pooling", values).pool(terms, values.shape[-2], _rows(highest), winners, winning)
        ctx.save_for_backward(winners, *((winning, *terms[-1]) if ctx.normed else ()))
        return highest

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (winners, *of_norm), grad = ctx.saved_tensors, _rows(grad)
        unpool, passes = kernels("pooling", grad).unpool, kernels("membrane", grad)
        of_values = of_potential = grad.new_empty(ctx.shape)
        of_weight = of_bias = None
        if ctx.normed:
            # Only winners have a gradient, so the norm's sums need only the winners' mean value.
            winning, values, affine = of_norm
            sums = passes.backward([Term(winning, affine)], 1, NO_NEURON, grad, None, grad)
            through = passes.through_norm(sums, affine, len(values))
            of_values, of_weight, of_bias = torch.empty_like(of_potential), through[2], through[3]
            of_norm = [values, affine, through, _rows(of_values)]
        unpool(grad, winners, ctx.shape[-2], _rows(of_potential), *of_norm)
        return (
            of_values,
            of_weight,
            of_bias,
            of_potential if ctx.needs_input_grad[3] else None,
            None,
        )
