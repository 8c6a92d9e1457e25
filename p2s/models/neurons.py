"""Spiking neurons. They take [T, ...], start each call at rest, and reset to zero."""

import torch
from torch import Tensor, nn

from p2s.models.surrogates import SURROGATES, SurrogateName
from p2s.program import host_neurons


@torch.library.custom_op("p2s::fire", mutates_args=())
def fire(
    current: Tensor, threshold: float, voltage_decay: float, current_decay: float, soft_reset: bool
) -> Tensor:
    """A whole window of neuron dynamics as one operator: the form in which the compiler sees it."""
    spikes = host_neurons.fire(
        current.numpy(force=True),
        threshold=threshold,
        voltage_decay=voltage_decay,
        current_decay=current_decay,
        soft_reset=soft_reset,
    )
    return torch.from_numpy(spikes).to(current.device)


@fire.register_fake
def _(current: Tensor, *settings: float) -> Tensor:
    return current.new_empty(current.shape)


class LIF(nn.Module):
    """`v ← (1 − decay)·v + gain·input`, with a spike wherever `v ≥ threshold`."""

    def __init__(
        self,
        threshold: float = 1.0,
        surrogate: SurrogateName = "slayer",
        decay: float = 0.5,
        gain: float = 0.5,
    ) -> None:
        super().__init__()
        self.threshold, self.surrogate, self.decay, self.gain = threshold, surrogate, decay, gain

    def forward(self, current: Tensor) -> Tensor:
        if self.gain != 1:
            current = current * self.gain
        if torch.compiler.is_exporting():
            return fire(current, self.threshold, self.decay, 1.0, False)
        voltage, spikes = torch.zeros_like(current[0]), []
        for now in current:
            voltage = voltage * (1 - self.decay) + now
            fired = (voltage >= self.threshold).to(voltage.dtype)
            slope = SURROGATES[self.surrogate](voltage.detach() - self.threshold)
            spikes.append(fired + slope * (voltage - voltage.detach()))
            voltage = voltage * (1 - fired)
        return torch.stack(spikes)


class IF(LIF):
    """Integrate and fire: no leak."""

    def __init__(self, threshold: float = 1.0, surrogate: SurrogateName = "slayer") -> None:
        super().__init__(threshold, surrogate, decay=0.0, gain=1.0)
