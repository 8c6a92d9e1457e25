"""The opaque operators on which foreign neurons are rebuilt. All have time as their first axis."""

from typing import Any

import torch
from torch import Tensor

from p2s.models.opaque import opaque
from p2s.program import foreign_neurons, host_neurons


@opaque("cuba")
def cuba(
    arriving: Tensor,
    current_decay: Tensor,
    voltage_decay: Tensor,
    bias: Tensor,
    state_scale: int,
    level: int,
    gain: float,
    output: int,
) -> Tensor:
    arrays = (each.numpy(force=True) for each in (arriving, current_decay, voltage_decay, bias))
    return torch.from_numpy(
        foreign_neurons.cuba(
            *arrays, state_scale=state_scale, level=level, gain=gain, output=output
        )
    )


@opaque("delay")
def delay(values: Tensor, steps: Tensor) -> Tensor:
    return torch.from_numpy(
        host_neurons.delay(values.numpy(force=True), steps.numpy())
    ).contiguous()


@opaque("voltages")
def voltages(
    arriving: Tensor,
    spikes: Tensor,
    threshold: float,
    voltage_decay: float,
    current_decay: float,
    soft_reset: bool,
) -> Tensor:
    held = foreign_neurons.voltages(
        arriving.numpy(force=True),
        spikes.numpy(force=True),
        threshold=threshold,
        voltage_decay=voltage_decay,
        current_decay=current_decay,
        soft_reset=soft_reset,
    )
    return torch.from_numpy(held).contiguous()


def _like_the_first(values: Tensor, *others: Any) -> Tensor:
    return values.new_empty(values.shape)


for _operator in (cuba, delay, voltages):
    _operator.register_fake(_like_the_first)
